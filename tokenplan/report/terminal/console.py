"""Lines and tables on a terminal. Everything is printed as plain text, never as Rich's markup."""

from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from tokenplan.report.sections import wording
from tokenplan.report.sections.wording import figure
from tokenplan.scenarios.records.stages import Latencies, Latency, StageSummary

COLOURS = {"pass": "green", "fail": "red", "unproven": "yellow", "invalid": "red"}
_ANY_WIDTH = 1000


def say(console: Console, text: str | None, style: str = "", indent: int = 0) -> None:
    if text and console.is_terminal:
        console.print(Padding(Text(text, style), (0, 0, 0, indent), expand=False))
    elif text:
        console.print(Text(" " * indent + text), soft_wrap=True)


def warn(console: Console, warnings: Iterable[str], indent: int = 0) -> None:
    for warning in warnings:
        say(console, f"! {warning}", "yellow", indent)


def table(console: Console, headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    grid = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True, padding=(0, 1, 0, 0))
    for number, heading in enumerate(headings):
        grid.add_column(Text(heading), justify="right" if number else "left", no_wrap=True)
    for row in rows:
        grid.add_row(*(Text(cell, COLOURS.get(cell, "")) for cell in row))
    # A narrow terminal wraps the lines; it never gets a figure with its digits cut off.
    grid.width = console.measure(grid, options=console.options.update_width(_ANY_WIDTH)).maximum
    console.print()
    Console(file=console.file, width=grid.width, force_terminal=console.is_terminal).print(grid)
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


def stage_table(console: Console, stages: Sequence[StageSummary]) -> None:
    headings = ["Load", "In\nflight", "OK/\nsent", "TTFT", "TPOT", "ITL", "E2E", "Req/s", "Out\ntok/s", "Verdict"]
    table(console, headings, [row for stage in stages for row in _stage_rows(stage)])


def rule_verdicts(console: Console, stage: StageSummary) -> None:
    for rule in stage.rules:
        say(console, f"At {wording.level(stage)}, {rule.rule}: {rule.verdict}; {rule.reason}.", COLOURS[rule.verdict])
