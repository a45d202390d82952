"""The fixed fleet that other multiples of the demand would need, for growth, ranges and break-evens.

A need is a number of replicas before rounding up. The multiples that growth passes through are sized with care. A few
far below and above them are sized roughly, unless the fleet there is plainly one replica or in proportion.

In a small fleet one replica is a large share of the cost, so it matters where each step lies. There the *reach* of each
size is found too: the multiple of the demand that just fills it.
"""

import math
from bisect import bisect_left
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial

import numpy as np

from tokenplan.scenarios.bisection import smallest
from tokenplan.simulator.fleet.pooling import holds
from tokenplan.simulator.fleet.sizing import Service

Needs = dict[float, float]  # by the factor on the demand

_SMALL = 10  # replicas, up to which each size's reach is found
_REACH_WITHIN = 1.04  # times
_NEAR_TIMES = 1.3


def _need(service: Service, replicas: int) -> float:
    """A simulation tells only the whole number, so the need is taken to lie halfway to the one below."""
    return max(replicas - 0.5, service.least_need)


def _nearest_factor(needs: Needs, factor: float) -> float:
    return min(needs, key=lambda known: abs(math.log(known / factor)))


def _add_sized(needs: Needs, service: Service, factor: float, *, rough: bool) -> None:
    nearest = _nearest_factor(needs, factor)
    scaled = replace(service, demand=service.demand.times(factor), rough=rough)
    replicas = scaled.size(math.ceil(needs[nearest] * factor / nearest)).replicas
    if replicas:
        needs[factor] = _need(scaled, replicas)


def _is_worth_sizing(needs: Needs, service: Service, factor: float, last_factor: float) -> bool:
    if min(1, last_factor) / _NEAR_TIMES < factor < max(1, last_factor) * _NEAR_TIMES:
        return False
    nearest_need = needs[_nearest_factor(needs, factor)]
    return nearest_need > 1 if factor < 1 else nearest_need < service.proportional_above


def _holds(service: Service, replicas: int, factor: float, *, rough: bool) -> bool:
    scaled = replace(service, demand=service.demand.times(factor), rough=rough)
    within_sla = all(holds(scaled.attainment(window, replicas)) for window in scaled.windows)
    return within_sla and scaled.bears_mean_load(replicas)


def _narrowed(factors: list[float], guess: float, works: Callable[[float], bool]) -> tuple[float, float]:
    """Returns the two neighbours between which a size stops working. It works at the first, and not at the last."""
    last = len(factors) - 1
    if last == 1:
        return factors[0], factors[1]
    start = min(max(bisect_left(factors, guess), 1), last - 1)
    too_much = smallest(lambda index: not works(factors[index]), 1, last - 1, start) or last
    return factors[too_much - 1], factors[too_much]


def _reach(service: Service, needs: Needs, replicas: int) -> float | None:
    """The months of growth are judged with care, as a plan of each alone would be. Between them it is rough."""
    high = min((factor for factor, need in needs.items() if need > replicas), default=math.inf)
    low = max((factor for factor, need in needs.items() if need <= replicas and factor < high), default=None)
    if low is None or high == math.inf:
        return None
    guess = float(np.interp(replicas, [needs[low], needs[high]], [low, high]))
    months = sorted(factor for factor in service.demand.traffic.monthly_factors if low < factor < high)
    at_its_limit = replicas / service.least_need if service.least_need else math.inf
    if at_its_limit < high:
        if at_its_limit <= low or _holds(service, replicas, at_its_limit, rough=not months):
            return max(at_its_limit, low)
        high = at_its_limit

    months = [factor for factor in months if factor < high]
    low, high = _narrowed([low, *months, high], guess, partial(_holds, service, replicas, rough=False))
    steps = math.ceil(math.log(high / low, _REACH_WITHIN))
    grid = np.geomspace(low, high, steps + 1).tolist()
    low, high = _narrowed(grid, guess, partial(_holds, service, replicas, rough=True))
    return math.sqrt(low * high)


def _add_reaches(needs: Needs, service: Service, sizes: Iterable[int]) -> None:
    """Within each whole number of replicas, the line through the reaches then decides the need."""
    sized = dict(needs)
    reaches = {}
    for replicas in sorted(sizes):
        if reach := _reach(service, needs, replicas):
            reaches[reach] = replicas
            needs[reach] = replicas
    if not reaches:
        return
    line = {1.0: sized[1]} | reaches if max(reaches) < 1 else reaches
    factors, on_the_line = zip(*sorted(line.items()), strict=True)
    for factor, need in sized.items():
        if factors[0] < factor < factors[-1]:
            replicas = math.ceil(need)
            on_line = float(np.interp(factor, factors, on_the_line))
            needs[factor] = min(max(on_line, replicas - 0.99, factor * service.least_need), replicas)


def _sizes_to_find_the_reach_of(needs: Needs, last_factor: float) -> set[int]:
    """Returns one replica, near whose reach break-evens often lie, and the sizes around those of the horizon."""
    ends = [math.ceil(needs[1]), math.ceil(needs.get(last_factor, needs[1]))]
    return {1, *range(max(min(ends) - 1, 1), min(max(ends), _SMALL) + 1)}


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


def needs_over_growth(service: Service, replicas: int, last_factor: float) -> Needs:
    """Returns a rough line from the forecast to the end of the horizon, which is enough to price the first month."""
    needs = {1.0: _need(service, replicas)}
    if last_factor != 1:
        _add_sized(needs, service, last_factor, rough=True)
    return _never_falling(needs)


def needs_at_multiples(service: Service, replicas: int, last_factor: float) -> Needs:
    """`replicas` is the fixed fleet for the forecast, which growth multiplies by `last_factor` in the end."""
    needs = {1.0: _need(service, replicas)}
    steps = math.ceil(2 * abs(math.log2(last_factor)))
    grown = np.geomspace(1, last_factor, steps + 1)[1:].tolist()
    for factor in (*grown, *service.other_demands):
        if factor in grown or _is_worth_sizing(needs, service, factor, last_factor):
            _add_sized(needs, service, factor, rough=factor not in grown)
    _add_reaches(needs, service, _sizes_to_find_the_reach_of(needs, last_factor))
    return _never_falling(needs)
