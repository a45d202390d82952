"""Charts of a drill over time, as seen and as predicted."""

from collections.abc import Callable

from tokenplan.report.charts.figures import COLOURS, Axis, Plot, PlotLine, Point
from tokenplan.scenarios.records.rehearsals import DrillAccount, Rehearsal, Stretch

ValueOfStretch = Callable[[Stretch], float | None]


def _timeline(account: DrillAccount, value_of: ValueOfStretch) -> list[Point]:
    return [((stretch.from_s + stretch.to_s) / 2, value_of(stretch)) for stretch in account.timeline]


def _chart(title: str, rehearsal: Rehearsal, y_axis: Axis, value_of: ValueOfStretch) -> Plot:
    series = []
    if rehearsal.measured:
        series.append(PlotLine("seen", _timeline(rehearsal.measured, value_of), COLOURS[0], steps="around"))
    if rehearsal.predicted:
        series.append(
            PlotLine("predicted", _timeline(rehearsal.predicted, value_of), COLOURS[1], "dotted", steps="around")
        )
    return Plot(title, Axis("Seconds"), y_axis, series, [event.at_s for event in rehearsal.events])


def timelines(rehearsal: Rehearsal) -> list[Plot]:
    if rehearsal.drill == "soak":
        return [_chart("Throughput", rehearsal, Axis("Output tokens/s"), lambda stretch: stretch.output_tokens_per_s)]
    missing = Axis("Requests that miss the SLA", percent=True)
    return [
        _chart("Latency", rehearsal, Axis("E2E P99, ms"), lambda stretch: stretch.e2e_p99_ms),
        _chart("Requests lost or late", rehearsal, missing, lambda stretch: stretch.miss_share),
    ]
