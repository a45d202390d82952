"""An autoscaled fleet: the highest target that meets the SLA, and the replicas that it then holds over time.

The target is searched for on the windows that strain an autoscaler. A long period is then priced from representative
hours, and any window among those that misses the SLA joins the search.
"""

import math
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from tokenplan.scenarios.bisection import smallest
from tokenplan.scenarios.records.projections import MissShare
from tokenplan.scenarios.study.fleet import Autoscaler
from tokenplan.scenarios.units import HOUR_S
from tokenplan.simulator.fleet.pooling import Replications, holds, pooled_attainment
from tokenplan.simulator.fleet.representatives import Representative, representatives
from tokenplan.simulator.fleet.sizing import Service, worst_of
from tokenplan.simulator.kernel.arrays import Floats
from tokenplan.simulator.replica.tally import Slots, Tally
from tokenplan.simulator.runtime.operation import Operation
from tokenplan.simulator.runtime.policies import SYNC_S, HorizontalScaler
from tokenplan.simulator.runtime.timeline import Tenure
from tokenplan.simulator.traffic.curve import Curve

_STEP = 0.95  # between the loads that are aimed at
_MOST_STEPS = 100
_PRICING_SEEDS = 2 * 10**6
_MOST_ROUNDS = 4
# Above either of these, a part of the fleet is simulated.
_MOST_REPLICAS = 256
_MOST_RATE = 800
_PRICED_REPLICAS = 64  # on average, in such a part when it is only priced
_TAIL_S = 120.0


@dataclass(frozen=True)
class Autoscaled:
    settings: Autoscaler  # with its target and its max
    rate_each: float  # that the target stands for
    attainment: list[MissShare]
    tenure: Tenure | None  # None if the SLA is missed


@dataclass(frozen=True)
class _Strain:
    """A window that is hard on an autoscaler."""

    start_s: float
    burst_at_s: float | None  # None keeps the bursts of the period


class _Aim(NamedTuple):
    settings: Autoscaler  # with a target
    rate_each: float  # the load on each replica that the target stands for


class _Priced(NamedTuple):
    tenure: Tenure
    worst_miss: _Strain | None  # the window that missed the SLA by the most, if any did


class _TenureSum:
    """Adds up a period's tenure from the stretches that stand for it."""

    def __init__(self, least: int, most: int) -> None:
        self._least = least
        self._most = most
        self._seconds = np.zeros(most + 2)
        self._falls = np.zeros(most + 2)
        self._hourly_by_stretch: dict[int, Floats] = {}

    def add(self, simulated: Tenure, share: float, stretch: Representative) -> None:
        """`simulated` is what a `share` of the fleet held in the stretch."""
        for number, scale in stretch.stands_for:
            sizes = np.clip(np.arange(len(simulated.seconds)) / share * scale, self._least, self._most)
            # A size between two whole numbers gives its time to both.
            whole, fraction = np.divmod(np.round(sizes, 6), 1)
            np.add.at(self._seconds, whole.astype(int), simulated.seconds * (1 - fraction))
            np.add.at(self._seconds, whole.astype(int) + 1, simulated.seconds * fraction)
            simulated_sizes = np.arange(self._most + 2) * share / scale
            self._falls += np.interp(simulated_sizes, np.arange(len(simulated.falls)), simulated.falls, right=0)
            self._hourly_by_stretch[number] = np.clip(simulated.hourly / share * scale, self._least, self._most)

    @property
    def tenure(self) -> Tenure:
        hourly = [self._hourly_by_stretch[number] for number in sorted(self._hourly_by_stretch)]
        return Tenure(self._seconds, self._falls, np.concatenate(hourly))


def _surprise(tally: Tally) -> Floats:
    """Returns each slot's excess misses in standard deviations of chance, which discounts a quiet window's noise."""
    allowed = tally.misses - tally.excess
    return np.asarray((tally.excess / np.sqrt(allowed + 1)).max(axis=0))


@dataclass(frozen=True)
class _TargetSearch:
    """Targets are counted in steps down from the highest load that a replica may be given."""

    service: Service
    fixed_replicas: int
    fixed_attainment: list[MissShare]
    _aims: dict[int, _Aim] = field(default_factory=dict)
    _judged: dict[tuple[int, _Strain], list[MissShare]] = field(default_factory=dict)

    @cached_property
    def bounded(self) -> Autoscaler:
        """Returns the settings with a max. By default that is the fixed fleet, which is known to be enough."""
        settings = self.service.fleet.autoscaler
        return settings.model_copy(update={"max": settings.max or max(self.fixed_replicas, settings.min)})

    def share(self, curve: Curve, rate_each: float) -> float:
        """Returns the part of the fleet, and of this traffic, that is simulated. It holds at least one replica."""
        replicas = np.clip(curve.rates.max() / rate_each, self.bounded.min, self.bounded.max)
        affordable = min(_MOST_REPLICAS / replicas, _MOST_RATE / max(curve.mean_rate, 1))
        return float(min(1, max(affordable, 1 / replicas)))

    def priced_share(self, curve: Curve, rate_each: float) -> float:
        """Returns a smaller share, where a part is simulated anyway. It rounds up more, so it prices a little high."""
        share = self.share(curve, rate_each)
        if share == 1:
            return share
        mean_replicas = np.clip(curve.mean_rate / rate_each, self.bounded.min, self.bounded.max)
        return float(min(share, _PRICED_REPLICAS / mean_replicas))

    @property
    def window_s(self) -> float:
        return self.service.windows[0].duration_s

    @property
    def reaction_s(self) -> float:
        """Returns the time from a rise in load until new replicas serve."""
        settings = self.bounded
        waits_s = settings.metric_delay_s + settings.average_over_s + settings.up_stabilization_s
        return waits_s + SYNC_S + self.service.fleet.cold_start_s

    @property
    def lead_in_s(self) -> float:
        return math.ceil((self.reaction_s + 2 * self.bounded.down_stabilization_s) / SYNC_S) * SYNC_S

    def rate_each(self, steps: int) -> float:
        """Returns the load aimed at. Even at the edge of the tolerance, a replica's load is within its limit."""
        return self.service.limit_rate / (1 + self.bounded.tolerance) * _STEP**steps

    def metric_at(self, rate_each: float) -> float:
        if self.bounded.counts_rate:
            return rate_each
        return rate_each * self.service.mean_stay_s(rate_each, self.fixed_replicas)  # Little's law

    def aim(self, steps: int) -> _Aim:
        if steps not in self._aims:
            rate_each = self.rate_each(steps)
            target = self.bounded.target or float(f"{self.metric_at(rate_each):.3g}")
            self._aims[steps] = _Aim(self.bounded.aiming_at(target), rate_each)
        return self._aims[steps]

    def steps_to(self, target: float) -> int:
        """Returns the fewest steps whose load stays within a target that the user gave."""
        steps = smallest(lambda steps: self.metric_at(self.rate_each(steps)) <= target, 0, _MOST_STEPS, 0)
        return _MOST_STEPS if steps is None else steps

    def steps_like_fixed(self) -> int:
        """Returns the steps to the load that the fixed fleet has at its peak."""
        peak_each = float(self.service.demand.shape.rates.max()) / self.fixed_replicas
        return round(math.log(peak_each / self.rate_each(0), _STEP))

    def operation(self, aim: _Aim, curve: Curve, share: float, replication: int) -> Operation:
        """A part of the fleet has its minimum rounded down, so that it is no safer than the whole."""
        settings = aim.settings
        bounds = {
            "min": max(int(round(share * settings.min, 9)), 1),
            "max": math.ceil(round(share * (settings.max or 0), 9)),
            "warm_standbys": int(round(share * settings.warm_standbys, 9)),
        }
        curve = curve.times(share)
        first_replicas = math.ceil(curve.part(0, self.reaction_s).mean_rate / aim.rate_each)
        policy = HorizontalScaler(settings.model_copy(update=bounds), first_replicas, share)
        return self.service.part(share).operation(curve, policy, replication)

    def strains(self) -> list[_Strain]:
        """Returns the steepest rise, the quietest window and the busiest, each with a burst at its worst moment."""
        shape = self.service.demand.shape
        moments_s = shape.edges_s[:-1]
        least = self.bounded.min * self.service.limit_rate / 2  # below this, the fleet does not follow the rate
        rise = shape.rates / np.maximum(shape.rates_at(moments_s - self.reaction_s), least)
        steepest_s = float(moments_s[rise.argmax()])
        quietest_s = float(moments_s[np.where(shape.rates > least, shape.rates, np.inf).argmin()])
        worst_s = dict.fromkeys([steepest_s, quietest_s, self.service.demand.peak_s])
        return [_Strain(at_s - self.window_s / 4, at_s) for at_s in worst_s]

    def _traffic_of(self, strain: _Strain) -> Curve:
        """Returns the strain's window, with a lead-in before it and a tail after it."""
        demand = self.service.demand
        start_s = strain.start_s - self.lead_in_s
        length_s = self.lead_in_s + self.window_s + _TAIL_S
        if strain.burst_at_s is None:
            return demand.period.part(start_s, length_s)
        return demand.shape.part(start_s, length_s).with_bursts(demand.traffic.bursts, strain.burst_at_s - start_s)

    def _stays_fixed(self, aim: _Aim, strain: _Strain) -> bool:
        """Returns whether the fleet is as large as the fixed one throughout, which was judged with more care."""
        shape = self.service.demand.shape.part(strain.start_s - self.lead_in_s, self.lead_in_s + self.window_s)
        wanted = max(float(shape.rates.min()) / aim.rate_each / (1 + 2 * self.bounded.tolerance), self.bounded.min)
        return min(wanted, self.bounded.max or 0) >= self.fixed_replicas

    def _attainment_in(self, aim: _Aim, strain: _Strain) -> list[MissShare]:
        if self._stays_fixed(aim, strain):
            return self.fixed_attainment
        curve = self._traffic_of(strain)
        share = self.share(curve, aim.rate_each)
        replications = Replications(
            play=lambda number: self.operation(aim, curve, share, number).play,
            window=Slots(self.lead_in_s, self.window_s),
            requests=curve.part(self.lead_in_s, self.window_s).requests * share,
        )
        return pooled_attainment(self.service.model, replications, careful=False)

    def attainment(self, steps: int, strains: list[_Strain]) -> list[MissShare]:
        """Returns each rule's worst share in the strains, up to the first strain that misses the SLA."""
        attainments = []
        for strain in strains:
            if (steps, strain) not in self._judged:
                self._judged[steps, strain] = self._attainment_in(self.aim(steps), strain)
            attainments.append(self._judged[steps, strain])
            if not holds(attainments[-1]):
                break
        return worst_of(attainments)

    def _holds(self, strains: list[_Strain], steps: int) -> bool:
        return holds(self.attainment(steps, strains))

    def fewest_steps(self, strains: list[_Strain], low: int, high: int, guess: int) -> int | None:
        """Returns the fewest steps from `low` to `high` at which every strain meets the SLA."""
        steps = min(max(guess, low), high)
        if self._holds(strains, steps):
            return smallest(partial(self._holds, strains), low, high, steps)
        # A strain that misses is searched on alone. The others are tried only at the steps that it leads to.
        while not self._holds(strains, steps):
            missing = next(strain for strain in strains if not self._holds([strain], steps))
            enough = smallest(partial(self._holds, [missing]), steps, high, steps)
            if enough is None:
                return None
            steps = enough
        return steps

    def price(self, aim: _Aim) -> _Priced:
        """Simulates what the fleet holds over the period."""
        period = self.service.demand.period
        least = aim.settings.min
        most = aim.settings.max or 0
        ideal_replicas = Curve(period.edges_s, np.clip(period.rates / aim.rate_each, least, most))
        simulated_rates = Curve(period.edges_s, np.minimum(period.rates, _MOST_RATE))
        budget = self.service.priced_requests
        stretches = representatives(ideal_replicas, simulated_rates, HOUR_S, self.lead_in_s, budget)
        total = _TenureSum(least, most)
        most_surprise = 0.0
        worst_miss = None
        for number, stretch in enumerate(stretches):
            curve = period.part(stretch.start_s - self.lead_in_s, self.lead_in_s + stretch.length_s)
            share = self.priced_share(curve, aim.rate_each)
            run = self.operation(aim, curve, share, _PRICING_SEEDS + number)
            slot_s = min(self.window_s, stretch.length_s)
            tally = self.service.model.tally(run.play, Slots(self.lead_in_s, slot_s, int(stretch.length_s // slot_s)))
            held = run.control.timeline.tenure(self.lead_in_s, curve.duration_s)
            total.add(held, share, stretch)
            surprise = _surprise(tally)
            if surprise.max() > most_surprise:
                most_surprise = surprise.max()
                worst_miss = _Strain(stretch.start_s + slot_s * int(surprise.argmax()), None)
        return _Priced(total.tenure, worst_miss)


def autoscale(service: Service, fixed: int, fixed_attainment: list[MissShare]) -> Autoscaled:
    """Finds the target and prices it, given the `fixed` fleet's size and how well that meets the SLA."""
    search = _TargetSearch(service, fixed, fixed_attainment)
    strains = search.strains()
    if search.bounded.target:
        low = high = search.steps_to(search.bounded.target)
    else:
        low = 0
        high = _MOST_STEPS

    def outcome(steps: int, tenure: Tenure | None) -> Autoscaled:
        aim = search.aim(steps)
        return Autoscaled(aim.settings, aim.rate_each, search.attainment(steps, strains), tenure)

    steps = search.fewest_steps(strains, low, high, search.steps_like_fixed())
    rounds = 0
    while steps is not None:
        priced = search.price(search.aim(steps))
        if priced.worst_miss is None or rounds == _MOST_ROUNDS:
            return outcome(steps, priced.tenure)
        rounds += 1
        strains.insert(0, priced.worst_miss)
        if holds(search.attainment(steps, strains)):  # that window missed by chance
            return outcome(steps, priced.tenure)
        steps = search.fewest_steps(strains, steps, high, steps)
    return outcome(high, None)
