"""Trying a warm fleet on one window of traffic.

A hit share belongs to a fleet's size, so a window with too many requests is shortened sooner than the fleet is. Its
eventful stretch is played as it is. The calm around that is played in a fraction of its time at the same rates, and
each of its requests stands for several.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tokenplan.simulator.fleet.pooling import Replications
from tokenplan.simulator.fleet.trial import PAD_S, PEAK_ABOVE, WindowTrial
from tokenplan.simulator.kernel.simulation import Simulated
from tokenplan.simulator.replica.tally import Play, Slots
from tokenplan.simulator.traffic.curve import Curve

_LEAST_CALM_S = 300.0
_BEFORE_PEAK_S = 60.0  # requests that arrived so long before a peak may still be in flight

Span = tuple[float, float]  # from when, and until when


def peak_span(window: Curve, settling_s: float) -> Span:
    """Returns the stretch in which a window's peaks are felt. It is empty if there are none."""
    high = np.flatnonzero(window.rates > PEAK_ABOVE * window.mean_rate)
    if not len(high):
        return 0, 0
    start_s = max(float(window.edges_s[high[0]]) - _BEFORE_PEAK_S, 0)
    return start_s, min(float(window.edges_s[high[-1] + 1]) + settling_s, window.duration_s)


@dataclass(frozen=True)
class Condensed:
    """A window whose calm is played `weight` times as briefly."""

    curve: Curve
    eventful: Span  # in that curve
    weight: int

    @classmethod
    def of_window(cls, window: Curve, eventful: Span, calm_requests: float) -> "Condensed":
        start_s, end_s = eventful
        calm_s = window.duration_s - (end_s - start_s)
        weight = max(math.floor(calm_s / max(calm_requests / window.mean_rate, _LEAST_CALM_S)), 1)
        if weight == 1:
            return cls(window, eventful, 1)
        edges_s = np.union1d(window.edges_s, eventful)
        eventful_s = np.clip(edges_s, start_s, end_s) - start_s
        curve = Curve(eventful_s + (edges_s - eventful_s) / weight, window.rates_at(edges_s[:-1]))
        return cls(curve, (start_s / weight, start_s / weight + end_s - start_s), weight)

    def weighted(self, play: Play) -> Play:
        """Returns the same run of the padded curve, with each request of the calm as often as it counts."""
        start_ns, end_ns = (PAD_S + np.array(self.eventful)) * 1e9

        def play_weighted(stall_s: float) -> Iterator[Simulated]:
            for batch in play(stall_s):
                yield batch
                arrivals_ns = batch.column("arrival_ns")
                calm = batch[(arrivals_ns < start_ns) | (arrivals_ns >= end_ns)]
                for _ in range(self.weight - 1):
                    yield calm

        return play_weighted if self.weight > 1 else play


@dataclass(frozen=True)
class WarmTrial(WindowTrial):
    """A warm-up costs more than a peak does, so no peak is replicated by itself."""

    condensed: Condensed
    opening_rate: float  # of the traffic before the window
    skipped_s: float = 0  # at its start, which is not judged

    @cached_property
    def padded(self) -> Curve:
        curve = self.condensed.curve.padded(PAD_S, PAD_S)
        return Curve(curve.edges_s, np.append(self.opening_rate, curve.rates[1:]))

    @cached_property
    def whole(self) -> Replications:
        judged = Slots(PAD_S + self.skipped_s, self.condensed.curve.duration_s - self.skipped_s)
        return Replications(
            play=lambda number: self.condensed.weighted(self.play(self.padded, number)),
            window=judged,
            requests=self.window.requests,
        )

    @cached_property
    def peak(self) -> None:
        return None
