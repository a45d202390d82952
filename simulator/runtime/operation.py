"""A fleet in operation: replicas behind a router, a policy and outages, under given traffic."""

import copy
import math
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from tokenplan.scenarios.records.projections import Recovery
from tokenplan.scenarios.study.fleet import Fleet, RoutingWeights
from tokenplan.simulator.kernel.cluster import Cluster, Router
from tokenplan.simulator.kernel.simulation import Arrivals, Simulated, since_zero, stream, stream_users, warm_up
from tokenplan.simulator.replica.tally import Model, Tally
from tokenplan.simulator.runtime.control import ControlPlane
from tokenplan.simulator.runtime.outages import Outage
from tokenplan.simulator.runtime.policies import Policy

_CLOSELY_S = 240
_CLOSE_STEP_S = 10
_LATER_POINTS = 30
_LEAST_WATCH_S = 600.0
BEFORE_S = 60.0  # requests that arrived so long before a failure may still be in flight


def router_of(fleet: Fleet) -> Router:
    return Router(
        routing=fleet.router,
        max_queue=fleet.max_queue,
        timeout_s=fleet.timeout_s,
        retries=fleet.failures.retries,
        weights=fleet.routing_weights or RoutingWeights(),
        metrics_interval_s=fleet.metrics_interval_s,
    )


def no_spares(_: int) -> int:
    return 0


def watch_s(repair_s: float, fleet: Fleet) -> float:
    """Returns how long after a failure its effects are looked for."""
    down_s = repair_s + fleet.cold_start_s
    return down_s + max(down_s / 2, _LEAST_WATCH_S)


def _miss_timeline(tally: Tally, failed_s: float) -> list[tuple[float, float]]:
    """Returns pairs of the time since the failure and the worst rule's share of misses from then on.

    They lie close together at first, where the most happens.
    """
    slots = tally.slots
    if not tally.rules or not slots.count:
        return []
    early = np.arange(0, _CLOSELY_S / slots.length_s, max(_CLOSE_STEP_S // slots.length_s, 1))
    later = np.linspace(early[-1], slots.count, _LATER_POINTS, endpoint=False)
    firsts = np.unique(np.append(early, later).astype(int))
    firsts = firsts[firsts < slots.count]
    misses = np.add.reduceat(tally.misses, firsts, axis=1)
    samples = np.add.reduceat(tally.samples, firsts, axis=1)
    worst_shares = (misses / np.maximum(samples, 1)).max(axis=0)
    times_s = slots.start_s + firsts * slots.length_s - failed_s
    return list(zip(times_s.round().tolist(), worst_shares.round(5).tolist(), strict=True))


@dataclass
class Operation:
    """A run that can be played again and again. After each `play`, it holds the cluster and the control plane used."""

    model: Model
    fleet: Fleet
    policy: Policy
    arrivals: Callable[[], Arrivals]
    duration_s: float
    seed: int
    outages: Sequence[Outage] = ()
    spares: Callable[[int], int] = no_spares
    spares_serve: bool = False  # or else they stand by
    users: int | None = None  # in a closed loop, which takes no policy or outage
    keeps_gaps: bool = False
    most_requests: int | None = None  # of sessions, whose arrivals may then be endless
    warm_up_s: float = 0  # the arrivals begin so long before zero, and those before it do not count
    finishes_sessions: bool = False  # or else no turn is sent after `duration_s`
    cluster: Cluster = field(init=False)
    control: ControlPlane = field(init=False)

    def play(self, stall_s: float) -> Iterator[Simulated]:
        policy = copy.deepcopy(self.policy)
        self.control = ControlPlane(self.fleet, policy, self.spares, self.outages, self.duration_s, self.spares_serve)
        self.cluster = Cluster(self.model.profile.engine, self.control.size, router_of(self.fleet), self.seed, stall_s)
        arrivals = self.arrivals()
        if self.warm_up_s:
            self.cluster.route_to(range(self.control.routed_for(policy.first.serving)))
            arrivals = warm_up(self.cluster, arrivals, self.warm_up_s)
        self.cluster.cut_sessions(math.inf if self.finishes_sessions else self.duration_s, self.most_requests)
        if self.keeps_gaps:
            self.cluster.keep_gaps()
        if self.users:
            return stream_users(self.cluster, np.zeros(self.users), (requests for _, requests in arrivals))
        batches = stream(self.cluster, arrivals, self.control)
        return since_zero(batches) if self.warm_up_s else batches

    def recoveries(self, tally: Tally, shift_s: float = 0) -> list[Recovery]:
        """Returns the recovery from each failure, watched until the next at most.

        `shift_s` is the true time of the run's start.
        """
        failures = [outage for outage in self.outages if not outage.planned and outage.start_s < self.duration_s]
        failures.sort(key=lambda outage: outage.start_s)
        starts_s = [outage.start_s for outage in failures]
        recoveries = []
        for outage in failures:
            following = bisect_right(starts_s, outage.start_s + BEFORE_S)
            next_failure_s = starts_s[following] if following < len(starts_s) else self.duration_s
            end_s = min(outage.start_s + watch_s(outage.repair_s, self.fleet), next_failure_s)
            affected = tally.between(outage.start_s - BEFORE_S, end_s)
            recoveries.append(
                Recovery(
                    lose=str(outage.loss),
                    replicas_lost=len(outage.replicas),
                    at_s=outage.start_s + shift_s,
                    detection_s=self.fleet.failures.detection_s,
                    down_s=outage.repair_s + self.fleet.cold_start_s,
                    watched_s=end_s - outage.start_s,
                    recovery_s=tally.between(outage.start_s, end_s).recovery_s(),
                    timeline=_miss_timeline(affected, outage.start_s),
                    outcomes=affected.outcomes,
                )
            )
        return recoveries
