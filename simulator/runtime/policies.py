"""How many replicas a fleet wants as time goes by: fixed, on a schedule, or as Kubernetes' autoscaler decides."""

import math
from bisect import bisect_right
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple, Protocol

from tokenplan.scenarios.study.fleet import Autoscaler

SYNC_S = 15  # the autoscaler's period in Kubernetes


class Wanted(NamedTuple):
    serving: int
    held: int  # with those started ahead of need


class Policy(Protocol):
    @property
    def first(self) -> Wanted: ...

    @property
    def most_held(self) -> int: ...

    @property
    def standbys(self) -> int:
        """Returns how many stay loaded on top of those held, to serve at once when more are wanted."""

    def __call__(self, now_s: float, in_flight: int, arrived: int) -> Wanted:
        """Returns what it wants, when asked every `SYNC_S`. `arrived` counts from the start."""


@dataclass(frozen=True)
class Fixed:
    most_held: int
    standbys: int = 0

    @property
    def first(self) -> Wanted:
        return Wanted(self.most_held, self.most_held)

    def __call__(self, now_s: float, in_flight: int, arrived: int) -> Wanted:
        return self.first


@dataclass(frozen=True)
class Schedule:
    """A number of replicas for each step of a period. They are started early enough to be ready on time."""

    starts_s: Sequence[float]
    replicas: Sequence[int]
    period_s: float
    cold_start_s: float
    offset_s: float = 0  # how far into the period the run begins
    standbys: int = 0

    @property
    def first(self) -> Wanted:
        return self(0, 0, 0)

    @property
    def most_held(self) -> int:
        return max(self.replicas)

    def _step_at(self, time_s: float) -> int:
        laps, within_s = divmod(time_s + self.offset_s, self.period_s)
        return int(laps) * len(self.starts_s) + bisect_right(self.starts_s, within_s) - 1

    def __call__(self, now_s: float, in_flight: int, arrived: int) -> Wanted:
        ahead_s = _syncs_in(self.cold_start_s) * SYNC_S
        steps = range(self._step_at(now_s), self._step_at(now_s + ahead_s) + 1)
        coming = [self.replicas[step % len(self.replicas)] for step in steps]
        return Wanted(coming[0], max(coming))


def _syncs_in(time_s: float) -> int:
    return math.ceil(time_s / SYNC_S)


class HorizontalScaler:
    """The algorithm of a HorizontalPodAutoscaler on an external metric with an average value as its target.

    Its source is https://kubernetes.io/docs/concepts/workloads/autoscaling/horizontal-pod-autoscale/.
    """

    def __init__(self, settings: Autoscaler, replicas: int, share: float = 1) -> None:
        """`share` is the part of a larger fleet that this one stands for."""
        assert settings.target
        assert settings.max
        self._settings = settings
        self._target = settings.target
        self.most_held = settings.max
        self.standbys = settings.warm_standbys
        self._replicas = min(max(replicas, settings.min), self.most_held)
        self.first = Wanted(self._replicas, self._replicas)
        self._least_rise = math.ceil(4 * share)
        self._arrived = 0
        # The metric is the mean of the oldest samples. The newer ones have not reached the autoscaler yet.
        self._averaged = max(round(settings.average_over_s / SYNC_S), 1)
        self._samples: deque[float] = deque(maxlen=self._averaged + _syncs_in(settings.metric_delay_s))
        self._up_wishes = deque([self._replicas], maxlen=max(_syncs_in(settings.up_stabilization_s), 1))
        self._down_wishes = deque([self._replicas], maxlen=max(_syncs_in(settings.down_stabilization_s), 1))

    def _wish(self) -> int:
        if len(self._samples) != self._samples.maxlen:
            return self._replicas
        needed = sum(islice(self._samples, self._averaged)) / self._averaged / self._target
        if abs(needed / self._replicas - 1) <= self._settings.tolerance:
            return self._replicas
        return math.ceil(needed)

    def __call__(self, now_s: float, in_flight: int, arrived: int) -> Wanted:
        if self._settings.counts_rate:
            self._samples.append((arrived - self._arrived) / SYNC_S)
        else:
            self._samples.append(in_flight)
        self._arrived = arrived
        wish = self._wish()
        self._up_wishes.append(wish)
        self._down_wishes.append(wish)
        stabilized = min(max(self._replicas, min(self._up_wishes)), max(self._down_wishes))
        # In one period it adds at most four replicas or doubles, whichever is more.
        within_reach = max(self._replicas + self._least_rise, 2 * self._replicas)
        self._replicas = max(min(stabilized, within_reach, self.most_held), self._settings.min)
        return Wanted(self._replicas, self._replicas)
