"""Candidates against each other: the rank, how sure it is, why the others lost, and where the winner changes."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from msgspec import UNSET
from msgspec.structs import replace

from tokenplan.scenarios.errors import Exit
from tokenplan.scenarios.records.accounts import BreakEven, Crossing, Payback, Savings, Working
from tokenplan.scenarios.study.gates import unknowns
from tokenplan.scenarios.study.prices import LINES, Finance
from tokenplan.schema.documents import CandidatePlan, Forecast, Ranking
from tokenplan.simulator.cost.ranking import rank, standing
from tokenplan.simulator.kernel.arrays import Floats

CLEAR_WIN = 0.8  # of the paired draws
_UTILIZATIONS = np.linspace(0.1, 0.95, 171)


def _working(plan: CandidatePlan) -> Working:
    assert isinstance(plan.working, Working)
    return plan.working


def _mean(plan: CandidatePlan) -> float:
    return plan.mean_cost_per_month or 0


def _as_proven_as_its_overflow(plan: CandidatePlan, plans: Sequence[CandidatePlan]) -> CandidatePlan:
    api = next((other for other in plans if other.name == plan.overflow), None)
    if api is None or api.verdict == "pass" or plan.verdict == "fail":
        return plan
    if api.verdict == "fail":
        return replace(
            plan, verdict="fail", reason=f"{api.name}, which takes its overflow, fails", exit_status=Exit.SLA_MISSED
        )
    status = Exit.UNPROVEN if plan.verdict == "pass" else plan.exit_status
    reason = f"{plan.reason}; {api.name}, which takes its overflow, is unproven"
    return replace(plan, verdict="unproven", reason=reason, exit_status=status)


def _wins(plans: Sequence[CandidatePlan]) -> Floats:
    """A tie is shared."""
    draws = np.array([_working(plan).draws for plan in plans])
    cheapest = draws <= draws.min(axis=0) * (1 + 1e-12)
    return np.asarray((cheapest / cheapest.sum(axis=0)).mean(axis=1).round(4))


def _lost_because(plan: CandidatePlan, leader: CandidatePlan) -> str:
    if plan.verdict == "fail" or plan.mean_cost_per_month is None:
        return plan.reason
    if (more := _mean(plan) - _mean(leader)) < 0:
        flaw = "only emulated" if plan.verdict == "pass" else "unproven"
        flaw += f" ({unknown})" if (unknown := unknowns(plan.gates)) else ""
        return f"it would cost {-more:,.0f} a month less, but is {flaw}"
    if more <= 1e-9 * _mean(leader):
        return "it costs the same, and comes later in the study"
    cause = ""
    if plan.bridge_replicas and leader.bridge_replicas:
        theirs = {step.name: step.cost_per_month for step in leader.bridge}
        step = max(plan.bridge, key=lambda own: own.cost_per_month - theirs.get(own.name, 0))
        cause = f'; the widest gap in the bridge is "{step.name}"'
    if plan.limit_found is False:
        cause += "; its replica's limit was not reached, so its true cost may be lower"
    level = all(math.isclose(_mean(one), one.cost_per_month or 0) for one in (plan, leader))
    return (
        f"{'' if level else 'over the horizon '}it costs {more:,.0f} a month more ({more / _mean(leader):.1%}){cause}"
    )


def _gaps(plan: CandidatePlan) -> list[str]:
    return [line for line in LINES if plan.lines[line] is None and line not in plan.included]


def _warnings(priced: Sequence[CandidatePlan]) -> list[str]:
    warnings, leader = [], priced[0]
    if emulated := [plan.name for plan in priced if plan.evidence == "emulated"]:
        warnings.append(f"Emulated: {', '.join(emulated)}. These figures describe a profile, not real hardware.")
    for plan in priced:
        api = next((other for other in priced if other.name == plan.overflow), None)
        if api and (own := [line for line, amount in api.lines.items() if amount and line != "hosting"]):
            warnings.append(
                f"{plan.name} pays only the token bill of {api.name}, and not its {', '.join(own)} "
                f"({sum(api.lines[line] or 0 for line in own):,.0f} a month). Add to its price what it needs."
            )
    for plan in priced[1:]:
        if _mean(plan) < _mean(leader):
            warnings.append(
                f"{plan.name} would cost less, but is {'emulated' if plan.verdict == 'pass' else 'unproven'}."
            )
        if _gaps(plan) == _gaps(leader):
            continue
        cheaper, dearer = sorted((leader, plan), key=_mean)
        opening = f"{leader.name} and {plan.name} state different cost lines"
        if missing := [line for line in _gaps(cheaper) if line not in _gaps(dearer)]:
            warnings.append(
                f"{opening}: {cheaper.name} leaves out {', '.join(missing)}. If that comes to over "
                f"{_mean(dearer) - _mean(cheaper):,.0f} a month, {dearer.name} is the cheaper."
            )
        else:
            missing = [line for line in _gaps(dearer) if line not in _gaps(cheaper)]
            warnings.append(f"{opening}: {dearer.name} leaves out {', '.join(missing)}, and costs more even so.")
    return warnings


def _crossings(places: Floats, costs: Mapping[str, Floats]) -> list[Crossing]:
    names, table = list(costs), np.array(list(costs.values()))
    winners, found = table.argmin(axis=0), []
    for at in np.flatnonzero(np.diff(winners)).tolist():
        before, after = np.diff(table[winners[at : at + 2], at : at + 2], axis=0)[0]
        place = places[at] + (places[at + 1] - places[at]) * before / (before - after)
        found.append(Crossing(float(f"{place:.3g}"), names[winners[at]], names[winners[at + 1]]))
    return found


def _beside_a_fleet(api: CandidatePlan, priced: Sequence[CandidatePlan]) -> CandidatePlan:
    """An API has no utilization, so at each it is given what the best fleet would then serve."""
    if api.source != "api" or (fleet := next((one for one in priced if one.peak_utilization), None)) is None:
        return api
    rates, costs = np.array(api.cost_by_demand).T
    first, mean = api.months[0].mean_rate, float(np.mean([month.mean_rate for month in api.months]))
    shares = np.array(fleet.cost_by_utilization)[:, 0]
    at = np.clip(shares / fleet.peak_utilization * first * first / mean, rates[0], rates[-1])
    each = np.interp(at, rates, costs * rates) / at
    return replace(api, cost_by_utilization=list(zip(shares.tolist(), each.tolist(), strict=True)))


def _at_utilizations(plan: CandidatePlan) -> Floats:
    """A month's cost is nearly straight in the utilization, so that is what is interpolated."""
    if not plan.cost_by_utilization:
        return np.full(len(_UTILIZATIONS), plan.cost_per_m_output_tokens)
    shares, costs = np.array(plan.cost_by_utilization).T
    return np.asarray(np.interp(_UTILIZATIONS, shares, costs * shares) / _UTILIZATIONS)


def _break_even(plan: CandidatePlan, api: CandidatePlan) -> BreakEven:
    (rates, own), theirs = np.array(plan.cost_by_demand).T, np.array(api.cost_by_demand)[:, 1]
    if own[-1] >= theirs[-1]:
        return BreakEven(against=api.name, mean_rate=None, output_tokens_per_month=None)
    crossings = _crossings(rates, {"api": theirs, "fleet": own})
    rate = crossings[-1].at if crossings else float(rates[0])
    tokens = (plan.output_tokens_per_month or 0) * rate / plan.months[0].mean_rate
    return BreakEven(against=api.name, mean_rate=rate, output_tokens_per_month=tokens)


def _payback(plan: CandidatePlan, other: CandidatePlan) -> Payback:
    life = _working(plan).life_months
    behind = np.flatnonzero(np.cumsum(np.subtract(_working(plan).cash_ahead, _working(other).cash_ahead))[:life] > 0)
    months = int(behind[-1]) + 2 if len(behind) else 1
    return Payback(
        against=other.name, months=months if months <= min(life or 0, len(_working(plan).cash_ahead)) else None
    )


def _savings(plan: CandidatePlan, priced: Sequence[CandidatePlan], finance: Finance) -> Savings | None:
    months, rate, own_npv = len(plan.months), finance.discount_rate, plan.cash and plan.cash.npv
    if finance.baseline_cost:
        name, cost = "the baseline", finance.baseline_cost
        npv = None if rate is None else sum(cost / (1 + rate) ** (month / 12) for month in range(months))
    elif base := next((other for other in priced if other.name == finance.baseline and other is not plan), None):
        name, cost, npv = base.name, _mean(base), base.cash.npv if base.cash else None
    else:
        return None
    gain = npv - own_npv if npv is not None and isinstance(own_npv, float) else None
    return Savings(against=name, per_month=cost - _mean(plan), total=(cost - _mean(plan)) * months, npv=gain)


def _compared(plan: CandidatePlan, priced: Sequence[CandidatePlan]) -> CandidatePlan:
    api = min((other for other in priced if other.source == "api"), key=_mean, default=None)
    rented = min(
        (one for one in priced if one.source != "api" and not _working(one).life_months), key=_mean, default=api
    )
    owns = _working(plan).life_months
    return replace(
        plan,
        break_even=_break_even(plan, api) if api and plan.source != "api" else None,
        payback=_payback(plan, rented) if owns and rented else None,
        api_payback=_payback(plan, api) if owns and api and api is not rented else None,
    )


def decide(
    plans: Sequence[CandidatePlan], finance: Finance, sla: list[str], traffic: Forecast, notes: list[str]
) -> Ranking:
    plans = rank([_as_proven_as_its_overflow(plan, plans) for plan in plans])
    plans = [_beside_a_fleet(plan, plans) if plan.months else plan for plan in plans]
    costed = [plan for plan in plans if plan.mean_cost_per_month is not None]
    ranking = Ranking(
        sla=sla, traffic=traffic, recommended=None, verdict=plans[0].verdict, warnings=notes, candidates=plans
    )
    if priced := [plan for plan in costed if plan.verdict != "fail"]:
        leader, chances = priced[0], dict(zip((plan.name for plan in priced), _wins(priced).tolist(), strict=True))
        wins = float(_wins([plan for plan in priced if standing(plan)[0] == standing(leader)[0]])[0])
        if finance.baseline and finance.baseline not in [plan.name for plan in costed]:
            notes = [*notes, f"The baseline, {finance.baseline}, has no cost, so there are no savings against it."]
        plans = [
            replace(
                replace(_compared(plan, priced), savings=_savings(plan, costed, finance))
                if plan.name in chances
                else plan,
                chance_cheapest=chances.get(plan.name),
                lost_because=None if plan is leader else _lost_because(plan, leader),
            )
            for plan in plans
        ]
        demands = {plan.name: np.array(plan.cost_by_demand).T for plan in priced}
        ranking = replace(
            ranking,
            recommended=leader.name,
            leader_wins=wins,
            too_close_to_call=wins < CLEAR_WIN,
            winners_by_utilization=_crossings(_UTILIZATIONS, {plan.name: _at_utilizations(plan) for plan in priced}),
            winners_by_demand=_crossings(demands[leader.name][0], {name: curve[1] for name, curve in demands.items()}),
            warnings=_warnings(priced) + notes,
        )
    return replace(ranking, candidates=[replace(plan, working=UNSET) for plan in plans])
