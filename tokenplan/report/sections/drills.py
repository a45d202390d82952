"""Drills in sentences and tables, each measurement with the simulator's prediction beside it."""

from collections.abc import Callable, Sequence

from tokenplan.report.sections import wording
from tokenplan.report.sections.wording import UNKNOWN, Sheet, count, figure
from tokenplan.scenarios.records.rehearsals import DrillAccount, Rehearsal, Stretch
from tokenplan.schema.documents import Plan

_MEASURES: dict[str, Callable[[Stretch], str]] = {
    "requests": lambda stretch: count(stretch.requests),
    "lost": lambda stretch: count(stretch.lost),
    "missing the SLA": lambda stretch: wording.percent(stretch.miss_share),
    "TTFT P99, ms": lambda stretch: figure(stretch.ttft_p99_ms),
    "E2E P99, ms": lambda stretch: figure(stretch.e2e_p99_ms),
    "output tokens/s": lambda stretch: figure(stretch.output_tokens_per_s),
}


def rehearsals_in(plan: Plan) -> list[Rehearsal]:
    return [rehearsal for candidate in plan.candidates for rehearsal in candidate.drills]


def _lost(account: DrillAccount | None) -> str:
    return UNKNOWN if account is None else count(account.lost)


def _recovery(account: DrillAccount | None) -> str:
    if account is None:
        return UNKNOWN
    return "never" if account.recovery_s is None else f"{account.recovery_s:,.1f}"


def _overview_row(rehearsal: Rehearsal) -> list[str]:
    seen = rehearsal.measured
    predicted = rehearsal.predicted
    return [
        rehearsal.drill,
        rehearsal.candidate,
        rehearsal.verdict,
        predicted.verdict if predicted else UNKNOWN,
        f"{_lost(seen)} / {_lost(predicted)}",
        UNKNOWN if rehearsal.drill == "soak" else f"{_recovery(seen)} / {_recovery(predicted)}",
    ]


def overview(rehearsals: Sequence[Rehearsal]) -> Sheet:
    headings = [
        "Drill",
        "Candidate",
        "Verdict",
        "Predicted",
        "Requests lost,\nseen / predicted",
        "Seconds to recover,\nseen / predicted",
    ]
    return Sheet("Drills", headings, [_overview_row(rehearsal) for rehearsal in rehearsals])


def heading(rehearsal: Rehearsal) -> str:
    replicas = wording.counted(rehearsal.replicas, "replica")
    load = f" at {figure(rehearsal.rate)} requests/s" if rehearsal.rate else ""
    return f"{rehearsal.drill} of {rehearsal.candidate} ({rehearsal.evidence}, {replicas}{load})"


def story(rehearsal: Rehearsal) -> list[str]:
    """Says what was done, and what happened when."""
    texts = [wording.sentence(rehearsal.description)]
    if rehearsal.events:
        events = "; ".join(f"{event.what} at {event.at_s:,.1f} s" for event in rehearsal.events)
        texts.append(wording.sentence(events))
    return texts


def verdict(rehearsal: Rehearsal) -> str:
    return f"{rehearsal.verdict}: {wording.sentence(rehearsal.reason, capital=False)}"


def _by_stretch(account: DrillAccount | None, measure: Callable[[Stretch], str]) -> list[str]:
    if account is None:
        return [UNKNOWN, UNKNOWN, UNKNOWN]
    return [measure(account.before), measure(account.during), measure(account.after)]


def stretches_sheet(rehearsal: Rehearsal) -> Sheet:
    """Returns each measure before, during and after the drill. It has no rows if nothing was measured."""
    if rehearsal.drill == "soak":
        headings = ["Seen / predicted", "First tenth", "Between", "Last tenth"]
    else:
        headings = ["Seen / predicted", "Before", "During", "After"]
    rows = []
    if rehearsal.measured:
        for name, measure in _MEASURES.items():
            pairs = zip(
                _by_stretch(rehearsal.measured, measure), _by_stretch(rehearsal.predicted, measure), strict=True
            )
            rows.append([name, *(f"{seen} / {predicted}" for seen, predicted in pairs)])
    return Sheet(heading(rehearsal), headings, rows)
