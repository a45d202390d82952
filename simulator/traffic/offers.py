"""The loads that `simulate` can offer a fleet."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from tokenplan.scenarios.traces.trace import Lengths
from tokenplan.simulator.kernel.arrays import BATCH, Floats
from tokenplan.simulator.kernel.simulation import Arrivals, in_batches
from tokenplan.simulator.traffic.curve import Curve, gamma_gaps


@dataclass(frozen=True)
class Offer:
    """Every request counts, from an empty fleet on: there is no warm-up."""

    lengths: Lengths  # that it draws from
    arrivals: Callable[[], Arrivals]  # a closed loop's have no times
    duration_s: float = math.inf  # of an open loop's arrivals
    peak_s: float = 0
    concurrency: int | None = None
    rate: float | None = None
    steady: bool = False


def _drawn(lengths: Lengths, count: int, seed: int) -> Iterator[Lengths]:
    rng = np.random.default_rng([seed, 1])
    each = max(BATCH // len(lengths), 1) * len(lengths)  # whole rounds, so that each length comes equally often
    for first in range(0, count, each):
        drawn = lengths.draw(min(each, count - first), rng)
        yield from (drawn[n : n + BATCH] for n in range(0, len(drawn), BATCH))


def of_users(lengths: Lengths, users: int, count: int, seed: int) -> Offer:
    """They start together."""
    return Offer(
        lengths, lambda: ((np.zeros(0), part) for part in _drawn(lengths, count, seed)), concurrency=min(users, count)
    )


def _paced(lengths: Lengths, rate: float, gap_cv: float, count: int, seed: int) -> Iterator[tuple[Floats, Lengths]]:
    rng, reached_s = np.random.default_rng([seed, 0]), 0.0
    for part in _drawn(lengths, count, seed):
        gaps_s = gamma_gaps(len(part), gap_cv, rng) / rate
        arrivals_s = reached_s + np.concatenate([[0], np.cumsum(gaps_s)])
        reached_s = float(arrivals_s[-1])
        yield arrivals_s[:-1], part


def of_rate(lengths: Lengths, rate: float, gap_cv: float, count: int, seed: int) -> Offer:
    arrivals = partial(_paced, lengths, rate, gap_cv, count, seed)
    duration_s = max(float(arrivals_s[-1]) for arrivals_s, _ in arrivals())
    return Offer(lengths, arrivals, duration_s, duration_s / 3, rate=rate, steady=True)


def of_curve(lengths: Lengths, curve: Curve, gap_cv: float, seed: int) -> Offer:
    is_flat = np.ptp(curve.rates) == 0
    peak_s = curve.duration_s / 3 if is_flat else curve.busiest(min(600, curve.duration_s / 3))[0]
    return Offer(
        lengths,
        partial(curve.arrivals, lengths, gap_cv, seed),
        curve.duration_s,
        peak_s,
        rate=curve.mean_rate,
        steady=bool(is_flat),
    )


def of_trace(arrivals_s: Floats, lengths: Lengths) -> Offer:
    duration_s = float(arrivals_s[-1])
    ends = np.searchsorted(arrivals_s, arrivals_s + 60)
    peak_s = float(arrivals_s[(ends - np.arange(len(ends))).argmax()])
    rate = (len(arrivals_s) - 1) / duration_s if duration_s else None
    return Offer(lengths, partial(in_batches, arrivals_s, lengths), duration_s, peak_s, rate=rate)
