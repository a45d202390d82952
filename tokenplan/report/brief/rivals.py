"""What the brief says of the other candidates: the runner-up, a cheaper one, and those that took no part."""

from collections.abc import Sequence

from tokenplan.report.brief.quotes import quote
from tokenplan.report.sections import wording
from tokenplan.report.sections.wording import figure, money
from tokenplan.scenarios.errors import Exit
from tokenplan.scenarios.records.what_ifs import RunnerUp
from tokenplan.schema.documents import CandidatePlan, Plan, Ranking, deciding_cost

_MOST_NAMES = 3


def few(texts: Sequence[str], separator: str = ", ") -> str:
    """Lists the first few, and counts the rest."""
    text = separator.join(texts[:_MOST_NAMES])
    return f"{text} and {len(texts) - _MOST_NAMES} more" if len(texts) > _MOST_NAMES else text


def can_lead(plan: CandidatePlan) -> bool:
    return plan.verdict != "fail" and plan.cost_per_month is not None


def _gap(ranking: Ranking, rival: CandidatePlan) -> float:
    leaders_cost = deciding_cost(ranking.candidates[0], ranking.after_horizon) or 0
    return (deciding_cost(rival, ranking.after_horizon) or 0) - leaders_cost


def _margin(ranking: Ranking, rival: CandidatePlan) -> str:
    leaders_cost = deciding_cost(ranking.candidates[0], ranking.after_horizon) or 0
    gap = _gap(ranking, rival)
    if abs(gap) < 0.005:
        return f"{rival.name} costs the same"
    share = f" ({wording.percent(abs(gap) / leaders_cost)})" if leaders_cost > 0 else ""
    measure = "in present cost" if ranking.after_horizon else "a month"
    return f"{rival.name} costs {money(abs(gap))}{share} {'more' if gap > 0 else 'less'} {measure}"


def _cheaper_but_in_doubt(ranking: Ranking, rival: CandidatePlan) -> str:
    doubt = "its profile is too poor to plan on" if rival.poor_fit else "it is not proven on a real server"
    return f"{_margin(ranking, rival)}, but {doubt}."


def _demands(low: float | None, high: float | None) -> str:
    if low is None:
        return f"below {figure(high, 2)} requests/s"
    if high is None:
        return f"above {figure(low, 2)} requests/s"
    return f"from {figure(low, 2)} to {figure(high, 2)} requests/s"


def _what_would_turn_it(second: CandidatePlan, runner_up: RunnerUp) -> str:
    ways = []
    if runner_up.wins_at_price:
        price = quote(second, runner_up.wins_at_price, digits=4)
        ways.append(f"at a price {100 * (1 - runner_up.wins_at_price):.3g}% lower ({price})")
    if runner_up.wins_at_demand:
        ways.append(_demands(*runner_up.wins_at_demand))
    if not ways:
        return "No cut in its main price would make it win, nor would any wide range of demand."
    opening = "It wins" if runner_up.as_well_proven else "Once proven, it wins"
    return f"{opening} {', or '.join(ways)}."


def _winners_at_the_extremes(ranking: Ranking, runner_up: RunnerUp) -> list[str]:
    """Names who else leads at the lowest demands and at the highest, unless that has been said."""
    changes = ranking.leaders_by_demand
    if not changes:
        return []
    extremes = [(changes[0].below, (None, changes[0].at)), (changes[-1].above, (changes[-1].at, None))]
    return [
        f"{name} wins {_demands(*demands)}."
        for name, demands in extremes
        if name != ranking.recommended and (name, demands) != (runner_up.name, runner_up.wins_at_demand)
    ]


def _has_limits(plan: Plan) -> bool:
    """Whether a quota or a cap rules some candidate out at one demand, and not at another."""
    entries = [entry for stop in plan.what_if for entry in stop.candidates]
    ruled_in = {entry.name for entry in entries if entry.standing is not None}
    return any(entry.standing is None and entry.name in ruled_in for entry in entries)


def runner_up(ranking: Ranking, plan: Plan) -> str | None:
    if len(ranking.candidates) < 2:
        return None
    second = ranking.candidates[1]
    if not can_lead(second):
        return "None. " + wording.sentence(f"{second.name}: {second.reason}", capital=False)
    if _gap(ranking, second) < 0:
        return _cheaper_but_in_doubt(ranking, second)
    texts = [f"{_margin(ranking, second)}."]
    if ranking.runner_up:
        extremes = _winners_at_the_extremes(ranking, ranking.runner_up)
        texts += [_what_would_turn_it(second, ranking.runner_up), *extremes]
        if extremes or ranking.runner_up.wins_at_demand:
            limits = "; quotas and caps may rule those demands out" if _has_limits(plan) else ""
            texts.append(f"The forecast is {figure(ranking.traffic.mean_rate, 2)}{limits}.")
    return " ".join(texts)


def cheaper(ranking: Ranking) -> str | None:
    """Names the cheapest candidate of all, where it is in so much doubt that it comes third or lower."""
    rivals = [plan for plan in ranking.candidates if can_lead(plan)]
    cheapest = min(rivals, key=lambda rival: _gap(ranking, rival))
    if cheapest.name in (rival.name for rival in rivals[:2]):
        return None
    return _cheaper_but_in_doubt(ranking, cheapest)


def ruled_out(ranking: Ranking) -> str | None:
    """Names those below second place that fail. The reasons are with the details."""
    names = [plan.name for plan in ranking.candidates[2:] if plan.verdict == "fail"]
    return f"{few(names)}." if names else None


def _why_it_has_no_cost(plan: CandidatePlan) -> str:
    if plan.exit_status is None:
        return "not measured yet"
    return "could not be measured" if plan.exit_status == Exit.SERVER_UNUSABLE else "no fleet could be sized"


def not_compared(ranking: Ranking) -> str | None:
    """Names those below second place that have no cost, and so may be cheaper than the leader."""
    texts = [
        f"{plan.name} ({_why_it_has_no_cost(plan)})"
        for plan in ranking.candidates[2:]
        if plan.verdict != "fail" and plan.cost_per_month is None
    ]
    return f"{few(texts)}." if texts else None


def other_outcomes(plan: Plan) -> str | None:
    """Names the scenarios that the study's leader does not lead."""
    texts = [
        f"{scenario.recommended or 'no candidate'} leads in {scenario.name}"
        for scenario in plan.scenarios
        if scenario.recommended != plan.recommended
    ]
    return f"{few(texts, '; ')}." if texts else None
