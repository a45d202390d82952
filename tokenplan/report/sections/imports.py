"""Imported stages in sentences and tables."""

import math
from collections.abc import Sequence
from pathlib import PurePath

from tokenplan.loadgen.importers.stages import ImportedStage
from tokenplan.report.sections.wording import UNKNOWN, Sheet, count, counted, figure
from tokenplan.schema.documents import CandidatePlan, Plan

_SATURATED = "Saturated"
_SHORT = "Too short to settle"
_MEANINGS = {
    "saturated": "saturated: more was offered than served. That bounds capacity, and the latency is mostly queue.",
    "too short": "too short: the run ended before its load settled, so it does not show that the server could keep up.",
}


def load(stage: ImportedStage) -> str:
    if stage.rate:
        return f"{figure(stage.rate)}/s"
    return "at once" if stage.all_at_once else count(stage.concurrency)


def state(stage: ImportedStage) -> str:
    if stage.saturated:
        return "saturated" if stage.valid else "saturated, invalid"
    if not stage.valid:
        return "invalid"
    return "steady" if stage.saturated is False else "too short" if stage.rate and stage.requests_per_s else UNKNOWN


def origin_of(stage: ImportedStage) -> str:
    origin = stage.source
    hardware = f"{origin.devices} × {origin.hardware}" if origin.devices and origin.hardware else origin.hardware
    tool = " ".join(filter(None, (origin.tool, origin.version)))
    return ", ".join(filter(None, (origin.model, hardware, origin.engine, tool)))


def in_order(stages: Sequence[ImportedStage]) -> list[ImportedStage]:
    def place(stage: ImportedStage) -> tuple[float, ...]:
        # Lengths within about a fifth count as one sweep.
        lengths = (round(3 * math.log2(n or 1)) for n in (stage.mean_input_tokens, stage.mean_output_tokens))
        return *lengths, stage.all_at_once, stage.rate or 0, stage.concurrency or 0

    return sorted(stages, key=place)


def cells(stage: ImportedStage) -> list[str]:
    lengths = "/".join(figure(tokens, 1) for tokens in (stage.mean_input_tokens, stage.mean_output_tokens))
    return [load(stage), lengths, f"{count(stage.requests.ok)}/{count(stage.requests.sent)}"]


def notes(stages: Sequence[ImportedStage]) -> list[str]:
    """Each state is explained once, and each other warning with the stages that have it."""
    states = [state(stage).partition(",")[0] for stage in stages]
    notes = [f"{states.count(s)} of {len(stages)} {text}" for s, text in _MEANINGS.items() if s in states]
    having: dict[str, list[ImportedStage]] = {}
    for stage in stages:
        for text in stage.warnings:
            if not text.startswith((_SATURATED, _SHORT)):
                having.setdefault(text, []).append(stage)
    for text, own in having.items():
        where = f"{PurePath(own[0].source.file).name}, {load(own[0])}" if len(own) == 1 else f"{len(own)} stages"
        notes.append(text if len(own) == len(stages) else f"{where}: {text}")
    return notes


def sheets(plan: Plan, candidate: CandidatePlan) -> list[Sheet]:
    if not (stages := in_order(candidate.imported)):
        return []
    rules = [f"{rule}: observed ms" for rule in plan.sla]
    headings = ["Load", "Tokens in/out", "OK/sent", *rules, "Requests/s", "Output tokens/s", "State", "Verdict"]
    rows = [
        [
            *cells(stage),
            *(figure(rule.observed_ms) for rule in stage.rules),
            figure(stage.requests_per_s),
            figure(stage.output_tokens_per_s),
            state(stage),
            stage.verdict or UNKNOWN,
        ]
        for stage in stages
    ]
    title = f"{counted(len(stages), 'imported stage')}: {'; '.join(dict.fromkeys(map(origin_of, stages)))}"
    return [Sheet(title, headings, rows, notes(stages))]
