"""Latency over prompt length, which rises in steps where an engine pads prompts to fixed shapes.

Each round sends the same lengths one at a time in a new order, so drift passes for noise and not for a step. Two
models are fitted to each length's median: flat treads with jumps between them, and the best curve that bends only one
way, which takes in lines, attention's parabola and a floor. It is padding if the treads fit far better and are indeed
flat; chunked prefill jumps too, but climbs in between. It is smooth only down to the width at which no stretch is
flat, or at which steps that are planted in the same noise are found.

Below, `x` holds the prompt lengths, `y` the median TTFT at each, and `errors` the standard errors of those medians.
"""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

import msgspec
import numpy as np

from tokenplan.loadgen.load import Load
from tokenplan.loadgen.results.recorded import Floats, Recorded
from tokenplan.scenarios.traces.trace import Lengths

POINTS = 48
ROUNDS = 5
_SHORTEST = 16  # tokens
_LEAST_SPAN = 2 * POINTS  # tokens
_LEAST_POINTS = 24
_LEAST_REPEATS = 3
_LEAST_NOISE = 0.002  # of a latency
# These two are in squared standard errors. tests/loadgen/search/test_staircase.py holds the error rates.
_JUMP_COST = 6.0
_MARGIN = 15.0
_MOST_LISTED = 6  # steps, in a reason
_FLAT_BELOW = 0.4  # a tread's slope, over that of the whole
_MOST_FALL = 0.1  # of the rise; a step as small as that is noise
_CLEAR = 5.0  # standard errors
_WIDTHS = (4, 5, 6, 8, 10, 12, 16)  # of planted steps, in points


class Staircase(msgspec.Struct, frozen=True, kw_only=True):
    shape: Literal["steps", "smooth", "unclear"]
    reason: str
    requests: int
    points: list[tuple[float, float]] = []  # prompt tokens, and the median TTFT in ms
    steps_at: list[int] = []  # prompt tokens, to within the points' spacing
    resolution_tokens: int | None = None  # the narrowest steps that would have shown


class _Jumps(NamedTuple):
    places: list[int]  # the points that a step rises to, which are none unless this is a staircase
    gain: float  # how much better treads fit than the curve


def _prompt_sizes(lengths: Lengths) -> list[int]:
    """Returns the lengths to send, none longer than the workload's longest, which is known to fit."""
    longest = int(lengths.input_tokens.max())
    if longest < _SHORTEST + _LEAST_SPAN:
        return []
    shortest = max(_SHORTEST, longest // POINTS)
    sizes: list[int] = np.linspace(shortest, longest, POINTS).round().astype(int).tolist()
    return sizes


def next_round(stages: Sequence[Recorded], lengths: Lengths, time_limit_s: float) -> Load | None:
    """Returns the next round's load. A round that was cut short is run again, and what it did measure still counts."""
    rounds = [recorded.stage for recorded in stages if recorded.stage.purpose == "staircase"]
    whole_rounds = [stage for stage in rounds if not stage.cut_short]
    sizes = _prompt_sizes(lengths)
    if not sizes or len(whole_rounds) >= ROUNDS:
        return None
    _, answer = lengths.pair(int(lengths.input_tokens.argmax()))
    order = np.random.default_rng(len(rounds)).permutation(sizes)
    requests = Lengths(order, np.full(POINTS, min(answer, 2)))
    return Load(purpose="staircase", concurrency=1, lengths=requests, requests=POINTS, time_limit_s=time_limit_s)


def _errors(medians: Floats, repeats: Sequence[Floats]) -> Floats:
    """Returns each median's standard error. Noise grows with length, so it is pooled among neighbours only."""
    gaps = [np.abs(draws[:, None] - draws)[np.triu_indices(len(draws), 1)] for draws in repeats]
    nearby_gaps = [np.median(np.concatenate(gaps[max(at - 6, 0) : at + 7])) for at in range(len(gaps))]
    counts = np.array([len(draws) for draws in repeats])
    # Of normal noise, the median gap between two draws is 0.954 deviations, and a median is 1.25 times as unsure.
    errors = 1.25 / 0.954 * np.array(nearby_gaps) / np.sqrt(counts)
    return np.asarray(np.maximum(errors, _LEAST_NOISE * medians + 1e-9))


def _curve(x: Floats, y: Floats, errors: Floats) -> Floats:
    """Returns the values of the best curve that bends only one way."""
    from scipy.optimize import nnls

    at = (x - x[0]) / (x[-1] - x[0])
    line = np.column_stack([np.ones(len(x)), at])
    bends = np.maximum(at[:, None] - at[3:-3:2], 0)
    fits = []
    for direction in (1, -1):
        # No weight is negative, so the line is there with both signs, and the bends with one.
        basis = np.hstack([line, -line, direction * bends])
        weights, misfit = nnls(basis / errors[:, None], y / errors, maxiter=100 * len(x))
        fits.append((misfit, basis @ weights))
    _, best = min(fits, key=lambda fit: fit[0])
    return np.asarray(best)


def _treads(y: Floats, errors: Floats, jump_cost: float) -> Floats:
    """Returns the number of each point's tread, in the best split. Only the first and last may be a single point."""
    count = len(y)
    moments = [(y - y.mean()) ** power / errors**2 for power in range(3)]
    sums = np.pad(np.cumsum(moments, axis=1), ((0, 0), (1, 0)))
    # Of the best split of the first n points: its cost, and where its last tread starts.
    costs = np.zeros(count + 1)
    starts = np.zeros(count + 1, int)
    for end in range(1, count + 1):
        last = end if end in (1, count) else end - 1
        weight, first, second = sums[:, end, None] - sums[:, :last]
        cost_by_start = costs[:last] + second - first**2 / weight + jump_cost
        starts[end] = cost_by_start.argmin()
        costs[end] = cost_by_start.min()

    opens_a_tread = np.zeros(count)
    start = starts[count]
    while start:
        opens_a_tread[start] = 1
        start = starts[start]
    return np.cumsum(opens_a_tread)


def _levels(values: Floats, treads: Floats, errors: Floats) -> Floats:
    """Returns for each point the weighted mean of the values on its tread."""
    numbers = treads.astype(int)
    means = np.bincount(numbers, values / errors**2) / np.bincount(numbers, errors**-2.0)
    return np.asarray(means[numbers])


def _slope(x: Floats, y: Floats, errors: Floats) -> tuple[float, float]:
    """Returns the slope of the best line, and its standard error."""
    line, covariance = np.polyfit(x, y, 1, w=1 / errors, cov=True)
    return float(line[0]), math.sqrt(covariance[0, 0])


def _without_spikes(y: Floats, errors: Floats) -> Floats:
    """A point far above or below both its neighbours was a stall, since neither model turns back."""
    padded = np.pad(y, 1, constant_values=(-math.inf, math.inf))  # so an end may only be lower, or higher
    middle = np.median(np.lib.stride_tricks.sliding_window_view(padded, 3), axis=1)
    return np.where(np.abs(y - middle) > 3 * errors, middle, y)


def _misfit(y: Floats, fitted: Floats, errors: Floats) -> float:
    return float((((y - fitted) / errors) ** 2).sum())


def _treads_are_flat(x: Floats, y: Floats, errors: Floats, treads: Floats) -> bool:
    """Returns whether the whole clearly climbs, and the slope within treads is surely a small part of that."""
    along = (x - _levels(x, treads, errors)) / errors
    weight = (along**2).sum()
    slope_within = (along * (y - _levels(y, treads, errors)) / errors).sum() / weight
    slope, slope_error = _slope(x, y, errors)
    return bool(slope > _CLEAR * slope_error and slope_within + 2 / math.sqrt(weight) < _FLAT_BELOW * slope)


def _jumps(x: Floats, y: Floats, errors: Floats) -> _Jumps:
    # Where neither model fits, the repeats have understated the noise.
    treads = _treads(y, errors, _JUMP_COST)
    freedom = len(x) - treads[-1] - 1
    errors = errors * math.sqrt(max(_misfit(y, _levels(y, treads, errors), errors) / freedom, 1))

    treads = _treads(y, errors, _JUMP_COST)
    levels = _levels(y, treads, errors)
    gain = _misfit(y, _curve(x, y, errors), errors) - _misfit(y, levels, errors) - _JUMP_COST / 2 * treads[-1]
    rises = (np.maximum.accumulate(levels) - levels).max() <= _MOST_FALL * np.ptp(levels)
    if not (gain > _MARGIN and rises and _treads_are_flat(x, y, errors, treads)):
        return _Jumps([], gain)
    steps = np.diff(levels)
    places = np.flatnonzero(steps > _MOST_FALL * steps.max()) + 1
    return _Jumps(places.tolist(), gain)


def _climbs(x: Floats, y: Floats, errors: Floats, lag: int) -> bool:
    """Returns whether no run of points this long is flat."""
    slope, _ = _slope(x, y, errors)
    least_rises = y[lag:] - y[:-lag] - 2 * np.hypot(errors[lag:], errors[:-lag])
    return bool(np.all(least_rises > _FLAT_BELOW * abs(slope) * (x[lag:] - x[:-lag])))


def _resolution(x: Floats, y: Floats, errors: Floats, *, curve_fits: bool) -> int | None:
    """Returns the width in tokens of the narrowest steps that would have shown.

    Steps are planted only where what the curve leaves over is noise, and not steps that were missed.
    """
    curve = _curve(x, y, errors)

    def planted_steps_show(width: int) -> bool:
        tread_ends = np.minimum(np.arange(len(x)) // width * width + width - 1, len(x) - 1)
        return bool(_jumps(x, curve[tread_ends] + y - curve, errors).places)

    narrowest = None
    for width in reversed(_WIDTHS):
        if 3 * width > len(x):
            continue
        would_show = _climbs(x, y, errors, width - 1) or (curve_fits and planted_steps_show(width))
        if not would_show:
            break
        narrowest = round(width * float(np.median(np.diff(x))))
    return narrowest


def _listed(places: Sequence[int]) -> str:
    text = ", ".join(f"{place:,}" for place in places[:_MOST_LISTED])
    if len(places) > _MOST_LISTED:
        text += f" and {len(places) - _MOST_LISTED} more"
    return text


def shape_of(tokens: Sequence[float], repeats_ms: Sequence[Floats]) -> Staircase:
    """Judges the shape of TTFT over prompt length. `repeats_ms` holds the TTFTs at each length."""
    requests = sum(map(len, repeats_ms))
    by_length = {length: ms for length, ms in zip(tokens, repeats_ms, strict=True) if len(ms) >= _LEAST_REPEATS}
    kept = sorted(by_length.items())
    if len(kept) < _LEAST_POINTS:
        reason = (
            f"only {len(kept)} prompt lengths were measured {_LEAST_REPEATS} times, and it takes {_LEAST_POINTS}; "
            "`run` goes on with them as far as search.time_budget and the candidate's limits allow"
        )
        return Staircase(shape="unclear", reason=reason, requests=requests)

    x, y = np.array([(length, np.median(ms)) for length, ms in kept], np.float64).T
    errors = _errors(y, [ms for _, ms in kept])
    span = f"from {x[0]:,.0f} to {x[-1]:,.0f} prompt tokens"
    unclear = Staircase(
        shape="unclear",
        reason=f"{span}, TTFT is too flat or too uneven to tell steps from a line",
        requests=requests,
        points=list(zip(x.tolist(), y.round(3).tolist(), strict=True)),
    )
    y = _without_spikes(y, errors)
    jumps = _jumps(x, y, errors)
    if jumps.places:
        places = [round((x[at - 1] + x[at]) / 2) for at in jumps.places]
        listed = _listed(places)
        reason = f"{span}, TTFT is flat between steps near {listed}, as when prompts are padded to fixed shapes"
        return msgspec.structs.replace(unclear, shape="steps", reason=reason, steps_at=places)
    if width := _resolution(x, y, errors, curve_fits=jumps.gain < _MARGIN / 3):
        reason = f"{span}, TTFT shows no padding; steps under about {width:,} tokens wide would not show"
        return msgspec.structs.replace(unclear, shape="smooth", reason=reason, resolution_tokens=width)
    return unclear


def staircase_of(stages: Sequence[Recorded], lengths: Lengths) -> Staircase:
    if not _prompt_sizes(lengths):
        reason = f"the workload's prompts are all under {_SHORTEST + _LEAST_SPAN} tokens, too short to show steps"
        return Staircase(shape="unclear", reason=reason, requests=0)
    rounds = [recorded for recorded in stages if recorded.stage.purpose == "staircase" and not recorded.stage.invalid]
    if not rounds:
        return shape_of([], [])
    rows = np.concatenate([recorded.successful[["asked_input", "input", "ttft_s"]] for recorded in rounds])
    groups = [rows[rows["asked_input"] == asked] for asked in np.unique(rows["asked_input"])]
    tokens = [float(np.median(group["input"])) for group in groups]
    return shape_of(tokens, [1000 * group["ttft_s"] for group in groups])
