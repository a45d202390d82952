"""How many replicas a fleet holds as time goes by: those that serve, start or drain, without spares and standbys."""

import math
from dataclasses import dataclass

import numpy as np

from tokenplan.scenarios.units import HOUR_S
from tokenplan.simulator.kernel.arrays import Floats, Integers


@dataclass(frozen=True, eq=False)
class Tenure:
    """How long a fleet held each number of replicas, over a period."""

    seconds: Floats  # at each number of replicas
    falls: Floats  # how often it dropped below each number
    hourly: Floats  # the mean number in each hour

    @classmethod
    def fixed(cls, replicas: int) -> "Tenure":
        seconds = np.zeros(replicas + 1)
        seconds[replicas] = HOUR_S
        return cls(seconds, falls=np.zeros(replicas + 1), hourly=np.array([float(replicas)]))

    @property
    def peak(self) -> int:
        return int(np.flatnonzero(self.seconds)[-1])

    @property
    def mean(self) -> float:
        return round(float(np.average(np.arange(len(self.seconds)), weights=self.seconds)), 9)


@dataclass(frozen=True, eq=False)
class Timeline:
    """The moments at which a fleet's size changed, and what it held from each on."""

    times_s: Floats
    held: Integers

    def tenure(self, start_s: float, end_s: float) -> Tenure:
        edges_s = np.clip(np.append(self.times_s, np.inf), start_s, end_s)
        seconds = np.asarray(np.bincount(self.held, np.diff(edges_s)), np.float64)
        hours = max(math.floor((end_s - start_s) / HOUR_S + 0.5), 1)
        hour_edges_s = np.linspace(start_s, end_s, hours + 1)
        replica_seconds = np.interp(hour_edges_s, edges_s, np.append(0, np.cumsum(self.held * np.diff(edges_s))))
        hourly = np.diff(replica_seconds) / np.diff(hour_edges_s)
        return Tenure(seconds, self._falls(start_s, end_s, len(seconds)), hourly)

    def _falls(self, start_s: float, end_s: float, sizes: int) -> Floats:
        """A drop counts for every number above where it ends, up to where it began."""
        changes_s = self.times_s[1:]
        drops = np.flatnonzero((np.diff(self.held) < 0) & (changes_s > start_s) & (changes_s <= end_s))
        count_from = np.bincount(self.held[drops + 1] + 1, minlength=sizes + 1)
        count_until = np.bincount(self.held[drops] + 1, minlength=sizes + 1)
        return np.cumsum(count_from - count_until)[:-1].astype(np.float64)
