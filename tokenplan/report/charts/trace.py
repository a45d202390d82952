"""Charts of a traffic file: its rate, its daily shape, its lengths and its reuse."""

import itertools

from tokenplan.report.charts.figures import COLOURS, DOT, Axis, Plot, PlotLine, dashed
from tokenplan.report.sections.trace import hours_label, known_lengths, time_unit
from tokenplan.scenarios.units import write_duration
from tokenplan.schema.trace import RateCurve, TraceReuse, TraceSummary


def _rate(trace: TraceSummary, curve: RateCurve) -> Plot:
    unit = time_unit(trace.duration_s)
    end = trace.duration_s / unit.size_s
    steps = [(index * curve.step_s / unit.size_s, rate) for index, rate in enumerate(curve.rates)]
    steps.append((end, curve.rates[-1]))  # so that the last step is drawn to its end
    series = [
        PlotLine(f"each {write_duration(curve.step_s)}", steps, COLOURS[0], steps="after"),
        PlotLine("mean", [(0, trace.mean_rate), (end, trace.mean_rate)], COLOURS[1], "dashed"),
    ]
    return Plot("Rate", Axis(f"{unit.name.capitalize()} from the start", span=(0, end)), Axis("Requests/s"), series)


def _daily_shape(trace: TraceSummary, shape: list[float]) -> Plot:
    steps = list(enumerate([*shape, shape[-1]]))
    series = PlotLine(None, steps, COLOURS[0], "filled", steps="after")
    return Plot("Daily shape", Axis(hours_label(trace), span=(0, 24)), Axis("Times the mean rate"), [series])


def _lengths(trace: TraceSummary) -> Plot:
    curves = []
    for (name, lengths), colour in zip(known_lengths(trace).items(), COLOURS, strict=False):
        tokens = [most_tokens for most_tokens, _ in lengths.histogram]
        so_far = itertools.accumulate(requests for _, requests in lengths.histogram)
        shares = [requests / trace.requests for requests in so_far]
        curves.append(PlotLine(name, list(zip(tokens, shares, strict=True)), colour, marks=DOT))
    return Plot("Lengths", Axis("Tokens", logarithmic=True), Axis("Requests up to this length", percent=True), curves)


def _reuse(reuse: TraceReuse) -> Plot:
    points = [(point.cache_tokens, point.hit_share) for point in reuse.by_cache_size]
    best = dashed("a cache of any size", (points[0][0], reuse.hit_share), (points[-1][0], reuse.hit_share))
    series = [PlotLine("one cache", points, COLOURS[0], marks=DOT), best]
    x_axis = Axis("Tokens that the cache holds", logarithmic=True)
    return Plot("Reuse by cache size", x_axis, Axis("Prompt tokens found", percent=True), series)


def trace_charts(trace: TraceSummary) -> list[Plot]:
    charts = []
    if trace.rate:
        charts.append(_rate(trace, trace.rate))
    if trace.daily_shape:
        charts.append(_daily_shape(trace, trace.daily_shape))
    if trace.input_tokens and trace.input_tokens.histogram:
        charts.append(_lengths(trace))
    if trace.reuse and trace.reuse.hit_share:
        charts.append(_reuse(trace.reuse))
    return charts
