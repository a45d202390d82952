"""The report's charts, as Plotly figures in plain data."""

import html
import itertools
from dataclasses import dataclass
from typing import Any

from tokenplan.documents import CandidatePlan, Plan
from tokenplan.scenarios.sla import parse_rule

Figure = dict[str, Any]

# Okabe and Ito's colours, which stay apart for colour-blind readers.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
_SYMBOLS = {"pass": "circle", "fail": "x", "unproven": "circle-open", None: "diamond-open"}
_INK = "#333333"


@dataclass(frozen=True)
class Charts:
    latency: list[tuple[str, Figure]]  # one for each rule
    phases: list[tuple[str, Figure]]
    fleet: Figure | None
    cost: Figure | None


def _label(candidate: CandidatePlan) -> str:
    """Plotly reads tags in text, so a name is escaped."""
    notes = [note for note in (candidate.evidence, candidate.verdict) if note not in (None, "measured", "pass")]
    return html.escape(candidate.name, quote=False) + (f" ({', '.join(map(str, notes))})" if notes else "")


def _figure(traces: list[Figure], x: Figure, y: Figure, **more: Any) -> Figure:
    axis = {"automargin": True, "fixedrange": True, "gridcolor": "#e8e8e8", "zeroline": False}
    layout = {
        "xaxis": axis | x,
        "yaxis": axis | y,
        "font": {"family": "system-ui, sans-serif", "size": 13, "color": _INK},
        "legend": {"orientation": "h", "x": 0, "y": 1.02, "yanchor": "bottom", "traceorder": "normal"},
        "showlegend": True,
        "margin": {"l": 10, "r": 15, "t": 10, "b": 10},
        "hoverlabel": {"namelength": -1},
    }
    return {"data": traces, "layout": layout | more}


def _star(x: float | None, y: float | None, colour: str, hover: str) -> Figure:
    marker = {"symbol": "star", "size": 19, "color": colour, "line": {"color": "white", "width": 1}}
    hover += "<extra></extra>"
    return {"x": [x], "y": [y], "mode": "markers", "marker": marker, "showlegend": False, "hovertemplate": hover}


def _log_axis(title: str, values: list[float]) -> Figure:
    """Plotly labels a log axis with bare digits, which read as the wrong number, so the ticks are ours."""
    spread = max(values) / min(values)
    steps = (1,) if spread > 1000 else (1, 2, 5) if spread > 8 else (1, 1.5, 2, 3, 4, 5, 7)
    ticks = [float(f"{step}e{power}") for power in range(-6, 10) for step in steps]
    if spread < 2:
        return {"title": {"text": title}, "rangemode": "tozero"}
    return {"title": {"text": title}, "type": "log", "tickvals": ticks, "ticktext": [f"{tick:,.10g}" for tick in ticks]}


def _latency(plan: Plan, number: int, colours: dict[str, str]) -> Figure | None:
    rule = parse_rule(plan.sla[number])
    limit_ms, hover = rule.limit_s * 1000, "concurrency %{x}: %{y:,.1f} ms"
    traces: list[Figure] = []
    stars = []
    for candidate in plan.candidates:
        points = [point for point in candidate.levels if point.observed_ms[number]]
        colour = colours[candidate.name]
        if points:
            traces.append({
                "name": _label(candidate),
                "x": [point.concurrency for point in points],
                "y": [point.observed_ms[number] for point in points],
                "mode": "lines+markers",
                "line": {"color": colour, "dash": "dot" if candidate.source == "profile" else "solid"},
                "marker": {"size": 8, "symbol": [_SYMBOLS[point.verdict] for point in points]},
                "hovertemplate": hover,
            })  # fmt: skip
        planned = (point for point in points if point.concurrency == candidate.max_concurrency)
        stars += [_star(point.concurrency, point.observed_ms[number], colour, hover) for point in planned]
    if not traces:
        return None
    levels = [level for trace in traces for level in trace["x"]]
    line = {"color": _INK, "dash": "dash", "width": 1.5}
    sla = {
        "name": "SLA",
        "x": [min(levels) / 1.1, max(levels) * 1.1],
        "y": [limit_ms] * 2,
        "mode": "lines",
        "line": line,
    }
    x = {"title": {"text": "Concurrent requests on one replica"}, "type": "log", "tickvals": [2**n for n in range(15)]}
    values = [limit_ms, *(value for trace in traces for value in trace["y"])]
    return _figure([*traces, sla, *stars], x, _log_axis(f"{rule.metric.upper()} P{rule.percentile:g}, ms", values))


def _phases(plan: Plan, colours: dict[str, str]) -> list[tuple[str, Figure]]:
    def line(candidate: CandidatePlan, note: str, points: list[tuple[float | None, float | None]], dash: str) -> Figure:
        x, y = zip(*points, strict=True)
        style = {"mode": "lines+markers", "line": {"color": colours[candidate.name], "dash": dash}}
        return {"name": _label(candidate) + note, "x": x, "y": y, "hovertemplate": "%{x:,.0f}: %{y:,.1f} ms"} | style

    def titled(text: str) -> Figure:
        return {"title": {"text": text}, "rangemode": "tozero"}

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
    return [(title, _figure(traces, x, y)) for title, traces, x, y in charts if traces]


def _fleet(fleets: list[CandidatePlan]) -> Figure:
    def totals(plan: CandidatePlan) -> list[int]:
        serving = plan.replicas or 0
        return [0, plan.replicas_for_mean_load or 0, serving, serving + (plan.spares or 0), plan.paid_replicas or 0]

    parts = {"Peak load": "#1f4e79", "Bursts and queueing": "#5b9bd5", "Spares": "#e69f00", "Empty slots": "#c4c4c4"}
    traces = [
        {
            "type": "bar",
            "orientation": "h",
            "name": name,
            "y": [_label(plan) for plan in fleets],
            "x": (counts := [totals(plan)[part + 1] - totals(plan)[part] for plan in fleets]),
            "text": [str(count or "") for count in counts],
            "textposition": "inside",
            "insidetextanchor": "middle",
            "textangle": 0,
            "marker": {"color": colour},
        }
        for part, (name, colour) in enumerate(parts.items())
    ]
    whole = {"dtick": 1} if max(totals(plan)[-1] for plan in fleets) < 10 else {}
    x, y = {"title": {"text": "Replicas paid for"}} | whole, {"type": "category", "autorange": "reversed"}
    return _figure(traces, x, y, barmode="stack", height=150 + 45 * len(fleets))


def _cost(plan: Plan, colours: dict[str, str]) -> Figure:
    traces: list[Figure] = []
    hover = "%{x:.0%}: %{y:,.3r}"
    for candidate in plan.candidates:
        planned, colour = candidate.cost_per_m_output_tokens, colours[candidate.name]
        if planned:
            shares, costs = zip(*(candidate.cost_by_utilization or [(0, planned), (1, planned)]), strict=True)
            line = {"color": colour, "dash": "solid" if candidate.replicas else "dot"}
            curve = {"name": _label(candidate), "x": shares, "y": costs, "mode": "lines", "hovertemplate": hover}
            traces.append(curve | {"line": line})
        if planned and candidate.replicas:
            traces.append(_star(candidate.utilization, planned, colour, hover))
    x = {"title": {"text": "Utilization of the serving replicas"}, "tickformat": ".0%", "range": [0, 1.02]}
    title = f"{html.escape(plan.currency or 'Cost', quote=False)} per million output tokens"
    return _figure(traces, x, _log_axis(title, [cost for trace in traces for cost in trace["y"]]))


def charts_of(plan: Plan) -> Charts:
    colours = {candidate.name: _COLOURS[index % len(_COLOURS)] for index, candidate in enumerate(plan.candidates)}
    fleets = [candidate for candidate in plan.candidates if candidate.replicas]
    return Charts(
        latency=[(rule, figure) for number, rule in enumerate(plan.sla) if (figure := _latency(plan, number, colours))],
        phases=_phases(plan, colours),
        fleet=_fleet(fleets) if fleets else None,
        cost=_cost(plan, colours) if fleets else None,
    )
