"""What `bench` and `search` print."""

from collections.abc import Iterable, Sequence

from rich.console import Console

from tokenplan.report.sections import telemetry, wording
from tokenplan.report.sections.wording import figure
from tokenplan.report.terminal.console import COLOURS, rule_verdicts, say, stage_table, table, warn
from tokenplan.scenarios.records.stages import StageSummary
from tokenplan.schema.documents import Bench, SearchResult


def _client(stages: Sequence[StageSummary]) -> str | None:
    def worst(values: Iterable[float | None]) -> float | None:
        return max((value for value in values if value is not None), default=None)

    clients = [stage.client for stage in stages]
    return (
        f"The client, at worst: {wording.percent(worst(c.cpu_share for c in clients))} of a core, "
        f"{wording.percent(worst(c.run_queue_wait_share for c in clients))} waiting for one, "
        f"{figure(worst(c.dispatch_lag_ms.p99 for c in clients), 2)} ms dispatch lag at P99, "
        f"{wording.percent(worst(c.merged_reads_share for c in clients))} merged reads."
        if clients
        else None
    )


def show_bench(console: Console, result: Bench) -> None:
    engine = f", {result.engine}" if result.engine and result.evidence != "emulated" else ""
    say(console, f"{result.model} at {result.url} ({result.evidence}{engine})", "bold")
    say(console, f"{result.workload}. Latencies are P50/P99 in ms.")
    stage_table(console, result.stages)
    say(console, wording.cold_start(result.cold_start))
    say(console, _client(result.stages))
    for sheet in filter(None, (telemetry.engine_sheet(result.stages), telemetry.device_sheet(result.stages))):
        say(console, sheet.title, "bold")
        table(console, sheet.headings, sheet.rows)
    warn(console, result.warnings)
    warn(console, dict.fromkeys(f"At {wording.level(s)}: {text}" for s in result.stages for text in s.warnings))
    if isinstance(result, SearchResult):
        batch = f" The engine ran up to {result.engine_batch:,} at once." if result.engine_batch else ""
        text = f"{result.verdict} ({result.evidence}): {wording.sentence(result.reason)}{batch}"
        say(console, text, f"bold {COLOURS[result.verdict or 'unproven']}")
        say(console, result.rate_reason and wording.sentence(result.rate_reason), "bold")
        return
    for stage in result.stages:
        if stage.goodput_requests_per_s is not None:
            say(console, f"At {wording.level(stage)}, goodput is {figure(stage.goodput_requests_per_s)} requests/s.")
        rule_verdicts(console, stage)
