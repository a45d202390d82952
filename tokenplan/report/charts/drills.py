"""The charts of a drill."""

import html
from collections.abc import Callable

from tokenplan.report.charts.plotting import INK, Figure, figure_of, titled
from tokenplan.scenarios.records.rehearsals import Rehearsal, Stretch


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
