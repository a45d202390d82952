"""Load shapes: when users start, or when requests arrive. Small values that the workers are sent."""

import math
import random
from collections.abc import Iterator

import msgspec


class Users(msgspec.Struct, frozen=True, tag=True):
    """A closed loop: each user starts at its time, and sends its next request when its last has ended."""

    starts_s: list[float]

    def times_s(self) -> Iterator[float]:
        return iter(self.starts_s)


class Arrivals(msgspec.Struct, frozen=True, tag=True):
    """An open loop, with gamma gaps: constant at a `gap_cv` of 0, and Poisson at 1.

    The rate runs in a straight line from `first_rate` to `rate` over `ramp_s`, and then stays.
    """

    rate: float
    gap_cv: float
    seed: int
    first_rate: float = 0
    ramp_s: float = 0

    def _moment_s(self, expected: float) -> float:
        """Returns when this many requests are expected to have come."""
        in_ramp = (self.first_rate + self.rate) / 2 * self.ramp_s
        if expected >= in_ramp:
            return self.ramp_s + (expected - in_ramp) / self.rate
        slope = (self.rate - self.first_rate) / self.ramp_s
        return 2 * expected / (self.first_rate + math.sqrt(self.first_rate**2 + 2 * slope * expected))

    def times_s(self) -> Iterator[float]:
        rng = random.Random(self.seed)
        expected = 0.0
        variance = self.gap_cv**2
        while True:
            yield self._moment_s(expected)
            if variance > 1e-6:
                expected += rng.gammavariate(1 / variance, variance)
            else:
                expected += 1


class TraceReplay(msgspec.Struct, frozen=True, tag=True):
    """An open loop at given times."""

    arrivals_s: list[float]

    def times_s(self) -> Iterator[float]:
        return iter(self.arrivals_s)


Shape = Users | Arrivals | TraceReplay
