"""The page's charts of cost, as Plotly figures in plain data."""

import html
import itertools

from tokenplan.report.charts.plotting import COLOURS, INK, Figure, Palette, figure_of, label, log_axis, star, titled
from tokenplan.report.sections.finance import bridge_figures, costed, line_names
from tokenplan.schema.documents import CandidatePlan, Ranking


def _per_million(currency: str | None) -> str:
    return f"{html.escape(currency or 'Cost', quote=False)} per million output tokens"


def bridge(ranking: Ranking, currency: str | None) -> Figure:
    """The leader's. Across, so that its labels fit a phone."""
    figures = bridge_figures(plan := ranking.candidates[0], ranking)
    steps = [max(step.cost_per_m_output_tokens, 0) for step in plan.bridge]
    trace = {
        "type": "waterfall",
        "orientation": "h",
        "y": [*(step.name for step in plan.bridge), "real price"],
        "x": [*steps, 0],
        "measure": ["absolute", *["relative"] * (len(steps) - 1), "total"],
        "text": [
            figures[plan.bridge[0].name],
            *(f"+{figures[step.name]}" if step.name in figures else "not stated" for step in plan.bridge[1:]),
            figures["total"],
        ],
        "textposition": "outside",
        "cliponaxis": False,
        "increasing": {"marker": {"color": "#5b9bd5"}},
        "totals": {"marker": {"color": "#1f4e79"}},
        "connector": {"line": {"color": "#bbbbbb", "width": 1}},
        "hoverinfo": "skip",
    }
    x = titled(_per_million(currency)) | {"range": [0, 1.22 * sum(steps)]}
    return figure_of(
        [trace], x, {"type": "category", "autorange": "reversed"}, showlegend=False, height=110 + 30 * len(steps)
    )


def lines(ranking: Ranking, currency: str | None) -> Figure:
    plans = costed(ranking)
    traces = [
        {
            "type": "bar",
            "orientation": "h",
            "name": name,
            "y": [html.escape(plan.name, quote=False) for plan in plans],
            "x": amounts,
            "marker": {"color": colour},
            "hovertemplate": "%{x:,.0f}",
        }
        for name, colour in zip(line_names(plans), (*COLOURS, "#999999", "#7b4f9d"), strict=False)
        if any(amounts := [plan.lines.get(name) for plan in plans])
    ]
    x = titled(f"{html.escape(currency or 'Cost', quote=False)} a month")
    return figure_of(
        traces, x, {"type": "category", "autorange": "reversed"}, barmode="stack", height=170 + 40 * len(plans)
    )


def _curve(plan: CandidatePlan, points: list[tuple[float, float]], colours: Palette, hover: str) -> Figure:
    x, y = zip(*points, strict=True)
    line = {"color": colours[plan.name], "dash": "solid" if plan.replicas else "dot"}
    return {"name": label(plan), "x": x, "y": y, "mode": "lines", "line": line, "hovertemplate": hover}


def _marks(places: list[float]) -> list[Figure]:
    line = {"color": INK, "width": 1, "dash": "dot"}
    return [{"type": "line", "yref": "paper", "x0": at, "x1": at, "y0": 0, "y1": 1, "line": line} for at in places]


def utilization(ranking: Ranking, colours: Palette, currency: str | None) -> Figure:
    traces, hover = [], "%{x:.0%}: %{y:,.3r}"
    for plan in costed(ranking):
        planned = plan.cost_per_m_output_tokens or 0
        traces.append(_curve(plan, plan.cost_by_utilization or [(0, planned), (1, planned)], colours, hover))
        if share := plan.peak_utilization:
            traces.append(star(share, dict(plan.cost_by_utilization)[share], colours[plan.name], hover))
    x = {"title": {"text": "Utilization of the peak's serving replicas"}, "tickformat": ".0%", "range": [0, 1.02]}
    y = log_axis(_per_million(currency), [cost for trace in traces for cost in trace["y"]])
    return figure_of(traces, x, y, shapes=_marks([crossing.at for crossing in ranking.winners_by_utilization]))


def demand(ranking: Ranking, colours: Palette, currency: str | None) -> Figure:
    plans, hover = costed(ranking), "%{x:,.3r}/s: %{y:,.3r}"
    traces = [_curve(plan, plan.cost_by_demand, colours, hover) for plan in plans]
    traces += [star(*p.cost_by_demand[len(p.cost_by_demand) // 2], colours[p.name], hover) for p in plans]
    x = log_axis("Mean requests a second", [rate for rate, _ in plans[0].cost_by_demand])
    y = log_axis(_per_million(currency), [cost for trace in traces for cost in trace["y"]])
    return figure_of(traces, x, y, shapes=_marks([crossing.at for crossing in ranking.winners_by_demand]))


def cash(ranking: Ranking, colours: Palette, currency: str | None) -> Figure:
    traces = [
        _curve(
            plan, list(enumerate(itertools.accumulate(month.cash for month in plan.months), 1)), colours, "%{y:,.0f}"
        )
        for plan in costed(ranking)
    ]
    return figure_of(traces, titled("Month"), titled(f"{html.escape(currency or 'Cash', quote=False)} paid so far"))
