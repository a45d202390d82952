"""A replica's capacity by simulating its profile, held to what the points behind that profile really showed.

Other tools' results take this route too, as the profile that is fitted to them. The profile is slowed wherever it would
outrun the busiest point near the study's lengths, and its tail is raised to a steady point's. A replica is never given
more tokens a second, in or out, than were served, nor quite as many as a point that missed the SLA.
"""

import math
from dataclasses import replace

import msgspec

from tokenplan.inputs.case import Deployment, Requirements
from tokenplan.inputs.imports import Imports
from tokenplan.loadgen.importers.checks import Checked
from tokenplan.loadgen.importers.deployment import stated
from tokenplan.loadgen.importers.judging import stage_of
from tokenplan.plan.capacity.limit import HOW_TO_CONFIRM, SimulatedLimit, load_point, simulated_limit
from tokenplan.plan.capacity.mismatches import poor_fit
from tokenplan.plan.capacity.nearby import NearbyPoints, rules_for_imports
from tokenplan.plan.capacity.value import (
    BatchLimit,
    BurstLimit,
    Capacity,
    Observed,
    Replica,
    flat_out_rate,
    mean_tokens,
)
from tokenplan.plan.evidence import ImportedPoints
from tokenplan.plan.findings import Finding, HoldsInSimulation, MissesInSimulation, Unsupported, caveats
from tokenplan.scenarios.bisection import smallest
from tokenplan.scenarios.profile import Profile, Sweep, percentiles_bearing_on, tail_name
from tokenplan.scenarios.sla import Rule
from tokenplan.simulator.fit.imports import point_of
from tokenplan.simulator.fit.observation import Guess
from tokenplan.simulator.fit.points import PointLoad
from tokenplan.simulator.fit.seen import points_of
from tokenplan.simulator.replica.levels import Level, simulate_level
from tokenplan.simulator.replica.tally import Model

_STEADY_REQUESTS = 20_000


def _simulated_over_measured(profile: Profile, point: Checked, figure: str) -> float | None:
    load = point_of(point)
    if load is None:
        return None
    measured_ms = point.result.latencies_ms.get(figure)
    # The fit cuts a long load short, which is too rough for a tail. A steady load is the same however long it runs.
    is_steady = point.saturated is False and load.rate
    requests = _STEADY_REQUESTS if is_steady else point.result.ok
    load = replace(
        load,
        latencies_s={figure: measured_ms / 1000} if measured_ms else {},
        requests_per_s=point.throughput,
        requests=min(requests, _STEADY_REQUESTS) if requests else None,
    )
    sweep = profile.fit.sweep if profile.fit else None
    return PointLoad(load).ratios(Guess(profile, sweep or Sweep())).get(figure)


def _no_faster_than_seen(profile: Profile, near: NearbyPoints) -> Profile:
    limited = [
        point for point in near.points if point.saturated or (point.result.concurrency and point.result.throughput)
    ]
    if not limited:
        return profile
    ratio = _simulated_over_measured(profile, max(limited, key=near.scaled_rate), "throughput_mean")
    return profile.slowed(max(ratio or 1, 1))


def _gap_at_s(profile: Profile, steady: list[Checked], figure: str, limit_s: float) -> float | None:
    """Compares the figure at the busiest point that kept it within the limit, or at the lightest if none did.

    A busier point that missed the limit must miss it in simulation too, or a lower limit could be the easier to meet.
    """
    stating = [point for point in steady if figure in point.result.latencies_ms]
    stating.sort(key=lambda point: point.throughput or 0)
    gaps_s = []
    least_so_far_s = math.inf
    for point in reversed(stating):
        measured_s = point.result.latencies_ms[figure] / 1000
        is_last = measured_s <= limit_s or point is stating[0]
        # Where a busier point did better, this one's figure was not the load's doing.
        if is_last or measured_s < least_so_far_s:
            ratio = _simulated_over_measured(profile, point, figure)
            reached_s = measured_s if is_last else limit_s
            if ratio:
                gaps_s.append(max(reached_s - ratio * measured_s, 0))
        if is_last:
            break
        least_so_far_s = min(least_so_far_s, measured_s)
    return float(f"{max(gaps_s):.6g}") if gaps_s else None


def _tail_gap_s(profile: Profile, near: NearbyPoints, rule: Rule) -> float | None:
    # A closed loop's tail is its opening burst, which real traffic lacks.
    steady = [point for point in near.points if point.saturated is False and point.result.rate and point.valid]
    # The slowest single request is no percentile.
    stated_ranks = {rank for point in steady for rank in point.result.percentiles_ms(rule.metric) if 50 <= rank < 100}
    gaps_s = [
        _gap_at_s(profile, steady, f"{rule.metric}_p{rank:g}", rule.limit_s)
        for rank in percentiles_bearing_on(rule, stated_ranks)
    ]
    return max((gap_s for gap_s in gaps_s if gap_s is not None), default=None)


def _held_to_the_points(fitted: Profile, near: NearbyPoints) -> Profile:
    if fitted.fit is None or not near.points:
        return fitted
    profile = _no_faster_than_seen(fitted, near)
    gaps_s = dict(fitted.fit.tail_gap)
    for rule in near.rules:
        gap_s = _tail_gap_s(profile, near, rule)
        if gap_s is not None:
            gaps_s[tail_name(rule)] = max(gap_s, gaps_s.get(tail_name(rule), 0))
    return profile.model_copy(update={"fit": fitted.fit.model_copy(update={"tail_gap": gaps_s})})


def _least_level_that_serves(model: Model, rate: float, most: int) -> Level:
    concurrency = smallest(lambda users: simulate_level(model, users).requests_per_s >= rate, 1, most)
    return simulate_level(model, concurrency or most)


def _under_the_ceiling(limit: SimulatedLimit, model: Model, near: NearbyPoints) -> SimulatedLimit:
    """Lowers the simulated limit to what the points allow, and every level's rate to the most that was seen."""
    assert limit.best
    ceiling, source = near.ceiling()
    levels = {level.concurrency: level for level in limit.levels}
    if ceiling < limit.best.requests_per_s:
        best = replace(_least_level_that_serves(model, ceiling, limit.best.concurrency), requests_per_s=ceiling)
        levels[best.concurrency] = load_point(best, ceiling)
        reason = (
            f"a replica is planned at {ceiling:.3g} requests/s, {source}, "
            f"and there it meets the SLA in simulation; {HOW_TO_CONFIRM}"
        )
        limit = replace(limit, best=best, finding=HoldsInSimulation(reason))
    seen = near.most_seen
    capped = [
        msgspec.structs.replace(level, requests_per_s=min(level.requests_per_s or seen, seen))
        for _, level in sorted(levels.items())
    ]
    return replace(limit, levels=capped)


def _burst_limit(model: Model, near: NearbyPoints) -> BurstLimit | None:
    """The rate holds the busiest window. Where no point filled a replica, its batch must hold the bursts as well."""
    if not near.points or any(point.saturated for point in near.points):
        return None
    engines = model.profile.engines
    full_batch = (model.profile.max_batch or 1) * engines
    batch = _least_level_that_serves(model, near.most_seen, full_batch).concurrency
    if batch >= full_batch:
        return None
    return BurstLimit(near.most_seen, max((batch - 1) // engines, 1))


def _beside_the_points(replica: Replica, model: Model, near: NearbyPoints) -> Replica:
    """The points' tokens a second are of prompts that were computed, so a simulated cache is left out to compare."""
    if model.sessions is None:
        seen = near.open_loop_rate_within_sla
        return replace(replica, burst_limit=_burst_limit(model, near), rate_seen_within_sla=seen)
    if not near.points:
        return replica
    uncached = replace(model, lengths=model.lengths.found_in(0), sessions=None)
    ceiling, _ = near.ceiling()
    return replace(
        replica, confirmed_share=min(ceiling / simulate_level(uncached, replica.concurrency).requests_per_s, 1)
    )


def _other_devices(imports: Imports, deployment: Deployment) -> list[str]:
    devices = stated(imports.points, "devices")
    if not devices or devices == [str(deployment.devices_per_replica)]:
        return []
    return [
        f"The results were measured on {devices[0]} devices, "
        f"but a replica is priced on {deployment.devices_per_replica:,}; "
        "check devices_per_replica."
    ]


def _conclusion(limit: SimulatedLimit, profile: Profile, near: NearbyPoints) -> list[Finding]:
    if isinstance(limit.finding, HoldsInSimulation):
        return [HoldsInSimulation(limit.finding.reason, held_to_results=True)]
    points_miss_too = near.telling_misses and not near.within_sla
    if isinstance(limit.finding, MissesInSimulation) and (profile.warnings or not points_miss_too):
        return [limit.finding, Unsupported("the imported results do not confirm that")]
    return [limit.finding]


def _capacity(fitted: Profile, requirements: Requirements, deployment: Deployment, top: int) -> Capacity:
    near = NearbyPoints.among(points_of(fitted), requirements)
    profile = _held_to_the_points(fitted, near)
    model = requirements.model_of(profile)
    limit = simulated_limit(profile, requirements, deployment, top)
    if limit.best and near.points and model.sessions is None:
        limit = _under_the_ceiling(limit, model, near)

    replica = None
    if limit.best:
        rate = limit.best.requests_per_s
        replica = Replica(profile, rate, limit.best.concurrency, flat_out_rate(rate, limit.levels))
        replica = _beside_the_points(replica, model, near)
    findings: list[Finding] = [limit.finding]
    if profile.fit and profile.fit.points is not None:
        not_shown = near.what_is_not_shown(replica.limit_rate if replica else None)
        findings = [*_conclusion(limit, profile, near), *caveats(not_shown)]
    return Capacity(
        [*findings, *poor_fit(profile), *caveats(limit.warnings)],
        replica=replica,
        tokens=mean_tokens(requirements) if replica else None,
        batch=BatchLimit(planned=replica.concurrency if replica else None, found=limit.limit_found),
        observed=Observed(levels=limit.levels),
        fitted_profile=profile,
    )


def capacity_from_profile(profile: Profile, requirements: Requirements, deployment: Deployment, top: int) -> Capacity:
    """The user has this profile already, so it is not saved."""
    return replace(_capacity(profile, requirements, deployment, top), fitted_profile=None)


def capacity_from_imports(
    imported: ImportedPoints, requirements: Requirements, deployment: Deployment, top: int
) -> Capacity:
    """Adds what the files say of themselves to the capacity of their profile."""
    imports = imported.imports
    capacity = _capacity(imported.profile, requirements, deployment, top)
    warnings = [*imports.caveats, *_other_devices(imports, deployment), *imports.warnings]
    stages = [stage_of(point, rules_for_imports(requirements)) for point in imports.points]
    return replace(
        capacity,
        findings=[*caveats(warnings), *capacity.findings],
        observed=replace(capacity.observed, imported=stages),
    )
