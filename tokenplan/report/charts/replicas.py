"""Charts of one replica's latency: against load, by phase, by prompt length, and as predicted."""

import itertools
from collections.abc import Callable, Sequence

from tokenplan.report.charts.plotting import (
    Figure,
    Palette,
    TitledFigure,
    axis_from_zero,
    coordinates,
    dashed_line,
    figure_of,
    label,
    log_axis,
    star,
    values_along,
)
from tokenplan.scenarios.sla import parse_rule
from tokenplan.schema.documents import Plan

_SYMBOL_BY_VERDICT = {"pass": "circle", "fail": "x", "unproven": "circle-open", None: "diamond-open"}
_TOKENS_AND_MS = "%{x:,.0f}: %{y:,.1f} ms"


def _for_each_rule(
    plan: Plan, colours: Palette, draw: Callable[[Plan, int, Palette], Figure | None]
) -> list[TitledFigure]:
    charts = []
    for rule_index, rule in enumerate(plan.sla):
        if figure := draw(plan, rule_index, colours):
            charts.append(TitledFigure(rule, figure))
    return charts


def _latency_against_load(plan: Plan, rule_index: int, colours: Palette) -> Figure | None:
    hover = "concurrency %{x}: %{y:,.1f} ms"
    curves: list[Figure] = []
    stars = []
    for candidate in plan.candidates:
        points = [point for point in candidate.levels if point.observed_ms[rule_index]]
        if not points:
            continue
        colour = colours[candidate.name]
        curve = {
            "name": label(candidate),
            "x": [point.concurrency for point in points],
            "y": [point.observed_ms[rule_index] for point in points],
            "mode": "lines+markers",
            "line": {"color": colour, "dash": "dot" if candidate.has_own_profile else "solid"},
            "marker": {"size": 8, "symbol": [_SYMBOL_BY_VERDICT[point.verdict] for point in points]},
            "hovertemplate": hover,
        }
        curves.append(curve)
        for point in points:
            if point.concurrency == candidate.max_concurrency:
                stars.append(star(point.concurrency, point.observed_ms[rule_index], colour, hover))
    if not curves:
        return None

    rule = parse_rule(plan.sla[rule_index])
    limit_ms = rule.limit_s * 1000
    loads = values_along("x", curves)
    sla = dashed_line("SLA", [min(loads) / 1.1, max(loads) * 1.1], [limit_ms, limit_ms], width=1.5)
    x_axis = {
        "title": {"text": "Concurrent requests on one replica"},
        "type": "log",
        "tickvals": [2**power for power in range(15)],
    }
    y_axis = log_axis(f"{rule.metric.upper()} P{rule.percentile:g}, ms", [limit_ms, *values_along("y", curves)])
    return figure_of([*curves, sla, *stars], x_axis, y_axis)


def latencies(plan: Plan, colours: Palette) -> list[TitledFigure]:
    """Returns a chart of latency against load for each rule of the SLA."""
    return _for_each_rule(plan, colours, _latency_against_load)


def _predicted_against_observed(plan: Plan, rule_index: int, colours: Palette) -> Figure | None:
    traces: list[Figure] = []
    for candidate in plan.candidates:
        pairs = [
            (point.observed_ms[rule_index], point.predicted_ms[rule_index])
            for point in candidate.levels
            if point.predicted_ms
        ]
        known_pairs = [(observed, predicted) for observed, predicted in pairs if observed and predicted]
        if known_pairs:
            trace = {
                "name": label(candidate),
                **coordinates(known_pairs),
                "mode": "markers",
                "marker": {"color": colours[candidate.name], "size": 9},
                "hovertemplate": "%{x:,.1f} ms, predicted %{y:,.1f}",
            }
            traces.append(trace)
    if not traces:
        return None
    values = values_along("x", traces) + values_along("y", traces)
    ends = [min(values) / 1.1, max(values) * 1.1]
    traces.append(dashed_line("equal", ends, ends))
    return figure_of(traces, log_axis("Observed, ms", ends), log_axis("Predicted, ms", ends))


def predictions(plan: Plan, colours: Palette) -> list[TitledFigure]:
    """Returns a chart of the fitted profile's latency against the observed one, for each rule of the SLA."""
    return _for_each_rule(plan, colours, _predicted_against_observed)


def _curve(name: str, points: Sequence[tuple[float | None, float | None]], line: Figure) -> Figure:
    return {"name": name, **coordinates(points), "mode": "lines+markers", "line": line, "hovertemplate": _TOKENS_AND_MS}


def _prefill_curves(plan: Plan, colours: Palette) -> list[Figure]:
    curves = []
    for candidate in plan.candidates:
        if candidate.prefill:
            points = [(point.input_tokens, point.ttft_ms) for point in candidate.prefill]
            curves.append(_curve(label(candidate), points, {"color": colours[candidate.name], "dash": "solid"}))
    return curves


def _decode_curves(plan: Plan, colours: Palette) -> list[Figure]:
    """Returns a curve for each candidate at each length of context."""
    curves = []
    for candidate in plan.candidates:
        measured = [point for point in candidate.decode if point.step_ms]
        dashes = itertools.cycle(("dot", "solid"))
        for context, group in itertools.groupby(measured, lambda point: point.asked_context_tokens):
            points = [(point.batch, point.step_ms) for point in group]
            line = {"color": colours[candidate.name], "dash": next(dashes)}
            curves.append(_curve(f"{label(candidate)}, {context:,} tokens", points, line))
    return curves


def phases(plan: Plan, colours: Palette) -> list[TitledFigure]:
    """Returns the charts of prefill and of decode, where they were measured apart."""
    charts = []
    if prefill := _prefill_curves(plan, colours):
        figure = figure_of(prefill, axis_from_zero("Prompt tokens"), axis_from_zero("Median TTFT, ms"))
        charts.append(TitledFigure("Prefill: one request alone", figure))
    if decode := _decode_curves(plan, colours):
        figure = figure_of(decode, axis_from_zero("Sequences decoding together"), axis_from_zero("Mean step, ms"))
        charts.append(TitledFigure("Decode: by batch and context", figure))
    return charts


def staircases(plan: Plan, colours: Palette) -> list[TitledFigure]:
    """Returns the chart of TTFT over prompt length, if any candidate has one."""
    curves = [
        _curve(label(candidate), candidate.staircase.points, {"color": colours[candidate.name]})
        for candidate in plan.candidates
        if candidate.staircase and candidate.staircase.points
    ]
    if not curves:
        return []
    figure = figure_of(curves, axis_from_zero("Prompt tokens"), axis_from_zero("TTFT of one request alone, ms"))
    return [TitledFigure("Latency over prompt length: flat treads show padding", figure)]
