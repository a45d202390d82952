"""The fixed fleet that other multiples of the demand would need, for growth, ranges and break-evens.

A need is a number of replicas before rounding up. The multiples that growth passes through are sized with care. A few
far below and above them are sized roughly, unless the fleet there is plainly one replica or in proportion.
"""

import math
from dataclasses import replace

import numpy as np

from tokenplan.simulator.fleet.pooling import holds
from tokenplan.simulator.fleet.sizing import Service

Needs = dict[float, float]  # by the factor on the demand

_LARGE = 16  # replicas, above which a fleet grows in proportion to its demand
_HALVINGS = 3
_FAR_FACTORS = (0.3, 0.1, 3.0, 10.0, 30.0, 100.0)
_NEAR_TIMES = 1.3


def _need(service: Service, replicas: int) -> float:
    """A simulation tells only the whole number, so the need is taken to lie halfway to the one below."""
    return max(replicas - 0.5, service.mean_load)


def _nearest_factor(needs: Needs, factor: float) -> float:
    return min(needs, key=lambda known: abs(math.log(known / factor)))


def _add_sized(needs: Needs, service: Service, factor: float, *, rough: bool) -> None:
    nearest = _nearest_factor(needs, factor)
    scaled = replace(service, demand=service.demand.times(factor), rough=rough)
    replicas = scaled.size(math.ceil(needs[nearest] * factor / nearest)).replicas
    if replicas:
        needs[factor] = _need(scaled, replicas)


def _is_worth_sizing(needs: Needs, factor: float, last_factor: float) -> bool:
    if min(1, last_factor) / _NEAR_TIMES < factor < max(1, last_factor) * _NEAR_TIMES:
        return False
    nearest_need = needs[_nearest_factor(needs, factor)]
    return nearest_need > 1 if factor < 1 else nearest_need < _LARGE


def _reach_of_one(service: Service, needs: Needs) -> float | None:
    """Returns the factor that just fills one replica, if that is below one. Break-evens often lie near it."""
    high = min((factor for factor, need in needs.items() if need > 1), default=math.inf)
    low = max((factor for factor, need in needs.items() if need <= 1 and factor < high), default=None)
    if low is None or high > 1:
        return None
    high = min(high, 1 / service.mean_load)
    for _ in range(_HALVINGS):
        middle = math.sqrt(low * high)
        scaled = replace(service, demand=service.demand.times(middle), rough=True)
        if all(holds(scaled.attainment(window, 1)) for window in scaled.windows):
            low = middle
        else:
            high = middle
    return math.sqrt(low * high)


def _add_reach_of_one(needs: Needs, service: Service) -> None:
    """Within each whole number of replicas, the line from one full replica to the forecast then decides the need."""
    reach = _reach_of_one(service, needs)
    if not reach:
        return
    for factor in list(needs):
        if reach < factor < 1:
            on_line = float(np.interp(factor, [reach, 1], [1, needs[1]]))
            replicas = math.ceil(needs[factor])
            needs[factor] = min(max(on_line, replicas - 0.9, factor * service.mean_load), replicas)
    needs[reach] = 1


def _never_falling(needs: Needs) -> Needs:
    """Returns needs that rise with the demand, working outwards from the forecast."""
    rising = {}
    lowest = highest = needs[1]
    for factor in sorted(needs, reverse=True):
        if factor <= 1:
            lowest = min(lowest, needs[factor])
            rising[factor] = lowest
    for factor in sorted(needs):
        if factor > 1:
            highest = max(highest, needs[factor])
            rising[factor] = highest
    return rising


def needs_at_multiples(service: Service, replicas: int, last_factor: float) -> Needs:
    """`replicas` is the fixed fleet for the forecast, which growth multiplies by `last_factor` in the end."""
    needs = {1.0: _need(service, replicas)}
    steps = math.ceil(2 * abs(math.log2(last_factor)))
    grown = np.geomspace(1, last_factor, steps + 1)[1:].tolist()
    for factor in (*grown, *_FAR_FACTORS):
        if factor in grown or _is_worth_sizing(needs, factor, last_factor):
            _add_sized(needs, service, factor, rough=factor not in grown)
    _add_reach_of_one(needs, service)
    return _never_falling(needs)
