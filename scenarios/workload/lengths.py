"""A length as a study states it."""

import math
from collections.abc import Callable
from itertools import pairwise
from statistics import NormalDist
from typing import Annotated, Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, model_validator

from tokenplan.scenarios.files.settings import Settings, Whole, refuse
from tokenplan.scenarios.tables.cells import MAX_TOKENS

Tokens = Annotated[int, Field(ge=1, le=MAX_TOKENS), Whole]

QUANTILES = 1000  # a distribution stands as this many evenly spaced ones
PERCENTILES = {"p1": 1, "p10": 10, "p25": 25, "median": 50, "p75": 75, "p90": 90, "p95": 95, "p99": 99, "p999": 99.9}

Integers = NDArray[np.int64]

_SCORES = np.array([NormalDist().inv_cdf((index + 0.5) / QUANTILES) for index in range(QUANTILES)])
_MOST_BEND = 5.0
_MEAN_WITHIN = 0.02


def _solve(rising: Callable[[float], float], target: float, most: float) -> float:
    low, high = -most, most
    for _ in range(30):
        middle = (low + high) / 2
        low, high = (middle, high) if rising(middle) < target else (low, middle)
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
        for (lower, below), (name, value) in pairwise(self.model_dump(exclude={"mean"}, exclude_none=True).items()):
            if value < below:
                raise refuse(f"must be at least the {lower.replace('p', 'P')}", name)
        if self.mean and abs((reached := self.quantiles().mean()) - self.mean) > _MEAN_WITHIN * self.mean + 0.5:
            raise refuse(f"does not go with these percentiles; the nearest that does is {reached:,.0f}", "mean")
        return self

    @classmethod
    def of(cls, values: Integers) -> "Length":
        """With the mean of these values, unless it owes much to fewer than one in a thousand."""
        totals = np.cumsum(np.bincount(values))
        ranks = {name: max(percent / 100 * len(values), 1) for name, percent in PERCENTILES.items()}
        found = {name: max(int(np.searchsorted(totals, rank)), 1) for name, rank in ranks.items()}
        near = cls.model_construct(None, **found, max=max(len(totals) - 1, 1), mean=max(float(values.mean()), 1))
        return near.model_copy(update={"mean": float(f"{near.quantiles().mean():.4g}")})

    def _bent(self, bend: float) -> Integers:
        """A bend above zero draws each stretch between two percentiles towards the higher."""
        stated = {percent: value for name, percent in PERCENTILES.items() if (value := getattr(self, name))}
        scores, values = np.array([NormalDist().inv_cdf(p / 100) for p in stated]), np.array(list(stated.values()))
        at = np.clip(np.searchsorted(scores, _SCORES) - 1, 0, len(scores) - 2)
        slopes = np.array([math.log(high / low) for low, high in pairwise(values)]) / np.diff(scores)
        along, widths = _SCORES - scores[at], np.diff(scores)[at]
        if bend:
            shares = np.clip(along / widths, 0, 1)
            along = along + widths * (shares ** math.exp(-bend) - shares)
        return np.asarray(
            np.clip(np.rint(values[at] * np.exp(slopes[at] * along)), 1, self.max or MAX_TOKENS), np.int64
        )

    def quantiles(self) -> Integers:
        return self._bent(_solve(lambda bend: self._bent(bend).mean(), self.mean, _MOST_BEND) if self.mean else 0)

    def __str__(self) -> str:
        return f"{self.median:,}" if self.median == self.p99 else f"median {self.median:,}, P99 {self.p99:,}"


def centred_ranks(values: Integers) -> NDArray[np.float64]:
    """Equal values share one."""
    counts = np.bincount(values)
    return np.asarray((np.cumsum(counts) - counts / 2 - len(values) / 2)[values])


def rank_correlation(inputs: Integers, outputs: Integers) -> float | None:
    """Spearman's. None if either length never varies."""
    ranks = centred_ranks(inputs), centred_ranks(outputs)
    spread = math.sqrt(float(ranks[0] @ ranks[0]) * float(ranks[1] @ ranks[1]))
    return float(ranks[0] @ ranks[1]) / spread if spread else None


def paired(inputs: Integers, outputs: Integers, correlation: float) -> Integers:
    """The outputs, in the order that gives this rank correlation with the inputs. Both are rising quantiles."""
    independent = np.random.default_rng(0).permutation(QUANTILES)

    def ordered(angle: float) -> Integers:
        return np.take(
            outputs, np.argsort(math.sin(angle) * _SCORES + math.cos(angle) * _SCORES[independent]).argsort()
        )

    if not correlation:
        return outputs[independent]
    return ordered(_solve(lambda angle: rank_correlation(inputs, ordered(angle)) or 0, correlation, math.pi / 2))
