"""The slow changes of a log or a rate series, in its rate and in its lengths, as the levels of a traffic shape."""

from itertools import pairwise

import numpy as np

from tokenplan.scenarios.traces.series import MAX_SPAN_DAYS, MIN_SPAN_S
from tokenplan.scenarios.traces.trace import Lengths
from tokenplan.scenarios.units import DAY_S, HOUR_S
from tokenplan.scenarios.workload.traffic import RateLevels
from tokenplan.simulator.kernel.arrays import Floats, Integers
from tokenplan.simulator.traffic.curve import Curve

_FINE_STEPS_S = (60, 120, 300, 600, 900, 1800)
_MOST_FINE_LEVELS = 60
_WEEK_HOURS = 168
_BEYOND_CHANCE = 2  # times the variance that chance alone would give
_LEAST_DRIFT = 0.03
_VARIANCE_SAMPLE = 300_000


def _as_percentages(levels: Floats) -> list[float]:
    return [float(f"{level:.2g}") if level < 10 else round(level) for level in (100 * levels).tolist()]


def _step_s(span_s: float, least_step_s: float) -> float:
    """Returns an hour, or a finer step for a short file."""
    for step_s in _FINE_STEPS_S:
        if step_s >= least_step_s and span_s <= (_MOST_FINE_LEVELS + 0.5) * step_s:
            return step_s
    return max(HOUR_S, least_step_s)


def _length_levels(tokens: Integers, first_rows: Integers, slots: Integers, busiest: int) -> list[float]:
    """Returns the mean length in each slot, or nothing if the means differ by little more than chance.

    Step n starts at row `first_rows[n]` and falls in `slots[n]`. The `busiest` step has its slot to itself.
    """
    step_sums = np.array([tokens[first:end].sum() for first, end in pairwise(first_rows)])
    step_counts = np.diff(first_rows)
    sums = np.bincount(slots, step_sums)
    counts = np.bincount(slots, step_counts)
    sums[slots[busiest]] = step_sums[busiest]
    counts[slots[busiest]] = step_counts[busiest]

    mean = tokens.mean()
    variance = tokens[:: len(tokens) // _VARIANCE_SAMPLE + 1].var()
    means = np.where(counts > 0, sums / np.maximum(counts, 1), mean)
    spread = np.average((means - mean) ** 2, weights=counts)
    by_chance = variance * (counts > 0).sum() / counts.sum()
    if spread <= max(_BEYOND_CHANCE * by_chance, (_LEAST_DRIFT * mean) ** 2):
        return []
    # A step with few requests is drawn towards the whole, since its mean is mostly chance.
    trust = counts / (counts + variance / (spread - by_chance))
    return _as_percentages(np.maximum(1 + trust * (means / mean - 1), 0.01))


def _mean_week(curve: Curve, rates: Floats, slots: Integers, step_s: float, slot_count: float) -> Floats:
    """Returns the mean rate in each slot, with the busiest step in its own, scaled to keep the curve's mean."""
    _, peak = curve.busiest(step_s)
    peak_slot = slots[rates.argmax()]
    week = np.bincount(slots, rates) / np.bincount(slots)
    week[peak_slot] = 0
    week = np.minimum(week * max(slot_count * curve.mean_rate - peak, 0) / (week.sum() or 1), peak)
    week[peak_slot] = peak
    return np.asarray(week, np.float64)


def rate_levels(curve: Curve, least_step_s: float, log: tuple[Floats, Lengths] | None = None) -> RateLevels | None:
    """Returns the curve's levels, or None if it has too few. More than a week becomes its mean week.

    Given the `log` behind the curve, as its start times and lengths, they include the levels of the lengths.
    """
    span_s = curve.duration_s
    step_s = _step_s(span_s, least_step_s)
    steps = round(span_s / step_s)
    if steps < 2 or span_s < MIN_SPAN_S:
        return None
    edges_s = np.minimum(np.arange(steps + 1) * step_s, span_s)
    rates = np.diff(curve.requests_until(edges_s)) / np.diff(edges_s)
    busiest = int(rates.argmax())
    slot_count = min(_WEEK_HOURS, max(91 * DAY_S // step_s, 2))  # whole weeks, within what a shape may span
    slots = np.arange(steps) % int(slot_count)
    if steps > slot_count:
        rates = _mean_week(curve, rates, slots, step_s, slot_count)
    if not rates.any() or len(rates) * step_s > MAX_SPAN_DAYS * DAY_S:
        return None
    settings = {"step": f"{step_s}s", "levels": _as_percentages(rates / rates.mean())}
    if log:
        starts_s, lengths = log
        first_rows = np.searchsorted(starts_s, edges_s)
        settings["input_levels"] = _length_levels(lengths.input_tokens, first_rows, slots, busiest)
        settings["output_levels"] = _length_levels(lengths.output_tokens, first_rows, slots, busiest)
    return RateLevels.model_validate(settings)
