"""Charts of cost: the bridge, the lines, cash, and the price as utilization or demand changes."""

import itertools

from tokenplan.report.charts.plotting import (
    CATEGORIES_DOWNWARD,
    COLOURS,
    Figure,
    Palette,
    as_plain,
    axis_from_zero,
    coordinates,
    figure_of,
    label,
    log_axis,
    star,
    uprights,
    values_along,
)
from tokenplan.report.sections.finance import bridge_figures, costed, line_names
from tokenplan.report.sections.wording import NOT_STATED
from tokenplan.schema.documents import CandidatePlan, Ranking

_LINE_COLOURS = (*COLOURS, "#999999", "#7b4f9d", "#8c564b")


def _per_million(currency: str | None) -> str:
    return f"{as_plain(currency or 'Cost')} per million output tokens"


def bridge(ranking: Ranking, currency: str | None) -> Figure:
    """Returns the leader's bridge. Its bars lie across, so that their labels fit a phone."""
    leader = ranking.candidates[0]
    first_step, *later_steps = leader.bridge
    figures = bridge_figures(leader, ranking)
    increases = [f"+{figures[step.name]}" if step.name in figures else NOT_STATED for step in later_steps]
    amounts = [max(step.cost_per_m_output_tokens, 0) for step in leader.bridge]
    trace = {
        "type": "waterfall",
        "orientation": "h",
        "y": [*(step.name for step in leader.bridge), "real price"],
        "x": [*amounts, 0],  # Plotly works out the total.
        "measure": ["absolute", *("relative" for _ in later_steps), "total"],
        "text": [figures[first_step.name], *increases, figures["total"]],
        "textposition": "outside",
        "cliponaxis": False,
        "increasing": {"marker": {"color": "#5b9bd5"}},
        "totals": {"marker": {"color": "#1f4e79"}},
        "connector": {"line": {"color": "#bbbbbb", "width": 1}},
        "hoverinfo": "skip",
    }
    x_axis = axis_from_zero(_per_million(currency)) | {"range": [0, 1.22 * sum(amounts)]}
    return figure_of([trace], x_axis, CATEGORIES_DOWNWARD, showlegend=False, height=110 + 30 * len(amounts))


def lines(ranking: Ranking, currency: str | None) -> Figure:
    """Returns a bar for each candidate, divided into the lines of its monthly cost."""
    plans = costed(ranking)
    traces: list[Figure] = []
    for name, colour in zip(line_names(plans), _LINE_COLOURS, strict=False):
        amounts = [plan.lines.get(name) for plan in plans]
        if any(amounts):
            trace = {
                "type": "bar",
                "orientation": "h",
                "name": name,
                "y": [as_plain(plan.name) for plan in plans],
                "x": amounts,
                "marker": {"color": colour},
                "hovertemplate": "%{x:,.0f}",
            }
            traces.append(trace)
    x_axis = axis_from_zero(f"{as_plain(currency or 'Cost')} a month")
    return figure_of(traces, x_axis, CATEGORIES_DOWNWARD, barmode="stack", height=170 + 40 * len(plans))


def _curve(plan: CandidatePlan, points: list[tuple[float, float]], colours: Palette, hover: str) -> Figure:
    line = {"color": colours[plan.name], "dash": "solid" if plan.replicas else "dot"}
    return {"name": label(plan), **coordinates(points), "mode": "lines", "line": line, "hovertemplate": hover}


def utilization(ranking: Ranking, colours: Palette, currency: str | None) -> Figure:
    hover = "%{x:.0%}: %{y:,.3r}"
    traces = []
    for plan in costed(ranking):
        points = plan.cost_by_utilization
        if not points:  # A per-token API has no utilization, so its line is level.
            price = plan.cost_per_m_output_tokens or 0
            points = [(0, price), (1, price)]
        traces.append(_curve(plan, points, colours, hover))
        if planned := plan.peak_utilization:
            traces.append(star(planned, dict(points)[planned], colours[plan.name], hover))
    x_axis = {"title": {"text": "Utilization of the peak's serving replicas"}, "tickformat": ".0%", "range": [0, 1.02]}
    y_axis = log_axis(_per_million(currency), values_along("y", traces))
    crossings = uprights(crossing.at for crossing in ranking.winners_by_utilization)
    return figure_of(traces, x_axis, y_axis, shapes=crossings)


def demand(ranking: Ranking, colours: Palette, currency: str | None) -> Figure:
    hover = "%{x:,.3r}/s: %{y:,.3r}"
    plans = costed(ranking)
    traces = [_curve(plan, plan.cost_by_demand, colours, hover) for plan in plans]
    for plan in plans:
        # The forecast lies in the middle of the curve.
        rate, price = plan.cost_by_demand[len(plan.cost_by_demand) // 2]
        traces.append(star(rate, price, colours[plan.name], hover))
    x_axis = log_axis("Mean requests a second", [rate for rate, _ in plans[0].cost_by_demand])
    y_axis = log_axis(_per_million(currency), values_along("y", traces))
    crossings = uprights(crossing.at for crossing in ranking.winners_by_demand)
    return figure_of(traces, x_axis, y_axis, shapes=crossings)


def cash(ranking: Ranking, colours: Palette, currency: str | None) -> Figure:
    traces = []
    for plan in costed(ranking):
        paid_so_far = itertools.accumulate(month.cash for month in plan.months)
        traces.append(_curve(plan, list(enumerate(paid_so_far, start=1)), colours, "%{y:,.0f}"))
    return figure_of(traces, axis_from_zero("Month"), axis_from_zero(f"{as_plain(currency or 'Cash')} paid so far"))
