"""From a traffic forecast to the request rate over its period, and the windows in it that size a fleet."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from tokenplan.scenarios.errors import InputError
from tokenplan.scenarios.units import DAY_S, HOUR_S
from tokenplan.scenarios.workload.traffic import SHAPES, Traffic
from tokenplan.simulator.kernel.arrays import Floats
from tokenplan.simulator.traffic.curve import Curve

_MOST_EXPONENT = 200.0
_EXPONENT_WITHIN = 1e-11
_STEP_S = 120.0
_MEAN_WITHIN = 0.005
_LONGEST_REPEATED_S = 35 * DAY_S
_BURST_PHASES = 96
_PEAK_LENGTH_S = 600


def _smooth(day: Floats, weekend: float | None) -> Curve:
    """Joins the middles of the day's hours by straight lines, but keeps its busiest hour level throughout.

    The result is a day long, or a week if `weekend` gives the last two days a scale of their own.
    """
    day_scales = [1.0] if weekend is None else [1.0] * 5 + [weekend] * 2
    highest = day.max()
    times_s = []
    rates = []
    for day_number, scale in enumerate(day_scales):
        for hour, rate in enumerate(day.tolist()):
            offsets = (1e-6, 1 - 1e-6) if rate == highest else (0.5,)
            for offset in offsets:
                times_s.append((24 * day_number + hour + offset) * HOUR_S)
                rates.append(scale * rate)
    edges_s = np.arange(0, len(day_scales) * DAY_S + 1, _STEP_S)
    return Curve(edges_s, np.interp(edges_s[1:] - _STEP_S / 2, times_s, rates, period=edges_s[-1]))


def _exponent_for(peak_to_mean: Callable[[float], float], asked: float) -> float:
    """Bisects by hand, since every plan comes here and scipy.optimize is slow to import."""
    low = 0.0
    high = _MOST_EXPONENT
    while high - low > _EXPONENT_WITHIN:
        middle = (low + high) / 2
        if peak_to_mean(middle) < asked:
            low = middle
        else:
            high = middle
    return low


def _named_shape(traffic: Traffic) -> Curve:
    """Returns the shape that the traffic names, raised to the power that gives its `peak_to_mean`."""
    assert isinstance(traffic.shape, str)
    day = np.array(SHAPES[traffic.shape], dtype=np.float64) / max(SHAPES[traffic.shape])
    asked = traffic.peak_to_mean
    if asked is None or traffic.shape == "flat":
        return _smooth(day, traffic.weekend)

    def peak_to_mean(exponent: float) -> float:
        curve = _smooth(day**exponent, traffic.weekend)
        return float(curve.rates.max()) / curve.mean_rate

    least = peak_to_mean(0)
    most = peak_to_mean(_MOST_EXPONENT)
    if not least - 1e-9 <= asked <= most:
        raise InputError(
            f"traffic.peak_to_mean: this shape can peak from {least:.2f} to {most:.1f} times its mean, not {asked:g}; "
            "choose a value in that range, or another shape"
        )
    exponent = _exponent_for(peak_to_mean, asked)
    return _smooth(day**exponent, traffic.weekend)


@dataclass(frozen=True)
class Demand:
    """A traffic forecast, worked out as a rate over time."""

    traffic: Traffic
    shape: Curve  # between bursts
    mean_rate: float  # bursts included

    @classmethod
    def from_traffic(cls, traffic: Traffic) -> "Demand":
        series = traffic.series
        shape = _named_shape(traffic) if series is None else Curve(series.edges_s, series.rates, series.mix)
        multiplier = traffic.bursts.mean_multiplier if traffic.bursts else 1
        mean_rate = traffic.mean_rate or shape.mean_rate * multiplier
        return cls(traffic, shape.times(mean_rate / multiplier / shape.mean_rate), mean_rate)

    def times(self, factor: float) -> "Demand":
        return replace(self, shape=self.shape.times(factor), mean_rate=self.mean_rate * factor)

    @cached_property
    def period(self) -> Curve:
        """Returns what is taken to repeat all month: the shape, as often as it takes to hold a burst, with bursts."""
        bursts = self.traffic.bursts
        shape_s = self.shape.duration_s
        laps = math.ceil(min(bursts.every_s, _LONGEST_REPEATED_S) / shape_s) if bursts else 1
        shape = self.shape.part(0, laps * shape_s)
        on_peak = shape.with_bursts(bursts)
        if bursts is None or abs(on_peak.mean_rate / self.mean_rate - 1) < _MEAN_WITHIN:
            return on_peak
        # Long bursts that always fell on the peak would add traffic, so they go where they bring their mean share.
        phases_s = np.linspace(0, min(bursts.every_s, shape.duration_s), _BURST_PHASES, endpoint=False).tolist()
        curves = (shape.with_bursts(bursts, at_s) for at_s in phases_s)
        return min(curves, key=lambda curve: abs(curve.mean_rate - self.mean_rate))

    def busiest_windows(self, window_s: float) -> list[Curve]:
        """Returns the window with the most requests, and the one around the highest rate if that lies outside it."""
        shape = self.shape
        window_s = min(window_s, shape.duration_s)
        busiest_start_s, _ = shape.busiest(window_s)
        windows = [shape.part(busiest_start_s, window_s)]
        if windows[0].rates.max() < shape.rates.max():
            highest = shape.rates.argmax()
            peak_s = shape.edges_s[highest : highest + 2].mean()
            start_s = float(np.clip(peak_s - window_s / 2, 0, shape.duration_s - window_s))
            windows.append(shape.part(start_s, window_s))
        return [window.with_bursts(self.traffic.bursts) for window in windows]

    def busiest_rate(self, length_s: float, window_s: float) -> float:
        """Returns the mean rate of the busiest stretch of this length that sizing sees."""
        return max(window.busiest(length_s)[1] for window in self.busiest_windows(max(window_s, length_s)))

    @property
    def peak_s(self) -> float:
        """Returns when the busiest ten minutes begin."""
        start_s, _ = self.shape.busiest(_PEAK_LENGTH_S)
        return start_s

    @property
    def warnings(self) -> list[str]:
        series = self.traffic.series
        if series is None:
            return self.traffic.warnings
        warnings = list(series.notes)
        subject = "The traffic file" if self.traffic.file else "The traffic shape"
        if series.step_s > 60 and self.traffic.bursts is None:
            warnings.append(
                f"{subject} is too coarse to show bursts shorter than {series.step_s / 60:,.0f} minutes; "
                "state traffic.bursts."
            )
        if self.shape.duration_s < 23 * HOUR_S:
            warnings.append(
                f"{subject} spans {self.shape.duration_s / HOUR_S:.1f} h and is assumed to repeat all month, "
                "so no quiet nights or daily peaks are priced."
            )
        return warnings
