"""The fleet's control plane: it starts and drains replicas as a policy asks, and plays out their outages.

Replicas are numbered, and a fleet of n holds the first n. A failed one takes no further step, but the router goes on
using it until the failure is detected. Then its requests are retried or lost. After its repair it starts cold,
and like a new one with an empty cache.
"""

import heapq
from collections.abc import Callable, Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from tokenplan.scenarios.study.fleet import Fleet
from tokenplan.simulator.kernel.cluster import Cluster, nanoseconds
from tokenplan.simulator.kernel.state import NEVER
from tokenplan.simulator.runtime.outages import Outage
from tokenplan.simulator.runtime.policies import SYNC_S, Fixed, Policy
from tokenplan.simulator.runtime.timeline import Timeline


class _Happening(IntEnum):
    """Those that fall on the same nanosecond take place in this order."""

    FAIL = 0
    DETECT = 1
    REPAIR = 2
    SYNC = 3  # the policy is asked
    READY = 4  # a cold start ends


class _Appointment(NamedTuple):
    at_ns: int
    happening: _Happening
    outage_number: int = 0


class ControlPlane:
    def __init__(
        self,
        fleet: Fleet,
        policy: Policy,
        spares: Callable[[int], int],
        outages: Sequence[Outage],
        duration_s: float,
        spares_serve: bool = False,
    ) -> None:
        """`spares` stand by on top of any number of replicas. They serve in a failure, never in a rise of demand.

        With `spares_serve` they always take their share of the load, which keeps their caches warm.
        """
        self._spares_serve = spares_serve
        self._policy = policy
        self._spares = spares
        self._outages = outages
        self._cold_ns = nanoseconds(fleet.cold_start_s)
        self._end_ns = nanoseconds(duration_s)
        self.size = max(map(self._deployed_for, range(policy.most_held + 1)))
        self._wanted = policy.first
        self._deployed = self._deployed_for(self._wanted.held)

        # Each of these has an entry for every replica.
        self._started_ns = np.zeros(self.size, np.int64)  # when its cold start ends
        self._mended_ns = np.zeros(self.size, np.int64)  # the same, after its last repair
        self._outages_under_way = np.zeros(self.size, np.int64)
        self._routed = np.zeros(self.size, bool)
        self._up = np.ones(self.size, bool)  # started and healthy, when last looked at
        self._frozen = np.zeros(self.size, bool)  # failed, and not detected yet

        self._change_times_s = [0.0]
        self._paid_counts = [self._wanted.held]
        self._agenda = [_Appointment(0, _Happening.READY)]  # a heap
        if not isinstance(policy, Fixed):
            self._plan(nanoseconds(SYNC_S), _Happening.SYNC)
        for number in range(len(outages)):
            self._plan_outage(number, nanoseconds(fleet.failures.detection_s))

    def _deployed_for(self, held: int) -> int:
        return held + self._policy.standbys + self._spares(held)

    def routed_for(self, serving: int) -> int:
        return serving + self._spares(serving) if self._spares_serve else serving

    def _plan(self, at_ns: int, happening: _Happening, outage_number: int = 0) -> None:
        if at_ns < self._end_ns:
            heapq.heappush(self._agenda, _Appointment(at_ns, happening, outage_number))

    def _plan_outage(self, number: int, detection_ns: int) -> None:
        outage = self._outages[number]
        start_ns = nanoseconds(outage.start_s)
        if start_ns >= self._end_ns:
            return
        repaired_ns = nanoseconds(outage.start_s + outage.repair_s)
        self._plan(start_ns, _Happening.FAIL, number)
        self._plan(repaired_ns, _Happening.REPAIR, number)
        # A failure is detected even after the run's end, so that every request ends.
        detected_ns = min(start_ns + detection_ns, repaired_ns + self._cold_ns)
        heapq.heappush(self._agenda, _Appointment(detected_ns, _Happening.DETECT, number))

    @property
    def next_ns(self) -> int:
        return self._agenda[0].at_ns if self._agenda else NEVER

    @property
    def timeline(self) -> Timeline:
        return Timeline(np.array(self._change_times_s), np.array(self._paid_counts))

    def act(self, cluster: Cluster) -> None:
        now_ns, happening, outage_number = heapq.heappop(self._agenda)
        if happening == _Happening.SYNC:
            if not self._sync(cluster, now_ns):
                return
        elif happening == _Happening.FAIL:
            self._fail(cluster, self._outages[outage_number])
        elif happening == _Happening.DETECT:
            self._detect(cluster, now_ns, self._outages[outage_number])
        elif happening == _Happening.REPAIR:
            self._repair(now_ns, self._outages[outage_number])
        self._route(cluster, now_ns)

    def _sync(self, cluster: Cluster, now_ns: int) -> bool:
        """Asks the policy, and returns whether it changed its mind."""
        self._plan(now_ns + nanoseconds(SYNC_S), _Happening.SYNC)
        wanted_before = self._wanted
        self._wanted = self._policy(now_ns / 1e9, int(cluster.loads.sum()), cluster.admitted)
        deployed = self._deployed_for(self._wanted.held)
        if deployed > self._deployed:
            self._started_ns[self._deployed : deployed] = now_ns + self._cold_ns
            self._plan(now_ns + self._cold_ns, _Happening.READY)
        self._deployed = deployed
        # A replica that is taken away is paid for until its answers have ended.
        draining = int(np.count_nonzero(cluster.loads[deployed:]))
        paid = min(self._wanted.held + draining, self._policy.most_held)
        if paid != self._paid_counts[-1]:
            self._change_times_s.append(now_ns / 1e9)
            self._paid_counts.append(paid)
        return self._wanted != wanted_before

    def _fail(self, cluster: Cluster, outage: Outage) -> None:
        self._outages_under_way[outage.replicas] += 1
        if not outage.planned:
            self._frozen[outage.replicas] = True
            cluster.freeze(outage.replicas)

    def _detect(self, cluster: Cluster, now_ns: int, outage: Outage) -> None:
        if outage.planned:
            return
        detected = [replica for replica in outage.replicas if self._frozen[replica]]
        self._routed[detected] = False
        self._route(cluster, now_ns)
        cluster.evacuate(detected, now_ns)
        self._frozen[detected] = False

    def _repair(self, now_ns: int, outage: Outage) -> None:
        self._outages_under_way[outage.replicas] -= 1
        self._mended_ns[outage.replicas] = now_ns + self._cold_ns
        self._plan(now_ns + self._cold_ns, _Happening.READY)

    def _route(self, cluster: Cluster, now_ns: int) -> None:
        """Gives the router the first replicas that seem healthy, as many as are wanted beside their spares."""
        started = (self._started_ns <= now_ns) & (np.arange(self.size) < self._deployed)
        ready = int(started.sum())
        serving = self._wanted.serving
        while serving > 1 and serving + self._spares(serving) > ready:
            serving -= 1
        healthy = (self._outages_under_way == 0) & (self._mended_ns <= now_ns)
        up = started & healthy
        cluster.empty_caches(np.flatnonzero(up & ~self._up).tolist())
        self._up = up
        seems_healthy = np.where(self._frozen, self._routed, healthy)
        routes = np.flatnonzero(started & seems_healthy)[: self.routed_for(serving)]
        self._routed[:] = False
        self._routed[routes] = True
        cluster.route_to(routes.tolist())
