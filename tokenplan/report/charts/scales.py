"""Where an axis starts and ends, and the round numbers that it is marked with."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from tokenplan.report.charts.figures import Axis

_MOST_TICKS = 6  # so that their labels stay apart on a phone
_LOG_MARGIN = 1.1
_LOG_STEPS = ((1, 1.5, 2, 3, 5, 7), (1, 2, 5), (1, 3), (1,))


@dataclass(frozen=True)
class Scale:
    low: float
    high: float
    ticks: list[float]
    logarithmic: bool = False

    def share(self, value: float) -> float:
        """Returns how far along the axis a value lies, from 0 to 1."""
        if self.logarithmic:
            return math.log(value / self.low) / math.log(self.high / self.low)
        return (value - self.low) / (self.high - self.low)

    def can_place(self, value: float) -> bool:
        return math.isfinite(value) and (value > 0 or not self.logarithmic)


def _round_step(width: float, least: float) -> float:
    power = 10.0 ** math.floor(math.log10(width / _MOST_TICKS))
    steps = [multiple * power for multiple in (1, 2, 5, 10, 20)]
    return max(next(step for step in steps if width / step <= _MOST_TICKS - 1), least)


def _multiples(step: float, low: float, high: float) -> list[float]:
    first = math.ceil(round(low / step, 9))
    last = math.floor(round(high / step, 9))
    return [float(f"{index * step:.12g}") for index in range(first, last + 1)]


def _from_zero(values: Sequence[float]) -> Scale:
    most = max(values, default=0) or 1
    least = min(*values, 0) if values else 0
    are_counts = most > 1 and all(float(value).is_integer() for value in values)
    step = _round_step(most - least, 1 if are_counts else 0)
    low = math.floor(least / step) * step
    high = math.ceil(round(most / step, 9)) * step
    return Scale(low, high, _multiples(step, low, high))


def _logarithmic(values: Sequence[float]) -> Scale:
    low = min(values) / _LOG_MARGIN
    high = max(values) * _LOG_MARGIN
    powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
    for steps in _LOG_STEPS:
        numbers = [float(f"{step}e{power}") for power in powers for step in steps]
        ticks = [number for number in numbers if low <= number <= high]
        if len(ticks) <= _MOST_TICKS:
            break
    return Scale(low, high, ticks[:: math.ceil(len(ticks) / _MOST_TICKS)], logarithmic=True)


def scale_of(axis: Axis, values: Sequence[float]) -> Scale:
    """An axis is logarithmic only where its values lie over a factor of two apart."""
    if axis.span:
        low, high = axis.span
        return Scale(low, high, _multiples(_round_step(high - low, 0), low, high))
    positive = [value for value in values if value > 0]
    if axis.logarithmic and positive and max(positive) >= 2 * min(positive):
        return _logarithmic(positive)
    return _from_zero(values)


def tick_label(axis: Axis, value: float) -> str:
    if axis.percent:
        return f"{100 * value:.6g}%"
    for size, suffix in ((1e9, "bn"), (1e6, "M")):
        if abs(value) >= size:
            return f"{value / size:,.6g}{suffix}"
    return f"{value / 1000:.6g}k" if abs(value) >= 10_000 else f"{value:,.6g}"
