"""Costs and the decision in sentences and tables, which the terminal, the page and the Markdown share."""

from collections.abc import Sequence
from itertools import accumulate, pairwise

from tokenplan.report.sections import wording
from tokenplan.report.sections.wording import NOT_STATED, UNKNOWN, Sheet, count, figure, money, rough
from tokenplan.scenarios.records.accounts import Crossing, Spread
from tokenplan.scenarios.study.prices import LINES
from tokenplan.schema.documents import CandidatePlan, Priced, Ranking
from tokenplan.simulator.cost.bridge import STEPS
from tokenplan.simulator.cost.risk import FLEET

_MOST_CROSSINGS = 4


def costed(ranking: Ranking) -> list[CandidatePlan]:
    return [plan for plan in ranking.candidates if plan.cost_per_month is not None]


def _between(spread: Spread | None) -> str:
    return UNKNOWN if spread is None else " to ".join(dict.fromkeys(map(rough, (spread.p10, spread.p90))))


def chance(share: float | None) -> str:
    if share is None:
        return UNKNOWN
    return "over 99%" if share > 0.99 else "under 1%" if share < 0.01 else f"{share:.0%}"


def price(ranking: Ranking, currency: str | None) -> str | None:
    best, unit = ranking.candidates[0], f" {currency}" if currency else ""
    if ranking.recommended is None:
        return None
    each, monthly = figure(best.cost_per_m_output_tokens), rough(best.cost_per_month)
    return f"{each}{unit} per million output tokens, {monthly}{unit} a month."


def spread(plan: CandidatePlan) -> str | None:
    if plan.mean_cost_spread is None:
        return None
    if not plan.drivers:
        return "No range is stated that moves this cost, so how sure it is remains unknown."
    basis = (
        "" if any(driver.name != FLEET for driver in plan.drivers) else " No price or forecast is stated as a range."
    )
    return (
        f"From P10 to P90 over {len(plan.months)} months: {_between(plan.cost_per_m_spread)} per million, "
        f"{_between(plan.mean_cost_spread)} a month.{basis}"
    )


def closeness(ranking: Ranking) -> str | None:
    if not ranking.too_close_to_call:
        return None
    wins = chance(ranking.leader_wins)
    return f"Too close to call: {ranking.recommended} is the cheapest in only {wins} of paired draws."


def horizon(plan: CandidatePlan) -> str | None:
    if not plan.months or len({rough(month.cost_per_month) for month in plan.months}) == 1:
        return None
    last = plan.months[-1]
    fleet = f"{wording.counted(last.replicas, 'serving replica')} and " if last.replicas else ""
    return (
        f"This price is the first month's. Month {last.month} takes {fleet}{rough(last.cost_per_month)}. "
        f"The mean, which decides the rank, is {rough(plan.mean_cost_per_month)} a month."
    )


def unproven(ranking: Ranking) -> list[str]:
    """Of the leader."""
    best = ranking.candidates[0]
    texts = [wording.sentence(f"{best.name}: {best.reason}", capital=False)] if best.verdict != "pass" else []
    unpriced = [risk.name for risk in best.risks if risk.cost_per_month is None]
    texts += [text for text in [wording.unstated(best)] if text]
    return texts + ([f"Risks with no price, so not in the total: {', '.join(unpriced)}."] if unpriced else [])


def _changes(crossings: Sequence[Crossing], places: Sequence[str]) -> str:
    steps = [f"{crossing.above} from {place}" for crossing, place in zip(crossings, places, strict=True)]
    more = f"; plan.json lists {len(steps) - _MOST_CROSSINGS} more changes" if len(steps) > _MOST_CROSSINGS else ""
    return f"{crossings[0].below} at first, then {', '.join(steps[:_MOST_CROSSINGS])}{more}"


def _rivals(ranking: Ranking) -> list[CandidatePlan]:
    return [plan for plan in costed(ranking) if plan.verdict != "fail"]


def by_utilization(ranking: Ranking) -> str | None:
    if len(plans := [plan for plan in _rivals(ranking) if plan.cost_by_utilization]) < 2:
        return None
    if not (crossings := ranking.winners_by_utilization):
        best = min(plans, key=lambda plan: dict(plan.cost_by_utilization)[0.5])
        return f"{best.name} is the cheapest at every utilization from 10 to 95%, with the first month's fleet."
    return f"The cheapest as utilization rises: {_changes(crossings, [f'{one.at:.0%}' for one in crossings])}."


def by_demand(ranking: Ranking) -> str | None:
    if len(plans := _rivals(ranking)) < 2:
        return None
    if not (crossings := ranking.winners_by_demand):
        best = min(plans, key=lambda plan: plan.cost_by_demand[0][1])
        return f"{best.name} is the cheapest from a hundredth of the demand to a hundred times it."
    return (
        f"The cheapest as demand rises: {_changes(crossings, [f'{rough(one.at, 2)} requests/s' for one in crossings])}."
    )


def _turning_points(plan: CandidatePlan) -> list[str]:
    texts = []
    if even := plan.break_even:
        millions = rough((even.output_tokens_per_month or 0) / 1e6, 2)
        lowest = " or less" * (even.mean_rate == plan.cost_by_demand[0][0])
        texts.append(
            f"{plan.name} is cheaper than {even.against} from about {rough(even.mean_rate, 2)} requests/s{lowest}, "
            f"which is {millions} million output tokens a month."
            if even.mean_rate
            else f"{plan.name} costs more than {even.against} even at a hundred times the demand."
        )
    for back in filter(None, (plan.payback, plan.api_payback)):
        when = f"in month {back.months}" if back.months else "at no time in its life"
        when += ", if demand stays level after the horizon" * ((back.months or 0) > len(plan.months))
        texts.append(f"Buying {plan.name} pays back against {back.against} {when}.")
    if (deal := plan.commitment) and deal.best_saving_per_month is not None:
        texts.append(
            f"{plan.name} commits to {wording.counted(deal.nodes, 'node')}. The best is {deal.best_nodes:,}, or "
            f"{deal.best_share:.0%} of the peak, which saves {rough(deal.best_saving_per_month)} a month over none."
        )
    if plan.overflow:
        texts.append(f"{plan.name} sends {wording.percent(plan.overflow_share)} of its requests to {plan.overflow}.")
    return texts


def turning_points(ranking: Ranking) -> list[str]:
    return [text for plan in costed(ranking) for text in _turning_points(plan)]


def losses(ranking: Ranking) -> list[str]:
    return [
        wording.sentence(f"{p.name}: {p.lost_because}", capital=False) for p in ranking.candidates if p.lost_because
    ]


def candidates_sheet(ranking: Ranking) -> Sheet:
    """The money comes first, since a phone shows only the first columns."""
    plans = ranking.candidates
    first, mean = ([money(getattr(plan, key)) for plan in plans] for key in ("cost_per_month", "mean_cost_per_month"))
    columns = {
        "Candidate": [plan.name for plan in plans],
        "Verdict": [plan.verdict for plan in plans],
        "Per M\noutput" if first == mean else "Per M,\nfirst month": [
            figure(plan.cost_per_m_output_tokens) for plan in plans
        ],
        **({"Cost a\nmonth": first} if first == mean else {"First\nmonth": first, "Mean\nmonth": mean}),
        f"{'Per M' if first == mean else 'Mean per M'},\nP10 to P90": [
            _between(plan.cost_per_m_spread) for plan in plans
        ],
        "Chance\ncheapest": [chance(plan.chance_cheapest) for plan in plans],
        "Serving\n+ spare": [f"{plan.replicas:,} + {plan.spares:,}" if plan.replicas else UNKNOWN for plan in plans],
        "Paid": [count(plan.paid_replicas) for plan in plans],
        "Evidence": [wording.evidence(plan) for plan in plans],
    }
    return Sheet("Candidates", list(columns), [list(row) for row in zip(*columns.values(), strict=True)])


def _by_candidate(title: str, corner: str, plans: Sequence[CandidatePlan], rows: dict[str, list[str]]) -> Sheet:
    kept = [[name, *cells] for name, cells in rows.items() if set(cells) != {UNKNOWN}]
    return Sheet(title, [corner, *(plan.name for plan in plans)], kept)


def line(priced: Priced, name: str) -> str:
    if (amount := priced.lines.get(name)) is not None:
        return money(amount)
    return "included" if name in priced.included else UNKNOWN if name == "overflow" else NOT_STATED


def line_names(plans: Sequence[CandidatePlan]) -> list[str]:
    return [*LINES, *(name for name in ("overflow", "risk") if any(name in plan.lines for plan in plans))]


def lines_sheet(ranking: Ranking) -> Sheet:
    plans = costed(ranking)
    rows = {name: [line(plan, name) for plan in plans] for name in line_names(plans)}
    return _by_candidate(
        "Cost a month", "Line", plans, rows | {"total": [money(plan.cost_per_month) for plan in plans]}
    )


def bridge_figures(plan: CandidatePlan, ranking: Ranking) -> dict[str, str]:
    """The running total is what is rounded, to the same decimals throughout, so that the steps are seen to add up."""
    places = len(figure(min(one.cost_per_m_output_tokens or 1 for one in costed(ranking))).partition(".")[2])
    reached = [0, *(round(so_far, places) for so_far in accumulate(s.cost_per_m_output_tokens for s in plan.bridge))]
    steps = {
        step.name: f"{max(after - before, 0):,.{places}f}"
        for step, (before, after) in zip(plan.bridge, pairwise(reached), strict=True)
        if step.name != "overheads" or abs(step.cost_per_month) > 1e-6  # none are stated, which is not zero
    }
    return steps | {"total": f"{reached[-1]:,.{places}f}"}


def bridge_sheet(ranking: Ranking) -> Sheet:
    each = [bridge_figures(plan, ranking) for plan in costed(ranking)]
    rows = {name: [steps.get(name, UNKNOWN) for steps in each] for name in (*STEPS, "total")}
    return _by_candidate("From the benchmark's price to the real one", "Per M output", costed(ranking), rows)


def unit_sheet(ranking: Ranking) -> Sheet:
    plans = costed(ranking)
    rows = {
        "per M output, carrying it all": [figure(plan.cost_per_m_output_tokens) for plan in plans],
        "split: per M input": [figure(plan.split_per_m.input if plan.split_per_m else None) for plan in plans],
        "split: per M output": [figure(plan.split_per_m.output if plan.split_per_m else None) for plan in plans],
        "per 1,000 requests": [figure(plan.cost_per_k_requests) for plan in plans],
        "output tokens per joule": [figure(plan.tokens_per_joule, 2) for plan in plans],
        "peak power, kW": [figure(plan.peak_kw) for plan in plans],
    }
    return _by_candidate("The same cost in other units", "Figure", plans, rows)


def cash_sheet(ranking: Ranking) -> Sheet:
    plans = costed(ranking)
    cash = [plan.cash for plan in plans if plan.cash]
    rows = {"up front": [money(one.up_front) for one in cash]}
    for years in zip(*(one.years for one in cash), strict=True):
        label = f"year {years[0].year}" + (
            f" ({wording.counted(years[0].months, 'month')})" if years[0].months < 12 else ""
        )
        rows[f"{label}: cash"] = [money(year.cash) for year in years]
        rows[f"{label}: amortized"] = [money(year.cost) for year in years]
        rows[f"{label}: to leave at its end"] = [money(year.cost_of_leaving) for year in years]
    against = next((plan.savings.against for plan in plans if plan.savings), None)
    rows |= {
        "total cash": [money(one.total) for one in cash],
        "owed from the start": [money(one.owed_from_the_start) for one in cash],
        "total commitment": [money(one.total_commitment) for one in cash],
        "value left at the end": [money(one.value_left) for one in cash],
        "NPV of the cost": [money(one.npv) if one.npv is not None else "no discount rate" for one in cash],
        f"saved against {against}": [money(plan.savings.total if plan.savings else None) for plan in plans],
    }
    return _by_candidate(f"Cash and commitment over {len(plans[0].months)} months", "Figure", plans, rows)


def risk_sheets(ranking: Ranking) -> list[Sheet]:
    plans = costed(ranking)
    spreads = [
        [plan.name, *map(rough, (one.p10, one.p50, one.p90)), chance(plan.chance_cheapest)]
        for plan in plans
        if (one := plan.mean_cost_spread)
    ]
    drivers = [[d.name, plan.name, rough(d.at_low), rough(d.at_high)] for plan in plans for d in plan.drivers[:4]]
    risks = [
        [risk.name, plan.name, wording.percent(risk.probability), money(risk.amount), money(risk.cost_per_month)]
        for plan in plans
        for risk in plan.risks
    ]
    sheets = [
        Sheet("Mean cost a month", ["Candidate", "P10", "P50", "P90", "Chance\ncheapest"], spreads),
        Sheet("The inputs that matter most", ["Input", "For", "At its\nlow end", "At its\nhigh end"], drivers),
        Sheet("Named risks", ["Risk", "For", "Probability", "Amount", "Cost a\nmonth"], risks),
    ]
    return [sheet for sheet in sheets if sheet.rows]
