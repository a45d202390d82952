"""A ranking as it would be at another level of headroom."""

from msgspec.structs import asdict, replace

from tokenplan.schema.documents import CandidatePlan, Ranking
from tokenplan.simulator.cost.ranking import rank


def _resized(ranking: Ranking, survive: str) -> Ranking:
    """Had every fleet been sized for this loss. What was worked out only for the planned headroom is left out."""

    def resized(plan: CandidatePlan) -> CandidatePlan:
        step = next((step for step in plan.headroom if step.survive == survive), None)
        bare = replace(plan, mean_cost_spread=None, cost_per_m_spread=None, chance_cheapest=None, lost_because=None)
        if step is None:
            return bare
        fields = {name: value for name, value in asdict(step).items() if name != "problem"}
        return replace(bare, **fields | ({"verdict": "fail", "reason": step.problem} if step.problem else {}))

    plans = rank(list(map(resized, ranking.candidates)))
    recommended = plans[0].name if ranking.recommended and plans[0].verdict != "fail" else None
    return replace(
        ranking,
        candidates=plans,
        recommended=recommended,
        verdict=plans[0].verdict,
        leader_wins=None,
        too_close_to_call=False,
    )


def at_headroom(ranking: Ranking, survive: str) -> Ranking:
    """A fleet of another size may break a quota or a cap that the planned one keeps, or keep one that it breaks."""
    plans = [
        replace(plan, **asdict(own)) if (own := plan.gates_by_headroom.get(survive)) else plan
        for plan in ranking.candidates
    ]
    able = (plan.name for plan in plans if plan.gates_by_headroom and plan.verdict != "fail")
    ranking = replace(ranking, candidates=plans, recommended=ranking.recommended or next(able, None))
    resized = _resized(ranking, survive)
    return resized if resized.candidates[0].months else replace(resized, recommended=None)
