"""An autoscaled fleet: the highest target that meets the SLA, and the replicas that it then holds over time.

The target is searched for on the windows that strain an autoscaler. A long period is then priced from representative
hours, and any window among those that misses the SLA joins the search.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tokenplan.scenarios.records.projections import MissShare
from tokenplan.scenarios.study.fleet import Autoscaler
from tokenplan.scenarios.units import HOUR_S
from tokenplan.simulator.fleet.representatives import representatives
from tokenplan.simulator.fleet.sizing import Service, holds, pooled_attainment, worst_of
from tokenplan.simulator.replica.bisection import smallest
from tokenplan.simulator.replica.tally import Slots
from tokenplan.simulator.runtime.operation import Operation
from tokenplan.simulator.runtime.policies import SYNC_S, HorizontalScaler
from tokenplan.simulator.runtime.timeline import Tenure
from tokenplan.simulator.traffic.curve import Curve

_STEP = 0.95  # between the loads that are aimed at
_MOST_STEPS = 100
_PRICED_REQUESTS = 8_000_000
_PRICING_SEEDS = 2 * 10**6
_MOST_ROUNDS = 4
_MOST_REPLICAS, _MOST_RATE = 256, 800
_TAIL_S = 120.0


@dataclass(frozen=True)
class Autoscaled:
    settings: Autoscaler  # with its target and its max
    rate_each: float  # that the target stands for
    attainment: list[MissShare]
    tenure: Tenure | None  # None if the SLA is missed


@dataclass(frozen=True)
class _Strain:
    start_s: float
    burst_at_s: float | None  # None keeps the bursts of the period


@dataclass(frozen=True)
class _TargetSearch:
    service: Service
    fixed_replicas: int

    @cached_property
    def bounded(self) -> Autoscaler:
        """By default it may grow to the fixed fleet, which is known to be enough."""
        settings = self.service.fleet.autoscaler
        return settings.model_copy(update={"max": settings.max or max(self.fixed_replicas, settings.min)})

    def share(self, curve: Curve, rate_each: float) -> float:
        """Of the fleet and this traffic, the part that is simulated."""
        replicas = np.clip(curve.rates.max() / rate_each, self.bounded.min, self.bounded.max)
        return float(min(1, max(min(_MOST_REPLICAS / replicas, _MOST_RATE / max(curve.mean_rate, 1)), 1 / replicas)))

    @property
    def window_s(self) -> float:
        return self.service.windows[0].duration_s

    @property
    def reaction_s(self) -> float:
        settings = self.bounded
        waits_s = settings.metric_delay_s + settings.average_over_s + settings.up_stabilization_s
        return waits_s + SYNC_S + self.service.fleet.cold_start_s

    @property
    def lead_in_s(self) -> float:
        return math.ceil((self.reaction_s + 2 * self.bounded.down_stabilization_s) / SYNC_S) * SYNC_S

    def rate_each(self, steps: int) -> float:
        """Even at the edge of the tolerance, a replica's load is within its limit."""
        return self.service.limit_rate / (1 + self.bounded.tolerance) * _STEP**steps

    def metric_at(self, rate_each: float) -> float:
        if self.bounded.counts_rate:
            return rate_each
        return rate_each * self.service.mean_stay_s(rate_each, self.fixed_replicas)  # Little's law

    def aim(self, steps: int) -> Autoscaler:
        return self.bounded.aiming_at(self.bounded.target or float(f"{self.metric_at(self.rate_each(steps)):.3g}"))

    def operation(self, settings: Autoscaler, rate_each: float, curve: Curve, replication: int) -> Operation:
        """A part of the fleet has its minimum rounded down, so that it is no safer than the whole."""
        share = self.share(curve, rate_each)
        least, most, standbys = (round(share * n, 9) for n in (settings.min, settings.max or 0, settings.warm_standbys))
        part = settings.model_copy(
            update={"min": max(int(least), 1), "max": math.ceil(most), "warm_standbys": int(standbys)}
        )
        curve = curve.times(share)
        policy = HorizontalScaler(part, math.ceil(curve.part(0, self.reaction_s).mean_rate / rate_each), share)
        return self.service.operation(curve, policy, replication)

    def strains(self) -> list[_Strain]:
        """The steepest rise, the quietest window and the busiest, each with a burst at its worst moment."""
        shape = self.service.demand.shape
        moments_s = shape.edges_s[:-1]
        least = self.bounded.min * self.service.limit_rate / 2  # below this, the fleet does not follow the rate
        rise = shape.rates / np.maximum(shape.rates_at(moments_s - self.reaction_s), least)
        steepest_s = float(moments_s[rise.argmax()])
        quietest_s = float(moments_s[np.where(shape.rates > least, shape.rates, np.inf).argmin()])
        worst_s = dict.fromkeys([steepest_s, quietest_s, self.service.demand.peak_s])
        return [_Strain(at_s - self.window_s / 4, at_s) for at_s in worst_s]

    def attainment(self, settings: Autoscaler, rate_each: float, strain: _Strain) -> list[MissShare]:
        demand, start_s, span_s = self.service.demand, strain.start_s - self.lead_in_s, self.lead_in_s + self.window_s
        if strain.burst_at_s is None:
            curve = demand.period.part(start_s, span_s + _TAIL_S)
        else:
            curve = demand.shape.part(start_s, span_s + _TAIL_S)
            curve = curve.with_bursts(demand.traffic.bursts, strain.burst_at_s - start_s)
        requests = curve.part(self.lead_in_s, self.window_s).requests * self.share(curve, rate_each)
        return pooled_attainment(
            self.service.model,
            lambda replication: self.operation(settings, rate_each, curve, replication).play,
            Slots(self.lead_in_s, self.window_s),
            requests,
            careful=False,
        )

    def is_fixed(self, rate_each: float, strain: _Strain) -> bool:
        """Whether the fleet stays as large as the fixed one throughout, which has been judged with more care."""
        lowest = self.service.demand.shape.part(strain.start_s - self.lead_in_s, self.lead_in_s + self.window_s)
        wanted = max(float(lowest.rates.min()) / rate_each / (1 + 2 * self.bounded.tolerance), self.bounded.min)
        return min(wanted, self.bounded.max or 0) >= self.fixed_replicas

    def price(self, settings: Autoscaler, rate_each: float) -> tuple[Tenure, _Strain | None]:
        """What it holds over the period, and the window that missed the SLA by the most, if any did."""
        period, most = self.service.demand.period, settings.max or 0
        ideal = Curve(period.edges_s, np.clip(period.rates / rate_each, settings.min, most))
        costs = Curve(period.edges_s, np.minimum(period.rates, _MOST_RATE))
        (seconds, falls), hourly, worst, strain = np.zeros((2, most + 2)), {}, 0.0, None
        for number, part in enumerate(representatives(ideal, costs, HOUR_S, self.lead_in_s, _PRICED_REQUESTS)):
            curve = period.part(part.start_s - self.lead_in_s, self.lead_in_s + part.length_s)
            run, share = (
                self.operation(settings, rate_each, curve, _PRICING_SEEDS + number),
                self.share(curve, rate_each),
            )
            slot_s = min(self.window_s, part.length_s)
            tally = self.service.model.tally(run.play, Slots(self.lead_in_s, slot_s, int(part.length_s // slot_s)))
            own = run.control.timeline.tenure(self.lead_in_s, curve.duration_s)
            for place, scale in part.stands_for:
                sizes = np.clip(np.arange(len(own.seconds)) / share * scale, settings.min, most)
                whole, rest = np.divmod(np.round(sizes, 6), 1)
                np.add.at(seconds, whole.astype(int), own.seconds * (1 - rest))
                np.add.at(seconds, whole.astype(int) + 1, own.seconds * rest)
                falls += np.interp(np.arange(most + 2) * share / scale, np.arange(len(own.falls)), own.falls, right=0)
                hourly[place] = np.clip(own.hourly / share * scale, settings.min, most)
            # In standard deviations of chance, so that a quiet window's noise does not pass for the worst.
            surprise = (tally.excess / np.sqrt(tally.misses - tally.excess + 1)).max(axis=0)
            if surprise.max() > worst:
                worst, strain = surprise.max(), _Strain(part.start_s + slot_s * int(surprise.argmax()), None)
        return Tenure(seconds, falls, np.concatenate([hourly[place] for place in sorted(hourly)])), strain


def autoscale(service: Service, fixed: int, fixed_attainment: list[MissShare]) -> Autoscaled:
    search = _TargetSearch(service, fixed)
    strains, given = search.strains(), search.bounded.target
    judged: dict[tuple[int, _Strain], list[MissShare]] = {}

    def attainment(steps: int) -> list[MissShare]:
        settings, rate_each, each = search.aim(steps), search.rate_each(steps), []
        for strain in strains:
            if (steps, strain) not in judged:
                fixed_there = search.is_fixed(rate_each, strain)
                judged[steps, strain] = (
                    fixed_attainment if fixed_there else search.attainment(settings, rate_each, strain)
                )
            each.append(judged[steps, strain])
            if not holds(each[-1]):
                break
        return worst_of(each)

    if given:
        fewest = smallest(lambda steps: search.metric_at(search.rate_each(steps)) <= given, 0, _MOST_STEPS, 0)
        fewest = most = _MOST_STEPS if fewest is None else fewest
    else:
        fewest, most = 0, _MOST_STEPS
    steps = round(math.log(float(service.demand.shape.rates.max()) / fixed / search.rate_each(0), _STEP))
    priced: dict[int, tuple[Tenure, _Strain | None]] = {}
    for last in [False] * _MOST_ROUNDS + [True]:
        if (found := smallest(lambda steps: holds(attainment(steps)), fewest, most, steps)) is None:
            return Autoscaled(search.aim(most), search.rate_each(most), attainment(most), None)
        if (fewest := (steps := found)) in priced:
            break
        priced[steps] = search.price(search.aim(steps), search.rate_each(steps))
        if last or (strain := priced[steps][1]) is None:
            break
        strains.insert(0, strain)
    return Autoscaled(search.aim(steps), search.rate_each(steps), attainment(steps), priced[steps][0])
