"""A fleet in operation: replicas behind a router, a policy and outages, under given traffic."""

import copy
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from tokenplan.scenarios.records.projections import Recovery
from tokenplan.scenarios.study.fleet import Fleet
from tokenplan.simulator.kernel.cluster import Cluster, Router
from tokenplan.simulator.kernel.simulation import Arrivals, Simulated, stream, stream_users
from tokenplan.simulator.replica.tally import Model, Tally
from tokenplan.simulator.runtime.control import ControlPlane
from tokenplan.simulator.runtime.outages import Outage
from tokenplan.simulator.runtime.policies import Policy

_CLOSELY_S = 240
_LEAST_WATCH_S = 600.0
_BEFORE_S = 60.0  # requests that arrived so long before a failure may still be in flight


def router_of(fleet: Fleet) -> Router:
    return Router(fleet.routing, fleet.max_queue, fleet.timeout_s, fleet.failures.retries)


def no_spares(_: int) -> int:
    return 0


def watch_s(repair_s: float, fleet: Fleet) -> float:
    """How long after a failure its effects are looked for."""
    down_s = repair_s + fleet.cold_start_s
    return down_s + max(down_s / 2, _LEAST_WATCH_S)


def _timeline(tally: Tally, failed_s: float) -> list[tuple[float, float]]:
    """Closely at first, where the most happens."""
    if not tally.rules or not tally.slots.count:
        return []
    early = np.arange(0, _CLOSELY_S / tally.slots.length_s, max(10 // tally.slots.length_s, 1))
    firsts = np.unique(np.append(early, np.linspace(early[-1], tally.slots.count, 30, endpoint=False)).astype(int))
    firsts = firsts[firsts < tally.slots.count]
    misses, samples = (np.add.reduceat(table, firsts, axis=1) for table in (tally.misses, tally.samples))
    times_s = tally.slots.start_s + firsts * tally.slots.length_s - failed_s
    return list(
        zip(times_s.round().tolist(), (misses / np.maximum(samples, 1)).max(axis=0).round(5).tolist(), strict=True)
    )


@dataclass
class Operation:
    """After each `play`, it holds the cluster and the control plane that were used."""

    model: Model
    fleet: Fleet
    policy: Policy
    arrivals: Callable[[], Arrivals]
    duration_s: float
    seed: int
    outages: Sequence[Outage] = ()
    spares: Callable[[int], int] = no_spares
    users: int | None = None  # in a closed loop, which takes no policy or outage
    keeps_gaps: bool = False
    cluster: Cluster = field(init=False)
    control: ControlPlane = field(init=False)

    def play(self, stall_s: float) -> Iterator[Simulated]:
        self.control = ControlPlane(self.fleet, copy.deepcopy(self.policy), self.spares, self.outages, self.duration_s)
        self.cluster = Cluster(self.model.profile.engine, self.control.size, router_of(self.fleet), self.seed, stall_s)
        if self.keeps_gaps:
            self.cluster.keep_gaps()
        if self.users:
            return stream_users(self.cluster, np.zeros(self.users), (lengths for _, lengths in self.arrivals()))
        return stream(self.cluster, self.arrivals(), self.control)

    def recoveries(self, tally: Tally, shift_s: float = 0) -> list[Recovery]:
        """Of each failure, watched until the next at most. `shift_s` is the true time of the run's start."""
        failures = sorted(
            (outage for outage in self.outages if not outage.planned and outage.start_s < self.duration_s),
            key=lambda outage: outage.start_s,
        )
        recoveries = []
        for number, outage in enumerate(failures):
            later_s = (other.start_s for other in failures[number:] if other.start_s > outage.start_s + _BEFORE_S)
            end_s = min(outage.start_s + watch_s(outage.repair_s, self.fleet), next(later_s, self.duration_s))
            recoveries.append(
                Recovery(
                    lose=str(outage.loss),
                    replicas_lost=len(outage.replicas),
                    at_s=outage.start_s + shift_s,
                    detection_s=self.fleet.failures.detection_s,
                    down_s=outage.repair_s + self.fleet.cold_start_s,
                    watched_s=end_s - outage.start_s,
                    recovery_s=tally.between(outage.start_s, end_s).recovery_s(),
                    timeline=_timeline(tally.between(outage.start_s - _BEFORE_S, end_s), outage.start_s),
                    outcomes=tally.between(outage.start_s - _BEFORE_S, end_s).outcomes,
                )
            )
        return recoveries
