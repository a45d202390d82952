"""A comparison of runs in sentences and tables."""

import re

from tokenplan.report.sections import wording
from tokenplan.report.sections.wording import UNKNOWN, Sheet, counted
from tokenplan.schema.comparison import CandidateChange, Change, Comparison, Outcome

HEADLINES: dict[Outcome, str] = {
    "regression": "Regression: B is worse than A.",
    "no regression": "No regression.",
    "unproven": "Unproven: these runs cannot say whether B is worse than A.",
    "another model": "B is of another model, so nothing counts as a regression.",
}
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


def printable(text: str) -> str:
    """XML cannot hold these even when escaped, and a terminal would obey them."""
    return _UNPRINTABLE.sub("\ufffd", text)


def _signed(change: Change, amount: float) -> str:
    return f"{round(100 * amount, 1) or 0:+,.1f}{' pt' if change.unit == 'share' else '%'}"


def _interval(change: Change) -> str:
    low, high = (None if end is None else _signed(change, end) for end in (change.low, change.high))
    return f"{low} to {high}" if low and high else f"≥ {low}" if low else f"≤ {high}" if high else UNKNOWN


def figure_name(change: Change) -> str:
    return change.figure if change.unit in ("share", "money") else f"{change.figure} ({change.unit})"


def change_row(change: Change) -> list[str]:
    digits = 1 if change.unit == "requests" else 3
    values = [wording.percent(x) if change.unit == "share" else wording.figure(x, digits) for x in (change.a, change.b)]
    return [
        figure_name(change),
        change.load or "",
        *values,
        _signed(change, change.change),
        _interval(change),
        change.judgement,
    ]


def changes(candidate: CandidateChange) -> Sheet:
    """A search holds many loads briefly, and their figures would bury the rest."""
    decided = ("regression", "improvement")
    shown = [
        one
        for one in candidate.changes
        if one.load is None or one.judgement in decided or None not in (one.low, one.high)
    ] or candidate.changes
    hidden = len(candidate.changes) - len(shown)
    notes = [f"Left out for too few requests to give an interval: {counted(hidden, 'figure')}. --json has them."]
    headings = ["Figure", "Load", "A", "B", "Change", "Interval", "Judgement"]
    return Sheet("Changes", headings, list(map(change_row, shown)), notes * bool(hidden) + candidate.warnings)


def differences(candidate: CandidateChange) -> list[str]:
    texts = [f"{one.aspect}: {one.a or 'unknown'} → {one.b or 'unknown'}" for one in candidate.differences]
    return [f"Differs in {text}" for text in texts] or ["The fingerprints are the same."] * bool(candidate.name_in_b)


def title(candidate: CandidateChange) -> str:
    renamed = candidate.name_in_b not in (None, candidate.name)
    return f"{candidate.name} → {candidate.name_in_b}" if renamed else candidate.name


def basis(candidate: CandidateChange) -> str:
    if candidate.name_in_b is None:
        return ""
    sides = zip("AB", candidate.runs, candidate.evidence, candidate.sla_verdicts, strict=True)
    texts = [
        f"{label}: {counted(runs, 'run')}, {evidence or 'not measured'}{f', SLA {verdict}' if verdict else ''}."
        for label, runs, evidence, verdict in sides
    ]
    noise = candidate.noise_between_runs
    return f"{' '.join(texts)} Noise between runs is {'unknown' if noise is None else wording.percent(noise)}."


def terms(comparison: Comparison) -> str:
    tolerance = f"The tolerance is {100 * comparison.tolerance:g}%"
    return f"A is {', '.join(comparison.a)}. B is {', '.join(comparison.b)}. {tolerance}."
