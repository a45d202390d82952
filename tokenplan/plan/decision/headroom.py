"""The rank as it would be if every fleet were sized to survive another loss.

It is worked out from plan.json's own entries, so that `tokenplan report` can add it to a plan that lacks it.
"""

from collections.abc import Sequence

from tokenplan.plan.findings import Concluded, Finding, FleetCannotBeHad
from tokenplan.plan.verdict import judge
from tokenplan.schema.documents import CandidatePlan, HeadroomPlace, HeadroomRanking
from tokenplan.simulator.cost.ranking import RankKey, rank_key


def _place(candidate: CandidatePlan, survive: str) -> tuple[RankKey, HeadroomPlace]:
    # A fleet of another size may break a quota or a cap that the planned one keeps, or keep one that it breaks.
    standing = candidate.gates_by_headroom.get(survive) or candidate
    findings: list[Finding] = [Concluded(standing.verdict, standing.reason)]
    mean_cost = candidate.mean_cost_per_month
    for level in candidate.headroom:
        if level.survive == survive:
            mean_cost = level.mean_cost_per_month
            if level.problem:
                findings.append(FleetCannotBeHad(level.problem))
    judgement = judge(findings)
    place = HeadroomPlace(name=candidate.name, verdict=judgement.verdict, reason=judgement.reason)
    return rank_key(judgement.verdict, candidate.evidence, mean_cost), place


def _ranking(candidates: Sequence[CandidatePlan], survive: str) -> HeadroomRanking:
    ranked = sorted((_place(candidate, survive) for candidate in candidates), key=lambda pair: pair[0])
    best_key, best = ranked[0]
    recommended = best.name if best_key.can_lead else None
    return HeadroomRanking(survive=survive, recommended=recommended, candidates=[place for _, place in ranked])


def rankings_by_headroom(candidates: Sequence[CandidatePlan]) -> list[HeadroomRanking]:
    losses = dict.fromkeys(level.survive for candidate in candidates for level in candidate.headroom)
    return [_ranking(candidates, survive) for survive in losses]
