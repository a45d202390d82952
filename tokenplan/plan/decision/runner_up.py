"""The price, and the demand, at which the candidate in second place would be the cheapest."""

import math
from bisect import bisect_left
from collections.abc import Mapping, Sequence

from tokenplan.plan.decision.value import Contender
from tokenplan.plan.what_ifs import Choices
from tokenplan.scenarios.records.what_ifs import RunnerUp
from tokenplan.scenarios.study.prices import AfterHorizon
from tokenplan.simulator.cost.comparisons import winners_by_demand
from tokenplan.simulator.cost.inputs import least_main_price
from tokenplan.simulator.cost.what_if import deciding_cost_with

_PRICE_STEPS = 1000
_WIDE_ENOUGH = 1.1  # Fleets grow a node at a time, so a narrower stretch of demand is only their steps interleaving.

Stretch = tuple[float | None, float | None]


def _winning_price(
    second: Contender, others: Sequence[Contender], choices: Mapping[str, Choices], after_horizon: AfterHorizon
) -> float | None:
    """Returns the highest multiple of its main price at which it wins. The others may pay that price too."""

    def wins(steps: int) -> bool:
        multiples = {second.name: steps / _PRICE_STEPS}
        own, *theirs = (deciding_cost_with(choices[one.name][1], multiples, after_horizon) for one in (second, *others))
        return own < min(theirs)

    low = max(math.ceil(least_main_price(second.account.inputs) * _PRICE_STEPS), 1)
    high = _PRICE_STEPS
    if wins(high) or not wins(low):
        return None
    winning_steps = bisect_left(range(low, high), True, key=lambda steps: not wins(steps))
    return (low + winning_steps - 1) / _PRICE_STEPS


def _winning_demand(second: Contender, others: Sequence[Contender]) -> Stretch | None:
    """Returns the stretch of demand nearest to the forecast in which it wins."""
    crossings = winners_by_demand({one.name: one.account for one in (*others, second)})
    if not crossings:
        return None
    edges = [None, *(crossing.at for crossing in crossings), None]
    winners = [crossings[0].below, *(crossing.above for crossing in crossings)]
    stretches = [
        (low, high)
        for winner, low, high in zip(winners, edges, edges[1:], strict=False)
        if winner == second.name and not (low and high and high < _WIDE_ENOUGH * low)
    ]
    forecast = second.account.months[0].mean_rate

    def distance(stretch: Stretch) -> float:
        return min(abs(math.log(edge / forecast)) for edge in stretch if edge)

    return min(stretches, key=distance, default=None)


def runner_up(
    rivals: Sequence[Contender], choices: Mapping[str, Choices], after_horizon: AfterHorizon
) -> RunnerUp | None:
    """`rivals` are the candidates that could lead, best first."""
    if len(rivals) < 2:
        return None
    leader = rivals[0]
    second = rivals[1]
    others = [rival for rival in rivals if rival is not second and rival.rank_key.proof == leader.rank_key.proof]
    is_cheaper_already = second.account.deciding_cost < leader.account.deciding_cost
    return RunnerUp(
        name=second.name,
        as_well_proven=second.rank_key.proof == leader.rank_key.proof,
        wins_at_price=_winning_price(second, others, choices, after_horizon),
        wins_at_demand=None if is_cheaper_already else _winning_demand(second, others),
    )
