"""What `import` prints."""

import itertools
from collections.abc import Sequence
from pathlib import PurePath

from rich.console import Console

from tokenplan.loadgen.importers.stages import ImportedStage
from tokenplan.report.sections.imports import (
    cells,
    in_order,
    load,
    notes,
    origin_of,
    state,
)
from tokenplan.report.sections.wording import counted, figure
from tokenplan.report.terminal.console import COLOURS, say, table, warn
from tokenplan.scenarios.records.stages import Latency
from tokenplan.schema.imported import Imported


def _pair(latency: Latency) -> str:
    middle = f"~{figure(latency.mean)}" if latency.p50 is None and latency.mean else figure(latency.p50)
    return middle if latency.p99 is None else f"{middle}/{figure(latency.p99)}"


def _show_group(console: Console, stages: Sequence[ImportedStage]) -> None:
    latencies = [m for m in ("ttft", "tpot", "itl", "e2e") if any(getattr(s, f"{m}_ms") != Latency() for s in stages)]
    headings = ["Load", "Tokens\nin/out", "OK/\nsent", *map(str.upper, latencies), "Req/s", "Out\ntok/s", "State"]
    rows = [
        [
            *cells(stage),
            *(_pair(getattr(stage, f"{metric}_ms")) for metric in latencies),
            figure(stage.requests_per_s),
            figure(stage.output_tokens_per_s),
            state(stage),
            *filter(None, [stage.verdict]),
        ]
        for stage in stages
    ]
    table(console, headings + ["Verdict"] * bool(stages[0].verdict), rows)
    warn(console, notes(stages))
    for stage in stages:
        for rule in () if stage.saturated and stage.verdict == "fail" else stage.rules:
            at = f"Load {load(stage)}, tokens {cells(stage)[1]}"
            say(console, f"{at}, {rule.rule}: {rule.verdict}; {rule.reason}.", COLOURS[rule.verdict])


def show_import(console: Console, result: Imported) -> None:
    def group(stage: ImportedStage) -> tuple[str, str]:
        return origin_of(stage), str(PurePath(stage.source.file).parent) if stage.source.tool == "vllm bench" else ""

    say(console, f"{counted(len(result.stages), 'stage')} from {counted(result.files, 'file')} (imported)", "bold")
    say(console, "Latencies are P50/P99 in ms, and ~ marks a mean.")
    for (source, _), found in itertools.groupby(sorted(result.stages, key=group), group):
        stages = in_order(list(found))
        folders = ", ".join(list(dict.fromkeys(f"{PurePath(stage.source.file).parent}/" for stage in stages))[:3])
        day = min((stage.source.date for stage in stages if stage.source.date), default=None)
        console.print()
        say(console, f"{source}{f', {day}' if day else ''} ({folders})", "bold")
        _show_group(console, stages)
    warn(console, result.warnings)
    say(console, result.path and f"Saved as {result.path}, which `fit` and a candidate's `results:` take.")
