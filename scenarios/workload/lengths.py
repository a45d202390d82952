"""A length as a study states it."""

import math
from collections.abc import Callable
from itertools import pairwise
from statistics import NormalDist
from typing import Annotated, Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, model_validator

from tokenplan.scenarios.files.settings import Settings, refuse
from tokenplan.scenarios.tables.cells import MAX_TOKENS

Tokens = Annotated[int, Field(ge=1, le=MAX_TOKENS)]

QUANTILES = 1000  # a distribution stands as this many evenly spaced ones
PERCENTILES = {"p1": 1, "p10": 10, "p25": 25, "median": 50, "p75": 75, "p90": 90, "p95": 95, "p99": 99, "p999": 99.9}

Integers = NDArray[np.int64]

SCORES = np.array([NormalDist().inv_cdf((index + 0.5) / QUANTILES) for index in range(QUANTILES)])
_MOST_BEND = 5.0
_MEAN_WITHIN = 0.02


def _solve(rising: Callable[[float], float], target: float, most: float) -> float:
    """Returns where a rising function reaches the target, between `-most` and `most`, by bisection."""
    low = -most
    high = most
    for _ in range(30):
        middle = (low + high) / 2
        if rising(middle) < target:
            low = middle
        else:
            high = middle
    return high


class Length(Settings):
    """One number, or a distribution that is log-normal between the stated percentiles, and bent to any stated mean."""

    p1: Tokens | None = None
    p10: Tokens | None = None
    p25: Tokens | None = None
    median: Tokens
    p75: Tokens | None = None
    p90: Tokens | None = None
    p95: Tokens | None = None
    p99: Tokens
    p999: Tokens | None = None
    max: Tokens | None = None
    mean: Annotated[float, Field(ge=1, le=MAX_TOKENS)] | None = None

    @model_validator(mode="before")
    @classmethod
    def _one_number(cls, given: Any) -> Any:
        if isinstance(given, dict):
            return given
        if not str(given).isdecimal() or not 1 <= int(given) <= MAX_TOKENS:
            raise ValueError(f'"{given}" is not a token count; write it like 250 or {{median: 1000, p99: 4000}}')
        return {"median": given, "p99": given}

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        stated = self.model_dump(exclude={"mean"}, exclude_none=True)
        for lower, name in pairwise(stated):
            if stated[name] < stated[lower]:
                raise refuse(f"must be at least the {lower.replace('p', 'P')}", name)
        if self.mean:
            reached = self.quantiles().mean()
            if abs(reached - self.mean) > _MEAN_WITHIN * self.mean + 0.5:
                raise refuse(f"does not go with these percentiles; the nearest that does is {reached:,.0f}", "mean")
        return self

    @classmethod
    def describing(cls, values: Integers) -> "Length":
        """Describes these values. It has their mean, unless that owes much to fewer than one in a thousand."""
        counts_up_to = np.cumsum(np.bincount(values))
        percentiles = {}
        for name, percent in PERCENTILES.items():
            rank = max(percent / 100 * len(values), 1)
            percentiles[name] = max(int(np.searchsorted(counts_up_to, rank)), 1)
        longest = max(len(counts_up_to) - 1, 1)
        asked = cls.model_construct(None, **percentiles, max=longest, mean=max(float(values.mean()), 1))
        reached = asked.quantiles().mean()
        return asked.model_copy(update={"mean": float(f"{reached:.4g}")})

    def _bent(self, bend: float) -> Integers:
        """Returns the quantiles. Between two percentiles, the log of a length is linear in its normal score.

        A bend above zero draws each such stretch towards the higher percentile.
        """
        stated = {percent: getattr(self, name) for name, percent in PERCENTILES.items() if getattr(self, name)}
        scores = np.array([NormalDist().inv_cdf(percent / 100) for percent in stated])
        values = np.array(list(stated.values()))
        slopes = np.array([math.log(high / low) for low, high in pairwise(values)]) / np.diff(scores)
        stretch = np.clip(np.searchsorted(scores, SCORES) - 1, 0, len(scores) - 2)  # of each quantile
        along = SCORES - scores[stretch]
        if bend:
            widths = np.diff(scores)[stretch]
            shares = np.clip(along / widths, 0, 1)
            along = along + widths * (shares ** math.exp(-bend) - shares)
        lengths = np.rint(values[stretch] * np.exp(slopes[stretch] * along))
        return np.asarray(np.clip(lengths, 1, self.max or MAX_TOKENS), np.int64)

    def quantiles(self) -> Integers:
        if not self.mean:
            return self._bent(0)
        return self._bent(_solve(lambda bend: self._bent(bend).mean(), self.mean, _MOST_BEND))

    def __str__(self) -> str:
        return f"{self.median:,}" if self.median == self.p99 else f"median {self.median:,}, P99 {self.p99:,}"


def centred_ranks(values: Integers) -> NDArray[np.float64]:
    """Returns each value's rank less the mean rank. Equal values share one."""
    counts = np.bincount(values)
    return np.asarray((np.cumsum(counts) - counts / 2 - len(values) / 2)[values])


def rank_correlation(inputs: Integers, outputs: Integers) -> float | None:
    """Returns Spearman's correlation, or None if either length never varies."""
    input_ranks = centred_ranks(inputs)
    output_ranks = centred_ranks(outputs)
    spread = math.sqrt(float(input_ranks @ input_ranks) * float(output_ranks @ output_ranks))
    return float(input_ranks @ output_ranks) / spread if spread else None


def paired(inputs: Integers, outputs: Integers, correlation: float) -> Integers:
    """Returns the outputs in the order that has this rank correlation with the inputs. Both are rising quantiles."""
    independent = np.random.default_rng(0).permutation(QUANTILES)

    def ordered(angle: float) -> Integers:
        """The angle turns the order from the inputs' reverse, through independence, to the inputs' own."""
        blend = math.sin(angle) * SCORES + math.cos(angle) * SCORES[independent]
        ranks = np.argsort(blend).argsort()
        return np.take(outputs, ranks)

    if not correlation:
        return outputs[independent]
    return ordered(_solve(lambda angle: rank_correlation(inputs, ordered(angle)) or 0, correlation, math.pi / 2))
