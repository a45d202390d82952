"""Charts of fleets: what their replicas are for, and how they fare through a day and through a failure."""

from tokenplan.report.charts.plotting import (
    CATEGORIES_DOWNWARD,
    Figure,
    Palette,
    TitledFigure,
    axis_from_zero,
    dashed_line,
    figure_of,
    label,
)
from tokenplan.scenarios.records.projections import Recovery
from tokenplan.scenarios.sla import parse_rule
from tokenplan.schema.documents import CandidatePlan, Ranking

_COLOUR_BY_PURPOSE = {
    "Peak load": "#1f4e79",
    "Bursts and queueing": "#5b9bd5",
    "Spares": "#e69f00",
    "Empty slots": "#c4c4c4",
}
_LEAST_MINUTES_SHOWN = 8


def _replicas_by_purpose(plan: CandidatePlan) -> dict[str, int]:
    for_mean_load = plan.replicas_for_mean_load or 0
    serving = plan.replicas or 0
    spares = plan.spares or 0
    paid = plan.paid_replicas or 0
    return {
        "Peak load": for_mean_load,
        "Bursts and queueing": serving - for_mean_load,
        "Spares": spares,
        "Empty slots": paid - serving - spares,
    }


def composition(plans: list[CandidatePlan]) -> Figure:
    """Returns a bar for each fleet, divided by what its replicas are for."""
    traces: list[Figure] = []
    for purpose, colour in _COLOUR_BY_PURPOSE.items():
        counts = [_replicas_by_purpose(plan)[purpose] for plan in plans]
        trace = {
            "type": "bar",
            "orientation": "h",
            "name": purpose,
            "y": [label(plan) for plan in plans],
            "x": counts,
            "text": [str(count) if count else "" for count in counts],
            "textposition": "inside",
            "insidetextanchor": "middle",
            "textangle": 0,
            "marker": {"color": colour},
        }
        traces.append(trace)
    x_axis: Figure = {"title": {"text": "Replicas paid for"}}
    if max(plan.paid_replicas or 0 for plan in plans) < 10:
        x_axis["dtick"] = 1  # or Plotly would mark fractions of a replica
    return figure_of(traces, x_axis, CATEGORIES_DOWNWARD, barmode="stack", height=150 + 45 * len(plans))


def _busiest_day(plans: list[CandidatePlan], colours: Palette) -> Figure:
    hours, rates, _ = zip(*plans[0].day, strict=True)
    demand = {
        "name": "demand",
        "x": hours,
        "y": rates,
        "mode": "lines",
        "fill": "tozeroy",
        "fillcolor": "#e4e4e4",
        "line": {"width": 0},
        "hovertemplate": "%{y:,.3r}/s",
    }
    fleets = [
        {
            "name": label(plan),
            "x": hours,
            "y": [replicas for _, _, replicas in plan.day],
            "mode": "lines",
            "line": {"color": colours[plan.name], "shape": "hvh"},
            "yaxis": "y2",
        }
        for plan in plans
    ]
    right_axis = axis_from_zero("Replicas, without spares") | {
        "overlaying": "y",
        "side": "right",
        "showgrid": False,
        "tickmode": "auto",
        "automargin": True,
        "fixedrange": True,
    }
    left_axis = axis_from_zero("Requests a second, between bursts")
    return figure_of([demand, *fleets], axis_from_zero("Hours"), left_axis, yaxis2=right_axis)


def _worth_showing_s(failure: Recovery) -> float:
    return failure.watched_s if failure.recovery_s is None else 2 * failure.recovery_s


def _first_failure(plans: list[CandidatePlan], tolerance: float, colours: Palette) -> Figure:
    traces: list[Figure] = []
    for plan in plans:
        failure = plan.incidents[0]
        trace = {
            "name": f"{label(plan)} loses {failure.lose}",
            "x": [time_s / 60 for time_s, _ in failure.timeline],
            "y": [miss_share for _, miss_share in failure.timeline],
            "mode": "lines",
            "line": {"color": colours[plan.name], "shape": "hv"},
            "hovertemplate": "%{y:.1%}",
        }
        traces.append(trace)
    last_minute = max(trace["x"][-1] for trace in traces)
    sla = dashed_line("SLA", [-1, last_minute], [tolerance, tolerance])
    # It opens on the first minutes, unless a fleet takes longer to recover.
    minutes_to_show = max(_worth_showing_s(plan.incidents[0]) for plan in plans) / 60
    shown_until = min(max(minutes_to_show, _LEAST_MINUTES_SHOWN), last_minute)
    x_axis = {"title": {"text": "Minutes from the failure"}, "range": [-1, shown_until]}
    y_axis = axis_from_zero("Arrivals that miss a rule") | {"tickformat": ".0%"}
    return figure_of([*traces, sla], x_axis, y_axis)


def in_operation(plans: list[CandidatePlan], ranking: Ranking, colours: Palette) -> list[TitledFigure]:
    charts = [TitledFigure("Through the busiest day", _busiest_day(plans, colours))]
    with_failure = [plan for plan in plans if plan.incidents and plan.incidents[0].timeline]
    if with_failure:
        tolerance = min(parse_rule(rule).tolerance for rule in ranking.sla)
        charts.append(TitledFigure("Through a failure", _first_failure(with_failure, tolerance, colours)))
    return charts
