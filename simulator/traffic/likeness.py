"""The traffic settings that load a fleet as a log or a rate series does.

The shape's levels carry the slow changes, in the rate and in the lengths. What a fleet feels within the busiest hour is
the work that lands in a second, in a few, or in a minute. So for stretches of each such length, take the work that one
request in a hundred finds around it, and call that the crowding. Then choose the bursts and `gap_cv` whose generated
traffic comes closest at all of them. No profile enters, so one block serves every candidate.
"""

import math
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from tokenplan.scenarios.traces.series import LEAST_PER_BIN
from tokenplan.scenarios.traces.trace import Lengths
from tokenplan.scenarios.units import HOUR_S
from tokenplan.scenarios.workload.traffic import Bursts, RateLevels, Traffic
from tokenplan.simulator.kernel.arrays import Floats
from tokenplan.simulator.traffic.curve import Curve, gamma_gaps
from tokenplan.simulator.traffic.demand import Demand
from tokenplan.simulator.traffic.shape_levels import rate_levels

SCALES_S = (1, 3, 8, 20, 60)

_TICK_S = 0.5
_POOL = 300_000  # generated requests, which repeat if more are needed
_SAMPLE_S = 4 * HOUR_S
_GAP_CVS = (0, 0.5, 0.75, 1, 1.25, 1.5, 2, 2.5, 3, 4, 5, 7, 10)
# How long a burst lasts, and how often one comes.
_BURSTS_S = ((1, 3), (1, 10), (1, 60), (3, 30), (3, 180), (10, 120), (10, 600), (30, 600), (60, 1200), (180, 3600))
_HEIGHTS = (1.1, 1.2, 1.35, 1.5, 1.75, 2, 2.5, 3, 4, 6, 10, 20, 50, 100)
_WORTH_BURSTS = 0.01  # by how much they must lessen the error


def _traffic(mean_rate: float, shape: RateLevels | None, bursts: Bursts | None = None, gap_cv: float = 1) -> Traffic:
    settings = {"mean_rate": f"{mean_rate:.4g}/s", "shape": shape or "flat", "bursts": bursts, "gap_cv": gap_cv}
    return Traffic.model_validate(settings)


def _bursts(height: float, length_s: float, every_s: float) -> Bursts:
    return Bursts.model_validate({"height": round(height, 2), "length": f"{length_s}s", "every": f"{every_s}s"})


def like_series(curve: Curve, step_s: float) -> Traffic:
    """Returns traffic like a rate series. Where the levels are coarser than it, a burst makes up its highest step."""
    shape = rate_levels(curve, step_s)
    without_bursts = _traffic(curve.mean_rate, shape)
    level_s = shape.step_s if shape else curve.duration_s
    peak_ratio = curve.rates.max() / Demand.from_traffic(without_bursts).shape.rates.max()
    length_s = max(step_s, 1)
    if peak_ratio < 1.02 or length_s >= level_s:
        return without_bursts
    every_s = max(level_s, HOUR_S)
    bursting_share = length_s / every_s
    height = peak_ratio * (1 - bursting_share) / max(1 - peak_ratio * bursting_share, 1e-9)
    return _traffic(curve.mean_rate, shape, _bursts(min(max(height, 1), 100), length_s, every_s))


class _MeanLengths(NamedTuple):
    input_tokens: float
    output_tokens: float


def _running_work(lengths: Lengths, means: _MeanLengths) -> Floats:
    """Returns the work before each request, in mean requests.

    Prompts and answers weigh the same, since either may be what fills a replica.
    """
    prompts = np.maximum(lengths.input_tokens, 1) / means.input_tokens
    answers = np.maximum(lengths.output_tokens, 1) / means.output_tokens
    return np.concatenate([[0], np.cumsum((prompts + answers) / 2)])


def _crowding(counts: Floats, work: Floats) -> Floats:
    """Returns, at each scale, the work in the stretch that a request ends, averaged over those from P98 to P99.8.

    `counts` and `work` are running totals at every tick, with a row for each replication.
    """
    arrivals = np.diff(counts).ravel()
    busy = arrivals > 0
    if not busy.any():
        return np.full(len(SCALES_S), 1e-9)
    crowding = []
    for scale_s in SCALES_S:
        earlier = np.maximum(np.arange(1, work.shape[1]) - round(scale_s / _TICK_S), 0)
        loads = (work[:, 1:] - work[:, earlier]).ravel()[busy]
        order = loads.argsort()
        ranks = np.cumsum(arrivals[busy][order])
        in_tail = order[np.searchsorted(ranks, np.linspace(0.98, 0.998, 10) * ranks[-1])]
        crowding.append(loads[in_tail].mean())
    return np.maximum(crowding, 1e-9)


def _logged_crowding(starts_s: Floats, lengths: Lengths, means: _MeanLengths, minutes: Curve) -> Floats:
    """Returns the log's crowding in its busiest hour or in the one around its busiest minute, whichever is more."""
    window_s = min(minutes.duration_s, HOUR_S)
    busiest_hour_s, _ = minutes.busiest(window_s)
    busiest_minute_s, _ = minutes.busiest(60)
    around_minute_s = float(np.clip(busiest_minute_s - window_s / 2, 0, minutes.duration_s - window_s))
    by_window = []
    for start_s in {busiest_hour_s, around_minute_s}:
        counts = np.searchsorted(starts_s, start_s + np.arange(0, window_s + 2 * _TICK_S, _TICK_S))
        work = _running_work(lengths[counts[0] : counts[-1]], means)
        by_window.append(_crowding(counts[None].astype(np.float64), work[counts - counts[0]][None]))
    return np.asarray(np.max(by_window, axis=0))


@lru_cache(2)
def _pool_points(gap_cv: float) -> Floats:
    """Returns where each of the pool's requests falls along the running total of expected requests."""
    points = np.cumsum(gamma_gaps(_POOL, gap_cv, np.random.default_rng(0)))
    return np.asarray(points * _POOL / points[-1])


def _generated_crowding(window: Curve, gap_cv: float, pool_work: Floats) -> Floats:
    ticks_s = np.arange(0, window.duration_s + _TICK_S, _TICK_S)
    replications = np.arange(min(math.ceil(_SAMPLE_S / window.duration_s), 100))[:, None]
    laps, points = np.divmod(window.requests_until(ticks_s) + replications * (window.requests + 0.37), _POOL)
    counts = np.searchsorted(_pool_points(gap_cv), points)
    work = pool_work[counts] + laps * pool_work[-1]
    if window.mix is not None:
        factors = window.mix.mean(axis=1)[window.places(ticks_s - _TICK_S / 2)]
        work = np.cumsum(np.diff(work, prepend=work[:, :1]) * factors, axis=1)
    return _crowding(counts + laps * _POOL, work)


@dataclass
class _BurstSearch:
    """Looks for the bursts and the `gap_cv` that crowd a fleet as the log does."""

    mean_rate: float
    shape: RateLevels | None
    window_s: float
    pool_work: Floats  # the running total over the pool
    logged_crowding: Floats
    _ratios: dict[Traffic, Floats] = field(default_factory=dict)

    def ratios(self, traffic: Traffic) -> Floats:
        """Returns the traffic's crowding over the log's, at each scale."""
        if traffic not in self._ratios:
            windows = Demand.from_traffic(traffic).busiest_windows(self.window_s)
            by_window = [_generated_crowding(window, traffic.gap_cv, self.pool_work) for window in windows]
            self._ratios[traffic] = np.max(by_window, axis=0) / self.logged_crowding
        return self._ratios[traffic]

    def _error(self, bursts: Bursts | None, gap_cv: float) -> float:
        """Returns how far the crowding is off, plus a penalty that favours plain Poisson traffic."""
        ratios = self.ratios(_traffic(self.mean_rate, self.shape, bursts, gap_cv))
        oddness = abs(gap_cv - 1) / 2
        if bursts:
            oddness += 1
        return math.sqrt(np.mean(np.log(ratios) ** 2)) + _WORTH_BURSTS * oddness

    def _best_gap_cv(self, bursts: Bursts | None) -> float:
        return min(_GAP_CVS, key=lambda gap_cv: self._error(bursts, gap_cv))

    def _best_height(self, length_s: float, every_s: float, gap_cv: float) -> Bursts:
        """Bisects over the heights, along which the error falls and then rises."""
        low = 0
        high = len(_HEIGHTS) - 1
        while low < high:
            middle = (low + high) // 2
            error = self._error(_bursts(_HEIGHTS[middle], length_s, every_s), gap_cv)
            error_higher = self._error(_bursts(_HEIGHTS[middle + 1], length_s, every_s), gap_cv)
            if error_higher < error:
                low = middle + 1
            else:
                high = middle
        return _bursts(_HEIGHTS[low], length_s, every_s)

    def best(self) -> Traffic:
        cv_without_bursts = self._best_gap_cv(None)
        # Bursts bring crowding of their own, so they are tried with smoother gaps.
        smoother_cv = max(gap_cv for gap_cv in _GAP_CVS if gap_cv <= 0.75 * cv_without_bursts)
        choices: list[tuple[Bursts | None, float]] = [(None, cv_without_bursts)]
        for gap_cv in sorted({min(cv_without_bursts, 1), smoother_cv}):
            for length_s, every_s in _BURSTS_S:
                if every_s <= self.window_s:
                    choices.append((self._best_height(length_s, every_s, gap_cv), gap_cv))
        bursts, _ = min(choices, key=lambda choice: self._error(*choice))
        return _traffic(self.mean_rate, self.shape, bursts, self._best_gap_cv(bursts))


def like_log(starts_s: Floats, lengths: Lengths, stated: Lengths, minutes: Curve) -> tuple[Traffic, Floats]:
    """Returns traffic like a log, and its crowding over the log's at each of `SCALES_S`.

    `stated` are the lengths that will go with that traffic, and `minutes` is the log's rate by the minute.
    """
    means = _MeanLengths(float(stated.input_tokens.mean()), float(stated.output_tokens.mean()))
    pool = stated[np.random.default_rng(1).integers(len(stated), size=_POOL)]
    least_step_s = min(LEAST_PER_BIN / minutes.mean_rate, HOUR_S)
    search = _BurstSearch(
        mean_rate=minutes.mean_rate,
        shape=rate_levels(minutes, least_step_s, (starts_s, lengths)),
        window_s=min(minutes.duration_s, HOUR_S),
        pool_work=_running_work(pool, means),
        logged_crowding=_logged_crowding(starts_s, lengths, means, minutes),
    )
    traffic = search.best()
    return traffic, search.ratios(traffic)
