"""Running requests through the kernel, and reading latencies off the result."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from typing import Protocol

import numpy as np

from tokenplan.scenarios.profile import Engine
from tokenplan.scenarios.sla import Metric, Rule
from tokenplan.scenarios.traces.sessions import Sessions
from tokenplan.scenarios.traces.starts import Starts
from tokenplan.simulator.kernel.arrays import BATCH, Floats, Integers, Mask
from tokenplan.simulator.kernel.cluster import DEFAULT_ROUTER, Cluster, Requests, Router, nanoseconds
from tokenplan.simulator.kernel.state import NEVER, OK, REQUEST, Records

Arrivals = Iterable[tuple[Floats, Requests]]  # batch after batch, in order of time

# Records are moved as plain bytes, since NumPy would copy them field by field.
_REQUEST_BYTES = np.dtype(f"V{REQUEST.itemsize}")


@dataclass(frozen=True)
class Simulated:
    """Requests that have ended, as the kernel's records."""

    requests: Records
    _columns: dict[str, Integers] = field(default_factory=dict, init=False, repr=False, compare=False)

    def __len__(self) -> int:
        return len(self.requests)

    def __getitem__(self, rows: slice | Mask | Integers) -> "Simulated":
        return Simulated(self.requests.view(_REQUEST_BYTES)[rows].view(REQUEST))

    def of_kind(self, kind: int | None) -> "Simulated":
        return self if kind is None else self[self.requests["kind"] == kind]

    def column(self, name: str) -> Integers:
        """Returns one field of every request. It is copied out once, since NumPy is slow to stride over records."""
        if name not in self._columns:
            self._columns[name] = self.requests[name].copy()
        return self._columns[name]

    @cached_property
    def ok(self) -> Mask:
        return np.asarray(self.requests["outcome"] == OK)

    @cached_property
    def all_ok(self) -> bool:
        return bool(self.ok.all())

    def if_ok(self, name: str) -> Integers:
        """Returns one field of every request, with zero for those that failed."""
        return self.column(name) if self.all_ok else self.column(name) * self.ok

    def seconds(self, name: str) -> Floats:
        return np.asarray(self.column(name) / 1e9, dtype=np.float64)

    def _unchecked_s(self, metric: Metric) -> Floats:
        """Returns a latency for every request, which means nothing where `_has` is false."""
        if metric == "tpot":
            decoding_ns = self.column("last_ns") - self.column("first_ns")
            return np.asarray(decoding_ns / np.maximum(self.column("output_tokens") - 1, 1) / 1e9)
        end = {"ttft": "first_ns", "e2e": "last_ns"}[metric]
        return np.asarray((self.column(end) - self.column("arrival_ns")) / 1e9)

    def _has(self, metric: Metric) -> Mask:
        return self.ok & (self.column("gaps") > 0) if metric == "tpot" else self.ok

    def each_s(self, metric: Metric) -> Floats:
        """Returns each request's latency, or NaN where it failed or has none. ITL is kept only as a count of stalls."""
        return np.where(self._has(metric), self._unchecked_s(metric), np.nan)

    def latencies_s(self, metric: Metric) -> Floats:
        return self._unchecked_s(metric)[self._has(metric)]

    def judged(self, rule: Rule) -> tuple[Integers | Mask, Integers | Mask]:
        """Returns each request's misses and samples. A failed one misses, and so does each gap that it should have had.

        For an ITL rule, the run's `stall_s` must have been the rule's limit.
        """
        if rule.metric == "itl":
            unsent = np.maximum(self.column("output_tokens") - 1, 1)
            return np.where(self.ok, self.column("stalls"), unsent), np.where(self.ok, self.column("gaps"), unsent)
        failed = ~self.ok
        measured = self._has(rule.metric)
        too_slow = measured & (self._unchecked_s(rule.metric) > rule.limit_s)
        return too_slow | failed, measured | failed

    def misses(self, rule: Rule) -> tuple[int, int]:
        misses, samples = self.judged(rule)
        return int(misses.sum()), int(samples.sum())


class Control(Protocol):
    """Whatever changes the fleet while requests flow."""

    @property
    def next_ns(self) -> int: ...

    def act(self, cluster: Cluster) -> None: ...


def stream(cluster: Cluster, arrivals: Arrivals, control: Control | None = None) -> Iterator[Simulated]:
    """Yields requests as they end. Each batch is overwritten by the next, so memory does not grow."""

    def act() -> None:
        assert control
        cluster.run_until(control.next_ns)
        control.act(cluster)

    for arrivals_s, requests in arrivals:
        if cluster.has_sent_all:
            break
        if len(requests):
            cluster.offer(arrivals_s, requests)
            while control and control.next_ns <= arrivals_s[-1] * 1e9:
                act()
            cluster.admit_all()
            yield Simulated(cluster.take())
    while control and control.next_ns < NEVER:
        act()
    cluster.drain()
    yield Simulated(cluster.take())


def warm_up(cluster: Cluster, arrivals: Arrivals, length_s: float) -> Arrivals:
    """Serves the arrivals from `length_s` before time zero until then, and returns the rest.

    The requests that were in flight at zero still end with the others; `since_zero` leaves them out.
    """
    batches = iter(arrivals)
    rest = []
    for arrivals_s, requests in batches:
        early = int(np.searchsorted(arrivals_s, -1e-9))
        if early:
            cluster.offer(arrivals_s[:early] + length_s, requests[:early])
            cluster.admit_all()
            cluster.take()
        if early < len(requests):
            rest.append((np.maximum(arrivals_s[early:], 0), requests[early:]))
            break
    cluster.restart_clock(nanoseconds(length_s))
    return chain(rest, batches)


def since_zero(batches: Iterable[Simulated]) -> Iterator[Simulated]:
    for batch in batches:
        yield batch[batch.column("arrival_ns") >= 0]


def stream_users(cluster: Cluster, starts_s: Floats, batches: Iterable[Requests]) -> Iterator[Simulated]:
    """Yields the requests of a closed loop. It has a user for each start, who sends again when an answer has ended."""
    cluster.start_users(starts_s)
    for requests in batches:
        if cluster.has_sent_all:
            break
        cluster.offer(None, requests)
        cluster.run_users()
        yield Simulated(cluster.take())
    cluster.drain()
    yield Simulated(cluster.take())


def starts_a_batch(sessions: Sessions) -> int:
    """Returns how many sessions make a batch of requests."""
    return math.ceil(BATCH / sessions.mean_turns)


def in_batches(arrivals_s: Floats, requests: Requests) -> Arrivals:
    size = starts_a_batch(requests.sessions) if isinstance(requests, Starts) else BATCH
    for first in range(0, len(requests), size):
        yield arrivals_s[first : first + size], requests[first : first + size]


def joined(batches: Iterable[Simulated]) -> Simulated:
    """Returns a copy of the batches, one after another."""
    parts = [batch.requests.view(_REQUEST_BYTES).copy() for batch in batches]
    return Simulated(np.concatenate(parts).view(REQUEST))


def collect(batches: Iterable[Simulated]) -> Simulated:
    """Returns the requests of all batches in order of arrival."""
    requests = joined(batches).requests
    order = requests["number"].argsort(kind="stable")
    return Simulated(requests.view(_REQUEST_BYTES).take(order).view(REQUEST))


def open_loop(
    engine: Engine,
    arrivals_s: Floats,
    requests: Requests,
    *,
    replicas: int = 1,
    router: Router = DEFAULT_ROUTER,
    stall_s: float = math.inf,
) -> Simulated:
    """Simulates requests that arrive at the given sorted times, from zero on."""
    return collect(stream(Cluster(engine, replicas, router, stall_s=stall_s), in_batches(arrivals_s, requests)))


def closed_loop(engine: Engine, starts_s: Floats, requests: Requests, *, stall_s: float = math.inf) -> Simulated:
    return collect(stream_users(Cluster(engine, 1, stall_s=stall_s), starts_s, [requests]))
