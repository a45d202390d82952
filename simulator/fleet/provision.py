"""A way to provide the replicas that a service needs: a fixed fleet, a schedule or an autoscaler."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate

import numpy as np

from tokenplan.scenarios.records.projections import AutoscalerTarget, MissShare, Scaling, missed
from tokenplan.scenarios.units import MONTH_S
from tokenplan.simulator.fleet.autoscaling import Autoscaled, autoscale
from tokenplan.simulator.fleet.schedule import schedule_for, tenure_of
from tokenplan.simulator.fleet.sizes import Sizes
from tokenplan.simulator.fleet.sizing import Service, holds
from tokenplan.simulator.runtime.policies import Fixed, HorizontalScaler, Policy, Schedule
from tokenplan.simulator.runtime.timeline import Tenure

_LARGE = 16  # replicas, above which a fleet grows in proportion to its demand
_HALVINGS = 3
_LOWER, _HIGHER = (0.3, 0.1), (3.0, 10.0, 30.0, 100.0)


@dataclass(frozen=True, eq=False)
class Provision:
    scaling: Scaling
    attainment: list[MissShare]
    tenure: Tenure
    policy_from: Callable[[float], Policy]  # for a run that begins so far into the period
    problem: str | None = None  # why it does not meet the SLA
    schedule: Schedule | None = None
    target: AutoscalerTarget | None = None


@dataclass(frozen=True)
class Provider:
    """Starts from the fixed fleet, which bounds the others."""

    service: Service
    replicas: int
    attainment: list[MissShare]

    @cached_property
    def schedule(self) -> Schedule:
        return schedule_for(self.service, self.replicas)

    def _autoscaled(self) -> Provision:
        found, shape = autoscale(self.service, self.replicas, self.attainment), self.service.demand.shape
        settings = found.settings
        assert settings.target
        assert settings.max

        def policy_from(start_s: float) -> Policy:
            return HorizontalScaler(settings, math.ceil(shape.part(start_s, 300).mean_rate / found.rate_each))

        metric, problem = "rate" if settings.counts_rate else "concurrency", self._flaw(found)
        target = AutoscalerTarget(metric=metric, per_replica=settings.target, min=settings.min, max=settings.max)
        tenure = found.tenure or Tenure.fixed(settings.max)
        return Provision("autoscaled", found.attainment, tenure, policy_from, problem, target=target)

    def _flaw(self, found: Autoscaled) -> str | None:
        service, settings, given = self.service, found.settings, self.service.fleet.autoscaler.target
        if found.tenure is None:
            which = "the autoscaler's target" if given else "even the lowest target"
            advice = (
                "raise autoscaler.max" if (settings.max or 0) < self.replicas else "try a higher min or warm standbys"
            )
            return f"{which}, {settings.target:g}, fails {missed(found.attainment)}; {advice}"
        if (settings.max or 0) < service.floor:
            return f"the busiest window needs {service.floor:,} replicas at their limit, which is above autoscaler.max"
        limit = service.limit_rate * (
            1 if settings.counts_rate else service.mean_stay_s(service.limit_rate, self.replicas)
        )
        if given and given > limit and settings.min < service.floor:
            return f"the autoscaler's target, {given:g}, is above a replica's limit of {limit:.3g}"
        return None

    def provide(self, scaling: Scaling) -> Provision:
        if scaling == "autoscaled":
            return self._autoscaled()
        if scaling == "fixed":
            return Provision(scaling, self.attainment, Tenure.fixed(self.replicas), lambda _: Fixed(self.replicas))
        schedule = self.schedule
        return Provision(
            scaling,
            self.attainment,
            tenure_of(schedule),
            lambda at_s: replace(schedule, offset_s=at_s),
            None,
            schedule,
        )

    def _reach_of_one(self, needs: dict[float, float]) -> float | None:
        """The demand that just fills one replica, where that is less than the forecast. Break-evens often lie near."""
        high = min((factor for factor, need in needs.items() if need > 1), default=math.inf)
        low = max((factor for factor, need in needs.items() if need <= 1 and factor < high), default=None)
        if low is None or high > 1:
            return None
        high = min(high, 1 / self.service.mean_load)
        for _ in range(_HALVINGS):
            middle = math.sqrt(low * high)
            service = replace(self.service, demand=self.service.demand.times(middle), rough=True)
            fits = all(holds(service.attainment(window, 1)) for window in service.windows)
            low, high = (middle, high) if fits else (low, middle)
        return math.sqrt(low * high)

    def needs(self, last_factor: float) -> dict[float, float]:
        """The fixed fleet before rounding up, at multiples of the demand. Beyond `last_factor` it is rough."""
        grown = np.geomspace(1, last_factor, math.ceil(2 * abs(math.log2(last_factor))) + 1)[1:].tolist()
        found = {1.0: max(self.replicas - 0.5, self.service.mean_load)}
        for factor in (*grown, *_LOWER, *_HIGHER):
            nearest = min(found, key=lambda known: abs(math.log(known / factor)))
            covered = min(1, last_factor) / 1.3 < factor < max(1, last_factor) * 1.3
            plain = found[nearest] <= 1 if factor < 1 else found[nearest] >= _LARGE
            if factor in grown or not (covered or plain):
                service = replace(self.service, demand=self.service.demand.times(factor), rough=factor not in grown)
                if replicas := service.size(math.ceil(found[nearest] * factor / nearest)).replicas:
                    found[factor] = max(replicas - 0.5, service.mean_load)
        if reach := self._reach_of_one(found):
            # A simulation tells only the whole number, so within it the line from one replica to the forecast decides.
            for factor in [factor for factor in found if reach < factor < 1]:
                on_line, most = float(np.interp(factor, [reach, 1], [1, found[1]])), math.ceil(found[factor])
                found[factor] = min(max(on_line, most - 0.9, factor * self.service.mean_load), most)
            found[reach] = 1
        below, above = (sorted((f for f in found if (f - 1) * side >= 0), reverse=side < 0) for side in (-1, 1))
        rising = zip(
            below + above,
            [*accumulate(map(found.__getitem__, below), min), *accumulate(map(found.__getitem__, above), max)],
            strict=True,
        )
        return dict(rising)

    def sizes(self, provision: Provision, needs: dict[float, float]) -> Sizes:
        if provision.scaling == "fixed":
            return Sizes.fixed(needs)
        least = provision.target.min if provision.target else 1
        return Sizes.following(needs, provision.tenure, self.service.demand.shape, least, MONTH_S)
