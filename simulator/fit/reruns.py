"""One load through the kernel again and again, with as little as possible around it.

A fit runs each of its loads thousands of times. The kernel serves a small one in a tenth of a millisecond, and setting
up a cluster for it takes longer than that. So this gives the latencies of `simulation.open_loop` and `closed_loop`,
but offers the load once, rewinds the cluster for each run, and reads only three fields of the requests. One replica
has no timeout and no queue limit, so no request fails.
"""

from dataclasses import dataclass
from operator import attrgetter

import numpy as np

from tokenplan.scenarios.profile import COSTS, NOISE_UNIT, Engine
from tokenplan.scenarios.sla import Metric
from tokenplan.scenarios.traces.trace import Lengths
from tokenplan.simulator.kernel.arrays import Floats, Integers
from tokenplan.simulator.kernel.cluster import Cluster
from tokenplan.simulator.kernel.state import SETUP, Records

# The fields of an engine that the kernel's setup holds as they are. Any other change needs a new cluster.
_TUNABLE = (
    *(cost.removesuffix("_s") + "_ps" for cost in COSTS),
    "half_at_tokens",
    "ingress_ns",
    "max_batch",
    "token_budget",
    "kv_tokens",
)
_tunables_of = attrgetter(*_TUNABLE)


def _place_in_setup(name: str) -> int:
    """The setup is a row of 64-bit scalars, and then tables: the noise, which no run changes, and the unused gaps."""
    assert SETUP.fields
    return int(SETUP.fields[name][1]) // 8


_TUNABLE_PLACES = np.array([_place_in_setup(name) for name in _TUNABLE])


class _RewindingCluster(Cluster):
    """One replica with a whole load on offer, which can be put back to before it served any of it."""

    def __init__(self, engine: Engine, starts_s: Floats, lengths: Lengths, is_closed_loop: bool) -> None:
        super().__init__(engine, 1)
        self._lengths = lengths
        self._is_closed_loop = is_closed_loop
        self._least_noise = int(self._setup["noise"].min())
        self.offer(None if is_closed_loop else starts_s, lengths)

        state = self._state
        self._scalars = state.setup.view(np.int64)[: _place_in_setup("noise")]
        changing = [self._scalars, state.engines.view(np.int64), state.loads, state.stale_ns]
        if is_closed_loop:
            self.start_users(starts_s)
            changing.append(self._due_ns)
        self._at_start = [(buffer, buffer.copy()) for buffer in changing]

    def can_become(self, engine: Engine) -> bool:
        return (
            engine.engines == self.engine.engines
            and engine.tokens_per_1000_steps == self.engine.tokens_per_1000_steps
            and engine.step_noise == self.engine.step_noise
            and engine.prefix_hits == self.engine.prefix_hits
        )

    def _rewind(self, engine: Engine) -> None:
        for buffer, at_start in self._at_start:
            buffer[:] = at_start
        self._taken = 0
        self.engine = engine
        self._scalars[_TUNABLE_PLACES] = _tunables_of(engine)
        least_step_ns = (engine.base_ps + engine.per_decode_sequence_ps) // 1000 * self._least_noise // NOISE_UNIT
        self._setup["least_token_ns"] = least_step_ns // engine.most_tokens_a_step
        self._check(self._lengths)

    def serve(self, engine: Engine) -> Records:
        """Returns the requests in the order in which they ended. The next run overwrites them."""
        self._rewind(engine)
        if self._is_closed_loop:
            self.run_users()
        self.drain()
        return self.take()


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


class Rerun:
    """A load that can be run on any engine.

    `starts_s` has each request's start, or in a closed loop each user's. `rows` picks the requests to report.
    """

    def __init__(self, starts_s: Floats, lengths: Lengths, *, is_closed_loop: bool, rows: Integers | None = None):
        self.lengths = lengths
        self._starts_s = starts_s
        self._is_closed_loop = is_closed_loop
        self._rows = rows
        self._cluster: _RewindingCluster | None = None
        output_tokens = lengths.output_tokens if rows is None else lengths.output_tokens[rows]
        self.has_tpot = output_tokens > 1
        self._later_tokens = np.maximum(output_tokens - 1, 1).astype(np.float64)

    def on(self, engine: Engine) -> TokenTimes:
        """Serves the load on an empty replica, and returns the times in order of arrival."""
        if self._cluster is None or not self._cluster.can_become(engine):
            self._cluster = _RewindingCluster(engine, self._starts_s, self.lengths, self._is_closed_loop)
        ended = self._cluster.serve(engine)
        places = ended["number"].argsort(kind="stable")
        if self._rows is not None:
            places = places[self._rows]
        return TokenTimes(
            ended["arrival_ns"][places], ended["first_ns"][places], ended["last_ns"][places], self._later_tokens
        )
