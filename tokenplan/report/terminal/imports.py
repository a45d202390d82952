"""What `import` prints."""

import itertools
from collections.abc import Sequence
from pathlib import PurePath

from rich.console import Console

from tokenplan.loadgen.importers.stages import ImportedStage
from tokenplan.report.sections import imports
from tokenplan.report.sections.wording import counted, figure
from tokenplan.report.terminal.console import COLOURS, say, table, warn
from tokenplan.scenarios.records.stages import Latency
from tokenplan.schema.imported import Imported

_MOST_FOLDERS = 3


def _latency_cell(latency: Latency) -> str:
    middle = f"~{figure(latency.mean)}" if latency.p50 is None and latency.mean else figure(latency.p50)
    return middle if latency.p99 is None else f"{middle}/{figure(latency.p99)}"


def _latencies(stage: ImportedStage) -> dict[str, Latency]:
    return {"TTFT": stage.ttft_ms, "TPOT": stage.tpot_ms, "ITL": stage.itl_ms, "E2E": stage.e2e_ms}


def _known_metrics(stages: Sequence[ImportedStage]) -> list[str]:
    unknown = Latency()
    return [metric for metric in _latencies(stages[0]) if any(_latencies(stage)[metric] != unknown for stage in stages)]


def _show_table(console: Console, stages: Sequence[ImportedStage]) -> None:
    metrics = _known_metrics(stages)
    headings = ["Load", "Tokens\nin/out", "OK/\nsent", *metrics, "Req/s", "Out\ntok/s", "State"]
    if stages[0].verdict:
        headings.append("Verdict")
    rows = []
    for stage in stages:
        row = [imports.load(stage), imports.lengths(stage), imports.ok_of_sent(stage)]
        row += [_latency_cell(_latencies(stage)[metric]) for metric in metrics]
        row += [figure(stage.requests_per_s), figure(stage.output_tokens_per_s), imports.state(stage)]
        if stage.verdict:
            row.append(stage.verdict)
        rows.append(row)
    table(console, headings, rows)


def _show_rule_verdicts(console: Console, stage: ImportedStage) -> None:
    if stage.saturated and stage.verdict == "fail":
        return  # The note on saturation explains it.
    where = f"Load {imports.load(stage)}, tokens {imports.lengths(stage)}"
    for rule in stage.rules:
        say(console, f"{where}, {rule.rule}: {rule.verdict}; {rule.reason}.", COLOURS[rule.verdict])


def _folder(stage: ImportedStage) -> str:
    return str(PurePath(stage.source.file).parent)


def _group_key(stage: ImportedStage) -> tuple[str, str]:
    """Groups stages by their origin, and those of `vllm bench` by their folder too."""
    folder = _folder(stage) if stage.source.tool == "vllm bench" else ""
    return imports.origin(stage), folder


def _group_title(stages: Sequence[ImportedStage]) -> str:
    title = imports.origin(stages[0])
    dates = [stage.source.date for stage in stages if stage.source.date]
    if dates:
        title += f", {min(dates)}"
    folders = list(dict.fromkeys(f"{_folder(stage)}/" for stage in stages))
    return f"{title} ({', '.join(folders[:_MOST_FOLDERS])})"


def show_import(console: Console, result: Imported) -> None:
    say(console, f"{counted(len(result.stages), 'result')} from {counted(result.files, 'file')} (imported)", "bold")
    say(console, "Latencies are P50/P99 in ms, and ~ marks a mean.")
    for _, group in itertools.groupby(sorted(result.stages, key=_group_key), _group_key):
        stages = imports.in_order(list(group))
        console.print()
        say(console, _group_title(stages), "bold")
        _show_table(console, stages)
        warn(console, imports.notes(stages))
        for stage in stages:
            _show_rule_verdicts(console, stage)
    warn(console, result.warnings)
    if result.path:
        say(console, f"Saved as {result.path}, which you can give to `tokenplan fit` or to a candidate's `results:`.")
