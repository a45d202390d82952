"""The page's charts of one replica's latency."""

import itertools

from tokenplan.report.charts.plotting import INK, Figure, Palette, figure_of, label, log_axis, star, titled
from tokenplan.scenarios.sla import parse_rule
from tokenplan.schema.documents import CandidatePlan, Plan

_SYMBOLS = {"pass": "circle", "fail": "x", "unproven": "circle-open", None: "diamond-open"}
Titled = list[tuple[str, Figure]]


def _latency(plan: Plan, number: int, colours: Palette) -> Figure | None:
    rule = parse_rule(plan.sla[number])
    limit_ms, hover = rule.limit_s * 1000, "concurrency %{x}: %{y:,.1f} ms"
    traces: list[Figure] = []
    stars = []
    for candidate in plan.candidates:
        points = [point for point in candidate.levels if point.observed_ms[number]]
        colour = colours[candidate.name]
        if points:
            traces.append({
                "name": label(candidate),
                "x": [point.concurrency for point in points],
                "y": [point.observed_ms[number] for point in points],
                "mode": "lines+markers",
                "line": {"color": colour, "dash": "dot" if candidate.source == "profile" else "solid"},
                "marker": {"size": 8, "symbol": [_SYMBOLS[point.verdict] for point in points]},
                "hovertemplate": hover,
            })  # fmt: skip
        planned = (point for point in points if point.concurrency == candidate.max_concurrency)
        stars += [star(point.concurrency, point.observed_ms[number], colour, hover) for point in planned]
    if not traces:
        return None
    levels = [level for trace in traces for level in trace["x"]]
    line = {"color": INK, "dash": "dash", "width": 1.5}
    sla = {
        "name": "SLA",
        "x": [min(levels) / 1.1, max(levels) * 1.1],
        "y": [limit_ms] * 2,
        "mode": "lines",
        "line": line,
    }
    x = {"title": {"text": "Concurrent requests on one replica"}, "type": "log", "tickvals": [2**n for n in range(15)]}
    values = [limit_ms, *(value for trace in traces for value in trace["y"])]
    return figure_of([*traces, sla, *stars], x, log_axis(f"{rule.metric.upper()} P{rule.percentile:g}, ms", values))


def phases(plan: Plan, colours: Palette) -> Titled:
    def line(candidate: CandidatePlan, note: str, points: list[tuple[float | None, float | None]], dash: str) -> Figure:
        x, y = zip(*points, strict=True)
        style = {"mode": "lines+markers", "line": {"color": colours[candidate.name], "dash": dash}}
        return {"name": label(candidate) + note, "x": x, "y": y, "hovertemplate": "%{x:,.0f}: %{y:,.1f} ms"} | style

    prefill = [
        line(c, "", [(p.input_tokens, p.ttft_ms) for p in c.prefill], "solid") for c in plan.candidates if c.prefill
    ]
    decode = []
    for candidate in plan.candidates:
        contexts = itertools.groupby(
            (p for p in candidate.decode if p.step_ms), lambda point: point.asked_context_tokens
        )
        for (context, points), dash in zip(contexts, itertools.cycle(("dot", "solid"))):
            decode.append(line(candidate, f", {context:,} tokens", [(p.batch, p.step_ms) for p in points], dash))
    charts = (
        ("Prefill: one request alone", prefill, titled("Prompt tokens"), titled("Median TTFT, ms")),
        ("Decode: by batch and context", decode, titled("Sequences decoding together"), titled("Mean step, ms")),
    )
    return [(title, figure_of(traces, x, y)) for title, traces, x, y in charts if traces]


def latencies(plan: Plan, colours: Palette) -> Titled:
    return [(rule, figure) for number, rule in enumerate(plan.sla) if (figure := _latency(plan, number, colours))]


def _against(plan: Plan, number: int, colours: Palette) -> Figure | None:
    traces: list[Figure] = []
    for candidate in plan.candidates:
        pairs = [(one.observed_ms[number], one.predicted_ms[number]) for one in candidate.levels if one.predicted_ms]
        if known := [pair for pair in pairs if all(pair)]:
            x, y = zip(*known, strict=True)
            marker = {"color": colours[candidate.name], "size": 9}
            hover = "%{x:,.1f} ms, predicted %{y:,.1f}"
            traces.append(
                {"name": label(candidate), "x": x, "y": y, "mode": "markers", "marker": marker, "hovertemplate": hover}
            )
    if not (values := [value for trace in traces for value in (*trace["x"], *trace["y"])]):
        return None
    ends, line = [min(values) / 1.1, max(values) * 1.1], {"color": INK, "dash": "dash", "width": 1}
    equal = {"name": "equal", "x": ends, "y": ends, "mode": "lines", "line": line}
    return figure_of([*traces, equal], log_axis("Observed, ms", ends), log_axis("Predicted, ms", ends))


def predictions(plan: Plan, colours: Palette) -> Titled:
    return [(rule, figure) for number, rule in enumerate(plan.sla) if (figure := _against(plan, number, colours))]
