"""A request rate over time, and random arrivals that follow it."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tokenplan.scenarios.traces.trace import Lengths
from tokenplan.scenarios.workload.traffic import Bursts
from tokenplan.simulator.kernel.arrays import BATCH, Floats, Integers
from tokenplan.simulator.traffic.mix import draw_mixed

_EVEN_BELOW_CV = 1e-3
_SLIVER_S = 1e-6


def gamma_gaps(count: int, gap_cv: float, rng: np.random.Generator) -> Floats:
    """Draws gaps between arrivals, with a mean of one."""
    if gap_cv <= _EVEN_BELOW_CV:
        return np.ones(count)
    if gap_cv == 1:  # the same draws as the gamma's, only quicker
        return rng.standard_exponential(count)
    return rng.gamma(gap_cv**-2, gap_cv**2, count)


def _middles(edges_s: Floats) -> Floats:
    return (edges_s[:-1] + edges_s[1:]) / 2


@dataclass(frozen=True, eq=False)
class Curve:
    """A request rate that is constant between edges. The first edge is zero."""

    edges_s: Floats
    rates: Floats
    mix: Floats | None = None  # beside each rate: the mean prompt and the mean answer, over the workload's

    @classmethod
    def flat(cls, rate: float, duration_s: float) -> "Curve":
        return cls(np.array([0, duration_s], np.float64), np.array([rate], np.float64))

    @property
    def duration_s(self) -> float:
        return float(self.edges_s[-1])

    @cached_property
    def totals(self) -> Floats:
        """Returns the expected number of requests up to each edge."""
        return np.concatenate([[0], np.cumsum(self.rates * np.diff(self.edges_s))])

    @property
    def requests(self) -> float:
        return float(self.totals[-1])

    @property
    def mean_rate(self) -> float:
        return self.requests / self.duration_s

    def requests_until(self, moments_s: Floats) -> Floats:
        """Returns the expected number of requests from the start up to each moment."""
        return np.interp(moments_s, self.edges_s, self.totals)

    def times(self, factor: float) -> "Curve":
        return Curve(self.edges_s, self.rates * factor, self.mix)

    def places(self, moments_s: Floats) -> Integers:
        """Returns the index of the rate at each moment. The curve repeats before its start and after its end."""
        places = np.searchsorted(self.edges_s, moments_s % self.duration_s, "right") - 1
        return np.minimum(places, len(self.rates) - 1)

    def rates_at(self, moments_s: Floats) -> Floats:
        return self.rates[self.places(moments_s)]

    def _resampled(self, edges_s: Floats, moments_s: Floats, factors: Floats | float = 1) -> "Curve":
        """Returns a curve with new edges, which has between them this curve's rates at `moments_s`, times `factors`."""
        places = self.places(moments_s)
        mix = None if self.mix is None else self.mix[places]
        return Curve(edges_s, self.rates[places] * factors, mix)

    def part(self, start_s: float, length_s: float) -> "Curve":
        """Returns a stretch of the repeating curve, moved to start at zero."""
        laps = np.arange(start_s // self.duration_s, (start_s + length_s) // self.duration_s + 1)
        shifted_s = (laps[:, None] * self.duration_s + self.edges_s[:-1]).ravel() - start_s
        inner_s = shifted_s[(shifted_s > _SLIVER_S) & (shifted_s < length_s - _SLIVER_S)]
        edges_s = np.concatenate([[0], inner_s, [length_s]])
        return self._resampled(edges_s, start_s + _middles(edges_s))

    def busiest(self, length_s: float) -> tuple[float, float]:
        """Returns the start and the mean rate of the first busiest stretch of this length, at most the whole curve."""
        length_s = min(length_s, self.duration_s)
        # The busiest stretch starts or ends on an edge.
        starts_s = np.concatenate([self.edges_s, self.edges_s - length_s])
        starts_s = np.unique(np.clip(starts_s, 0, self.duration_s - length_s))
        requests = self.requests_until(starts_s + length_s) - self.requests_until(starts_s)
        most = float(requests.max())
        first = (requests >= most * (1 - 1e-9)).argmax()
        return float(starts_s[first]), most / length_s

    def with_bursts(self, bursts: Bursts | None, at_s: float | None = None) -> "Curve":
        """Adds bursts at their spacing. One starts at `at_s`, or else on the highest rate, where any may fall."""
        if bursts is None:
            return self
        if at_s is None:
            at_s, _ = self.busiest(bursts.length_s)
        first_s = at_s % bursts.every_s - bursts.every_s
        starts_s = np.arange(first_s, self.duration_s, bursts.every_s)
        edges_s = np.concatenate([self.edges_s, starts_s, starts_s + bursts.length_s])
        edges_s = np.unique(np.clip(edges_s, 0, self.duration_s))
        middles_s = _middles(edges_s)
        bursting = (middles_s - first_s) % bursts.every_s < bursts.length_s
        return self._resampled(edges_s, middles_s, np.where(bursting, bursts.height, 1))

    def padded(self, before_s: float, after_s: float) -> "Curve":
        """Adds time at the mean rate before and after, so that a burst at either end is not drawn out."""
        edges_s = np.concatenate([[0], self.edges_s + before_s, [before_s + self.duration_s + after_s]])
        mix = None if self.mix is None else np.pad(self.mix, ((1, 1), (0, 0)), constant_values=1)
        return Curve(edges_s, np.concatenate([[self.mean_rate], self.rates, [self.mean_rate]]), mix)

    def arrivals(self, lengths: Lengths, gap_cv: float, *seed: int) -> Iterator[tuple[Floats, Lengths]]:
        """Yields batches of arrival times and lengths. A seed gives the same gaps and lengths at any rate.

        Points with gamma gaps are laid along the running total of requests, and each is mapped back to its time.
        """
        timing_rng, lengths_rng = np.random.default_rng(seed).spawn(2)
        reached = 0.0
        while reached < self.requests:
            count = min(math.ceil(1.05 * (self.requests - reached)) + 50, BATCH)
            points = reached + np.cumsum(gamma_gaps(count, gap_cv, timing_rng))
            reached = float(points[-1])
            points = points[: np.searchsorted(points, self.requests)]
            times_s = np.interp(points, self.totals, self.edges_s)
            if self.mix is None:
                yield times_s, lengths[lengths_rng.integers(len(lengths), size=len(points))]
            else:
                yield times_s, draw_mixed(lengths, self.mix, self.places(times_s), lengths_rng)
