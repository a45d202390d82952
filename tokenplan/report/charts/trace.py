"""Charts of a traffic file: its rate, its daily shape and its lengths."""

import itertools

from tokenplan.report.charts.plotting import (
    COLOURS,
    Figure,
    TitledFigure,
    axis_from_zero,
    figure_of,
    log_axis,
    values_along,
)
from tokenplan.report.sections.trace import hours_label, known_lengths, time_unit
from tokenplan.scenarios.units import write_duration
from tokenplan.schema.trace import RateCurve, TraceSummary


def _rate(trace: TraceSummary, curve: RateCurve) -> Figure:
    unit = time_unit(trace.duration_s)
    starts = [index * curve.step_s / unit.size_s for index in range(len(curve.rates))]
    end = trace.duration_s / unit.size_s
    steps = {
        "name": f"each {write_duration(curve.step_s)}",
        "x": [*starts, end],
        "y": [*curve.rates, curve.rates[-1]],  # The last rate is given twice, so that its step is drawn to the end.
        "mode": "lines",
        "line": {"color": COLOURS[0], "shape": "hv", "width": 1.5},
    }
    mean = {
        "name": "mean",
        "x": [0, end],
        "y": [trace.mean_rate, trace.mean_rate],
        "mode": "lines",
        "line": {"color": COLOURS[1], "dash": "dash"},
    }
    x_axis = axis_from_zero(f"{unit.name.capitalize()} from the start")
    return figure_of([steps, mean], x_axis, axis_from_zero("Requests/s"))


def _daily_shape(trace: TraceSummary) -> Figure:
    bars = {"type": "bar", "x": list(range(24)), "y": trace.daily_shape, "marker": {"color": COLOURS[0]}}
    x_axis = axis_from_zero(hours_label(trace)) | {"dtick": 3}
    return figure_of([bars], x_axis, axis_from_zero("× the mean"), showlegend=False)


def _lengths(trace: TraceSummary) -> Figure:
    curves: list[Figure] = []
    for (name, lengths), colour in zip(known_lengths(trace).items(), COLOURS, strict=False):
        percents = [100 * requests / trace.requests for _, requests in lengths.histogram]
        curve = {
            "name": name,
            "x": [most_tokens for most_tokens, _ in lengths.histogram],
            "y": list(itertools.accumulate(percents)),
            "mode": "lines+markers",
            "line": {"color": colour},
        }
        curves.append(curve)
    x_axis = log_axis("Tokens", values_along("x", curves))
    return figure_of(curves, x_axis, axis_from_zero("% of requests up to this length"))


def trace_charts(trace: TraceSummary) -> list[TitledFigure]:
    charts = []
    if trace.rate:
        charts.append(TitledFigure("Rate", _rate(trace, trace.rate)))
    if trace.daily_shape:
        charts.append(TitledFigure("Daily shape", _daily_shape(trace)))
    if trace.input_tokens and trace.input_tokens.histogram:
        charts.append(TitledFigure("Lengths", _lengths(trace)))
    return charts
