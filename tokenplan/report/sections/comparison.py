"""A comparison of two sets of runs, A and B, in sentences and tables."""

import re
from typing import NamedTuple

from tokenplan.report.sections import wording
from tokenplan.report.sections.wording import UNKNOWN, Sheet, counted
from tokenplan.schema.comparison import CandidateChange, Change, Comparison, Outcome

HEADLINES: dict[Outcome, str] = {
    "regression": "Regression: B is worse than A.",
    "no regression": "No regression.",
    "unproven": "Unproven: these runs cannot say whether B is worse than A.",
    "another model": "B runs another model, so nothing counts as a regression.",
}
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


class ChangeCells(NamedTuple):
    figure: str
    load: str
    a: str
    b: str
    change: str
    interval: str
    judgement: str


def printable(text: str) -> str:
    """Replaces control characters, which XML cannot hold even when escaped, and which a terminal would obey."""
    return _UNPRINTABLE.sub("\ufffd", text)


def _value(change: Change, value: float) -> str:
    if change.unit == "share":
        return wording.percent(value)
    return wording.figure(value, 1 if change.unit == "requests" else 3)


def _signed(change: Change, amount: float) -> str:
    hundredths = round(100 * amount, 1) or 0  # never -0.0
    unit = " pt" if change.unit == "share" else "%"
    return f"{hundredths:+,.1f}{unit}"


def _interval(change: Change) -> str:
    if change.low is not None and change.high is not None:
        return f"{_signed(change, change.low)} to {_signed(change, change.high)}"
    if change.low is not None:
        return f"≥ {_signed(change, change.low)}"
    if change.high is not None:
        return f"≤ {_signed(change, change.high)}"
    return UNKNOWN


def change_cells(change: Change) -> ChangeCells:
    return ChangeCells(
        figure=change.figure if change.unit in ("share", "money") else f"{change.figure} ({change.unit})",
        load=change.load or "",
        a=_value(change, change.a),
        b=_value(change, change.b),
        change=_signed(change, change.change),
        interval=_interval(change),
        judgement=change.judgement,
    )


def _is_worth_showing(change: Change) -> bool:
    # A search holds many loads briefly, and their figures would bury the rest.
    has_interval = change.low is not None and change.high is not None
    return change.load is None or change.judgement in ("regression", "improvement") or has_interval


def changes_sheet(candidate: CandidateChange) -> Sheet:
    shown = [change for change in candidate.changes if _is_worth_showing(change)]
    if not shown:
        shown = candidate.changes
    notes = []
    hidden = len(candidate.changes) - len(shown)
    if hidden:
        notes.append(
            f"Not shown, since there were too few requests to judge: {counted(hidden, 'figure')}. --json has them."
        )
    headings = ["Figure", "Load", "A", "B", "Change", "Likely range", "Judgement"]
    rows = [list(change_cells(change)) for change in shown]
    return Sheet("Changes", headings, rows, notes + candidate.warnings)


def differences(candidate: CandidateChange) -> list[str]:
    if candidate.name_in_b and not candidate.differences:
        return ["The recorded versions and settings are the same."]
    return [
        f"Differs in {difference.aspect}: {difference.a or 'unknown'} → {difference.b or 'unknown'}"
        for difference in candidate.differences
    ]


def title(candidate: CandidateChange) -> str:
    renamed = candidate.name_in_b not in (None, candidate.name)
    return f"{candidate.name} → {candidate.name_in_b}" if renamed else candidate.name


def basis(candidate: CandidateChange) -> str:
    """Says what each side rests on. It is empty for a candidate that B lacks."""
    if candidate.name_in_b is None:
        return ""
    texts = []
    sides = zip("AB", candidate.runs, candidate.evidence, candidate.sla_verdicts, strict=True)
    for side, runs, evidence, verdict in sides:
        sla = f", SLA {verdict}" if verdict else ""
        texts.append(f"{side}: {counted(runs, 'run')}, {evidence or 'not measured'}{sla}.")
    noise = "unknown" if candidate.noise_between_runs is None else wording.percent(candidate.noise_between_runs)
    texts.append(f"Noise between runs is {noise}.")
    return " ".join(texts)


def terms(comparison: Comparison) -> str:
    tolerance = f"The tolerance is {100 * comparison.tolerance:g}%"
    return f"A is {', '.join(comparison.a)}. B is {', '.join(comparison.b)}. {tolerance}."
