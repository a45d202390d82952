"""A way to provide the replicas that a service needs: a fixed fleet, a schedule or an autoscaler."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

from tokenplan.scenarios.records.projections import AutoscalerTarget, MissShare, Scaling, missed
from tokenplan.scenarios.units import MONTH_S
from tokenplan.simulator.fleet.autoscaling import Autoscaled, autoscale
from tokenplan.simulator.fleet.needs import needs_at_multiples
from tokenplan.simulator.fleet.schedule import Capacities, capacities_for, safe_schedule, schedule_for, tenure_of
from tokenplan.simulator.fleet.sizes import Sizes
from tokenplan.simulator.fleet.sizing import Service
from tokenplan.simulator.fleet.warm.failover import Failover
from tokenplan.simulator.runtime.policies import Fixed, HorizontalScaler, Policy, Schedule
from tokenplan.simulator.runtime.timeline import Tenure

_FIRST_RATE_OVER_S = 300  # an autoscaled run starts with the replicas that so much of its traffic needs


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
    """Provides a service in each way of scaling. It starts from the fixed fleet, which bounds the others."""

    service: Service
    replicas: int
    attainment: list[MissShare]

    @cached_property
    def _capacities(self) -> Capacities:
        return capacities_for(self.service, self.replicas)

    @cached_property
    def failover(self) -> Failover:
        return Failover(self.service, self.replicas)

    @cached_property
    def schedule(self) -> Schedule:
        """What each step needs if the forecast is exact."""
        return schedule_for(self.service, self._capacities, forecast_error=0)

    def _fixed(self) -> Provision:
        return Provision("fixed", self.attainment, Tenure.fixed(self.replicas), lambda _: Fixed(self.replicas))

    def _scheduled(self) -> Provision:
        schedule = safe_schedule(self.service, self._capacities)

        def policy_from(start_s: float) -> Policy:
            return replace(schedule, offset_s=start_s)

        return Provision("scheduled", self.attainment, tenure_of(schedule), policy_from, schedule=schedule)

    def _autoscaled(self) -> Provision:
        autoscaled = autoscale(self.service, self.replicas, self.attainment)
        shape = self.service.demand.shape
        settings = autoscaled.settings
        assert settings.target
        assert settings.max

        def policy_from(start_s: float) -> Policy:
            first_rate = shape.part(start_s, _FIRST_RATE_OVER_S).mean_rate
            return HorizontalScaler(settings, math.ceil(first_rate / autoscaled.rate_each))

        metric = "rate" if settings.counts_rate else "concurrency"
        target = AutoscalerTarget(metric=metric, per_replica=settings.target, min=settings.min, max=settings.max)
        tenure = autoscaled.tenure or Tenure.fixed(settings.max)
        problem = self._problem_with(autoscaled)
        return Provision("autoscaled", autoscaled.attainment, tenure, policy_from, problem, target=target)

    def _problem_with(self, autoscaled: Autoscaled) -> str | None:
        service = self.service
        settings = autoscaled.settings
        most = settings.max or 0
        given = service.fleet.autoscaler.target
        if autoscaled.tenure is None:
            which = "the autoscaler's target" if given else "even the lowest target"
            advice = "raise autoscaler.max" if most < self.replicas else "try a higher min or warm standbys"
            return f"{which}, {settings.target:g}, fails {missed(autoscaled.attainment)}; {advice}"
        if most < service.floor:
            return f"the peak needs at least {service.floor:,} replicas, which is above autoscaler.max; raise it"
        if given and settings.min < service.floor:
            limit = service.limit_rate
            if not settings.counts_rate:
                limit *= service.mean_stay_s(service.limit_rate, self.replicas)
            if given > limit:
                return (
                    f"the autoscaler's target, {given:g}, is above a replica's limit of {limit:.3g}; lower it, "
                    "or leave it out"
                )
        return None

    def provide(self, scaling: Scaling) -> Provision:
        if scaling == "fixed":
            return self._fixed()
        if scaling == "scheduled":
            return self._scheduled()
        return self._autoscaled()

    def needs(self, last_factor: float) -> dict[float, float]:
        """Returns the fixed fleet before rounding up, at multiples of the demand. Beyond `last_factor` it is rough."""
        return needs_at_multiples(self.service, self.replicas, last_factor)

    def sizes(self, provision: Provision, needs: dict[float, float]) -> Sizes:
        if provision.scaling == "fixed":
            return Sizes.fixed(needs)
        least = provision.target.min if provision.target else 1
        return Sizes.following(needs, provision.tenure, self.service.demand.shape, least, MONTH_S)
