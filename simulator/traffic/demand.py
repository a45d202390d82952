"""From a traffic forecast to the request rate over its period, and the windows in it that size a fleet."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.optimize import brentq

from tokenplan.scenarios.errors import InputError
from tokenplan.scenarios.units import DAY_S, HOUR_S
from tokenplan.scenarios.workload.traffic import SHAPES, Traffic
from tokenplan.simulator.kernel.arrays import Floats
from tokenplan.simulator.traffic.curve import Curve

_MOST_EXPONENT = 200.0
_STEP_S = 120.0
_MEAN_WITHIN = 0.005
_LONGEST_REPEATED_S = 35 * DAY_S


def _smooth(day: Floats, weekend: float | None) -> Curve:
    """Straight lines between the middles of the hours, with the day's busiest hour level throughout."""
    days = [1.0] if weekend is None else [1.0] * 5 + [weekend] * 2
    knots = [
        ((24 * number + hour + offset) * HOUR_S, scale * rate)
        for number, scale in enumerate(days)
        for hour, rate in enumerate(day.tolist())
        for offset in ((1e-6, 1 - 1e-6) if rate == day.max() else (0.5,))
    ]
    edges_s = np.arange(0, len(days) * DAY_S + 1, _STEP_S)
    times_s, rates = np.array(knots).T
    return Curve(edges_s, np.interp(edges_s[1:] - _STEP_S / 2, times_s, rates, period=edges_s[-1]))


def _named(traffic: Traffic) -> Curve:
    """Raised to the power that gives the asked peak."""
    assert isinstance(traffic.shape, str)
    day = np.array(SHAPES[traffic.shape], dtype=np.float64) / max(SHAPES[traffic.shape])
    if (asked := traffic.peak_to_mean) is None or traffic.shape == "flat":
        return _smooth(day, traffic.weekend)

    def peak(exponent: float) -> float:
        curve = _smooth(day**exponent, traffic.weekend)
        return float(curve.rates.max()) / curve.mean_rate

    least, most = peak(0), peak(_MOST_EXPONENT)
    if not least - 1e-9 <= asked <= most:
        raise InputError(f"traffic.peak_to_mean: this shape can peak from {least:.2f} to {most:.1f}, not {asked:g}")
    exponent = brentq(lambda exponent: peak(exponent) - asked, 0, _MOST_EXPONENT) if asked > least else 0
    return _smooth(day**exponent, traffic.weekend)


@dataclass(frozen=True)
class Demand:
    traffic: Traffic
    shape: Curve  # between bursts
    mean_rate: float  # bursts included

    @classmethod
    def of(cls, traffic: Traffic) -> "Demand":
        series = traffic.series
        shape = _named(traffic) if series is None else Curve(series.edges_s, series.rates, series.mix)
        multiplier = traffic.bursts.mean_multiplier if traffic.bursts else 1
        mean_rate = traffic.mean_rate or shape.mean_rate * multiplier
        return cls(traffic, shape.times(mean_rate / multiplier / shape.mean_rate), mean_rate)

    def times(self, factor: float) -> "Demand":
        return replace(self, shape=self.shape.times(factor), mean_rate=self.mean_rate * factor)

    @cached_property
    def period(self) -> Curve:
        """What is taken to repeat all month: the shape, as often as it takes to hold a burst, with its bursts."""
        bursts, shape_s = self.traffic.bursts, self.shape.duration_s
        laps = math.ceil(min(bursts.every_s, _LONGEST_REPEATED_S) / shape_s) if bursts else 1
        shape = self.shape.part(0, laps * shape_s)
        on_peak = shape.with_bursts(bursts)
        if bursts is None or abs(on_peak.mean_rate / self.mean_rate - 1) < _MEAN_WITHIN:
            return on_peak
        # Long bursts that always fell on the peak would add traffic, so they go where they bring their mean share.
        phases_s = np.linspace(0, min(bursts.every_s, shape.duration_s), 96, endpoint=False).tolist()
        curves = (shape.with_bursts(bursts, at_s) for at_s in phases_s)
        return min(curves, key=lambda curve: abs(curve.mean_rate - self.mean_rate))

    def busiest_windows(self, window_s: float) -> list[Curve]:
        """The window with the most requests, and the one around the highest rate if that lies outside it."""
        shape = self.shape
        window_s = min(window_s, shape.duration_s)
        windows = [shape.part(shape.busiest(window_s)[0], window_s)]
        if windows[0].rates.max() < shape.rates.max():
            peak_s = shape.edges_s[shape.rates.argmax() : shape.rates.argmax() + 2].mean()
            windows.append(shape.part(float(np.clip(peak_s - window_s / 2, 0, shape.duration_s - window_s)), window_s))
        return [window.with_bursts(self.traffic.bursts) for window in windows]

    def busiest_rate(self, length_s: float, window_s: float) -> float:
        """The mean rate of the busiest stretch of this length that sizing sees."""
        return max(window.busiest(length_s)[1] for window in self.busiest_windows(max(window_s, length_s)))

    @property
    def peak_s(self) -> float:
        """When the busiest ten minutes begin."""
        return self.shape.busiest(600)[0]

    @property
    def warnings(self) -> list[str]:
        if (series := self.traffic.series) is None:
            return self.traffic.warnings
        warnings, shape = list(series.notes), "The shape's file" if self.traffic.file else "The shape"
        if series.step_s > 60 and self.traffic.bursts is None:
            warnings.append(
                f"{shape} is too coarse to show bursts shorter than {series.step_s / 60:,.0f} minutes; "
                "state traffic.bursts."
            )
        if self.shape.duration_s < 23 * HOUR_S:
            warnings.append(
                f"{shape} spans {self.shape.duration_s / HOUR_S:.1f} h and is taken to repeat all month, "
                "so no quiet nights or daily peaks are priced."
            )
        return warnings
