"""Stages that were imported from other tools' results, in words and tables."""

import math
from collections.abc import Sequence
from pathlib import PurePath

from tokenplan.loadgen.importers.stages import ImportedStage
from tokenplan.report.sections.wording import UNKNOWN, Sheet, count, counted, figure, stated
from tokenplan.schema.documents import CandidatePlan, Plan

_MEANING_BY_STATE = {
    "saturated": "saturated: requests arrived faster than the server could answer. That shows its maximum throughput, "
    "but the latency is mostly time in the queue.",
    "too short": "too short: the run ended before its load settled, so it does not show that the server could keep up.",
}
# A stage's warnings that open like these say the same as its state.
_WARNINGS_OF_STATE = ("Saturated", "Too short to settle")


def load(stage: ImportedStage) -> str:
    if stage.rate:
        return f"{figure(stage.rate)}/s"
    return "all at once" if stage.all_at_once else count(stage.concurrency)


def lengths(stage: ImportedStage) -> str:
    return f"{figure(stage.mean_input_tokens, 1)}/{figure(stage.mean_output_tokens, 1)}"


def ok_of_sent(stage: ImportedStage) -> str:
    return f"{count(stage.requests.ok)}/{count(stage.requests.sent)}"


def state(stage: ImportedStage) -> str:
    if stage.saturated:
        return "saturated" if stage.valid else "saturated, invalid"
    if not stage.valid:
        return "invalid"
    if stage.saturated is False:
        return "steady"
    return "too short" if stage.rate and stage.requests_per_s else UNKNOWN


def origin(stage: ImportedStage) -> str:
    """Names the model, the hardware, the engine and the tool, as far as they are known."""
    source = stage.source
    hardware = f"{source.devices} × {source.hardware}" if source.devices and source.hardware else source.hardware
    tool = " ".join(stated(source.tool, source.version))
    return ", ".join(stated(source.model, hardware, source.engine, tool))


def _length_class(tokens: float | None) -> int:
    """Returns the same number for lengths within about a fifth, which count as one sweep."""
    return round(3 * math.log2(tokens or 1))


def in_order(stages: Sequence[ImportedStage]) -> list[ImportedStage]:
    """Sorts stages into sweeps of like lengths, each from its lightest load to its heaviest."""

    def place(stage: ImportedStage) -> tuple[float, ...]:
        sweep = (_length_class(stage.mean_input_tokens), _length_class(stage.mean_output_tokens))
        return (*sweep, stage.all_at_once, stage.rate or 0, stage.concurrency or 0)

    return sorted(stages, key=place)


def notes(stages: Sequence[ImportedStage]) -> list[str]:
    """Explains each state once, and gives each other warning with the stages that have it."""
    texts = []
    for name, meaning in _MEANING_BY_STATE.items():
        in_that_state = [stage for stage in stages if state(stage).startswith(name)]
        if in_that_state:
            texts.append(f"{len(in_that_state)} of {len(stages)} {meaning}")

    stages_by_warning: dict[str, list[ImportedStage]] = {}
    for stage in stages:
        for warning in stage.warnings:
            if not warning.startswith(_WARNINGS_OF_STATE):
                stages_by_warning.setdefault(warning, []).append(stage)
    for warning, warned in stages_by_warning.items():
        if len(warned) == len(stages):
            texts.append(warning)
        elif len(warned) == 1:
            texts.append(f"{PurePath(warned[0].source.file).name}, {load(warned[0])}: {warning}")
        else:
            texts.append(f"{len(warned)} results: {warning}")
    return texts


def stages_sheet(plan: Plan, candidate: CandidatePlan) -> Sheet:
    stages = in_order(candidate.imported)
    rules = [f"{rule}: observed ms" for rule in plan.sla]
    headings = ["Load", "Tokens in/out", "OK/sent", *rules, "Requests/s", "Output tokens/s", "State", "Verdict"]
    rows = [
        [
            load(stage),
            lengths(stage),
            ok_of_sent(stage),
            *(figure(rule.observed_ms) for rule in stage.rules),
            figure(stage.requests_per_s),
            figure(stage.output_tokens_per_s),
            state(stage),
            stage.verdict or UNKNOWN,
        ]
        for stage in stages
    ]
    origins = dict.fromkeys(origin(stage) for stage in stages)
    title = f"{counted(len(stages), 'imported result')}: {'; '.join(origins)}"
    return Sheet(title, headings, rows, notes(stages))
