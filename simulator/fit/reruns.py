"""One load through the kernel, with as little as possible around it.

A fit runs each of its loads thousands of times, and the kernel serves a small one in a tenth of a millisecond. So
this gives the latencies of `simulation.open_loop` and `closed_loop`, but offers all requests at once and reads only
three of their fields. One replica has no timeout and no queue limit, so no request fails.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from tokenplan.scenarios.profile import Engine
from tokenplan.scenarios.sla import Metric
from tokenplan.scenarios.traces.trace import Lengths
from tokenplan.simulator.kernel.arrays import Floats, Integers
from tokenplan.simulator.kernel.cluster import Cluster


@dataclass(slots=True)
class TokenTimes:
    """When each request arrived, and got its first and its last token."""

    arrival_ns: Integers
    first_ns: Integers
    last_ns: Integers
    later_tokens: Floats  # after the first, but at least one

    def latencies_s(self, metric: Metric) -> Floats:
        """Returns each request's TTFT, TPOT or E2E. An answer of one token has a TPOT of zero."""
        if metric == "ttft":
            return (self.first_ns - self.arrival_ns) / 1e9
        if metric == "tpot":
            return (self.last_ns - self.first_ns) / self.later_tokens / 1e9
        return (self.last_ns - self.arrival_ns) / 1e9


@dataclass(frozen=True, eq=False)
class Rerun:
    starts_s: Floats  # of each request; in a closed loop, of each user's first
    lengths: Lengths
    is_closed_loop: bool
    rows: Integers | None = None  # the requests whose times are wanted, if not all

    @cached_property
    def _output_tokens(self) -> Integers:
        return self.lengths.output_tokens if self.rows is None else self.lengths.output_tokens[self.rows]

    @cached_property
    def _later_tokens(self) -> Floats:
        return np.maximum(self._output_tokens - 1, 1).astype(np.float64)

    @cached_property
    def has_tpot(self) -> NDArray[np.bool_]:
        return self._output_tokens > 1

    def on(self, engine: Engine) -> TokenTimes:
        """Serves the load on an empty replica, and returns the times in order of arrival."""
        cluster = Cluster(engine, 1)
        if self.is_closed_loop:
            cluster.start_users(self.starts_s)
            cluster.offer(None, self.lengths)
            cluster.run_users()
        else:
            cluster.offer(self.starts_s, self.lengths)
        cluster.drain()
        ended = cluster.take()
        places = ended["number"].argsort(kind="stable")
        if self.rows is not None:
            places = places[self.rows]
        return TokenTimes(
            ended["arrival_ns"][places], ended["first_ns"][places], ended["last_ns"][places], self._later_tokens
        )
