"""Charts of fleets: what their replicas are for, and how they fare through a day and through a failure."""

from tokenplan.report.charts.figures import Axis, Bar, BarPart, Bars, Palette, Plot, PlotLine, dashed, label
from tokenplan.scenarios.records.projections import Recovery
from tokenplan.scenarios.sla import parse_rule
from tokenplan.schema.documents import CandidatePlan, Ranking

_LEAST_MINUTES_SHOWN = 8


def _replicas_by_purpose(plan: CandidatePlan) -> Bar:
    for_mean_load = plan.replicas_for_mean_load or 0
    serving = plan.replicas or 0
    spares = plan.spares or 0
    paid = plan.paid_replicas or 0
    purposes = [
        ("Peak load", for_mean_load, "#1f4e79"),
        ("Uneven arrivals", serving - for_mean_load, "#5b9bd5"),
        ("Spares", spares, "#e69f00"),
        ("Empty slots", paid - serving - spares, "#c4c4c4"),
    ]
    parts = [BarPart(purpose, count, colour, f"{count:,}") for purpose, count, colour in purposes]
    return Bar(label(plan), parts, " + ".join(part.text for part in parts if part.size))


def composition(plans: list[CandidatePlan]) -> Bars:
    """Returns a bar for each fleet, divided by what its replicas are for."""
    return Bars("Replicas paid for", [_replicas_by_purpose(plan) for plan in plans])


def _busiest_day(plans: list[CandidatePlan], colours: Palette) -> Plot:
    demand = [(hour, rate) for hour, rate, _ in plans[0].day]
    series = [PlotLine("demand", demand, "#dcdcdc", "filled")]
    for plan in plans:
        held = [(hour, replicas) for hour, _, replicas in plan.day]
        series.append(PlotLine(label(plan), held, colours[plan.name], steps="around", on_the_right=True))
    hours = Axis("Hours", span=(0, demand[0][0] + demand[-1][0]))  # each point is the middle of its stretch
    rates = Axis("Requests a second, apart from any bursts")
    return Plot("Through the busiest day", hours, rates, series, right=Axis("Replicas, without spares"))


def _worth_showing_s(failure: Recovery) -> float:
    return failure.watched_s if failure.recovery_s is None else 2 * failure.recovery_s


def _first_failure(plans: list[CandidatePlan], tolerance: float, colours: Palette) -> Plot:
    series = []
    for plan in plans:
        failure = plan.incidents[0]
        points = [(time_s / 60, miss_share) for time_s, miss_share in failure.timeline]
        series.append(PlotLine(f"{label(plan)} loses {failure.lose}", points, colours[plan.name], steps="after"))
    last_minute = max(plan.incidents[0].timeline[-1][0] for plan in plans) / 60
    series.append(dashed("What the SLA allows", (-1, tolerance), (last_minute, tolerance)))
    # It shows the first minutes, unless a fleet takes longer to recover.
    minutes_to_show = max(_worth_showing_s(plan.incidents[0]) for plan in plans) / 60
    shown_until = min(max(minutes_to_show, _LEAST_MINUTES_SHOWN), last_minute)
    minutes = Axis("Minutes from the failure", span=(-1, shown_until))
    return Plot("Through a failure", minutes, Axis("New requests that miss the SLA", percent=True), series)


def in_operation(plans: list[CandidatePlan], ranking: Ranking, colours: Palette) -> list[Plot]:
    charts = [_busiest_day(plans, colours)]
    with_failure = [plan for plan in plans if plan.incidents and plan.incidents[0].timeline]
    if with_failure:
        tolerance = min(parse_rule(rule).tolerance for rule in ranking.sla)
        charts.append(_first_failure(with_failure, tolerance, colours))
    return charts
