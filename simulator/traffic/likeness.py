"""The traffic settings that load a fleet as a log or a rate series does.

The shape's levels carry the slow changes, in the rate and in the lengths.
 What a fleet feels within the busiest hour is the work that lands in a
second, in a few, or in a minute. So for stretches of each such length, take the work that one request in a hundred
finds around it, and choose the bursts and `gap_cv` whose generated traffic comes closest at all of them. No profile
enters, so one block serves every candidate.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise

import numpy as np

from tokenplan.scenarios.traces.series import LEAST_PER_BIN, MAX_SPAN_DAYS, MIN_SPAN_S
from tokenplan.scenarios.traces.trace import Lengths
from tokenplan.scenarios.units import DAY_S, HOUR_S
from tokenplan.scenarios.workload.traffic import Bursts, RateLevels, Traffic
from tokenplan.simulator.kernel.arrays import Floats, Integers
from tokenplan.simulator.traffic.curve import Curve, gamma_gaps
from tokenplan.simulator.traffic.demand import Demand

SCALES_S = (1, 3, 8, 20, 60)

_STEPS_S = (60, 120, 300, 600, 900, 1800)
_MOST_FINE_LEVELS = 60
_WEEK_HOURS = 168
_BEYOND_CHANCE = 2
_LEAST_DRIFT = 0.03
_TICK_S = 0.5
_POOL = 300_000  # generated requests, which repeat if more are needed
_SAMPLE_S = 4 * HOUR_S
_GAP_CVS = (0, 0.5, 0.75, 1, 1.25, 1.5, 2, 2.5, 3, 4, 5, 7, 10)
_BURSTS_S = ((1, 3), (1, 10), (1, 60), (3, 30), (3, 180), (10, 120), (10, 600), (30, 600), (60, 1200), (180, 3600))
_HEIGHTS = (1.1, 1.2, 1.35, 1.5, 1.75, 2, 2.5, 3, 4, 6, 10, 20, 50, 100)
_WORTH_BURSTS = 0.01  # less error


def _rounded(levels: Floats) -> list[float]:
    return [float(f"{level:.2g}") if level < 10 else round(level) for level in (100 * levels).tolist()]


def _length_levels(starts_s: Floats, tokens: Integers, edges_s: Floats, slots: Integers, top: int) -> list[float]:
    """Each step's mean length. Empty if they differ by little more than chance."""
    firsts = np.searchsorted(starts_s, edges_s)
    sums, counts = np.array([tokens[a:b].sum() for a, b in pairwise(firsts)]), np.diff(firsts)
    mean, variance = tokens.mean(), tokens[:: len(tokens) // _POOL + 1].var()
    at_top = sums[top], counts[top]
    sums, counts = np.bincount(slots, sums), np.bincount(slots, counts)
    sums[slots[top]], counts[slots[top]] = at_top
    means = np.where(counts > 0, sums / np.maximum(counts, 1), mean)
    spread, by_chance = np.average((means - mean) ** 2, weights=counts), variance * (counts > 0).sum() / counts.sum()
    if spread <= max(_BEYOND_CHANCE * by_chance, (_LEAST_DRIFT * mean) ** 2):
        return []
    # A step with few requests is drawn towards the whole, since its mean is mostly chance.
    trust = counts / (counts + variance / (spread - by_chance))
    return _rounded(np.maximum(1 + trust * (means / mean - 1), 0.01))


def _levels(curve: Curve, least_step_s: float, log: tuple[Floats, Lengths] | None = None) -> RateLevels | None:
    """Hours, or finer steps for a short file. More than a week becomes its mean week, with its busiest hour."""
    span_s = curve.duration_s
    step_s = next((s for s in _STEPS_S if s >= least_step_s and span_s <= (_MOST_FINE_LEVELS + 0.5) * s), HOUR_S)
    step_s = max(step_s, least_step_s)
    if (count := round(span_s / step_s)) < 2 or span_s < MIN_SPAN_S:
        return None
    edges_s = np.minimum(np.arange(count + 1) * step_s, span_s)
    rates = np.diff(np.interp(edges_s, curve.edges_s, curve.totals)) / np.diff(edges_s)
    kept = min(_WEEK_HOURS, max(91 * DAY_S // step_s, 2))  # whole weeks, within what a shape may span
    slots, top = np.arange(count) % int(kept), int(rates.argmax())
    if count > kept:
        rates, peak = np.bincount(slots, rates) / np.bincount(slots), curve.busiest(step_s)[1]
        rates[slots[top]] = 0
        rates = np.minimum(rates * max(kept * curve.mean_rate - peak, 0) / (rates.sum() or 1), peak)
        rates[slots[top]] = peak
    if not rates.any() or len(rates) * step_s > MAX_SPAN_DAYS * DAY_S:
        return None
    given = {"step": f"{step_s}s", "levels": _rounded(rates / rates.mean())}
    if log:
        given["input_levels"] = _length_levels(log[0], log[1].input_tokens, edges_s, slots, top)
        given["output_levels"] = _length_levels(log[0], log[1].output_tokens, edges_s, slots, top)
    return RateLevels.model_validate(given)


def _traffic(mean_rate: float, shape: RateLevels | None, bursts: Bursts | None = None, gap_cv: float = 1) -> Traffic:
    given = {"mean_rate": f"{mean_rate:.4g}/s", "shape": shape or "flat", "bursts": bursts, "gap_cv": gap_cv}
    return Traffic.model_validate(given)


def _bursts(height: float, length_s: float, every_s: float) -> Bursts:
    return Bursts.model_validate({"height": round(height, 2), "length": f"{length_s}s", "every": f"{every_s}s"})


def like_series(curve: Curve, step_s: float) -> Traffic:
    """Where the levels are coarser than the series, a burst makes up its highest step."""
    shape = _levels(curve, step_s)
    level_s = shape.step_s if shape else curve.duration_s
    ratio = curve.rates.max() / Demand.of(_traffic(curve.mean_rate, shape)).shape.rates.max()
    length_s, every_s = max(step_s, 1), max(level_s, HOUR_S)
    if ratio < 1.02 or length_s >= level_s:
        return _traffic(curve.mean_rate, shape)
    share = length_s / every_s
    height = ratio * (1 - share) / max(1 - ratio * share, 1e-9)
    return _traffic(curve.mean_rate, shape, _bursts(min(max(height, 1), 100), length_s, every_s))


def _work(lengths: Lengths, means: tuple[float, float]) -> Floats:
    """Prompts and answers weigh the same, since either may be what fills a replica."""
    return (
        np.asarray(np.maximum(lengths.input_tokens, 1) / means[0] + np.maximum(lengths.output_tokens, 1) / means[1]) / 2
    )


def _crowding(counts: Floats, work: Floats) -> Floats:
    """At each scale, the mean over the requests from P98 to P99.8 of the work in the stretch that each one ends.

    Both are running totals at every tick, with a row for each replication.
    """
    found, arrivals = [], np.diff(counts).ravel()
    busy = arrivals > 0
    for scale_s in SCALES_S:
        earlier = np.maximum(np.arange(1, work.shape[1]) - round(scale_s / _TICK_S), 0)
        loads = (work[:, 1:] - work[:, earlier]).ravel()[busy]
        order = loads.argsort()
        ranks = np.cumsum(arrivals[busy][order])
        found.append(
            loads[order[np.searchsorted(ranks, np.linspace(0.98, 0.998, 10) * ranks[-1])]].mean() if len(order) else 0
        )
    return np.maximum(found, 1e-9)


@dataclass(frozen=True, eq=False)
class _Generator:
    work: Floats  # running total over the pool

    def crowding(self, traffic: Traffic, window_s: float) -> Floats:
        windows = Demand.of(traffic).busiest_windows(window_s)
        return np.asarray(np.max([self._in(window, traffic.gap_cv) for window in windows], axis=0))

    def _in(self, window: Curve, gap_cv: float) -> Floats:
        ticks_s = np.arange(0, window.duration_s + _TICK_S, _TICK_S)
        expected = np.interp(ticks_s, window.edges_s, window.totals)
        replications = np.arange(min(math.ceil(_SAMPLE_S / window.duration_s), 100))[:, None]
        laps, points = np.divmod(expected + replications * (window.requests + 0.37), _POOL)
        counts = np.searchsorted(_points(gap_cv), points)
        work = self.work[counts] + laps * self.work[-1]
        if window.mix is not None:
            factors = window.mix.mean(axis=1)[window.places(ticks_s - _TICK_S / 2)]
            work = np.cumsum(np.diff(work, prepend=work[:, :1]) * factors, axis=1)
        return _crowding(counts + laps * _POOL, work)


@lru_cache(2)
def _points(gap_cv: float) -> Floats:
    points = np.cumsum(gamma_gaps(_POOL, gap_cv, np.random.default_rng(0)))
    return np.asarray(points * _POOL / points[-1])


def _logged(starts_s: Floats, lengths: Lengths, means: tuple[float, float], minutes: Curve) -> Iterator[Floats]:
    """In the busiest hour, and in the one around the busiest minute."""
    window_s = min(minutes.duration_s, HOUR_S)
    around_s = float(np.clip(minutes.busiest(60)[0] - window_s / 2, 0, minutes.duration_s - window_s))
    for start_s in {minutes.busiest(window_s)[0], around_s}:
        counts = np.searchsorted(starts_s, start_s + np.arange(0, window_s + 2 * _TICK_S, _TICK_S))
        work = np.concatenate([[0], np.cumsum(_work(lengths[counts[0] : counts[-1]], means))])
        yield _crowding(counts[None].astype(np.float64), work[counts - counts[0]][None])


def like_log(starts_s: Floats, lengths: Lengths, stated: Lengths, minutes: Curve) -> tuple[Traffic, Floats]:
    """`stated` are the lengths that go with it. Also gives its crowding over the log's, at each of `SCALES_S`."""
    means = float(stated.input_tokens.mean()), float(stated.output_tokens.mean())
    target = np.max(list(_logged(starts_s, lengths, means, minutes)), axis=0)
    drawn = stated[np.random.default_rng(1).integers(len(stated), size=_POOL)]
    generator = _Generator(np.concatenate([[0], np.cumsum(_work(drawn, means))]))
    window_s = min(minutes.duration_s, HOUR_S)
    shape = _levels(minutes, min(LEAST_PER_BIN / minutes.mean_rate, HOUR_S), (starts_s, lengths))
    tried: dict[Traffic, Floats] = {}

    def error(bursts: Bursts | None, gap_cv: float) -> float:
        if (traffic := _traffic(minutes.mean_rate, shape, bursts, gap_cv)) not in tried:
            tried[traffic] = generator.crowding(traffic, window_s) / target
        plainness = _WORTH_BURSTS * (bool(bursts) + abs(gap_cv - 1) / 2)
        return math.sqrt(np.mean(np.log(tried[traffic]) ** 2)) + plainness

    def best_height(length_s: float, every_s: float, gap_cv: float) -> Bursts:
        low, high = 0, len(_HEIGHTS) - 1
        while low < high:  # the error falls and then rises
            middle = (low + high) // 2
            this, higher = (error(_bursts(_HEIGHTS[at], length_s, every_s), gap_cv) for at in (middle, middle + 1))
            low, high = (middle + 1, high) if higher < this else (low, middle)
        return _bursts(_HEIGHTS[low], length_s, every_s)

    alone = min(_GAP_CVS, key=lambda gap_cv: error(None, gap_cv))
    choices: list[tuple[Bursts | None, float]] = [(None, alone)]
    for gap_cv in sorted({min(alone, 1), max(gap_cv for gap_cv in _GAP_CVS if gap_cv <= 0.75 * alone)}):
        choices += [(best_height(*timing, gap_cv), gap_cv) for timing in _BURSTS_S if timing[1] <= window_s]
    bursts, _ = min(choices, key=lambda choice: error(*choice))
    gap_cv = min(_GAP_CVS, key=lambda gap_cv: error(bursts, gap_cv))
    traffic = _traffic(minutes.mean_rate, shape, bursts, gap_cv)
    return traffic, tried[traffic]
