"""Results as a terminal shows them. Everything is printed as plain text, never as Rich's markup."""

from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from tokenplan.documents import Bench, CandidatePlan, Check, CostResult, Plan, SearchResult
from tokenplan.estimates import describe_estimate
from tokenplan.report import wording
from tokenplan.report.wording import count, figure
from tokenplan.scenarios.stages import Latencies, Latency, StageSummary

_COLOURS = {"pass": "green", "fail": "red", "unproven": "yellow", "invalid": "red"}
_ANY_WIDTH = 1000


def _say(console: Console, text: str | None, style: str = "", indent: int = 0) -> None:
    if text and console.is_terminal:
        console.print(Padding(Text(text, style), (0, 0, 0, indent), expand=False))
    elif text:
        console.print(Text(" " * indent + text), soft_wrap=True)


def _warn(console: Console, warnings: Iterable[str], indent: int = 0) -> None:
    for warning in warnings:
        _say(console, f"! {warning}", "yellow", indent)


def _table(console: Console, headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True, padding=(0, 1, 0, 0))
    for number, heading in enumerate(headings):
        table.add_column(Text(heading), justify="right" if number else "left", no_wrap=True)
    for row in rows:
        table.add_row(*(Text(cell, _COLOURS.get(cell, "")) for cell in row))
    # A narrow terminal wraps the lines; it never gets a figure with its digits cut off.
    table.width = console.measure(table, options=console.options.update_width(_ANY_WIDTH)).maximum
    console.print()
    Console(file=console.file, width=table.width, force_terminal=console.is_terminal).print(table)
    console.print()


def _pair(latency: Latency) -> str:
    return wording.UNKNOWN if latency.p50 is None else f"{figure(latency.p50)}/{figure(latency.p99)}"


def _latency_cells(part: Latencies) -> list[str]:
    latencies = (part.ttft_ms, part.tpot_ms, part.itl_ms, part.e2e_ms)
    return [f"{part.requests.ok}/{part.requests.sent}", *map(_pair, latencies)]


def _stage_rows(stage: StageSummary) -> list[list[str]]:
    verdict = (stage.verdict or wording.UNKNOWN) if stage.valid else "invalid"
    rates = [figure(stage.requests_per_s), figure(stage.output_tokens_per_s)]
    whole = [wording.level(stage), figure(stage.achieved_concurrency, 2), *_latency_cells(stage), *rates, verdict]
    return [whole, *([f"  {name}", "", *_latency_cells(part)] for name, part in stage.classes.items())]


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


def _show_grid(console: Console, plan: CandidatePlan) -> None:
    prefill = [f"{figure(point.ttft_ms)} ms at {figure(point.input_tokens, 1)}" for point in plan.prefill]
    _say(console, f"Prefill alone, by prompt tokens: {', '.join(prefill)}." if prefill else None, indent=2)
    decode = [f"{figure(p.step_ms)} ms at {p.batch} × {figure(p.context_tokens, 1)}" for p in plan.decode if p.step_ms]
    _say(console, f"A decode step, by batch × context: {', '.join(decode)}." if decode else None, indent=2)


def show_bench(console: Console, result: Bench) -> None:
    engine = f", {result.engine}" if result.engine and result.evidence != "emulated" else ""
    _say(console, f"{result.model} at {result.url} ({result.evidence}{engine})", "bold")
    _say(console, f"{result.workload}. Latencies are P50/P99 in ms.")
    headings = ["Load", "In\nflight", "OK/\nsent", "TTFT", "TPOT", "ITL", "E2E", "Req/s", "Out\ntok/s", "Verdict"]
    _table(console, headings, [row for stage in result.stages for row in _stage_rows(stage)])
    _say(console, wording.cold_start(result.cold_start))
    _say(console, _client(result.stages))
    _warn(console, result.warnings)
    _warn(console, dict.fromkeys(f"At {wording.level(s)}: {text}" for s in result.stages for text in s.warnings))
    if isinstance(result, SearchResult):
        batch = f" The engine ran up to {result.engine_batch:,} at once." if result.engine_batch else ""
        text = f"{result.verdict} ({result.evidence}): {wording.sentence(result.reason)}{batch}"
        _say(console, text, f"bold {_COLOURS[result.verdict or 'unproven']}")
        _say(console, result.rate_reason and wording.sentence(result.rate_reason), "bold")
        return
    for stage in result.stages:
        if stage.goodput_requests_per_s is not None:
            _say(console, f"At {wording.level(stage)}, goodput is {figure(stage.goodput_requests_per_s)} requests/s.")
        for rule in stage.rules:
            text = f"At {wording.level(stage)}, {rule.rule}: {rule.verdict}; {rule.reason}."
            _say(console, text, _COLOURS[rule.verdict])


def _show_study(console: Console, study: Plan | Check) -> None:
    _say(console, f"{study.study}: {study.model}", "bold")
    _say(console, f"Workload: {study.workload}")
    _say(console, f"SLA: {', '.join(study.sla)}")
    _say(console, f"Traffic (assumed): {wording.traffic(study.traffic)}")


def show_plan(console: Console, plan: Plan) -> None:
    _show_study(console, plan)
    headings = [
        "Candidate",
        "Verdict",
        "Batch",
        "Tok/s\neach",
        "Serving\n+ spare",
        "Paid",
        "Cost a\nmonth",
        "Per M\noutput",
    ]
    rows = [
        [
            candidate.name,
            candidate.verdict,
            wording.batch(candidate),
            figure(candidate.output_tokens_per_s),
            f"{candidate.replicas:,} + {candidate.spares:,}" if candidate.replicas else wording.UNKNOWN,
            count(candidate.paid_replicas),
            figure(candidate.cost_per_month),
            figure(candidate.cost_per_m_output_tokens),
        ]
        for candidate in plan.candidates
    ]
    _table(console, headings, rows)
    for candidate in plan.candidates:
        engine = f", {candidate.engine}" if candidate.engine and candidate.evidence != "emulated" else ""
        _say(
            console,
            candidate.name + (f" ({wording.evidence(candidate)}{engine})" if candidate.evidence else ""),
            "bold",
        )
        _warn(console, candidate.warnings, 2)
        _say(console, wording.sentence(candidate.reason), indent=2)
        _say(console, candidate.rate_reason and wording.sentence(candidate.rate_reason), indent=2)
        _say(console, wording.goodput(candidate), indent=2)
        _show_grid(console, candidate)
        _say(console, wording.cold_start(candidate.cold_start), indent=2)
        _say(console, wording.fleet(candidate) if candidate.replicas else None, indent=2)
    console.print()
    _warn(console, plan.warnings)
    _say(console, wording.headline(plan), f"bold {_COLOURS[plan.verdict]}")
    _say(console, wording.price(plan), "bold")
    _say(console, wording.unstated(plan.candidates[0]))


def show_cost(console: Console, cost: CostResult) -> None:
    _say(console, wording.fleet(cost))
    rows = [[name, wording.NOT_STATED if amount is None else f"{amount:,.2f}"] for name, amount in cost.lines.items()]
    _table(console, ["Line", "A month"], [*rows, ["total", f"{cost.cost_per_month:,.2f}"]])
    _warn(console, cost.warnings)
    millions = figure((cost.output_tokens_per_month or 0) / 1e6)
    per_million = figure(cost.cost_per_m_output_tokens, 4)
    _say(
        console,
        f"{per_million} per million output tokens, over {millions} million a month (from assumed figures).",
        "bold",
    )


def show_check(console: Console, check: Check) -> None:
    _show_study(console, check)
    _warn(console, check.warnings)
    console.print()
    for candidate in check.candidates:
        _say(
            console, f"{candidate.name}: {'ok' if candidate.ok else 'unusable'}", "bold" if candidate.ok else "bold red"
        )
        _say(console, candidate.detail, indent=2)
        _say(console, describe_estimate(candidate.estimate) if candidate.estimate else None, indent=2)
        _warn(console, candidate.warnings, 2)
