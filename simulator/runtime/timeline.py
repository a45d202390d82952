"""How many replicas a fleet holds as time goes by: those that serve, start or drain, without spares and standbys."""

import math
from dataclasses import dataclass

import numpy as np

from tokenplan.scenarios.units import HOUR_S
from tokenplan.simulator.kernel.arrays import Floats, Integers


@dataclass(frozen=True, eq=False)
class Tenure:
    """Over a period."""

    seconds: Floats  # at each number of replicas
    falls: Floats  # how often it dropped below each number
    hourly: Floats  # the mean number

    @classmethod
    def fixed(cls, replicas: int) -> "Tenure":
        return cls(
            np.bincount([replicas], [HOUR_S]).astype(np.float64), np.zeros(replicas + 1), np.array([float(replicas)])
        )

    @property
    def peak(self) -> int:
        return int(np.flatnonzero(self.seconds)[-1])

    @property
    def mean(self) -> float:
        return round(float(np.average(np.arange(len(self.seconds)), weights=self.seconds)), 9)


@dataclass(frozen=True, eq=False)
class Timeline:
    times_s: Floats
    held: Integers

    def tenure(self, start_s: float, end_s: float) -> Tenure:
        edges_s = np.clip(np.append(self.times_s, np.inf), start_s, end_s)
        seconds = np.asarray(np.bincount(self.held, np.diff(edges_s)), np.float64)
        fell = np.flatnonzero((np.diff(self.held) < 0) & (self.times_s[1:] > start_s) & (self.times_s[1:] <= end_s))
        into, out_of = (np.bincount(self.held[rows] + 1, minlength=len(seconds) + 1) for rows in (fell + 1, fell))
        hours_s = np.linspace(start_s, end_s, max(math.floor((end_s - start_s) / HOUR_S + 0.5), 1) + 1)
        totals = np.interp(hours_s, edges_s, np.append(0, np.cumsum(self.held * np.diff(edges_s))))
        return Tenure(seconds, np.cumsum(into - out_of)[:-1].astype(np.float64), np.diff(totals) / np.diff(hours_s))
