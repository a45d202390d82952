"""How many replicas each part of the traffic's shape needs, for a scheduled fleet and for availability."""

import math
from dataclasses import dataclass, replace

import numpy as np

from tokenplan.scenarios.units import HOUR_S
from tokenplan.simulator.fleet.sizing import Service
from tokenplan.simulator.fleet.trial import WindowTrial, first_that_holds
from tokenplan.simulator.kernel.arrays import Floats
from tokenplan.simulator.runtime.policies import SYNC_S, Schedule
from tokenplan.simulator.runtime.timeline import Tenure, Timeline
from tokenplan.simulator.traffic.curve import Curve

_SIZES = 6
_STEP = 0.975  # between the rates that are tried
_MOST_STEPS = 250
_MARGINS = (1, 1.1, 1.2, 1.35, 1.5, 2, 3)  # times the rate, for the cold caches of a change in size


def _capacity(service: Service, replicas: int, guess_each: float) -> float:
    """Returns the highest rate between bursts that so many replicas take, given a guess at it for one of them."""
    window = Curve.flat(replicas, service.windows[0].duration_s).with_bursts(service.demand.traffic.bursts)
    top_each = service.limit_rate * replicas / window.mean_rate

    def trials_at(steps: int) -> list[WindowTrial]:
        return [service.trial(window.times(top_each * _STEP**steps), replicas, careful=False)]

    guessed_steps = round(math.log(max(guess_each / top_each, 1e-9), _STEP))
    steps = first_that_holds(trials_at, 0, _MOST_STEPS, guessed_steps)
    return 0 if steps is None else replicas * top_each * _STEP**steps


@dataclass(frozen=True)
class Capacities:
    """The rates that a few fleet sizes take, in rising order. Between them that grows almost in a straight line."""

    rates: list[float]
    replicas: list[int]  # the last is the fixed fleet

    def replicas_for(self, rates: Floats) -> list[int]:
        """Returns the replicas that each rate needs, and never more than the fixed fleet."""
        return [math.ceil(round(need, 9)) for need in np.interp(rates, self.rates, self.replicas).tolist()]


def _steps(service: Service) -> tuple[Floats, Floats]:
    """Returns when each step of a schedule starts, and the highest rate that is forecast for it."""
    shape = service.demand.shape
    step_s = math.ceil(min(service.fleet.window_s, HOUR_S) / SYNC_S) * SYNC_S
    starts_s = np.arange(0, shape.duration_s, step_s, dtype=np.float64)
    edges_s = np.union1d(shape.edges_s[:-1], starts_s)
    return starts_s, np.maximum.reduceat(shape.rates_at(edges_s), np.searchsorted(edges_s, starts_s))


def capacities_for(service: Service, peak_replicas: int) -> Capacities:
    """Simulates sizes from what the quietest step may need up to the fixed fleet."""
    _, rates = _steps(service)
    guess_each = float(rates.max()) / peak_replicas
    fewest = max(int(rates.min() / min(guess_each, service.limit_rate)), 1)
    spaced = np.geomspace(min(fewest, peak_replicas), peak_replicas, _SIZES)
    sizes: list[int] = []
    capacities: list[float] = []
    for replicas in sorted({round(size) for size in spaced}, reverse=True):
        capacity = _capacity(service, replicas, guess_each)
        if not sizes or 0 < capacity < capacities[0]:
            sizes.insert(0, replicas)
            capacities.insert(0, capacity)
            guess_each = capacity / replicas
    return Capacities(capacities, sizes)


def schedule_for(service: Service, capacities: Capacities, forecast_error: float) -> Schedule:
    """Returns a schedule in which each step is sized for its highest rate and the error, with a burst on top."""
    shape = service.demand.shape
    starts_s, highest = _steps(service)
    needs = capacities.replicas_for(highest * (1 + forecast_error))
    changes = [step for step, need in enumerate(needs) if step == 0 or need != needs[step - 1]]
    return Schedule(
        starts_s[changes].tolist(), [needs[step] for step in changes], shape.duration_s, service.fleet.cold_start_s
    )


def _bears_its_changes(service: Service, schedule: Schedule) -> bool:
    """Tries the steepest rise and the steepest fall."""
    sizes = np.array(schedule.replicas)
    rises = sizes / np.roll(sizes, 1)
    return all(
        service.bears_change(schedule.starts_s[step], schedule.replicas[step - 1], schedule.replicas[step])
        for step in {int(rises.argmax()), int(rises.argmin())}
    )


def safe_schedule(service: Service, capacities: Capacities) -> Schedule:
    """Returns the schedule with the least margin that covers its own changes. At worst that is the fixed fleet."""
    for margin in _MARGINS:
        error = service.fleet.forecast_error
        schedule = schedule_for(service, capacities, error + (margin - 1) * (1 + error))
        if _bears_its_changes(service, schedule):
            return schedule
    return replace(schedule, starts_s=[0.0], replicas=capacities.replicas[-1:])


def tenure_of(schedule: Schedule) -> Tenure:
    """Returns what a schedule holds over its period, cold starts included."""
    syncs_s = np.arange(0, schedule.period_s + SYNC_S, SYNC_S, dtype=np.float64)
    held = np.array([schedule(now_s, 0, 0).held for now_s in syncs_s.tolist()])
    return Timeline(syncs_s, held).tenure(0, schedule.period_s)
