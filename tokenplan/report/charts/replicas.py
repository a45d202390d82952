"""Charts of one replica's latency: against load, by phase, by prompt length, and as predicted."""

import itertools

from tokenplan.report.charts.figures import DOT, Axis, Palette, Plot, PlotLine, dashed, label, star
from tokenplan.scenarios.sla import parse_rule
from tokenplan.schema.documents import Plan

_SYMBOL_BY_VERDICT = {"pass": DOT, "fail": "✕", "unproven": "○", None: "◇"}


def _latency_against_load(plan: Plan, rule_index: int, colours: Palette) -> Plot | None:
    curves = []
    stars = []
    loads = []
    for candidate in plan.candidates:
        levels = [level for level in candidate.levels if level.observed_ms[rule_index]]
        if not levels:
            continue
        colour = colours[candidate.name]
        points = [(level.concurrency, level.observed_ms[rule_index]) for level in levels]
        marks = "".join(_SYMBOL_BY_VERDICT[level.verdict] for level in levels)
        curves.append(
            PlotLine(label(candidate), points, colour, "dotted" if candidate.has_own_profile else "solid", marks)
        )
        stars += [star(load, latency_ms, colour) for load, latency_ms in points if load == candidate.max_concurrency]
        loads += [level.concurrency for level in levels]
    if not curves:
        return None

    rule = parse_rule(plan.sla[rule_index])
    limit_ms = rule.limit_s * 1000
    sla = dashed("SLA", (min(loads) / 1.1, limit_ms), (max(loads) * 1.1, limit_ms))
    x_axis = Axis("Concurrent requests on one replica", logarithmic=True, counts=True)
    y_axis = Axis(f"{rule.metric.upper()} P{rule.percentile:g}, ms", logarithmic=True)
    return Plot(plan.sla[rule_index], x_axis, y_axis, [*curves, sla, *stars])


def latencies(plan: Plan, colours: Palette) -> list[Plot]:
    """Returns a chart of latency against load for each rule of the SLA."""
    charts = [_latency_against_load(plan, rule_index, colours) for rule_index in range(len(plan.sla))]
    return [chart for chart in charts if chart]


def _predicted_against_observed(plan: Plan, rule_index: int, colours: Palette) -> Plot | None:
    series = []
    values: list[float] = []
    for candidate in plan.candidates:
        pairs = [
            (point.observed_ms[rule_index], point.predicted_ms[rule_index])
            for point in candidate.levels
            if point.predicted_ms
        ]
        known_pairs = [(observed, predicted) for observed, predicted in pairs if observed and predicted]
        if known_pairs:
            series.append(PlotLine(label(candidate), known_pairs, colours[candidate.name], "none", DOT))
            values += itertools.chain(*known_pairs)
    if not series:
        return None
    low = min(values) / 1.1
    high = max(values) * 1.1
    series.append(dashed("perfect prediction", (low, low), (high, high)))
    x_axis = Axis("Observed, ms", logarithmic=True)
    return Plot(plan.sla[rule_index], x_axis, Axis("Predicted, ms", logarithmic=True), series)


def predictions(plan: Plan, colours: Palette) -> list[Plot]:
    """Returns a chart of the fitted profile's latency against the observed one, for each rule of the SLA."""
    charts = [_predicted_against_observed(plan, rule_index, colours) for rule_index in range(len(plan.sla))]
    return [chart for chart in charts if chart]


def _prefill_curves(plan: Plan, colours: Palette) -> list[PlotLine]:
    curves = []
    for candidate in plan.candidates:
        if candidate.prefill:
            points = [(point.input_tokens, point.ttft_ms) for point in candidate.prefill]
            curves.append(PlotLine(label(candidate), points, colours[candidate.name], marks=DOT))
    return curves


def _decode_curves(plan: Plan, colours: Palette) -> list[PlotLine]:
    """Returns a curve for each candidate at each length of context."""
    curves = []
    for candidate in plan.candidates:
        measured = [point for point in candidate.decode if point.step_ms]
        by_context = itertools.groupby(measured, lambda point: point.asked_context_tokens)
        for index, (context, group) in enumerate(by_context):
            points = [(point.batch, point.step_ms) for point in group]
            name = f"{label(candidate)}, {context:,} tokens"
            curves.append(PlotLine(name, points, colours[candidate.name], "solid" if index % 2 else "dotted", DOT))
    return curves


def phases(plan: Plan, colours: Palette) -> list[Plot]:
    """Returns the charts of prefill and of decode, where they were measured apart."""
    charts = []
    if prefill := _prefill_curves(plan, colours):
        charts.append(
            Plot(
                "Reading the prompt (prefill): one request alone",
                Axis("Prompt tokens"),
                Axis("Median TTFT, ms"),
                prefill,
            )
        )
    if decode := _decode_curves(plan, colours):
        x_axis = Axis("Requests decoding together")
        charts.append(
            Plot(
                "Writing the answer (decode): by batch size and context length",
                x_axis,
                Axis("Mean time for one token, ms"),
                decode,
            )
        )
    return charts


def staircases(plan: Plan, colours: Palette) -> list[Plot]:
    """Returns the chart of TTFT over prompt length, if any candidate has one."""
    curves = [
        PlotLine(label(candidate), candidate.staircase.points, colours[candidate.name], marks=DOT)
        for candidate in plan.candidates
        if candidate.staircase and candidate.staircase.points
    ]
    if not curves:
        return []
    title = "Latency by prompt length: flat steps mean that prompts are padded"
    return [Plot(title, Axis("Prompt tokens"), Axis("TTFT of one request alone, ms"), curves)]
