"""Latency over prompt length, which rises in steps where an engine pads prompts to fixed shapes.

Each round sends the same lengths one at a time in a new order, so drift passes for noise and not for a step. Two
models are fitted to each length's median: flat treads with jumps between them, and the best curve that bends only one
way, which takes in lines, attention's parabola and a floor. It is padding if the treads fit far better and are indeed
flat; chunked prefill jumps too, but climbs in between. It is smooth only down to the width at which no stretch is
flat, or at which steps that are planted in the same noise are found.
"""

import math
from collections.abc import Sequence
from typing import Literal

import msgspec
import numpy as np

from tokenplan.loadgen.load import Load
from tokenplan.loadgen.results.recorded import Floats, Recorded
from tokenplan.scenarios.traces.trace import Lengths

POINTS, ROUNDS = 48, 5
_SHORTEST, _LEAST_SPAN = 16, 2 * POINTS  # tokens
_LEAST_POINTS, _LEAST_REPEATS = 24, 3
_LEAST_NOISE = 0.002  # of a latency
_JUMP_COST, _MARGIN = 6.0, 15.0  # in squared standard errors; tests/loadgen/test_staircase.py holds the error rates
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


def _prompts(lengths: Lengths) -> tuple[Sequence[int], int]:
    """With the answer's length. None is longer than the workload's longest, which is known to fit."""
    longest, answer = lengths.pair(int(lengths.input_tokens.argmax()))
    sizes = np.linspace(max(_SHORTEST, longest // POINTS), longest, POINTS).round().astype(int).tolist()
    return sizes if longest >= _SHORTEST + _LEAST_SPAN else [], min(answer, 2)


def next_round(stages: Sequence[Recorded], lengths: Lengths, time_limit_s: float) -> Load | None:
    """A round that was cut short is run again, and what it did measure still counts."""
    own, (sizes, answer) = [one.stage for one in stages if one.stage.purpose == "staircase"], _prompts(lengths)
    if not sizes or sum(not stage.cut_short for stage in own) >= ROUNDS:
        return None
    order = np.random.default_rng(len(own)).permutation(sizes)
    requests = Lengths(order, np.full(POINTS, answer))
    return Load(purpose="staircase", concurrency=1, lengths=requests, requests=POINTS, time_limit_s=time_limit_s)


def _errors(medians: Floats, repeats: Sequence[Floats]) -> Floats:
    """Of each median. Noise grows with length, so it is pooled among neighbours only."""
    gaps = [np.abs(own[:, None] - own)[np.triu_indices(len(own), 1)] for own in repeats]
    near = [np.median(np.concatenate(gaps[max(at - 6, 0) : at + 7])) for at in range(len(gaps))]
    counts = np.array([len(own) for own in repeats])
    # Of normal noise, the median gap between two draws is 0.954 deviations, and a median is 1.25 times as unsure.
    return np.asarray(np.maximum(1.25 / 0.954 * np.array(near) / np.sqrt(counts), _LEAST_NOISE * medians + 1e-9))


def _curve(x: Floats, y: Floats, errors: Floats) -> Floats:
    from scipy.optimize import nnls

    at = (x - x[0]) / (x[-1] - x[0])
    line, bends = np.column_stack([np.ones(len(x)), at]), np.maximum(at[:, None] - at[3:-3:2], 0)
    fits = []
    for basis in (np.hstack([line, -line, sign * bends]) for sign in (1, -1)):
        weights, misfit = nnls(basis / errors[:, None], y / errors, maxiter=100 * len(x))
        fits.append((misfit, basis @ weights))
    return np.asarray(min(fits, key=lambda fit: fit[0])[1])


def _treads(y: Floats, errors: Floats, jump_cost: float) -> Floats:
    """The number of each point's tread, in the best split. Only the first and the last may be a single point."""
    count = len(y)
    sums = np.pad(np.cumsum([(y - y.mean()) ** power / errors**2 for power in range(3)], axis=1), ((0, 0), (1, 0)))
    costs, starts = np.zeros(count + 1), np.zeros(count + 1, int)
    for end in range(1, count + 1):
        last = end if end in (1, count) else end - 1
        weight, first, second = sums[:, end, None] - sums[:, :last]
        each = costs[:last] + second - first**2 / weight + jump_cost
        starts[end], costs[end] = each.argmin(), each.min()
    opens, end = np.zeros(count), count
    while end := starts[end]:
        opens[end] = 1
    return np.cumsum(opens)


def _levels(values: Floats, treads: Floats, errors: Floats) -> Floats:
    numbers = treads.astype(int)
    return np.asarray((np.bincount(numbers, values / errors**2) / np.bincount(numbers, errors**-2.0))[numbers])


def _slope(x: Floats, y: Floats, errors: Floats) -> tuple[float, float]:
    line, covariance = np.polyfit(x, y, 1, w=1 / errors, cov=True)
    return float(line[0]), math.sqrt(covariance[0, 0])


def _without_spikes(y: Floats, errors: Floats) -> Floats:
    """A point far above or below both its neighbours was a stall, since neither model turns back."""
    padded = np.pad(y, 1, constant_values=(-math.inf, math.inf))  # so an end may only be lower, or higher
    middle = np.median(np.lib.stride_tricks.sliding_window_view(padded, 3), axis=1)
    return np.where(np.abs(y - middle) > 3 * errors, middle, y)


def _jumps(x: Floats, y: Floats, errors: Floats) -> tuple[list[int], float]:
    """The points that a step rises to, which are none unless this is a staircase, and how much better treads fit."""

    def misfit(fitted: Floats) -> float:
        return float((((y - fitted) / errors) ** 2).sum())

    # Where neither model fits, the repeats have understated the noise.
    treads = _treads(y, errors, _JUMP_COST)
    spare = len(x) - treads[-1] - 1
    errors = errors * math.sqrt(max(misfit(_levels(y, treads, errors)) / spare, 1))
    treads = _treads(y, errors, _JUMP_COST)
    levels, along = _levels(y, treads, errors), (x - _levels(x, treads, errors)) / errors
    steps = np.diff(levels)
    rises = (np.maximum.accumulate(levels) - levels).max() <= _MOST_FALL * np.ptp(levels)
    gain = misfit(_curve(x, y, errors)) - misfit(levels) - _JUMP_COST / 2 * treads[-1]
    within = (along * (y - levels) / errors).sum() / (along**2).sum() + 2 / math.sqrt((along**2).sum())
    slope, error = _slope(x, y, errors)
    flat = slope > _CLEAR * error and within < _FLAT_BELOW * slope
    places = np.flatnonzero(steps > _MOST_FALL * steps.max()) + 1
    return places.tolist() if gain > _MARGIN and flat and rises else [], gain


def _climbs(x: Floats, y: Floats, errors: Floats, lag: int) -> bool:
    """Whether no run of points this long is flat."""
    surely = y[lag:] - y[:-lag] - 2 * np.hypot(errors[lag:], errors[:-lag])
    return bool(np.all(surely > _FLAT_BELOW * abs(_slope(x, y, errors)[0]) * (x[lag:] - x[:-lag])))


def _resolution(x: Floats, y: Floats, errors: Floats, *, curve_fits: bool) -> int | None:
    """Steps are planted only where what the curve leaves over is noise, and not steps that were missed."""
    curve, found = _curve(x, y, errors), None
    for width in reversed([width for width in _WIDTHS if 3 * width <= len(x)]):
        padded = curve[np.minimum(np.arange(len(x)) // width * width + width - 1, len(x) - 1)]
        if not (_climbs(x, y, errors, width - 1) or (curve_fits and _jumps(x, padded + y - curve, errors)[0])):
            break
        found = round(width * float(np.median(np.diff(x))))
    return found


def shape_of(tokens: Sequence[float], repeats_ms: Sequence[Floats]) -> Staircase:
    """`repeats_ms` holds the TTFTs at each length."""
    requests = sum(map(len, repeats_ms))
    kept = sorted({at: own for at, own in zip(tokens, repeats_ms, strict=True) if len(own) >= _LEAST_REPEATS}.items())
    if len(kept) < _LEAST_POINTS:
        reason = (
            f"only {len(kept)} prompt lengths were measured {_LEAST_REPEATS} times, and it takes {_LEAST_POINTS}; "
            "`run` goes on with them as far as search.time_budget and the candidate's limits allow"
        )
        return Staircase(shape="unclear", reason=reason, requests=requests)
    x, y = np.array([(at, np.median(own)) for at, own in kept], np.float64).T
    errors, span = _errors(y, [own for _, own in kept]), f"from {x[0]:,.0f} to {x[-1]:,.0f} prompt tokens"
    seen = Staircase(
        shape="unclear",
        reason=f"{span}, TTFT is too flat or too uneven to tell steps from a line",
        requests=requests,
        points=list(zip(x.tolist(), y.round(3).tolist(), strict=True)),
    )
    y = _without_spikes(y, errors)
    jumps, gain = _jumps(x, y, errors)
    if jumps:
        places = [round((x[at - 1] + x[at]) / 2) for at in jumps]
        listed = ", ".join(f"{place:,}" for place in places[:6]) + f" and {len(places) - 6} more" * (len(places) > 6)
        reason = f"{span}, TTFT is flat between steps near {listed}, as when prompts are padded to fixed shapes"
        return msgspec.structs.replace(seen, shape="steps", reason=reason, steps_at=places)
    if width := _resolution(x, y, errors, curve_fits=gain < _MARGIN / 3):
        reason = f"{span}, TTFT shows no padding; steps under about {width:,} tokens wide would not show"
        return msgspec.structs.replace(seen, shape="smooth", reason=reason, resolution_tokens=width)
    return seen


def staircase_of(stages: Sequence[Recorded], lengths: Lengths) -> Staircase:
    if not _prompts(lengths)[0]:
        reason = f"the workload's prompts are all under {_SHORTEST + _LEAST_SPAN} tokens, too short to show steps"
        return Staircase(shape="unclear", reason=reason, requests=0)
    own = [one.successful for one in stages if one.stage.purpose == "staircase" and not one.stage.invalid]
    if not own:
        return shape_of([], [])
    rows = np.concatenate([rows[["asked_input", "input", "ttft_s"]] for rows in own])
    groups = [rows[rows["asked_input"] == asked] for asked in np.unique(rows["asked_input"])]
    return shape_of([float(np.median(one["input"])) for one in groups], [1000 * one["ttft_s"] for one in groups])
