"""Running requests through the kernel, and reading latencies off the result."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from tokenplan.scenarios.profile import Engine
from tokenplan.scenarios.sla import Metric, Rule
from tokenplan.scenarios.traces.trace import Lengths
from tokenplan.simulator.kernel.arrays import BATCH, Floats, Integers
from tokenplan.simulator.kernel.cluster import DEFAULT_ROUTER, Cluster, Router
from tokenplan.simulator.kernel.state import NEVER, OK, Records

Arrivals = Iterable[tuple[Floats, Lengths]]  # batch after batch, in order of time


@dataclass(frozen=True)
class Simulated:
    requests: Records

    def __len__(self) -> int:
        return len(self.requests)

    def __getitem__(self, rows: slice | NDArray[np.bool_] | Integers) -> "Simulated":
        return Simulated(self.requests[rows])

    def of_kind(self, kind: int | None) -> "Simulated":
        return self if kind is None else self[self.requests["kind"] == kind]

    @cached_property
    def ok(self) -> NDArray[np.bool_]:
        return np.asarray(self.requests["outcome"] == OK)

    def seconds(self, field: str) -> Floats:
        return np.asarray(self.requests[field] / 1e9, dtype=np.float64)

    def each_s(self, metric: Metric) -> Floats:
        """NaN where it failed or is undefined. Of ITL, a request keeps only a count of stalls."""
        requests, defined = self.requests, self.ok
        if metric == "tpot":
            defined = defined & (requests["gaps"] > 0)
            each_ns = (requests["last_ns"] - requests["first_ns"]) / np.maximum(requests["output_tokens"] - 1, 1)
        else:
            each_ns = requests[{"ttft": "first_ns", "e2e": "last_ns"}[metric]] - requests["arrival_ns"]
        return np.where(defined, each_ns / 1e9, np.nan)

    def latencies_s(self, metric: Metric) -> Floats:
        each_s = self.each_s(metric)
        return each_s[~np.isnan(each_s)]

    def judged(self, rule: Rule) -> tuple[Integers | NDArray[np.bool_], Integers | NDArray[np.bool_]]:
        """Each request's misses and samples. A failed one misses, and so does every gap that it should have had.

        For an ITL rule, the run's `stall_s` must have been the rule's limit.
        """
        if rule.metric == "itl":
            unsent = np.maximum(self.requests["output_tokens"] - 1, 1)
            return np.where(self.ok, self.requests["stalls"], unsent), np.where(self.ok, self.requests["gaps"], unsent)
        each_s = self.each_s(rule.metric)
        return (each_s > rule.limit_s) | ~self.ok, ~np.isnan(each_s) | ~self.ok

    def misses(self, rule: Rule) -> tuple[int, int]:
        misses, samples = self.judged(rule)
        return int(misses.sum()), int(samples.sum())


class Control(Protocol):
    """Whatever changes the fleet while requests flow."""

    @property
    def next_ns(self) -> int: ...

    def act(self, cluster: Cluster) -> None: ...


def stream(cluster: Cluster, arrivals: Arrivals, control: Control | None = None) -> Iterator[Simulated]:
    """Requests as they end. Each batch is overwritten by the next, so memory does not grow."""

    def act() -> None:
        assert control
        cluster.run_until(control.next_ns)
        control.act(cluster)

    for arrivals_s, lengths in arrivals:
        if len(lengths):
            cluster.offer(arrivals_s, lengths)
            while control and control.next_ns <= arrivals_s[-1] * 1e9:
                act()
            cluster.admit_all()
            yield Simulated(cluster.take())
    while control and control.next_ns < NEVER:
        act()
    cluster.drain()
    yield Simulated(cluster.take())


def stream_users(cluster: Cluster, starts_s: Floats, batches: Iterable[Lengths]) -> Iterator[Simulated]:
    """A user for each start, who sends the next request when the last has ended."""
    cluster.start_users(starts_s)
    for lengths in batches:
        cluster.offer(None, lengths)
        cluster.run_users()
        yield Simulated(cluster.take())
    cluster.drain()
    yield Simulated(cluster.take())


def in_batches(arrivals_s: Floats, lengths: Lengths) -> Arrivals:
    return ((arrivals_s[n : n + BATCH], lengths[n : n + BATCH]) for n in range(0, len(lengths), BATCH))


def collect(batches: Iterable[Simulated]) -> Simulated:
    """In order of arrival."""
    # As plain bytes, since NumPy copies a record field by field.
    parts = [(batch.requests.view(f"V{batch.requests.itemsize}").copy(), batch.requests.dtype) for batch in batches]
    rows, kind = np.concatenate([part for part, _ in parts]), parts[0][1]
    return Simulated(rows.take(rows.view(kind)["number"].argsort(kind="stable")).view(kind))


def open_loop(
    engine: Engine,
    arrivals_s: Floats,
    lengths: Lengths,
    *,
    replicas: int = 1,
    router: Router = DEFAULT_ROUTER,
    stall_s: float = math.inf,
) -> Simulated:
    """Requests that arrive at the given sorted times, from zero on."""
    return collect(stream(Cluster(engine, replicas, router, stall_s=stall_s), in_batches(arrivals_s, lengths)))


def closed_loop(engine: Engine, starts_s: Floats, lengths: Lengths, *, stall_s: float = math.inf) -> Simulated:
    return collect(stream_users(Cluster(engine, 1, stall_s=stall_s), starts_s, [lengths]))
