"""Drills in sentences, tables and charts, each measurement with the simulator's prediction beside it."""

import html
from collections.abc import Callable, Sequence

from rich.console import Console

from tokenplan.report import wording
from tokenplan.report.console import COLOURS, say, table, warn
from tokenplan.report.plotting import INK, Figure, figure_of, titled
from tokenplan.report.wording import UNKNOWN, Sheet, count, figure
from tokenplan.scenarios.records.rehearsals import Account, Rehearsal, Stretch
from tokenplan.schema.documents import DrillRun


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


def _chart(one: Rehearsal, axis: str, value_of: Callable[[Stretch], float | None]) -> Figure:
    styles = {
        "seen": (one.measured, {"color": "#0072b2"}),
        "predicted": (one.predicted, {"color": "#d55e00", "dash": "dot"}),
    }
    traces: list[Figure] = [
        {
            "name": name,
            "x": [round((part.from_s + part.to_s) / 2, 2) for part in account.timeline],
            "y": list(map(value_of, account.timeline)),
            "mode": "lines",
            "line": line | {"shape": "hvh"},
        }
        for name, (account, line) in styles.items()
        if account
    ]
    line = {"color": INK, "dash": "dot", "width": 1}
    marks = [
        {"type": "line", "x0": e.at_s, "x1": e.at_s, "yref": "paper", "y0": 0, "y1": 1, "line": line}
        for e in one.events
    ]
    return figure_of(traces, titled("Seconds"), titled(html.escape(axis)), shapes=marks, height=260)


def charts(one: Rehearsal) -> list[tuple[str, Figure]]:
    if one.measured is None:
        return []
    if one.drill == "soak":
        return [("Throughput", _chart(one, "Output tokens/s", lambda part: part.output_tokens_per_s))]
    return [
        ("Latency", _chart(one, "E2E P99, ms", lambda part: part.e2e_p99_ms)),
        ("Lost or late", _chart(one, "Missing the SLA, %", lambda part: part.miss_share and 100 * part.miss_share)),
    ]


def show_drills(console: Console, run: DrillRun) -> None:
    for one in run.drills:
        *story, verdict = sentences(one)
        say(console, heading(one), "bold")
        say(console, " ".join(story), indent=2)
        say(console, verdict, COLOURS[one.verdict], indent=2)
        if (sheet := parts(one)).rows:
            table(console, sheet.headings, sheet.rows)
    if run.drills:
        table(console, (sheet := overview(run.drills)).headings, sheet.rows)
    reasons = dict.fromkeys((one.candidate, one.reason) for one in run.skipped)
    for candidate, reason in reasons:
        names = ", ".join(one.drill for one in run.skipped if (one.candidate, one.reason) == (candidate, reason))
        warn(console, [wording.sentence(f"{candidate} did not have {names}: {reason}", capital=False)])
