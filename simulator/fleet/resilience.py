"""A planned fleet under failure: the spares for an availability target, incidents, and a replay of the whole period."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from tokenplan.scenarios.errors import InputError
from tokenplan.scenarios.records.projections import Availability, Recovery
from tokenplan.scenarios.study.failures import UNITS, Incident, Loss, Unit
from tokenplan.scenarios.study.fleet import MAX_REPLICAS, Fleet
from tokenplan.simulator.fleet.availability import Need, availability
from tokenplan.simulator.fleet.provision import Provider, Provision
from tokenplan.simulator.replica.bisection import smallest
from tokenplan.simulator.replica.tally import Slots, Tally
from tokenplan.simulator.runtime import outages
from tokenplan.simulator.runtime.layout import Siting
from tokenplan.simulator.runtime.operation import Operation, watch_s
from tokenplan.simulator.runtime.outages import Outage
from tokenplan.simulator.runtime.policies import Fixed
from tokenplan.simulator.traffic.curve import Curve

_MOST_SIZES = 24  # of a fleet that scales, for availability
_LEAD_IN_S = 300.0
_INCIDENT_REQUESTS = 3_000_000
_LEAST_WATCH_S = 180.0
_INCIDENT_REPLICAS = 2048
_INCIDENT_SEEDS, _REPLAY_SEED = 3 * 10**6, 4 * 10**6
_REPLAY_SLOT_S = 10.0
_MOST_REPLAYED = 2_000_000_000


@dataclass(frozen=True)
class Resilience:
    provider: Provider
    provision: Provision

    @property
    def _scales(self) -> bool:
        return self.provision.scaling != "fixed"

    @cached_property
    def _needs(self) -> list[tuple[int, float, float]]:
        """Each number of replicas that is needed, with its seconds and its requests."""
        if self._scales:  # it holds no more than it needs
            sizes = np.flatnonzero(held_s := self.provision.tenure.seconds)
            groups = np.array_split(sizes, min(len(sizes), _MOST_SIZES))
            return [(int(group[-1]), float(held_s[group].sum()), float(held_s[group] @ group)) for group in groups]
        schedule, shape = self.provider.schedule, self.provider.service.demand.shape
        edges_s = [*schedule.starts_s, schedule.period_s]
        requests = np.diff(np.interp(edges_s, shape.edges_s, shape.totals)).tolist()
        return list(zip(schedule.replicas, np.diff(edges_s).tolist(), requests, strict=True))

    @cached_property
    def _stay_s(self) -> float:
        service, replicas = self.provider.service, self.provider.replicas
        return service.mean_stay_s(service.windows[0].mean_rate / replicas, replicas)

    def _at_size(self, siting: Siting, replicas: int, fleet: Fleet) -> Availability:
        """Of so many serving replicas. A fixed fleet needs fewer of them outside the peak, in proportion."""
        layout, scale = siting.layout(replicas), replicas / self.provider.replicas
        needs = (
            [(replicas, 1.0, 1.0)]
            if self._scales
            else [(math.ceil(round(n * scale, 9)), s, r) for n, s, r in self._needs]
        )
        return availability(
            fleet, [Need(need, layout, seconds, requests) for need, seconds, requests in needs], self._stay_s
        )

    def availability(self, siting: Siting) -> Availability | None:
        """None where no failure rate is stated."""
        if not (fleet := self.provider.service.fleet).failures.hazards:
            return None
        if not self._scales:
            return self._at_size(siting, self.provider.replicas, fleet)
        return availability(fleet, [Need(n, siting.layout(n), s, r) for n, s, r in self._needs], self._stay_s)

    def _spares_for(self, siting: Siting, replicas: int, target: float, guess: int) -> int | None:
        def reaches(spares: int) -> bool:
            trial = replace(siting, least_spares=((replicas, spares),))
            return self._at_size(trial, replicas, self.provider.service.fleet).lower >= target

        return smallest(reaches, 0, self._most_spares(siting, replicas), guess)

    @staticmethod
    def _most_spares(siting: Siting, replicas: int) -> int:
        return 4 * replicas + 8 * siting.layout(1).paid_replicas

    def for_availability(self, siting: Siting, target: float) -> Siting | None:
        """With the fewest spares that reach the target at each size, for scaling and growth. None if none do."""
        peak, knots = self.provision.tenure.peak, [(0, 0)]
        sizes = {round(size) for size in np.geomspace(1, 4 * peak, _MOST_SIZES)}
        for replicas in sorted(sizes | {peak, *(need for need, _, _ in self._needs if self._scales)}):
            if (spares := self._spares_for(siting, replicas, target, knots[-1][1])) is None:
                return None
            knots.append((replicas, spares))
        return replace(siting, least_spares=tuple(knots[1:]))

    def ceiling(self, siting: Siting) -> tuple[float, Unit]:
        """The availability with any number of spares, and the kind of failure that costs the most of it."""
        fleet, peak = self.provider.service.fleet, self.provision.tenure.peak
        ample = replace(siting, least_spares=((peak, self._most_spares(siting, peak)),))

        def with_only(unit: Unit) -> float:
            failures = fleet.failures.model_copy(update={other: None for other in UNITS if other != unit})
            return self._at_size(ample, peak, fleet.model_copy(update={"failures": failures})).lower

        return self._at_size(ample, peak, fleet).lower, min(fleet.failures.hazards, key=with_only)

    def _operation(self, siting: Siting, curve: Curve, start_s: float, seed: int) -> tuple[Operation, outages.Places]:
        """A fixed fleet's spares take their share of the load. Those of a fleet that scales stand by."""
        policy = self.provision.policy_from(start_s)
        layouts = [siting.layout(held) for held in range(1, policy.most_held + 1)] if self._scales else []
        largest = max(layouts, key=lambda layout: layout.size, default=siting.layout(policy.most_held))
        operation = self.provider.service.operation(curve, policy if self._scales else Fixed(largest.size), seed)
        if self._scales:
            operation.spares = lambda held: layouts[held - 1].spares - siting.standbys if held else 0
        return operation, largest.places()

    def incident(self, siting: Siting, incident: Incident, number: int) -> Recovery | None:
        """It strikes between bursts, while any maintenance is under way. None if the fleet is too large to try."""
        service = self.provider.service
        fleet, shape = service.fleet, service.demand.shape
        at_s = service.demand.peak_s if incident.at_s is None else incident.at_s
        affordable_s = _INCIDENT_REQUESTS / float(shape.rates.max()) - _LEAD_IN_S
        span_s = max(min(watch_s(incident.repair_s, fleet), affordable_s), fleet.failures.detection_s + _LEAST_WATCH_S)
        curve = shape.part(at_s - _LEAD_IN_S, _LEAD_IN_S + span_s)
        if (
            siting.layout(self.provision.tenure.peak).size > _INCIDENT_REPLICAS
            or curve.requests > 5 * _INCIDENT_REQUESTS
        ):
            return None
        operation, places = self._operation(siting, curve, at_s - _LEAD_IN_S, _INCIDENT_SEEDS + number)
        failure = outages.scripted(incident, places, _LEAD_IN_S)
        drained = Loss(fleet.nodes_in_maintenance, "node")
        work = Outage(drained, outages.fullest(places, drained, failure.replicas), 0, curve.duration_s, planned=True)
        operation.outages = [failure, work]
        tally = service.model.tally(operation.play, Slots(0, 1, math.ceil(curve.duration_s)))
        return operation.recoveries(tally, at_s - _LEAD_IN_S)[0]

    def replay(self, siting: Siting) -> tuple[Operation, Tally]:
        service = self.provider.service
        fleet, period = service.fleet, service.demand.period
        layout = siting.layout(self.provision.tenure.peak)
        if period.requests > _MOST_REPLAYED or layout.size > MAX_REPLICAS:
            raise InputError(f"--replay: takes at most {_MOST_REPLAYED:,} requests and {MAX_REPLICAS:,} replicas")
        operation, places = self._operation(siting, period, 0, _REPLAY_SEED)
        operation.outages = outages.all_of(
            fleet, layout, places, period.duration_s, service.demand.peak_s, service.model.seed
        )
        slots = Slots(0, _REPLAY_SLOT_S, math.ceil(period.duration_s / _REPLAY_SLOT_S))
        return operation, service.model.tally(operation.play, slots)
