"""How sure a cost is: draws over the stated ranges and the fleet's own uncertainty, and the inputs that matter most.

A range runs from P10 to P90, and each side of its middle is half of a normal distribution. Ranges are independent.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import NormalDist

import numpy as np

from tokenplan.scenarios.records.accounts import Driver
from tokenplan.simulator.cost.lines import Prices, Usage, cost_of
from tokenplan.simulator.kernel.arrays import Floats

DRAWS = 1000
DEMAND, GROWTH, LUCK = "demand", "growth", "luck"
FLEET = "the fit's error and the traffic's randomness"
_P90 = NormalDist().inv_cdf(0.9)
_WIDEST = 2.5  # standard deviations
_LEAST_DEMAND = 0.01
_MOST_DEMAND = 10_000
_DRIVERS = 8

Usages = Callable[[Floats, Floats], Usage]  # from the demand by draw and month, and the luck of each draw


@dataclass(frozen=True)
class Uncertain:
    """One range of the study, and what it moves for one candidate: inputs by key, or the demand or its growth."""

    name: str
    ends: dict[str, tuple[float, float]] = field(default_factory=dict)


def _bounded(key: str, values: Floats, middle: float) -> Floats:
    if key == GROWTH:
        return np.maximum(values, -0.99)
    is_share = key.endswith((".probability", ".share", ".upfront"))
    least = 1 if key.endswith((".life", ".over", ".pue")) else middle / 100 if key in (DEMAND, LUCK) else 0
    return np.clip(values, least, 1 if is_share else np.inf)


@dataclass(frozen=True)
class Outlook:
    prices: Mapping[str, float]
    usages: Usages
    growth: float
    months: int
    ranges: Sequence[Uncertain]  # in the same order for every candidate, so that their draws are paired

    def _costs(self, scores: Floats) -> tuple[Floats, Floats]:
        """The mean monthly cost, and the cost per million output tokens. A score of 1 is the high end of a range."""
        middles = {**self.prices, DEMAND: 1.0, GROWTH: self.growth, LUCK: 1.0}
        values: dict[str, Floats] = {key: np.full((len(scores), 1), value) for key, value in middles.items()}
        for uncertain, score in zip(self.ranges, scores.T[:, :, None], strict=True):
            for key, (low, high) in uncertain.ends.items():
                moved = middles[key] + np.abs(score) * (np.where(score < 0, low, high) - middles[key])
                values[key] = _bounded(key, moved, middles[key])
        demand = values.pop(DEMAND) * (1 + values.pop(GROWTH)) ** np.arange(self.months)
        usage = self.usages(np.clip(demand, _LEAST_DEMAND / 1000, _MOST_DEMAND), values.pop(LUCK))
        prices: Prices = values
        costs = np.broadcast_to(cost_of(prices, usage), demand.shape)
        return costs.mean(axis=1), costs.sum(axis=1) / usage.output_tokens.sum(axis=1) * 1e6

    def draws(self, seed: int, own_seed: int) -> tuple[Floats, Floats]:
        """Each range's scores are evenly spaced quantiles, shuffled. The last range is the candidate's own."""
        quantiles = np.array([NormalDist().inv_cdf((n + 0.5) / DRAWS) for n in range(DRAWS)]).clip(-_WIDEST, _WIDEST)
        seeds = [[seed, number] for number in range(len(self.ranges) - 1)] + [[seed, own_seed, 1]]
        scores = np.array([np.random.default_rng(one).permutation(quantiles) for one in seeds]).T / _P90
        costs, prices = zip(*map(self._costs, np.array_split(scores, self.months // 3 + 1)), strict=True)
        return np.concatenate(costs), np.concatenate(prices)

    def drivers(self) -> list[Driver]:
        """The widest swings first."""
        unit = np.eye(len(self.ranges))
        lows, highs = (self._costs(sign * unit)[0].tolist() for sign in (-1, 1))
        found = [Driver(one.name, low, high) for one, low, high in zip(self.ranges, lows, highs, strict=True)]
        swings = [driver for driver in found if abs(driver.at_high - driver.at_low) > 1e-9 * driver.at_high]
        return sorted(swings, key=lambda driver: -abs(driver.at_high - driver.at_low))[:_DRIVERS]
