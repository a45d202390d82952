"""Drills in sentences and tables, each measurement with the simulator's prediction beside it."""

from collections.abc import Callable, Sequence

from tokenplan.report.sections import wording
from tokenplan.report.sections.wording import UNKNOWN, Sheet, count, figure
from tokenplan.scenarios.records.rehearsals import Account, Rehearsal, Stretch


def _recovery(account: Account | None) -> str:
    if account is None:
        return UNKNOWN
    return "never" if account.recovery_s is None else f"{account.recovery_s:,.1f}"


def overview(rehearsals: Sequence[Rehearsal]) -> Sheet:
    rows = [
        [
            one.drill,
            one.candidate,
            one.verdict,
            one.predicted.verdict if one.predicted else UNKNOWN,
            " / ".join(count(account.lost if account else None) for account in (one.measured, one.predicted)),
            UNKNOWN if one.drill == "soak" else " / ".join(map(_recovery, (one.measured, one.predicted))),
        ]
        for one in rehearsals
    ]
    headings = [
        "Drill",
        "Candidate",
        "Verdict",
        "Predicted",
        "Lost, seen\n/ predicted",
        "Recovery in s,\nseen / predicted",
    ]
    return Sheet("Drills", headings, rows)


def heading(one: Rehearsal) -> str:
    load = f" at {figure(one.rate)} requests/s" if one.rate else ""
    return f"{one.drill} of {one.candidate} ({one.evidence}, {wording.counted(one.replicas, 'replica')}{load})"


def sentences(one: Rehearsal) -> list[str]:
    events = "; ".join(f"{event.what} at {event.at_s:,.1f} s" for event in one.events)
    return [
        wording.sentence(one.description),
        *([wording.sentence(events)] if events else []),
        f"{one.verdict}: {wording.sentence(one.reason, capital=False)}",
    ]


def parts(one: Rehearsal) -> Sheet:
    measures: dict[str, Callable[[Stretch], str]] = {
        "requests": lambda part: count(part.requests),
        "lost": lambda part: count(part.lost),
        "missing the SLA": lambda part: wording.percent(part.miss_share),
        "TTFT P99, ms": lambda part: figure(part.ttft_p99_ms),
        "E2E P99, ms": lambda part: figure(part.e2e_p99_ms),
        "output tokens/s": lambda part: figure(part.output_tokens_per_s),
    }
    rows = [
        [
            name,
            *(
                " / ".join(show(getattr(a, part)) if a else UNKNOWN for a in (one.measured, one.predicted))
                for part in ("before", "during", "after")
            ),
        ]
        for name, show in measures.items()
    ]
    names = ["First tenth", "Between", "Last tenth"] if one.drill == "soak" else ["Before", "During", "After"]
    return Sheet(heading(one), ["Seen / predicted", *names], rows if one.measured else [])
