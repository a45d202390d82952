"""The sentences of the brief: the fleet, the runner-up, how sure this is, and what to watch out for."""

from tokenplan.report.brief.headline import is_proven
from tokenplan.report.brief.quotes import quote
from tokenplan.report.sections import caches, decision, wording
from tokenplan.report.sections.finance import anything_varies, chance, p10_to_p90
from tokenplan.report.sections.wording import counted, figure, money
from tokenplan.scenarios.errors import Exit
from tokenplan.scenarios.records.what_ifs import RunnerUp
from tokenplan.scenarios.study.failures import NOTHING
from tokenplan.schema.documents import CandidatePlan, Ranking, deciding_cost
from tokenplan.simulator.cost.risk import FLEET

_MOST_NAMES = 3


def _survival(plan: CandidatePlan) -> str:
    if plan.overflow:
        return f"; {wording.percent(plan.overflow_share)} of requests go to {plan.overflow}"
    if plan.survive in (None, str(NOTHING)):
        return ""
    text = f"; sized to survive the loss of {plan.survive}"
    if any(failure.misses_the_sla for failure in plan.incidents if failure.lose == plan.survive):
        text += ", though that loss breaks the SLA in simulation"
    return text


def fleet(plan: CandidatePlan) -> str | None:
    if not plan.replicas:
        return None
    spares = counted(plan.spares, "spare") if plan.spares else "no spare"
    text = f"{counted(plan.replicas, 'serving replica')} and {spares}"
    if (plan.devices_per_replica or 1) > 1:
        text += f", of {plan.devices_per_replica} devices each"
    text += f"{caches.router_named(plan)}{_survival(plan)}."
    last = plan.months[-1]
    if last.replicas and last.replicas != plan.replicas:
        text += (
            f" It {'grows' if last.replicas > plan.replicas else 'shrinks'} to {last.replicas:,} by month {last.month}."
        )
    if plan.until_delivery:
        text += f" Until delivery, {plan.until_delivery} serves."
    return text


def _margin(ranking: Ranking, second: CandidatePlan) -> str:
    leaders_cost = deciding_cost(ranking.candidates[0], ranking.after_horizon) or 0
    gap = (deciding_cost(second, ranking.after_horizon) or 0) - leaders_cost
    if abs(gap) < 0.005:
        return f"{second.name} costs the same"
    share = f" ({wording.percent(abs(gap) / leaders_cost)})" if leaders_cost > 0 else ""
    return f"{second.name} costs {money(abs(gap))}{share} {'more' if gap > 0 else 'less'} in present cost"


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
        return "No cut in its price, and no demand, would make it win."
    opening = "It wins" if runner_up.as_well_proven else "Once proven, it wins"
    return f"{opening} {', or '.join(ways)}."


def _other_leaders(ranking: Ranking, second: CandidatePlan) -> str | None:
    """Names a third candidate that leads at the lowest or the highest demands."""
    changes = ranking.leaders_by_demand
    if not changes:
        return None
    first_two = (ranking.recommended, second.name)
    if changes[0].below not in first_two:
        return f"{changes[0].below} wins {_demands(None, changes[0].at)}."
    if changes[-1].above not in first_two:
        return f"{changes[-1].above} wins {_demands(changes[-1].at, None)}."
    return None


def runner_up(ranking: Ranking) -> str | None:
    if len(ranking.candidates) < 2:
        return None
    second = ranking.candidates[1]
    if ranking.runner_up is None:
        if second.lost_because is None:
            return None
        reason = wording.sentence(f"{second.name}: {second.lost_because}", capital=False)
        return f"None. {reason}" if second.verdict == "fail" or second.cost_per_month is None else reason
    margin = _margin(ranking, second)
    leaders_cost = deciding_cost(ranking.candidates[0], ranking.after_horizon) or 0
    if (deciding_cost(second, ranking.after_horizon) or 0) < leaders_cost:
        doubt = "its profile is too poor to plan on" if second.poor_fit else "it is not proven on a real server"
        return f"{margin}, but {doubt}."
    turn = _what_would_turn_it(second, ranking.runner_up)
    return " ".join(wording.stated(f"{margin}.", turn, _other_leaders(ranking, second)))


def ruled_out(ranking: Ranking) -> str | None:
    """Names those below second place that fail. The reasons are with the details."""
    names = [plan.name for plan in ranking.candidates[2:] if plan.verdict == "fail"]
    if len(names) > _MOST_NAMES:
        return f"{', '.join(names[:_MOST_NAMES])} and {len(names) - _MOST_NAMES} more."
    return f"{', '.join(names)}." if names else None


def _proof(leader: CandidatePlan) -> str:
    if is_proven(leader):
        if leader.is_api:
            return "A load test proved that it meets the SLA at your peak."
        batch = counted(leader.max_proven_concurrency, "request")
        return f"A load test proved that one replica meets the SLA with {batch} at once; the fleet is simulated."
    if leader.verdict == "pass":
        return "It passed only on the emulator, which says nothing of real hardware."
    if leader.poor_fit:
        return f"Its profile is too poor to plan on: {leader.poor_fit}."
    if leader.stages or any(gate.verdict == "unknown" for gate in leader.gates):
        return f"Not proven ({wording.evidence(leader)}): {wording.sentence(leader.reason, capital=False)}"
    if leader.is_api:
        return "It is priced, but not load-tested."
    return f"Not load-tested: it meets the SLA in simulation ({wording.evidence(leader)})."


def _chance_of_winning(ranking: Ranking) -> str | None:
    has_equal_rivals = ranking.runner_up.as_well_proven if ranking.runner_up else ranking.too_close_to_call
    if not has_equal_rivals or ranking.leader_wins is None:
        return None
    if not anything_varies(ranking.candidates):
        return "Too close to call: another candidate costs the same." if ranking.too_close_to_call else None
    wins = f"the cheapest in {chance(ranking.leader_wins)} of the cases within your ranges."
    return f"Too close to call: it is {wins}" if ranking.too_close_to_call else f"It is {wins}"


def _range(leader: CandidatePlan) -> str | None:
    if leader.mean_cost_spread is None:
        return None
    if not leader.drivers:
        return "The study states no range that moves its cost, so how far off it may be is unknown."
    text = f"In 8 cases of 10 a month costs {p10_to_p90(leader.mean_cost_spread)}"
    if all(driver.name.startswith(FLEET) for driver in leader.drivers):
        text += ", if prices and demand are as stated"
    return f"{text}."


def how_sure(ranking: Ranking) -> str:
    leader = ranking.candidates[0]
    return " ".join(wording.stated(_proof(leader), _chance_of_winning(ranking), _range(leader)))


def warnings(ranking: Ranking) -> list[str]:
    """Lists what a reader should know before acting, the gravest first."""
    leader, *others = ranking.candidates
    texts = []
    if ranking.recommended is not None:
        could_not_be_measured = [plan for plan in others if plan.exit_status == Exit.SERVER_UNUSABLE]
        texts += [wording.sentence(f"{plan.name}: {plan.reason}", capital=False) for plan in could_not_be_measured]
    texts += [*leader.warnings, *decision.other_warnings(ranking)]
    return texts + wording.stated(decision.unstated_lines(leader), decision.unpriced_risks(leader))
