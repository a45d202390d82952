"""When replicas are out: by a scripted incident, at random, or for maintenance."""

from dataclasses import dataclass

import numpy as np

from tokenplan.scenarios.errors import InputError
from tokenplan.scenarios.study.failures import UNITS, Hazard, Incident, Loss, Unit
from tokenplan.scenarios.study.fleet import Fleet
from tokenplan.simulator.kernel.arrays import Integers
from tokenplan.simulator.runtime.layout import Layout

Places = dict[Unit, Integers]

_MOST_FAILURES = 100_000


@dataclass(frozen=True)
class Outage:
    loss: Loss
    replicas: list[int]
    start_s: float
    repair_s: float  # after which they start cold
    planned: bool = False  # so they are drained, and lose nothing


def fullest(places: Places, loss: Loss, spared: list[int] | None = None) -> list[int]:
    """Returns the replicas in the fullest units, leaving out those that are `spared`."""
    unit_of_replica = places[loss.unit]
    counted = np.ones(len(unit_of_replica), bool)
    counted[spared or []] = False
    fullest_units = np.argsort(-np.bincount(unit_of_replica, counted), kind="stable")[: loss.count]
    return [int(replica) for replica in np.flatnonzero(np.isin(unit_of_replica, fullest_units) & counted)]


def scripted(incident: Incident, places: Places, at_s: float) -> Outage:
    return Outage(incident.lose, fullest(places, incident.lose), at_s, incident.repair_s)


def cycle_s(unit: Unit, hazard: Hazard, layout: Layout, cold_start_s: float) -> tuple[float, float]:
    """Returns how long a unit is up on average, and then how long it is down."""
    up_s = hazard.every_s
    if unit == "node":  # a replica that spans nodes falls with any of them
        up_s /= layout.nodes_per_replica
    return up_s, hazard.repair_s + cold_start_s


def _at_random(fleet: Fleet, layout: Layout, places: Places, duration_s: float, seed: int) -> list[Outage]:
    outages = []
    for unit, hazard in fleet.failures.hazards.items():
        up_s, down_s = cycle_s(unit, hazard, layout, fleet.cold_start_s)
        units = np.unique(places[unit]).tolist()
        if len(units) * duration_s / (up_s + down_s) > _MOST_FAILURES:
            raise InputError(f"fleet.failures.{unit}: over {_MOST_FAILURES:,} would fail in one run; check its units")
        for place in units:
            # A stream for each unit, so that a larger fleet keeps the failures of a smaller one.
            rng = np.random.default_rng([seed, UNITS.index(unit), place, 1])
            replicas = np.flatnonzero(places[unit] == place).tolist()
            at_s = rng.exponential(up_s)
            while at_s < duration_s:
                outages.append(Outage(Loss(1, unit), replicas, at_s, hazard.repair_s))
                at_s += down_s + rng.exponential(up_s)
    return outages


def all_of(fleet: Fleet, layout: Layout, places: Places, duration_s: float, peak_s: float, seed: int) -> list[Outage]:
    """Returns every outage of a run. Maintenance first falls on the peak, and so does an incident with no time."""
    outages = _at_random(fleet, layout, places, duration_s, seed)
    for incident in fleet.failures.incidents:
        at_s = peak_s if incident.at_s is None else incident.at_s
        outages.append(scripted(incident, places, at_s))
    maintenance = fleet.maintenance
    if maintenance:
        loss = Loss(maintenance.nodes, "node")
        for start_s in np.arange(peak_s % maintenance.every_s, duration_s, maintenance.every_s).tolist():
            outages.append(Outage(loss, fullest(places, loss), start_s, maintenance.length_s, planned=True))
    return outages
