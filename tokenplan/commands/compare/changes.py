"""How much one figure changed from A to B, and whether that is more than noise.

With repeats, a regression is a change beyond the noise that is also larger than the tolerance. Without them the noise
between runs is unknown, and the tolerance stands in for it, adding to the noise inside them as independent errors do.
"""

import math
from collections.abc import Sequence

import numpy as np

from tokenplan.loadgen.results.contrasts import Contrast
from tokenplan.loadgen.results.noise import Noise, between_runs
from tokenplan.loadgen.results.verdict import RISK
from tokenplan.schema.comparison import Change, Judgement

_WIDEST_MARGIN = math.log(100)  # a ratio's margin beyond this is no bound


def _scaled(contrast: Contrast, values: Sequence[float]) -> list[float]:
    """Returns the values on a scale where a change is a difference: shares as they are, and all else as logarithms."""
    if contrast.unit == "share":
        return [float(value) for value in values]
    return [math.log(value) for value in values]


def noise_between_runs(contrast: Contrast) -> Noise | None:
    return between_runs(_scaled(contrast, contrast.a), _scaled(contrast, contrast.b))


def can_alarm(contrast: Contrast) -> bool:
    """Returns whether the figure could be found a regression: it is judged, and something bounds its better side."""
    if not contrast.counts:
        return False
    below, above = contrast.margins(RISK)
    return math.isfinite(above if contrast.more_is_better else below)


def _is_beyond_noise(contrast: Contrast, change: float, near_end: float, tolerance: float) -> bool:
    """`change` is positive in the direction that is tested, and `near_end` is the low end of its interval."""
    if noise_between_runs(contrast):
        return near_end > 0 and change > tolerance
    if contrast.unit == "share" or contrast.load is None:
        return near_end > tolerance  # this tolerance is no noise, or this interval is of steps
    return change > math.hypot(tolerance, change - near_end)


def _judgement(contrast: Contrast, worse: float, least: float, most: float, tolerance: float) -> Judgement:
    """`worse` is how much worse B is, and its interval runs from `least` to `most`."""
    if not contrast.counts:
        return "not judged"
    if _is_beyond_noise(contrast, worse, least, tolerance):
        return "regression"
    if _is_beyond_noise(contrast, -worse, -most, tolerance):
        return "improvement"
    surely_changed = least > 0 or most < 0
    if -tolerance <= least <= most <= tolerance or (surely_changed and abs(worse) <= tolerance):
        return "within tolerance"
    if surely_changed:
        return "may be worse" if worse > 0 else "may be better"
    return "within noise" if math.isfinite(least) and math.isfinite(most) else "too few samples"


def change_of(contrast: Contrast, risk: float, tolerance: float) -> Change:
    a = np.mean(_scaled(contrast, contrast.a))
    b = np.mean(_scaled(contrast, contrast.b))
    noise = noise_between_runs(contrast)
    margins = np.maximum(contrast.margins(risk), noise.margins(risk) if noise else 0)
    below, above = np.where(margins < _WIDEST_MARGIN, margins, math.inf)
    scaled = np.array([b - a, b - a - below, b - a + above])

    is_share = contrast.unit == "share"
    if is_share:
        change, low, high = np.clip(scaled, -1, 1).tolist()
        tolerance = contrast.least_change
    else:
        change, low, high = np.where(np.isfinite(scaled), np.expm1(scaled), scaled).tolist()
        tolerance = max(tolerance, contrast.least_change)
    if contrast.more_is_better:
        judgement = _judgement(contrast, -change, -high, -low, tolerance)
    else:
        judgement = _judgement(contrast, change, low, high, tolerance)
    return Change(
        topic=contrast.topic,
        figure=contrast.figure,
        load=contrast.load,
        unit=contrast.unit,
        a=float(a) if is_share else math.exp(a),
        b=float(b) if is_share else math.exp(b),
        change=change,
        low=low if math.isfinite(low) else None,
        high=high if math.isfinite(high) else None,
        tolerance=tolerance,
        judgement=judgement,
    )


def change_in_words(change: Change) -> str:
    if change.load is None:
        subject = change.figure
    elif change.load == "all":
        subject = f"{change.figure} over all loads"
    else:
        subject = f"{change.figure} at load {change.load}"
    if change.unit == "share":
        return f"{subject} went from {change.a:.1%} to {change.b:.1%}"
    direction = "rose" if change.change > 0 else "fell"
    return f"{subject} {direction} {abs(change.change):.1%}"
