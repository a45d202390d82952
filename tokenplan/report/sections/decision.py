"""The decision in sentences: which candidate leads, at what price, how sure that is, and what would turn it."""

import math
from collections.abc import Sequence

from tokenplan.report.sections import wording
from tokenplan.report.sections.finance import anything_varies, chance, costed, p10_to_p90
from tokenplan.report.sections.wording import counted, figure, money, rough
from tokenplan.scenarios.records.accounts import BreakEven, Crossing, Payback
from tokenplan.scenarios.records.priced import Priced
from tokenplan.schema.documents import CandidatePlan, Ranking, deciding_cost
from tokenplan.simulator.cost.lines import UNTIL_DELIVERY
from tokenplan.simulator.cost.risk import FLEET

_MOST_CROSSINGS = 4


def headline(ranking: Ranking) -> str:
    has_gates = any(plan.gates for plan in ranking.candidates)
    if ranking.recommended is not None:
        leader = _leader_by_gates(ranking.candidates[0]) if has_gates else _leader_by_sla(ranking)
        return " ".join(wording.stated(leader, _other_reading(ranking)))
    required = "the gates and the SLA" if has_gates else "the SLA"
    if ranking.verdict == "fail":
        return f"No candidate meets {required}."
    return f"No candidate is shown to meet {required}."


def _other_reading(ranking: Ranking) -> str | None:
    """Says so where the leader depends on whether the demand outlasts the horizon."""
    if ranking.recommended_if_continued == ranking.recommended_if_ended:
        return None
    [bound] = [plan for plan in ranking.candidates if plan.name == ranking.recommended_if_continued]
    [free] = [plan for plan in ranking.candidates if plan.name == ranking.recommended_if_ended]
    months = ranking.demand_must_last_months
    lasts = f"lasts at least {months} months" if months else "goes on long after the horizon"
    ends = f"ends with the horizon, after {counted(len(bound.months), 'month')}"
    if ranking.after_horizon == "ends":
        return f"That holds if the demand {ends}. If it {lasts}, {bound.name} is the better choice."
    return (
        f"That holds only if the demand {lasts}. If it {ends}, {free.name} is the cheapest: "
        f"{money(free.present_cost_if_ended)} against {money(bound.present_cost_if_ended)}."
    )


def _leader_by_gates(leader: CandidatePlan) -> str:
    evidence = wording.evidence(leader)
    if leader.verdict == "pass":
        return f"{leader.name} is the cheapest candidate that is shown to meet the gates and the SLA ({evidence})."
    doubt = "it is unproven"
    unknown_gates = [gate.title for gate in leader.gates if gate.verdict == "unknown"]
    if unknown_gates:
        doubt = f"these gates are unknown: {', '.join(unknown_gates)}"
        if leader.sla_verdict != "pass":
            doubt += ", and the SLA is unproven"
    return f"{leader.name} is the cheapest candidate that is not ruled out, but {doubt} ({evidence})."


def _leader_by_sla(ranking: Ranking) -> str:
    leader = ranking.candidates[0]
    evidence = wording.evidence(leader)
    least_cost = min(deciding_cost(plan, ranking.after_horizon) or math.inf for plan in ranking.candidates)
    another_is_cheaper = least_cost < (deciding_cost(leader, ranking.after_horizon) or 0)
    if leader.verdict != "pass":
        among = " that is not ruled out" if another_is_cheaper else ""
        if another_is_cheaper and not leader.poor_fit and any(plan.poor_fit for plan in ranking.candidates):
            among = " that can be planned on"
        return f"{leader.name} is the cheapest candidate{among}, but that it meets the SLA is unproven ({evidence})."
    meets = "is proven to meet" if another_is_cheaper else "meets"
    return f"{leader.name} is the cheapest candidate that {meets} the SLA ({evidence})."


def price(ranking: Ranking, currency: str | None) -> str | None:
    if ranking.recommended is None:
        return None
    leader = ranking.candidates[0]
    unit = f" {currency}" if currency else ""
    if later := leader.once_delivered:
        return (
            f"{figure(later.cost_per_m_output_tokens)}{unit} per million output tokens, "
            f"{rough(later.cost_per_month)}{unit} a month, from month {later.month}. Until the nodes arrive, "
            f"{leader.until_delivery} serves, and is paid {rough(later.paid_until_delivery)}{unit} in all."
        )
    return (
        f"{figure(leader.cost_per_m_output_tokens)}{unit} per million output tokens, "
        f"{rough(leader.cost_per_month)}{unit} a month."
    )


def spread(plan: CandidatePlan) -> str | None:
    if plan.mean_cost_spread is None:
        return None
    if not plan.drivers:
        return "No range is stated that moves this cost, so how sure it is remains unknown."
    text = (
        f"From P10 to P90 over {len(plan.months)} months: {p10_to_p90(plan.cost_per_m_spread)} per million, "
        f"{p10_to_p90(plan.mean_cost_spread)} a month."
    )
    if all(driver.name.startswith(FLEET) for driver in plan.drivers):
        text += " No price or forecast is stated as a range."
    return text


def closeness(ranking: Ranking) -> str | None:
    if not ranking.too_close_to_call:
        return None
    if not anything_varies(ranking.candidates):
        return f"Too close to call: another candidate costs the same as {ranking.recommended}."
    wins = chance(ranking.leader_wins)
    return f"Too close to call: {ranking.recommended} is the cheapest in only {wins} of paired draws."


def horizon(plan: CandidatePlan) -> str | None:
    """Says where the cost ends up, if it changes from month to month."""
    distinct_costs = {rough(month.cost_per_month) for month in plan.months}
    if len(distinct_costs) < 2:
        return None
    last = plan.months[-1]
    fleet = f"{counted(last.replicas, 'serving replica')} and " if last.replicas else ""
    decides = ", which decides the rank," if plan.present_cost is None else ""
    opening = "This price is the first month's"
    if plan.until_delivery:
        opening = f"The first month costs {rough(plan.cost_per_month)}, since it also pays {plan.until_delivery}"
    return (
        f"{opening}. Month {last.month} takes {fleet}{rough(last.cost_per_month)}. "
        f"The mean{decides} is {rough(plan.mean_cost_per_month)} a month."
    )


def present_cost(ranking: Ranking) -> str | None:
    """Gives the leader's cash, and then the cost that ranked it, with any book value that this rests on."""
    leader = ranking.candidates[0]
    cash = leader.cash
    if ranking.recommended is None or ranking.after_horizon is None or cash is None:
        return None
    up_front = f", {money(cash.up_front)} of it up front" if cash.up_front else ""
    if_ended = " if the demand then ends" if ranking.after_horizon == "ends" else ""
    text = (
        f"Over {counted(len(leader.months), 'month')} it takes {money(cash.total)} in cash{up_front}. Its present "
        f"cost{if_ended}, which decides the rank, is {money(deciding_cost(leader, ranking.after_horizon))}."
    )
    if ranking.after_horizon == "continues" and cash.value_left >= 1:
        text += f" That counts on {money(cash.value_left)} of book value left at the end, which is not cash."
    return text


def unstated_lines(priced: Priced) -> str | None:
    names = [name for name, amount in priced.lines.items() if amount is None and name not in priced.included]
    if not names:
        return None
    return f"Not stated, so not in the total: {', '.join(names)}."


def unproven(ranking: Ranking) -> list[str]:
    """Lists what is unproven about the leader, or left out of its cost."""
    leader = ranking.candidates[0]
    texts = []
    if leader.verdict != "pass":
        texts.append(wording.sentence(f"{leader.name}: {leader.reason}", capital=False))
    if unstated := unstated_lines(leader):
        texts.append(unstated)
    unpriced_risks = [risk.name for risk in leader.risks if risk.cost_per_month is None]
    if unpriced_risks:
        texts.append(f"Risks with no price, so not in the total: {', '.join(unpriced_risks)}.")
    return texts


def other_warnings(ranking: Ranking) -> list[str]:
    """Returns the warnings other than those on unlike candidates, which stand at the top of a report."""
    return [text for text in ranking.warnings if text not in ranking.unlike]


def why_others_lost(ranking: Ranking) -> list[str]:
    return [
        wording.sentence(f"{plan.name}: {plan.lost_because}", capital=False)
        for plan in ranking.candidates
        if plan.lost_because
    ]


def _rivals(ranking: Ranking) -> list[CandidatePlan]:
    return [plan for plan in costed(ranking) if plan.verdict != "fail"]


def _winners_in_turn(crossings: Sequence[Crossing], places: Sequence[str]) -> str:
    steps = [f"{crossing.above} from {place}" for crossing, place in zip(crossings, places, strict=True)]
    text = f"{crossings[0].below} at first, then {', '.join(steps[:_MOST_CROSSINGS])}"
    if len(steps) > _MOST_CROSSINGS:
        text += f"; plan.json lists {len(steps) - _MOST_CROSSINGS} more changes"
    return text


def by_utilization(ranking: Ranking) -> str | None:
    rivals = [plan for plan in _rivals(ranking) if plan.cost_by_utilization]
    if len(rivals) < 2:
        return None
    crossings = ranking.winners_by_utilization
    if not crossings:
        # The curves never cross, so any one point tells which is lowest.
        cheapest = min(rivals, key=lambda plan: dict(plan.cost_by_utilization)[0.5])
        return f"{cheapest.name} is the cheapest at every utilization from 10 to 95%, with the first month's fleet."
    places = [f"{crossing.at:.0%}" for crossing in crossings]
    return f"The cheapest as utilization rises: {_winners_in_turn(crossings, places)}."


def by_demand(ranking: Ranking) -> str | None:
    rivals = _rivals(ranking)
    if len(rivals) < 2:
        return None
    crossings = ranking.winners_by_demand
    if not crossings:
        cheapest = min(rivals, key=_cost_at_least_demand)
        return f"{cheapest.name} is the cheapest from a hundredth of the demand to a hundred times it."
    places = [f"{rough(crossing.at, 2)} requests/s" for crossing in crossings]
    return f"The cheapest as demand rises: {_winners_in_turn(crossings, places)}."


def _cost_at_least_demand(plan: CandidatePlan) -> float:
    _, cost = plan.cost_by_demand[0]
    return cost


def turning_points(ranking: Ranking) -> list[str]:
    """Lists each candidate's break-even, paybacks, commitment, overflow and wait for delivery."""
    texts = []
    for plan in costed(ranking):
        if plan.break_even:
            texts.append(_break_even(plan, plan.break_even))
        texts += [_payback(plan, payback) for payback in (plan.payback, plan.api_payback) if payback]
        texts += wording.stated(_commitment(plan), _overflow(plan), _delivery(plan))
    return texts


def _break_even(plan: CandidatePlan, break_even: BreakEven) -> str:
    if not break_even.mean_rate:
        return f"{plan.name} costs more than {break_even.against} even at a hundred times the demand."
    least_rate_tried, _ = plan.cost_by_demand[0]
    or_less = " or less" if break_even.mean_rate == least_rate_tried else ""
    millions = rough((break_even.output_tokens_per_month or 0) / 1e6, 2)
    return (
        f"{plan.name} is cheaper than {break_even.against} from about {rough(break_even.mean_rate, 2)} "
        f"requests/s{or_less}, which is {millions} million output tokens a month."
    )


def _payback(plan: CandidatePlan, payback: Payback) -> str:
    if not payback.months:
        when = "at no time in its life"
    elif payback.months > len(plan.months):
        when = f"in month {payback.months}, if demand stays level after the horizon"
    else:
        when = f"in month {payback.months}"
    return f"Buying {plan.name} pays back against {payback.against} {when}."


def _commitment(plan: CandidatePlan) -> str | None:
    deal = plan.commitment
    if deal is None or deal.best_saving_per_month is None:
        return None
    return (
        f"{plan.name} commits to {counted(deal.nodes, 'node')}. The best is {deal.best_nodes:,}, or "
        f"{deal.best_share:.0%} of the peak, which saves {rough(deal.best_saving_per_month)} a month over none."
    )


def _delivery(plan: CandidatePlan) -> str | None:
    if not plan.until_delivery:
        return None
    months = sum(month.usage.get("share_awaited", 0) for month in plan.months)
    paid = money(sum(month.lines[UNTIL_DELIVERY] or 0 for month in plan.months))
    if months >= len(plan.months):
        return f"The nodes of {plan.name} do not arrive within the horizon, so it pays {plan.until_delivery} {paid}."
    span = "month" if months == 1 else f"{months:.3g} months"
    return (
        f"{plan.until_delivery} serves for the first {span}, until the nodes of {plan.name} arrive, and is paid {paid}."
    )


def _overflow(plan: CandidatePlan) -> str | None:
    if not plan.overflow:
        return None
    return f"{plan.name} sends {wording.percent(plan.overflow_share)} of its requests to {plan.overflow}."
