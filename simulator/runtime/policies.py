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
        """Loaded, on top of those held, to serve at once when more are wanted."""

    def __call__(self, now_s: float, in_flight: int, arrived: int) -> Wanted:
        """Asked every `SYNC_S`. `arrived` counts from the start."""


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
    """Replicas are started early enough to be ready on time."""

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
        ahead_s = math.ceil(self.cold_start_s / SYNC_S) * SYNC_S
        steps = range(self._step_at(now_s), self._step_at(now_s + ahead_s) + 1)
        coming = [self.replicas[step % len(self.replicas)] for step in steps]
        return Wanted(coming[0], max(coming))


class HorizontalScaler:
    """The algorithm of a HorizontalPodAutoscaler on an external metric with an average value as its target.

    Its source is https://kubernetes.io/docs/concepts/workloads/autoscaling/horizontal-pod-autoscale/.
    """

    def __init__(self, settings: Autoscaler, replicas: int, share: float = 1) -> None:
        """`share` is the part of a larger fleet that this one stands for."""
        assert settings.target
        assert settings.max
        self._settings, self._target, self._most = settings, settings.target, settings.max
        self._replicas, self._arrived = min(max(replicas, settings.min), self._most), 0
        self._averaged = max(round(settings.average_over_s / SYNC_S), 1)
        self._samples: deque[float] = deque(maxlen=self._averaged + math.ceil(settings.metric_delay_s / SYNC_S))
        self._up, self._down = (
            deque([self._replicas], maxlen=max(math.ceil(window_s / SYNC_S), 1))
            for window_s in (settings.up_stabilization_s, settings.down_stabilization_s)
        )
        self._least_rise = math.ceil(4 * share)
        self.first = Wanted(self._replicas, self._replicas)
        self.most_held, self.standbys = self._most, settings.warm_standbys

    def _recommendation(self) -> int:
        if len(self._samples) < (self._samples.maxlen or 0):
            return self._replicas
        needed = sum(islice(self._samples, self._averaged)) / self._averaged / self._target
        return self._replicas if abs(needed / self._replicas - 1) <= self._settings.tolerance else math.ceil(needed)

    def __call__(self, now_s: float, in_flight: int, arrived: int) -> Wanted:
        self._samples.append((arrived - self._arrived) / SYNC_S if self._settings.counts_rate else in_flight)
        self._arrived, recommended, now = arrived, self._recommendation(), self._replicas
        self._up.append(recommended)
        self._down.append(recommended)
        stabilized = min(max(now, min(self._up)), max(self._down))
        # In one period it adds at most four replicas or doubles, whichever is more.
        self._replicas = max(min(stabilized, max(now + self._least_rise, 2 * now), self._most), self._settings.min)
        return Wanted(self._replicas, self._replicas)
