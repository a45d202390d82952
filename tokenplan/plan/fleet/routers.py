"""The same fleet behind other routers. Each is a case of its own, which is planned as far as its first month's cost."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from tokenplan.inputs.case import Case, Placement, Requirements
from tokenplan.plan.capacity.value import Capacity
from tokenplan.plan.findings import FleetCannotBeHad, NoFleetMeetsSla
from tokenplan.plan.fleet.option import option_with_spares
from tokenplan.plan.fleet.sizing import PeakSizing, service_of
from tokenplan.plan.fleet.value import FleetPlan, RouterPlan
from tokenplan.scenarios.study.fleet import Routing
from tokenplan.simulator.fleet.provision import Provider
from tokenplan.simulator.fleet.resilience import Resilience
from tokenplan.simulator.traffic.demand import Demand

TO_ANY_WITH_ROOM: Routing = "least-outstanding"


def _simulates_cache(case: Case, capacity: Capacity) -> bool:
    replica = capacity.replica
    return replica is not None and case.requirements.simulates_cache(replica.profile, replica.counted_lengths)


def as_planned(case: Case, capacity: Capacity) -> Case:
    """A fleet that overflows sends a request to any replica with room, whatever its cache holds."""
    if case.placement.overflows and _simulates_cache(case, capacity):
        return case.behind(TO_ANY_WITH_ROOM)
    return case


def other_routers(case: Case, capacity: Capacity) -> list[Case]:
    """Those that the study names are compared, or else the usual ones where a simulated cache makes them differ."""
    fleet = case.placement.fleet
    sessions = case.requirements.sessions
    if capacity.replica is None or case.placement.overflows:
        return []
    routers = fleet.compared_routers
    is_warm = _simulates_cache(case, capacity)
    if is_warm and not routers and case.scenario is None:
        routers = ["least-outstanding", "cache-aware"]
        if sessions and sessions.has_conversations:
            routers.insert(1, "session")
    others = [case.behind(router) for router in dict.fromkeys(routers) if router != fleet.router]
    if is_warm:  # one replica alone is then the same behind all, and is not worked out again
        return [replace(other, requirements=case.requirements) for other in others]
    return others


def plan_router(sizing: PeakSizing, requirements: Requirements, demand: Demand, placement: Placement) -> RouterPlan:
    fleet = placement.fleet
    if sizing.fleet is None:
        return RouterPlan(fleet.router, [], sizing.why_there_is_no_fleet)
    service = service_of(sizing.replica, requirements, demand, fleet, sizing.max_batch)
    provider = Provider(service, sizing.fleet.replicas, sizing.attainment)
    resilience = Resilience(provider, provider.provide(fleet.scaling))
    option = option_with_spares(resilience, placement, sizing.fleet, sizing.replica.flat_out_rate)
    return RouterPlan(fleet.router, option.pools(), option.problem, sizing.cache)


def _no_replica(router: Routing) -> RouterPlan:
    return RouterPlan(router, [], "without the hits on a conversation's history, one replica misses the SLA")


def router_step(case: Case, sizing: PeakSizing | None) -> partial[RouterPlan]:
    if sizing is None:
        return partial(_no_replica, case.placement.fleet.router)
    return partial(plan_router, sizing, case.requirements, case.demand, case.placement)


def beside_others(plan: FleetPlan, case: Case, others: Sequence[RouterPlan]) -> FleetPlan:
    if not others:
        return plan
    problems = [finding.reason for finding in plan.findings if isinstance(finding, NoFleetMeetsSla | FleetCannotBeHad)]
    chosen = RouterPlan(case.placement.fleet.router, plan.pools, next(iter(problems), None), plan.cache)
    return replace(plan, routers=[chosen, *others])
