"""How sure the recommendation is, and what to watch out for."""

from tokenplan.report.brief.headline import is_proven
from tokenplan.report.brief.rivals import can_lead
from tokenplan.report.sections import decision, searches, wording
from tokenplan.report.sections.finance import anything_varies, chance, p10_to_p90
from tokenplan.report.sections.wording import counted
from tokenplan.scenarios.errors import Exit
from tokenplan.schema.documents import CandidatePlan, Plan, Ranking
from tokenplan.simulator.cost.ranking import Proof, rank_key
from tokenplan.simulator.cost.risk import FLEET


def _what_was_proven(leader: CandidatePlan) -> str:
    if leader.is_api:
        return "A load test proved that it meets the SLA at your peak."
    at_once = counted(leader.max_proven_concurrency, "request")
    doubt = ", from a profile that fits the test poorly" if leader.poor_fit else ""
    return f"A load test proved that one replica meets the SLA with {at_once} at once; the fleet is simulated{doubt}."


def _way_to_a_proof(leader: CandidatePlan) -> str | None:
    """Names a level that is proven short of the plan's, and the time that the rest would take."""
    proven = leader.max_proven_concurrency
    texts = [f"Concurrency {proven:,} is proven."] if proven and proven != leader.max_concurrency else []
    return " ".join(texts + searches.time_to_prove(leader.time_to_prove_s)) or None


def _proof(leader: CandidatePlan) -> str:
    if is_proven(leader):
        return _what_was_proven(leader)
    if leader.verdict == "pass":
        return "It passed only on the emulator, which says nothing of real hardware."
    if leader.poor_fit:
        return f"Its profile is too poor to plan on: {leader.poor_fit}."
    if leader.exit_status == Exit.SERVER_UNUSABLE and not leader.stages:
        return "It is priced, but its load test could not be run."
    has_a_doubt = leader.exit_status == Exit.UNPROVEN and not leader.is_api
    if leader.stages or has_a_doubt or any(gate.verdict == "unknown" for gate in leader.gates):
        return f"Not proven ({wording.evidence(leader)}): {wording.sentence(leader.reason, capital=False)}"
    if leader.is_api:
        return "It is priced, but not load-tested."
    return f"Not load-tested: it meets the SLA in simulation ({wording.evidence(leader)})."


def _failed_drills(leader: CandidatePlan) -> str | None:
    names = list(dict.fromkeys(drill.drill for drill in leader.drills if drill.verdict == "fail"))
    return f"It failed {counted(len(names), 'drill')}: {', '.join(names)}." if names else None


def _standing(plan: CandidatePlan) -> Proof:
    return rank_key(plan.verdict, plan.evidence, plan.cost_per_month, poor_fit=bool(plan.poor_fit)).proof


def _chance_of_winning(ranking: Ranking) -> str | None:
    leader, *rivals = filter(can_lead, ranking.candidates)
    equals = [rival for rival in rivals if _standing(rival) == _standing(leader)]
    if not equals or ranking.leader_wins is None:
        return None
    if not anything_varies([leader, *equals]):
        return "Too close to call: another candidate costs the same." if ranking.too_close_to_call else None
    among = "" if len(equals) == len(rivals) else " of those as well proven"
    wins = f"the cheapest{among} in {chance(ranking.leader_wins)} of the cases within your ranges."
    return f"Too close to call: it is {wins}" if ranking.too_close_to_call else f"It is {wins}"


def _range(leader: CandidatePlan) -> str | None:
    if leader.mean_cost_spread is None:
        return None
    if leader.replicas_range and leader.replicas_range.high is None and not leader.overflow:
        return "Its cost has no upper bound: at the slow end of the profile's error, no fleet meets the SLA."
    if not leader.drivers:
        return "The study states no range that moves its cost, so how far off it may be is unknown."
    text = f"In 8 cases of 10 a month costs {p10_to_p90(leader.mean_cost_spread)}"
    if all(driver.name.startswith(FLEET) for driver in leader.drivers):
        text += ", if prices and demand are as stated"
    return f"{text}."


def how_sure(ranking: Ranking) -> str:
    leader = ranking.candidates[0]
    proof = wording.stated(_proof(leader), _way_to_a_proof(leader), _failed_drills(leader))
    return " ".join([*proof, *wording.stated(_chance_of_winning(ranking), _range(leader))])


def ruled_out_by_growth(plan: Plan) -> str | None:
    """Warns of a quota or a cap that the leader would break at up to twice the forecast."""
    for stop in plan.what_if:
        is_ruled_out = any(entry.name == plan.recommended and entry.standing is None for entry in stop.candidates)
        if is_ruled_out and 1 < stop.demand <= 2:
            return f"At {stop.demand:g} times the forecast, {plan.recommended} would break a quota, a cap or the SLA."
    return None


def warnings(ranking: Ranking) -> list[str]:
    """Lists what a reader should know before acting, the gravest first."""
    if ranking.recommended is None:
        first = ranking.candidates[0]
        return [*(f"{first.name}: {text}" for text in first.warnings), *decision.other_warnings(ranking)]
    leader = ranking.candidates[0]
    could_not_be_measured = [
        wording.sentence(f"{plan.name}: {plan.reason}", capital=False)
        for plan in ranking.candidates
        if plan.exit_status == Exit.SERVER_UNUSABLE
    ]
    risks = wording.stated(decision.unpriced_risks(leader))
    return [*could_not_be_measured, *leader.warnings, *decision.other_warnings(ranking), *risks]
