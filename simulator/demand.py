"""From a traffic forecast to request rates over time, its busiest windows, and arrivals in them."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.optimize import brentq

from tokenplan.scenarios.errors import InputError
from tokenplan.scenarios.traffic import SHAPES, Bursts, Traffic
from tokenplan.scenarios.units import HOUR_S
from tokenplan.simulator.simulation import Floats

# In a thinner slice of a trace, chance would pass for bursts.
_LEAST_PER_BIN = 100
_MOST_EXPONENT = 200.0


@dataclass(frozen=True, eq=False)
class Curve:
    """A request rate that is constant between edges. The first edge is zero."""

    edges_s: Floats
    rates: Floats

    @property
    def duration_s(self) -> float:
        return float(self.edges_s[-1])

    @property
    def totals(self) -> Floats:
        """Expected requests up to each edge."""
        return np.concatenate([[0], np.cumsum(self.rates * np.diff(self.edges_s))])

    @property
    def mean_rate(self) -> float:
        return float(self.totals[-1]) / self.duration_s

    def _rates_at(self, moments_s: Floats) -> Floats:
        return self.rates[np.clip(np.searchsorted(self.edges_s, moments_s, "right") - 1, 0, len(self.rates) - 1)]

    def part(self, start_s: float, length_s: float) -> "Curve":
        inner_s = self.edges_s[(self.edges_s > start_s) & (self.edges_s < start_s + length_s)]
        edges_s = np.concatenate([[start_s], inner_s, [start_s + length_s]])
        return Curve(edges_s - start_s, self._rates_at((edges_s[:-1] + edges_s[1:]) / 2))

    def busiest(self, length_s: float) -> tuple[float, float]:
        """The start and mean rate of the busiest stretch of this length, or of the whole if that is shorter."""
        length_s = min(length_s, self.duration_s)
        starts_s = np.clip(np.concatenate([self.edges_s, self.edges_s - length_s]), 0, self.duration_s - length_s)
        counts = np.interp(starts_s + length_s, self.edges_s, self.totals) - np.interp(
            starts_s, self.edges_s, self.totals
        )
        return float(starts_s[counts.argmax()]), float(counts.max()) / length_s

    def with_bursts(self, bursts: Bursts | None) -> "Curve":
        """Bursts at their spacing, and one of them on the highest rate: a rare burst may fall there too."""
        if bursts is None:
            return self
        first_s = self.busiest(bursts.length_s)[0] % bursts.every_s - bursts.every_s
        starts_s = np.arange(first_s, self.duration_s, bursts.every_s)
        edges_s = np.unique(
            np.clip(np.concatenate([self.edges_s, starts_s, starts_s + bursts.length_s]), 0, self.duration_s)
        )
        middles_s = (edges_s[:-1] + edges_s[1:]) / 2
        bursting = (middles_s - first_s) % bursts.every_s < bursts.length_s
        return Curve(edges_s, self._rates_at(middles_s) * np.where(bursting, bursts.height, 1))

    def padded(self, before_s: float, after_s: float) -> "Curve":
        """With the mean rate before and after, so that a burst at either end is not drawn out."""
        edges_s = np.concatenate([[0], self.edges_s + before_s, [before_s + self.duration_s + after_s]])
        return Curve(edges_s, np.concatenate([[self.mean_rate], self.rates, [self.mean_rate]]))

    def arrivals_s(self, share: float, gap_cv: float, rng: np.random.Generator) -> Floats:
        """Arrivals at `share` of the rate, with gamma gaps: a renewal process, stretched to follow the curve."""
        totals = self.totals * share
        count = math.ceil(totals[-1] + 8 * gap_cv * math.sqrt(totals[-1]) + 10 * gap_cv**2) + 2
        gaps = rng.gamma(gap_cv**-2, gap_cv**2, count) if gap_cv > 1e-3 else np.ones(count)
        points = np.cumsum(gaps)
        return np.asarray(np.interp(points[points < totals[-1]], totals, self.edges_s), dtype=np.float64)


def _day(name: str, peak_to_mean: float | None) -> Curve:
    """A named shape, raised to the power that gives the asked peak."""
    hours = np.array(SHAPES[name], dtype=np.float64) / max(SHAPES[name])
    if peak_to_mean is not None and name != "flat":
        if (most := 1 / (hours**_MOST_EXPONENT).mean()) < peak_to_mean:
            raise InputError(f"traffic.peak_to_mean: the shape {name} cannot peak above {most:.1f}")
        hours **= brentq(lambda exponent: 1 / (hours**exponent).mean() - peak_to_mean, 0, _MOST_EXPONENT)
    return Curve(np.linspace(0, len(hours) * HOUR_S, len(hours) + 1), hours)


def _binned(arrivals_s: Floats) -> Curve:
    """A trace's rate in each minute, or in longer slices if it is sparse. A last partial slice joins its neighbour."""
    duration_s = float(arrivals_s[-1])
    width_s = min(60 * math.ceil(_LEAST_PER_BIN * duration_s / 60 / len(arrivals_s)), duration_s)
    edges_s = np.append(np.arange(max(duration_s // width_s, 1)) * width_s, duration_s)
    return Curve(edges_s, np.histogram(arrivals_s, edges_s)[0] / np.diff(edges_s))


@dataclass(frozen=True)
class Demand:
    traffic: Traffic
    shape: Curve  # between bursts

    @classmethod
    def of(cls, traffic: Traffic) -> "Demand":
        arrivals_s = traffic.trace_arrivals_s
        shape = _day(traffic.shape, traffic.peak_to_mean) if arrivals_s is None else _binned(arrivals_s)
        between_bursts = traffic.mean_rate / (traffic.bursts.mean_multiplier if traffic.bursts else 1)
        return cls(traffic, Curve(shape.edges_s, shape.rates * between_bursts / shape.mean_rate))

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
    def warnings(self) -> list[str]:
        if self.traffic.trace_arrivals_s is None:
            return []
        warnings, width_s = [], float(self.shape.edges_s[1])
        if width_s > 60 and self.traffic.bursts is None:
            warnings.append(
                f"The shape's trace is too sparse to show bursts shorter than {width_s / 60:,.0f} minutes; "
                "state traffic.bursts."
            )
        if self.shape.duration_s < 23 * HOUR_S:
            warnings.append(
                f"The shape's trace spans {self.shape.duration_s / HOUR_S:.1f} h and is taken to repeat all month, "
                "so no quiet nights or daily peaks are priced."
            )
        return warnings
