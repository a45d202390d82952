"""Long-run availability under failures at random. It is worked out exactly, since a month holds too few to count.

Each replica, node, zone and region is up or down by itself, so the number of live replicas has a generating function
that is a product over them.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tokenplan.scenarios.records.projections import Availability
from tokenplan.scenarios.study.failures import UNITS, Loss, Unit
from tokenplan.scenarios.study.fleet import Fleet
from tokenplan.simulator.kernel.arrays import Floats
from tokenplan.simulator.runtime.layout import Layout
from tokenplan.simulator.runtime.outages import Places, cycle_s, fullest

Complexes = NDArray[np.complex128]


@dataclass(frozen=True)
class Need:
    """A part of the period, and the fleet in it."""

    replicas: int  # that the SLA needs in it
    layout: Layout
    seconds: float
    requests: float


def _live_chances(places: Places, down: dict[Unit, float], size: int) -> Floats:
    """Returns the chance of each number of live replicas, from none to `size`.

    The generating function is evaluated at the roots of unity, so an inverse FFT gives its coefficients.
    """
    from scipy import fft  # slow to import, and most studies state no failure rates

    def unless_down(unit: Unit, up: Complexes) -> Complexes:
        return down[unit] + (1 - down[unit]) * up

    points = fft.next_fast_len(size + 1)
    replica = unless_down("replica", np.exp(-2j * np.pi * np.arange(points) / points))
    fleet = np.ones(points, np.complex128)
    for region in np.unique(places["region"]):
        zones = np.ones(points, np.complex128)
        for zone in np.unique(places["zone"][places["region"] == region]):
            nodes = np.ones(points, np.complex128)
            sizes = np.unique(places["node"][places["zone"] == zone], return_counts=True)[1]
            for replicas, count in zip(*np.unique(sizes, return_counts=True), strict=True):
                nodes *= unless_down("node", replica**replicas) ** count
            zones *= unless_down("zone", nodes)
        fleet *= unless_down("region", zones)
    return np.asarray(np.maximum(fft.ifft(fleet).real[: size + 1], 0), np.float64)


def live_chances(fleet: Fleet, layout: Layout) -> Floats:
    """Returns the chance of each number of live replicas, under failures and maintenance."""
    places = layout.places()
    down = dict.fromkeys(UNITS, 0.0)
    for unit, hazard in fleet.failures.hazards.items():
        up_s, down_s = cycle_s(unit, hazard, layout, fleet.cold_start_s)
        down[unit] = down_s / (up_s + down_s)
    chances = _live_chances(places, down, layout.size)
    maintenance = fleet.maintenance
    if maintenance is None:
        return chances
    drained = fullest(places, Loss(maintenance.nodes, "node"))
    places_left = {unit: np.delete(where, drained) for unit, where in places.items()}
    share = min((maintenance.length_s + fleet.cold_start_s) / maintenance.every_s, 1)
    return (1 - share) * chances + share * _live_chances(places_left, down, layout.size)


def lost_share(fleet: Fleet, layout: Layout, e2e_s: float) -> float:
    """Returns the share of requests that lose every attempt.

    An attempt is lost if it is on a failing replica, which gets its full share until that is detected.
    """
    failures = fleet.failures
    rate = sum(1 / sum(cycle_s(unit, hazard, layout, fleet.cold_start_s)) for unit, hazard in failures.hazards.items())
    exposed_s = e2e_s + failures.detection_s
    attempts = 1
    if fleet.timeout_s is None or fleet.timeout_s > exposed_s:  # else it times out before it is retried
        attempts += failures.retries
    return float(min(rate * exposed_s, 1) ** attempts)


def availability(fleet: Fleet, needs: Sequence[Need], e2e_s: float) -> Availability:
    chances = {layout: live_chances(fleet, layout) for layout in {need.layout for need in needs}}
    short_s = unserved = 0.0
    for need in needs:
        short = chances[need.layout][: need.replicas]
        short_s += need.seconds * float(short.sum())
        unserved += need.requests * float(short @ (1 - np.arange(len(short)) / need.replicas))
    served = 1 - unserved / sum(need.requests for need in needs)
    return Availability(
        of_requests=round(served * (1 - lost_share(fleet, needs[0].layout, e2e_s)), 12),
        of_time=round(1 - short_s / sum(need.seconds for need in needs), 12),
    )
