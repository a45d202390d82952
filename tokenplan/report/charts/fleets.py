"""The page's charts of fleets."""

from tokenplan.report.charts.plotting import INK, Figure, Palette, figure_of, label, titled
from tokenplan.report.charts.replicas import Titled
from tokenplan.scenarios.sla import parse_rule
from tokenplan.schema.documents import CandidatePlan, Ranking


def fleet(fleets: list[CandidatePlan]) -> Figure:
    def totals(plan: CandidatePlan) -> list[int]:
        serving = plan.replicas or 0
        return [0, plan.replicas_for_mean_load or 0, serving, serving + (plan.spares or 0), plan.paid_replicas or 0]

    parts = {"Peak load": "#1f4e79", "Bursts and queueing": "#5b9bd5", "Spares": "#e69f00", "Empty slots": "#c4c4c4"}
    traces = [
        {
            "type": "bar",
            "orientation": "h",
            "name": name,
            "y": [label(plan) for plan in fleets],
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
    return figure_of(traces, x, y, barmode="stack", height=150 + 45 * len(fleets))


def _day(plans: list[CandidatePlan], colours: Palette) -> Figure:
    hours, rates, _ = zip(*plans[0].day, strict=True)
    shade = {"fill": "tozeroy", "fillcolor": "#e4e4e4", "line": {"width": 0}, "hovertemplate": "%{y:,.3r}/s"}
    traces: list[Figure] = [{"name": "demand", "x": hours, "y": rates, "mode": "lines"} | shade]
    for plan in plans:
        line, replicas = {"color": colours[plan.name], "shape": "hvh"}, [held for _, _, held in plan.day]
        traces.append({"name": label(plan), "x": hours, "y": replicas, "mode": "lines", "line": line, "yaxis": "y2"})
    right = titled("Replicas, without spares") | {
        "overlaying": "y",
        "side": "right",
        "showgrid": False,
        "tickmode": "auto",
        "automargin": True,
    }
    return figure_of(
        traces, titled("Hours"), titled("Requests a second, between bursts"), yaxis2=right | {"fixedrange": True}
    )


def _failure(plans: list[CandidatePlan], tolerance: float, colours: Palette) -> Figure:
    traces: list[Figure] = []
    for plan in plans:
        times_s, shares = zip(*plan.incidents[0].timeline, strict=True)
        style = {"mode": "lines", "line": {"color": colours[plan.name], "shape": "hv"}, "hovertemplate": "%{y:.1%}"}
        name = f"{label(plan)} loses {plan.incidents[0].lose}"
        traces.append({"name": name, "x": [time_s / 60 for time_s in times_s], "y": shares} | style)
    ends = [-1, max(trace["x"][-1] for trace in traces)]
    limit = {
        "name": "SLA",
        "x": ends,
        "y": [tolerance] * 2,
        "mode": "lines",
        "line": {"color": INK, "dash": "dash", "width": 1},
    }
    # It opens on the minutes that matter, unless a fleet takes longer to recover.
    last_s = max(
        one.watched_s if one.recovery_s is None else 2 * one.recovery_s for one in (p.incidents[0] for p in plans)
    )
    x = {"title": {"text": "Minutes from the failure"}, "range": [-1, min(max(last_s / 60, 8), ends[1])]}
    return figure_of([*traces, limit], x, titled("Arrivals that miss a rule") | {"tickformat": ".0%"})


def in_operation(plans: list[CandidatePlan], ranking: Ranking, colours: Palette) -> Titled:
    charts = [("Through the busiest day", _day(plans, colours))]
    if failing := [plan for plan in plans if plan.incidents and plan.incidents[0].timeline]:
        tolerance = min(parse_rule(rule).tolerance for rule in ranking.sla)
        charts.append(("Through a failure", _failure(failing, tolerance, colours)))
    return charts
