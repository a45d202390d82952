"""The rank as it would be if every fleet were sized to survive another loss.

It is worked out from plan.json's own entries, so that `tokenplan report` can add it to a plan that lacks it.
"""

from collections.abc import Sequence

from tokenplan.plan.findings import Concluded, Finding, FleetCannotBeHad
from tokenplan.plan.verdict import judge
from tokenplan.scenarios.records.projections import Headroom
from tokenplan.scenarios.study.prices import AfterHorizon
from tokenplan.schema.documents import CandidatePlan, HeadroomPlace, HeadroomRanking, deciding_cost
from tokenplan.simulator.cost.ranking import RankKey, rank_key


def _place(candidate: CandidatePlan, survive: str, after_horizon: AfterHorizon | None) -> tuple[RankKey, HeadroomPlace]:
    # A fleet of another size may break a quota or a cap that the planned one keeps, or keep one that it breaks.
    standing = candidate.gates_by_headroom.get(survive) or candidate
    findings: list[Finding] = [Concluded(standing.verdict, standing.reason)]
    priced: CandidatePlan | Headroom = candidate
    for level in candidate.headroom:
        if level.survive == survive:
            priced = level
            if level.problem:
                findings.append(FleetCannotBeHad(level.problem))
    judgement = judge(findings)
    place = HeadroomPlace(name=candidate.name, verdict=judgement.verdict, reason=judgement.reason)
    cost = deciding_cost(priced, after_horizon)
    return rank_key(judgement.verdict, candidate.evidence, cost, poor_fit=bool(candidate.poor_fit)), place


def _ranked(
    candidates: Sequence[CandidatePlan], survive: str, after_horizon: AfterHorizon | None
) -> tuple[str | None, list[HeadroomPlace]]:
    """Returns the leader, if any can lead, and every place from the best."""
    ranked = sorted((_place(candidate, survive, after_horizon) for candidate in candidates), key=lambda pair: pair[0])
    best_key, best = ranked[0]
    leader = best.name if best_key.can_lead else None
    return leader, [place for _, place in ranked]


def _ranking(candidates: Sequence[CandidatePlan], survive: str, after_horizon: AfterHorizon | None) -> HeadroomRanking:
    recommended, places = _ranked(candidates, survive, after_horizon)
    if after_horizon is None:
        return HeadroomRanking(survive=survive, recommended=recommended, candidates=places)
    if_continued, _ = _ranked(candidates, survive, "continues")
    if_ended, _ = _ranked(candidates, survive, "ends")
    return HeadroomRanking(
        survive=survive,
        recommended=recommended,
        recommended_if_continued=if_continued,
        recommended_if_ended=if_ended,
        candidates=places,
    )


def rankings_by_headroom(
    candidates: Sequence[CandidatePlan], after_horizon: AfterHorizon | None
) -> list[HeadroomRanking]:
    losses = dict.fromkeys(level.survive for candidate in candidates for level in candidate.headroom)
    return [_ranking(candidates, survive, after_horizon) for survive in losses]
