"""Imported stages, as `import` prints them and as the page shows them."""

import itertools
import math
from collections.abc import Sequence
from pathlib import PurePath

from rich.console import Console

from tokenplan.inputs.imports import Imported
from tokenplan.loadgen.importers.stages import ImportedStage
from tokenplan.report.console import COLOURS, say, table, warn
from tokenplan.report.wording import UNKNOWN, Sheet, count, counted, figure
from tokenplan.scenarios.records.stages import Latency
from tokenplan.schema.documents import CandidatePlan, Plan

_SATURATED = "Saturated"
_SHORT = "Too short to settle"
_MEANINGS = {
    "saturated": "saturated: more was offered than served. That bounds capacity, and the latency is mostly queue.",
    "too short": "too short: the run ended before its load settled, so it does not show that the server could keep up.",
}


def _load(stage: ImportedStage) -> str:
    if stage.rate:
        return f"{figure(stage.rate)}/s"
    return "at once" if stage.all_at_once else count(stage.concurrency)


def _state(stage: ImportedStage) -> str:
    if stage.saturated:
        return "saturated" if stage.valid else "saturated, invalid"
    if not stage.valid:
        return "invalid"
    return "steady" if stage.saturated is False else "too short" if stage.rate and stage.requests_per_s else UNKNOWN


def _source(stage: ImportedStage) -> str:
    origin = stage.source
    hardware = f"{origin.devices} × {origin.hardware}" if origin.devices and origin.hardware else origin.hardware
    tool = " ".join(filter(None, (origin.tool, origin.version)))
    return ", ".join(filter(None, (origin.model, hardware, origin.engine, tool)))


def _in_order(stages: Sequence[ImportedStage]) -> list[ImportedStage]:
    def place(stage: ImportedStage) -> tuple[float, ...]:
        # Lengths within about a fifth count as one sweep.
        lengths = (round(3 * math.log2(n or 1)) for n in (stage.mean_input_tokens, stage.mean_output_tokens))
        return *lengths, stage.all_at_once, stage.rate or 0, stage.concurrency or 0

    return sorted(stages, key=place)


def _pair(latency: Latency) -> str:
    middle = f"~{figure(latency.mean)}" if latency.p50 is None and latency.mean else figure(latency.p50)
    return middle if latency.p99 is None else f"{middle}/{figure(latency.p99)}"


def _cells(stage: ImportedStage) -> list[str]:
    lengths = "/".join(figure(tokens, 1) for tokens in (stage.mean_input_tokens, stage.mean_output_tokens))
    return [_load(stage), lengths, f"{count(stage.requests.ok)}/{count(stage.requests.sent)}"]


def _notes(stages: Sequence[ImportedStage]) -> list[str]:
    """Each state is explained once, and each other warning with the stages that have it."""
    states = [_state(stage).partition(",")[0] for stage in stages]
    notes = [f"{states.count(s)} of {len(stages)} {text}" for s, text in _MEANINGS.items() if s in states]
    having: dict[str, list[ImportedStage]] = {}
    for stage in stages:
        for text in stage.warnings:
            if not text.startswith((_SATURATED, _SHORT)):
                having.setdefault(text, []).append(stage)
    for text, own in having.items():
        where = f"{PurePath(own[0].source.file).name}, {_load(own[0])}" if len(own) == 1 else f"{len(own)} stages"
        notes.append(text if len(own) == len(stages) else f"{where}: {text}")
    return notes


def sheets(plan: Plan, candidate: CandidatePlan) -> list[Sheet]:
    if not (stages := _in_order(candidate.imported)):
        return []
    rules = [f"{rule}: observed ms" for rule in plan.sla]
    headings = ["Load", "Tokens in/out", "OK/sent", *rules, "Requests/s", "Output tokens/s", "State", "Verdict"]
    rows = [
        [
            *_cells(stage),
            *(figure(rule.observed_ms) for rule in stage.rules),
            figure(stage.requests_per_s),
            figure(stage.output_tokens_per_s),
            _state(stage),
            stage.verdict or UNKNOWN,
        ]
        for stage in stages
    ]
    title = f"{counted(len(stages), 'imported stage')}: {'; '.join(dict.fromkeys(map(_source, stages)))}"
    return [Sheet(title, headings, rows, _notes(stages))]


def _show_group(console: Console, stages: Sequence[ImportedStage]) -> None:
    latencies = [m for m in ("ttft", "tpot", "itl", "e2e") if any(getattr(s, f"{m}_ms") != Latency() for s in stages)]
    headings = ["Load", "Tokens\nin/out", "OK/\nsent", *map(str.upper, latencies), "Req/s", "Out\ntok/s", "State"]
    rows = [
        [
            *_cells(stage),
            *(_pair(getattr(stage, f"{metric}_ms")) for metric in latencies),
            figure(stage.requests_per_s),
            figure(stage.output_tokens_per_s),
            _state(stage),
            *filter(None, [stage.verdict]),
        ]
        for stage in stages
    ]
    table(console, headings + ["Verdict"] * bool(stages[0].verdict), rows)
    warn(console, _notes(stages))
    for stage in stages:
        for rule in () if stage.saturated and stage.verdict == "fail" else stage.rules:
            at = f"Load {_load(stage)}, tokens {_cells(stage)[1]}"
            say(console, f"{at}, {rule.rule}: {rule.verdict}; {rule.reason}.", COLOURS[rule.verdict])


def show_import(console: Console, result: Imported) -> None:
    def group(stage: ImportedStage) -> tuple[str, str]:
        return _source(stage), str(PurePath(stage.source.file).parent) if stage.source.tool == "vllm bench" else ""

    say(console, f"{counted(len(result.stages), 'stage')} from {counted(result.files, 'file')} (imported)", "bold")
    say(console, "Latencies are P50/P99 in ms, and ~ marks a mean.")
    for (source, _), found in itertools.groupby(sorted(result.stages, key=group), group):
        stages = _in_order(list(found))
        folders = ", ".join(list(dict.fromkeys(f"{PurePath(stage.source.file).parent}/" for stage in stages))[:3])
        day = min((stage.source.date for stage in stages if stage.source.date), default=None)
        console.print()
        say(console, f"{source}{f', {day}' if day else ''} ({folders})", "bold")
        _show_group(console, stages)
    warn(console, result.warnings)
    say(console, result.path and f"Saved as {result.path}, which `fit` and a candidate's `results:` take.")
