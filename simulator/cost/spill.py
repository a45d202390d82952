"""What a fleet sends on to a per-token API, at its peaks and in its failures.

The router gives each replica no more requests at once than were within the SLA, and turns the rest away. So the fleet
is Erlang's loss system, whose losses depend on the length of requests only through its mean.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import gammaincc, gammaln

from tokenplan.simulator.kernel.arrays import Floats
from tokenplan.simulator.traffic.curve import Curve

_LEVELS = 48


def erlang_b(servers: Floats, load: Floats) -> Floats:
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        exact = np.exp(servers * np.log(load) - load - gammaln(servers + 1)) / gammaincc(servers + 1, load)
    fluid = np.clip(1 - servers / load, 0, 1)  # the limit, for where the terms above are too small for a float
    return np.asarray(np.where(gammaincc(servers + 1, load) > 1e-250, exact, fluid), np.float64)


@dataclass(frozen=True, eq=False)
class Spill:
    loads: Floats  # offered, in replicas at their limit
    shares: Floats  # of the requests, at each load
    concurrency: int  # of one replica

    @classmethod
    def of(cls, period: Curve, limit_rate: float, concurrency: int) -> "Spill":
        requests = np.diff(period.totals)
        levels = (period.rates / period.rates.max() * (_LEVELS - 1)).astype(int)
        counts, sums = np.bincount(levels, requests), np.bincount(levels, requests * period.rates)
        return cls(sums[counts > 0] / counts[counts > 0] / limit_rate, counts[counts > 0] / counts.sum(), concurrency)

    def share(self, replicas: Floats, demand: Floats) -> Floats:
        """For each pair of a number of live replicas and a multiple of the demand."""
        load = np.asarray(demand)[..., None] * self.loads * self.concurrency
        return np.asarray(erlang_b(np.asarray(replicas)[..., None] * self.concurrency, load) @ self.shares)
