"""What a fleet sends on to a per-token API, at its peaks and in its failures.

The router gives each replica no more requests at once than were within the SLA, and turns the rest away. So the fleet
is Erlang's loss system, whose losses depend on the length of requests only through its mean.
"""

from dataclasses import dataclass

import numpy as np

from tokenplan.simulator.kernel.arrays import Floats
from tokenplan.simulator.traffic.curve import Curve

_LEVELS = 48  # of the arrival rate


def erlang_b(servers: Floats, load: Floats) -> Floats:
    """Returns the share of requests that find every server busy."""
    # SciPy takes longer to load than a whole plan takes to price, and only an overflow needs it.
    from scipy.special import gammaincc, gammaln

    chance_of_at_most = gammaincc(servers + 1, load)  # so many requests in flight, if there were no limit
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        chance_of_exactly = np.exp(servers * np.log(load) - load - gammaln(servers + 1))
        exact = chance_of_exactly / chance_of_at_most
    fluid = np.clip(1 - servers / load, 0, 1)  # the limit, for where the terms above are too small for a float
    return np.asarray(np.where(chance_of_at_most > 1e-250, exact, fluid), np.float64)


@dataclass(frozen=True, eq=False)
class Spill:
    """The loads that a fleet is offered over a period of its traffic."""

    loads: Floats  # offered, in replicas at their limit
    shares: Floats  # of the requests, at each load
    concurrency: int  # of one replica

    @classmethod
    def over_period(cls, period: Curve, limit_rate: float, concurrency: int) -> "Spill":
        requests = np.diff(period.totals)
        levels = (period.rates / period.rates.max() * (_LEVELS - 1)).astype(int)
        requests_by_level = np.bincount(levels, requests)
        rate_sums = np.bincount(levels, requests * period.rates)
        occurs = requests_by_level > 0
        mean_rates = rate_sums[occurs] / requests_by_level[occurs]
        return cls(mean_rates / limit_rate, requests_by_level[occurs] / requests_by_level.sum(), concurrency)

    def share(self, replicas: Floats, demand: Floats) -> Floats:
        """Returns the share turned away, for each pair of a number of live replicas and a multiple of the demand."""
        slots = np.asarray(replicas)[..., None] * self.concurrency
        load = np.asarray(demand)[..., None] * self.loads * self.concurrency
        return np.asarray(erlang_b(slots, load) @ self.shares)
