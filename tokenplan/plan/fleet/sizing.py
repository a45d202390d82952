"""The first half of a fleet's plan: the fewest replicas that serve the peak, at this demand and at others.

It is the costly half, and depends on neither scaling, spares nor failures. So it is a cached step of its own, which
candidates that differ only in those have in common.
"""

import zlib
from dataclasses import dataclass, replace
from functools import partial

from tokenplan.inputs.case import Case, Requirements
from tokenplan.plan.capacity.value import Replica
from tokenplan.scenarios.records.projections import MissShare
from tokenplan.scenarios.study.failures import Failures
from tokenplan.scenarios.study.fleet import Fleet
from tokenplan.simulator.cost.accounting import SizingError
from tokenplan.simulator.fleet.provision import Provider
from tokenplan.simulator.fleet.sizing import Service
from tokenplan.simulator.traffic.demand import Demand


@dataclass(frozen=True)
class FixedFleet:
    replicas: int
    error: SizingError
    needs: dict[float, float]  # the replicas before rounding up, at multiples of the demand


@dataclass(frozen=True)
class PeakSizing:
    fleet: FixedFleet | None  # None where no number of replicas meets the SLA
    attainment: list[MissShare]
    max_batch: int | None = None  # that a replica had to be held to, for its bursts


def service_of(
    replica: Replica, requirements: Requirements, demand: Demand, fleet: Fleet, max_batch: int | None = None
) -> Service:
    model = requirements.model_of(replica.profile, replica.counted_lengths)
    if max_batch:
        model = replace(model, profile=model.profile.model_copy(update={"max_batch": max_batch}))
    return Service(model, demand, fleet, replica.limit_rate)


def size_for_the_peak(replica: Replica, requirements: Requirements, demand: Demand, fleet: Fleet) -> PeakSizing:
    service = service_of(replica, requirements, demand, fleet)
    sizing = service.size()
    max_batch = None
    limit = replica.burst_limit
    needed_for_bursts = demand.busiest_rate(60, fleet.window_s) / limit.rate if limit else 0
    if limit and sizing.replicas and needed_for_bursts > sizing.replicas:
        # Either the batch is held to what was seen, or the bursts are spread so thin that it need not be.
        busiest_window_rate = max(window.mean_rate for window in service.windows)
        spread = replace(service, limit_rate=busiest_window_rate / needed_for_bursts)
        service = service_of(replica, requirements, demand, fleet, limit.max_batch)
        sizing = service.size()
        if sizing.replicas is not None and sizing.replicas <= spread.floor:
            max_batch = limit.max_batch
        else:
            service = spread
            sizing = service.size()
    if sizing.replicas is None:
        return PeakSizing(None, sizing.attainment, max_batch)
    needs = Provider(service, sizing.replicas, sizing.attainment).needs(demand.traffic.monthly_factors[-1])
    seed = zlib.crc32(replica.profile.step.model_dump_json().encode())
    error = SizingError(service.interval(sizing.replicas), service.slowdown_range, seed)
    fixed = FixedFleet(sizing.replicas, error, needs)
    return PeakSizing(fixed, sizing.attainment, max_batch)


def _routing_only(fleet: Fleet) -> Fleet:
    """Keeps the settings that act on a fixed fleet in which nothing fails."""
    return Fleet.model_construct(
        routing=fleet.routing,
        max_queue=fleet.max_queue,
        timeout_s=fleet.timeout_s,
        window_s=fleet.window_s,
        failures=Failures.model_construct(retries=fleet.failures.retries),
    )


def sizing_step(case: Case, replica: Replica) -> partial[PeakSizing]:
    return partial(size_for_the_peak, replica, case.requirements, case.demand, _routing_only(case.placement.fleet))
