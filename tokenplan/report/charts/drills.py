"""Charts of a drill over time, as seen and as predicted."""

from collections.abc import Callable

from tokenplan.report.charts.plotting import Figure, TitledFigure, axis_from_zero, figure_of, uprights
from tokenplan.scenarios.records.rehearsals import DrillAccount, Rehearsal, Stretch

ValueOfStretch = Callable[[Stretch], float | None]


def _timeline(name: str, account: DrillAccount, value_of: ValueOfStretch, line: Figure) -> Figure:
    return {
        "name": name,
        "x": [round((stretch.from_s + stretch.to_s) / 2, 2) for stretch in account.timeline],
        "y": [value_of(stretch) for stretch in account.timeline],
        "mode": "lines",
        "line": line | {"shape": "hvh"},
    }


def _chart(rehearsal: Rehearsal, y_title: str, value_of: ValueOfStretch) -> Figure:
    traces = []
    if rehearsal.measured:
        traces.append(_timeline("seen", rehearsal.measured, value_of, {"color": "#0072b2"}))
    if rehearsal.predicted:
        traces.append(_timeline("predicted", rehearsal.predicted, value_of, {"color": "#d55e00", "dash": "dot"}))
    events = uprights(event.at_s for event in rehearsal.events)
    return figure_of(traces, axis_from_zero("Seconds"), axis_from_zero(y_title), shapes=events, height=260)


def _miss_percent(stretch: Stretch) -> float | None:
    return None if stretch.miss_share is None else 100 * stretch.miss_share


def timelines(rehearsal: Rehearsal) -> list[TitledFigure]:
    if rehearsal.drill == "soak":
        throughput = _chart(rehearsal, "Output tokens/s", lambda stretch: stretch.output_tokens_per_s)
        return [TitledFigure("Throughput", throughput)]
    return [
        TitledFigure("Latency", _chart(rehearsal, "E2E P99, ms", lambda stretch: stretch.e2e_p99_ms)),
        TitledFigure("Lost or late", _chart(rehearsal, "Missing the SLA, %", _miss_percent)),
    ]
