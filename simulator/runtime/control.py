"""The fleet's control plane: it starts and drains replicas as a policy asks, and plays out their outages.

Replicas are numbered, and a fleet of n holds the first n. A failed one takes no further step, but the router goes on
using it until the failure is detected. Then its requests are retried or lost. After its repair it starts cold.
"""

import heapq
from collections.abc import Callable, Sequence

import numpy as np

from tokenplan.scenarios.study.fleet import Fleet
from tokenplan.simulator.kernel.cluster import Cluster, nanoseconds
from tokenplan.simulator.kernel.state import NEVER
from tokenplan.simulator.runtime.outages import Outage
from tokenplan.simulator.runtime.policies import SYNC_S, Fixed, Policy
from tokenplan.simulator.runtime.timeline import Timeline

_FAIL, _DETECT, _REPAIR, _SYNC, _READY = range(5)


class ControlPlane:
    def __init__(
        self, fleet: Fleet, policy: Policy, spares: Callable[[int], int], outages: Sequence[Outage], duration_s: float
    ) -> None:
        """`spares` stand by on top of any number of replicas. They serve in a failure, never in a rise of demand."""
        self._policy, self._spares, self._outages = policy, spares, outages
        self._cold_ns, self._end_ns = nanoseconds(fleet.cold_start_s), nanoseconds(duration_s)
        self.size = max(map(self._deployed_for, range(policy.most_held + 1)))
        self._wanted, self._deployed = policy.first, self._deployed_for(policy.first.held)
        self._started_ns, self._mended_ns, self._down = np.zeros((3, self.size), np.int64)
        self._routed, self._frozen = np.zeros((2, self.size), bool)
        self._changes = [(0.0, self._wanted.held)]
        self._events = [(0, _READY, 0)]
        if not isinstance(policy, Fixed):
            self._plan(nanoseconds(SYNC_S), _SYNC)
        for number, outage in enumerate(outages):
            start_ns, repaired_ns = nanoseconds(outage.start_s), nanoseconds(outage.start_s + outage.repair_s)
            if start_ns < self._end_ns:
                self._plan(start_ns, _FAIL, number)
                self._plan(repaired_ns, _REPAIR, number)
                detected_ns = min(start_ns + nanoseconds(fleet.failures.detection_s), repaired_ns + self._cold_ns)
                heapq.heappush(self._events, (detected_ns, _DETECT, number))  # however late, so every request ends

    def _deployed_for(self, held: int) -> int:
        return held + self._policy.standbys + self._spares(held)

    def _plan(self, at_ns: int, event: int, number: int = 0) -> None:
        if at_ns < self._end_ns:
            heapq.heappush(self._events, (at_ns, event, number))

    @property
    def next_ns(self) -> int:
        return self._events[0][0] if self._events else NEVER

    @property
    def timeline(self) -> Timeline:
        times_s, held = zip(*self._changes, strict=True)
        return Timeline(np.array(times_s), np.array(held))

    def act(self, cluster: Cluster) -> None:
        now_ns, event, number = heapq.heappop(self._events)
        if event == _SYNC:
            if not self._sync(cluster, now_ns):
                return
        elif event != _READY:
            self._play(cluster, now_ns, event, self._outages[number])
        self._route(cluster, now_ns)

    def _sync(self, cluster: Cluster, now_ns: int) -> bool:
        """Returns whether the policy changed its mind."""
        self._plan(now_ns + nanoseconds(SYNC_S), _SYNC)
        before, self._wanted = self._wanted, self._policy(now_ns / 1e9, int(cluster.loads.sum()), cluster.admitted)
        deployed = self._deployed_for(self._wanted.held)
        if deployed > self._deployed:
            self._started_ns[self._deployed : deployed] = now_ns + self._cold_ns
            self._plan(now_ns + self._cold_ns, _READY)
        self._deployed = deployed
        # A replica that is taken away is paid for until its answers have ended.
        paid = min(self._wanted.held + int(np.count_nonzero(cluster.loads[deployed:])), self._policy.most_held)
        if paid != self._changes[-1][1]:
            self._changes.append((now_ns / 1e9, paid))
        return self._wanted != before

    def _play(self, cluster: Cluster, now_ns: int, event: int, outage: Outage) -> None:
        replicas = outage.replicas
        if event == _FAIL:
            self._down[replicas] += 1
            if not outage.planned:
                self._frozen[replicas] = True
                cluster.freeze(replicas)
        elif event == _REPAIR:
            self._down[replicas] -= 1
            self._mended_ns[replicas] = now_ns + self._cold_ns
            self._plan(now_ns + self._cold_ns, _READY)
        elif not outage.planned:
            found = [replica for replica in replicas if self._frozen[replica]]
            self._routed[found] = False
            self._route(cluster, now_ns)
            cluster.evacuate(found, now_ns)
            self._frozen[found] = False

    def _route(self, cluster: Cluster, now_ns: int) -> None:
        started = (self._started_ns <= now_ns) & (np.arange(self.size) < self._deployed)
        serving, ready = self._wanted.serving, int(started.sum())
        while serving > 1 and serving + self._spares(serving) > ready:
            serving -= 1
        healthy = (self._down == 0) & (self._mended_ns <= now_ns)
        routes = np.flatnonzero(started & np.where(self._frozen, self._routed, healthy))[:serving]
        self._routed[:] = False
        self._routed[routes] = True
        cluster.route_to(routes.tolist())
