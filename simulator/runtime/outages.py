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
    """The replicas in the fullest units, leaving out those that are `spared`."""
    own, counted = places[loss.unit], np.ones(len(places[loss.unit]), bool)
    counted[spared or []] = False
    units = np.argsort(-np.bincount(own, counted), kind="stable")[: loss.count]
    return [int(replica) for replica in np.flatnonzero(np.isin(own, units) & counted)]


def scripted(incident: Incident, places: Places, at_s: float) -> Outage:
    return Outage(incident.lose, fullest(places, incident.lose), at_s, incident.repair_s)


def cycle_s(unit: Unit, hazard: Hazard, layout: Layout, cold_start_s: float) -> tuple[float, float]:
    """How long a unit is up on average, and then down. A replica that spans nodes falls with any of them."""
    return hazard.every_s / (layout.nodes_per_replica if unit == "node" else 1), hazard.repair_s + cold_start_s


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
            replicas, at_s = np.flatnonzero(places[unit] == place).tolist(), rng.exponential(up_s)
            while at_s < duration_s:
                outages.append(Outage(Loss(1, unit), replicas, at_s, hazard.repair_s))
                at_s += down_s + rng.exponential(up_s)
    return outages


def all_of(fleet: Fleet, layout: Layout, places: Places, duration_s: float, peak_s: float, seed: int) -> list[Outage]:
    """Maintenance first falls on the peak, and so does an incident with no time of its own."""
    found = _at_random(fleet, layout, places, duration_s, seed)
    found += [scripted(one, places, peak_s if one.at_s is None else one.at_s) for one in fleet.failures.incidents]
    if work := fleet.maintenance:
        loss, starts_s = Loss(work.nodes, "node"), np.arange(peak_s % work.every_s, duration_s, work.every_s).tolist()
        found += [Outage(loss, fullest(places, loss), start_s, work.length_s, planned=True) for start_s in starts_s]
    return found
