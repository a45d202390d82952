"""The loads that `simulate` can offer a fleet."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from tokenplan.scenarios.traces.sessions import Sessions
from tokenplan.scenarios.traces.trace import Lengths
from tokenplan.simulator.kernel.arrays import BATCH, Floats
from tokenplan.simulator.kernel.simulation import Arrivals, in_batches
from tokenplan.simulator.traffic.curve import Curve, gamma_gaps


@dataclass(frozen=True)
class Offer:
    """A load for a fleet that starts empty. Every request from time zero on counts."""

    lengths: Lengths  # that it draws from
    arrivals: Callable[[], Arrivals]  # a closed loop's have no times
    duration_s: float = math.inf  # of an open loop's arrivals
    peak_s: float = 0  # where an incident or maintenance falls by default
    concurrency: int | None = None
    rate: float | None = None
    steady: bool = False  # whether it comes at one rate
    # The rest is for requests that share prefixes or come in sessions, and means what it does in an `Operation`.
    sessions: Sessions | None = None
    warm_up_s: float = 0
    most_requests: int | None = None
    finishes_sessions: bool = False


def _drawn_lengths(lengths: Lengths, count: int, seed: int) -> Iterator[Lengths]:
    rng = np.random.default_rng([seed, 1])
    per_draw = max(BATCH // len(lengths), 1) * len(lengths)  # whole rounds, so that each length comes equally often
    for first in range(0, count, per_draw):
        drawn = lengths.draw(min(per_draw, count - first), rng)
        for start in range(0, len(drawn), BATCH):
            yield drawn[start : start + BATCH]


def of_users(lengths: Lengths, users: int, count: int, seed: int) -> Offer:
    """Returns a closed loop whose users start together."""

    def arrivals() -> Arrivals:
        for batch in _drawn_lengths(lengths, count, seed):
            yield np.zeros(0), batch

    return Offer(lengths, arrivals, concurrency=min(users, count))


def _paced(lengths: Lengths, rate: float, gap_cv: float, count: int, seed: int) -> Iterator[tuple[Floats, Lengths]]:
    rng = np.random.default_rng([seed, 0])
    reached_s = 0.0
    for batch in _drawn_lengths(lengths, count, seed):
        gaps_s = gamma_gaps(len(batch), gap_cv, rng) / rate
        arrivals_s = reached_s + np.concatenate([[0], np.cumsum(gaps_s)])
        reached_s = float(arrivals_s[-1])
        yield arrivals_s[:-1], batch


def of_rate(lengths: Lengths, rate: float, gap_cv: float, count: int, seed: int) -> Offer:
    arrivals = partial(_paced, lengths, rate, gap_cv, count, seed)
    duration_s = max(float(arrivals_s[-1]) for arrivals_s, _ in arrivals())
    return Offer(lengths, arrivals, duration_s, peak_s=duration_s / 3, rate=rate, steady=True)


def of_curve(lengths: Lengths, curve: Curve, gap_cv: float, seed: int) -> Offer:
    is_flat = bool(np.ptp(curve.rates) == 0)
    if is_flat:
        peak_s = curve.duration_s / 3
    else:
        peak_s, _ = curve.busiest(min(600, curve.duration_s / 3))
    arrivals = partial(curve.arrivals, lengths, gap_cv, seed)
    return Offer(lengths, arrivals, curve.duration_s, peak_s, rate=curve.mean_rate, steady=is_flat)


def of_trace(arrivals_s: Floats, lengths: Lengths) -> Offer:
    duration_s = float(arrivals_s[-1])
    in_next_minute = np.searchsorted(arrivals_s, arrivals_s + 60) - np.arange(len(arrivals_s))
    peak_s = float(arrivals_s[in_next_minute.argmax()])
    rate = (len(arrivals_s) - 1) / duration_s if duration_s else None
    return Offer(lengths, partial(in_batches, arrivals_s, lengths), duration_s, peak_s, rate=rate)
