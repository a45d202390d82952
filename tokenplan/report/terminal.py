"""Results as a terminal shows them. Everything is printed as plain text, never as Rich's markup."""

from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from tokenplan.documents import Bench, Check, CostResult, Estimate, Plan, SearchResult
from tokenplan.report import wording
from tokenplan.report.wording import count, figure
from tokenplan.scenarios.stages import Latency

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


def show_bench(console: Console, result: Bench) -> None:
    engine = f", {result.engine}" if result.engine and result.evidence != "emulated" else ""
    _say(console, f"{result.model} at {result.url} ({result.evidence}{engine})", "bold")
    _say(console, f"{result.workload}. Latencies are P50/P99 in ms.")
    headings = ["Load", "In\nflight", "OK/\nsent", "TTFT", "TPOT", "ITL", "E2E", "Req/s", "Out\ntok/s", "Verdict"]
    rows = [
        [
            wording.level(stage),
            figure(stage.achieved_concurrency, 2),
            f"{stage.requests.ok}/{stage.requests.sent}",
            *map(_pair, (stage.ttft_ms, stage.tpot_ms, stage.itl_ms, stage.e2e_ms)),
            figure(stage.requests_per_s),
            figure(stage.output_tokens_per_s),
            (stage.verdict or wording.UNKNOWN) if stage.valid else "invalid",
        ]
        for stage in result.stages
    ]
    _table(console, headings, rows)
    _warn(console, result.warnings)
    _warn(console, dict.fromkeys(f"At {wording.level(s)}: {text}" for s in result.stages for text in s.warnings))
    if isinstance(result, SearchResult):
        batch = f" The engine ran up to {result.engine_batch:,} at once." if result.engine_batch else ""
        text = f"{result.verdict} ({result.evidence}): {wording.sentence(result.reason)}{batch}"
        _say(console, text, f"bold {_COLOURS[result.verdict or 'unproven']}")
        return
    for stage in result.stages:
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


def _estimate(estimate: Estimate) -> str:
    def span(pair: tuple[int, int]) -> str:
        return " to ".join(dict.fromkeys(f"{float(f'{value:.2g}'):,.0f}" for value in pair))

    least = "at most" if estimate.least_s is None else f"{figure(estimate.least_s / 60, 1)} to"
    return (
        f"Estimate: {least} {figure(estimate.most_s / 60, 1)} min; {span(estimate.requests)} requests, "
        f"{span(estimate.input_tokens)} tokens in and {span(estimate.output_tokens)} out, rising with the limit."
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
        _say(console, _estimate(candidate.estimate) if candidate.estimate else None, indent=2)
        _warn(console, candidate.warnings, 2)
