"""One candidate from imported results: a simulation of their profile, held to what they really showed.

The profile is slowed wherever it would outrun the busiest point near the study's lengths, its tail is raised to a
steady point's, and a replica is never given more tokens a second, in or out, than that point served, nor quite as
many as a point that missed the SLA.
"""

import math
from collections.abc import Sequence
from dataclasses import replace as changed

from msgspec.structs import replace

from tokenplan.inputs.case import Case
from tokenplan.inputs.imports import Imports
from tokenplan.loadgen.importers.checks import Checked
from tokenplan.loadgen.importers.deployment import stated
from tokenplan.loadgen.importers.judging import judge, stage_of
from tokenplan.plan.fleet_plan import warned, with_fleet
from tokenplan.plan.projection import simulated_replica
from tokenplan.scenarios.errors import Exit
from tokenplan.scenarios.profile import Profile, Sweep
from tokenplan.scenarios.sla import Rule
from tokenplan.schema.documents import CandidatePlan, LoadPoint
from tokenplan.simulator.fit.imports import point_of
from tokenplan.simulator.fit.observation import Guess
from tokenplan.simulator.fit.points import PointLoad
from tokenplan.simulator.replica.bisection import smallest
from tokenplan.simulator.replica.levels import Level, simulate_level
from tokenplan.simulator.replica.tally import Model, tail_name

_AS_NEAR = 1.25  # times the distance of the nearest lengths
_NOTABLE = 1.05
_CAUTIOUS_ABOVE = 1.2
_STEADY_REQUESTS = 20_000
_BELOW_A_MISS = 0.9


def _lengths(case: Case) -> tuple[float, float]:
    return float(case.lengths.input_tokens.mean()), float(case.lengths.output_tokens.mean())


def _near(case: Case, points: Sequence[Checked]) -> list[Checked]:
    """The points with a throughput, at the lengths that are nearest to the study's."""
    distances = [point.result.distance(*_lengths(case)) if point.throughput else math.inf for point in points]
    reach = _AS_NEAR * min(distances)
    return [point for point, distance in zip(points, distances, strict=True) if distance <= reach < math.inf]


def _scaled_rate(case: Case, point: Checked) -> float:
    """Of the study's requests, at no more input tokens and no more output tokens a second than the point served."""
    inputs, outputs = _lengths(case)
    result = point.result
    return (point.throughput or 0) * min((result.input_tokens or 0) / inputs, (result.output_tokens or 0) / outputs)


def _most_seen(case: Case, near: Sequence[Checked]) -> float:
    return max(_scaled_rate(case, point) for point in near)


def _ratio(profile: Profile, point: Checked, name: str) -> float | None:
    """Simulated over measured."""
    if (load := point_of(point)) is None:
        return None
    measured_ms = point.result.latencies_ms.get(name)
    load = changed(load, latencies_s={name: measured_ms / 1000} if measured_ms else {}, requests_per_s=point.throughput)
    # The fit cuts a long load short, which is too rough for a tail. A steady load is the same however long it runs.
    requests = _STEADY_REQUESTS if point.saturated is False and load.rate else point.result.ok
    load = changed(load, requests=requests and min(requests, _STEADY_REQUESTS))
    return PointLoad(load).ratios(Guess(profile, (profile.fit and profile.fit.sweep) or Sweep())).get(name)


def _misses(point: Checked, rule: Rule) -> bool:
    judged = judge(point, rule)
    return judged.verdict == "fail" or (judged.observed_ms or 0) > 1000 * rule.limit_s


def _held_to(case: Case, profile: Profile, near: Sequence[Checked]) -> Profile:
    if limited := [
        point for point in near if point.saturated or (point.result.concurrency and point.result.throughput)
    ]:
        busiest = max(limited, key=lambda point: _scaled_rate(case, point))
        profile = profile.slowed(max(_ratio(profile, busiest, "throughput_mean") or 1, 1))
    gaps_s: dict[str, float] = {}
    for rule in case.rules:
        # A closed loop's tail is its opening burst, which real traffic lacks.
        steady = [point for point in near if point.saturated is False and point.result.rate and point.valid]
        within = [point for point in steady if judge(point, rule).holds]
        point = max(within, key=lambda one: one.throughput or 0, default=None)
        name = f"{rule.metric}_p{rule.percentile:g}"
        if point and (ratio := _ratio(profile, point, name)):
            gaps_s[tail_name(rule)] = float(f"{max(1 - ratio, 0) * point.result.latencies_ms[name] / 1000:.6g}")
    assert profile.fit
    return profile.model_copy(update={"fit": profile.fit.model_copy(update={"tail_gap": gaps_s})})


def _telling_misses(case: Case, near: Sequence[Checked]) -> list[Checked]:
    """Points at the study's lengths that missed a rule, and not merely in a closed loop's opening burst."""
    return [
        point
        for point in near
        if point.result.is_like(*_lengths(case))
        and not point.saturated
        and any(_misses(point, rule) for rule in case.rules if point.result.rate or rule.metric != "ttft")
    ]


def _within_sla(case: Case, near: Sequence[Checked]) -> list[Checked]:
    alike = [point for point in near if point.result.is_like(*_lengths(case)) and not point.saturated]
    return [point for point in alike if all(judge(point, rule).holds for rule in case.rules)]


def _ceiling(case: Case, near: Sequence[Checked]) -> tuple[float, str]:
    """The most that a replica may be given, and what sets it."""
    held = max((_scaled_rate(case, point) for point in _within_sla(case, near)), default=0)
    queued = [p for p in near if p.saturated and not all(judge(p, rule).holds for rule in case.rules)]
    rates = [_scaled_rate(case, point) for point in (*_telling_misses(case, near), *queued)]
    if (missed := min((rate for rate in rates if rate > held), default=None)) is None:
        return _most_seen(case, near), "the most that one was seen to serve"
    if _BELOW_A_MISS * missed < held:
        return held, "the most that one was seen to serve within the SLA"
    return _BELOW_A_MISS * missed, f"{_BELOW_A_MISS:.0%} of the {missed:.3g} that one served while it missed the SLA"


def _always_missed(case: Case, near: Sequence[Checked]) -> list[str]:
    """A queue explains a long TTFT or E2E. It does not explain slow tokens."""
    alike, notes = [point for point in near if point.result.is_like(*_lengths(case))], []
    for rule in (rule for rule in case.rules if rule.metric in ("tpot", "itl")):
        best_ms = min((judge(point, rule).observed_ms or 0 for point in alike), default=0)
        if best_ms > 1000 * rule.limit_s:
            notes.append(f"Every imported point at the study's lengths missed {rule}; the best was {best_ms:,.0f} ms.")
    return notes


def _what_is_shown(case: Case, imports: Imports, near: Sequence[Checked], rate: float | None) -> list[str]:
    inputs, outputs = _lengths(case)
    notes, devices = [], stated(imports.points, "devices")
    if devices and devices != [str(case.devices_per_replica)]:
        notes.append(
            f"The results are of {devices[0]} devices, and a replica is priced as {case.devices_per_replica:,}; "
            "check devices_per_replica."
        )
    if not near:
        return [*notes, "The results give no throughput, so what a replica can serve is known from simulation alone."]
    nearest = min(near, key=lambda point: point.result.distance(inputs, outputs)).result
    if nearest.distance(inputs, outputs) > _NOTABLE:
        notes.append(
            f"The nearest imported points have {nearest.input_tokens:,.0f} tokens in and {nearest.output_tokens:,.0f} "
            f"out, and the study has {inputs:,.0f} and {outputs:,.0f}. Their throughput is scaled so that neither "
            "input nor output tokens a second exceed what was seen."
        )
    held = max((_scaled_rate(case, point) for point in _within_sla(case, near)), default=None)
    if held is None:
        why = ", since all of them are saturated" if all(point.saturated for point in near) else ""
        notes.append(
            f"No imported point shows the SLA being met at the study's lengths{why}. Latency within the SLA is the "
            "profile's estimate; measure before you commit to this fleet."
        )
        notes += _always_missed(case, near)
    elif rate and rate > _NOTABLE * held:
        notes.append(
            f"The SLA was seen to hold up to {held:.3g} requests/s a replica. From there to the planned {rate:.3g} it "
            "is the profile's estimate."
        )
    return notes


def _level_at(model: Model, rate: float, most: int) -> Level:
    """The least concurrency that serves the rate."""
    return simulate_level(
        model, smallest(lambda users: simulate_level(model, users).requests_per_s >= rate, 1, most) or most
    )


def _with_caution(case: Case, plan: CandidatePlan, near: Sequence[Checked]) -> CandidatePlan:
    """Near a rule's limit, a small error in the profile's tail buys many replicas."""
    held = max((_scaled_rate(case, point) for point in _within_sla(case, near) if point.result.rate), default=0)
    if not held or (plan.replicas or 0) <= _CAUTIOUS_ABOVE * (enough := math.ceil(case.peak_rate / held)):
        return plan
    return warned(
        plan,
        f"The fleet may be too cautious: the simulation asks for {plan.replicas:,} replicas, and {enough:,} would keep "
        f"the busiest minute at the {held:.3g} requests/s at which one was seen to meet the SLA. "
        "Your traffic may be burstier than that run's; measure to settle it.",
    )


def _at_most(
    case: Case, plan: CandidatePlan, model: Model, near: Sequence[Checked], rate: float
) -> tuple[CandidatePlan, float]:
    ceiling, source = _ceiling(case, near)
    if ceiling < rate:
        level = _level_at(model, ceiling, plan.max_concurrency or 1)
        point = LoadPoint(
            concurrency=level.concurrency, verdict=None, observed_ms=level.observed_ms, requests_per_s=ceiling
        )
        levels = {one.concurrency: one for one in (*plan.levels, point)}
        reason = (
            f"a replica is planned at {ceiling:.3g} requests/s, {source}; "
            "a simulation of the fitted profile keeps that within the SLA, which proves nothing"
        )
        plan = replace(
            plan, reason=reason, max_concurrency=level.concurrency, levels=[levels[n] for n in sorted(levels)]
        )
    seen = _most_seen(case, near)
    plan = replace(
        plan, levels=[replace(one, requests_per_s=min(one.requests_per_s or seen, seen)) for one in plan.levels]
    )
    return plan, min(ceiling, rate)


def _fleet(case: Case, plan: CandidatePlan, model: Model, near: Sequence[Checked], rate: float) -> CandidatePlan:
    """The rate holds the busiest window. Where no point filled a replica, its batch must hold the bursts as well."""
    sized = with_fleet(case, plan, model, rate)
    if near and sized.replicas and case.peak_rate / sized.replicas > (seen := _most_seen(case, near)):
        profile, most = model.profile, (model.profile.max_batch or 1) * model.profile.engines
        if not any(point.saturated for point in near) and (batch := _level_at(model, seen, most).concurrency) < most:
            held = profile.model_copy(update={"max_batch": max((batch - 1) // profile.engines, 1)})
            sized = with_fleet(case, plan, changed(model, profile=held), rate)
    return _with_caution(case, sized, near)


def from_imports(case: Case, imports: Imports, fitted: Profile | None) -> tuple[CandidatePlan, Profile]:
    assert fitted
    near = _near(case, imports.points)
    profile = _held_to(case, fitted, near)
    plan, model, rate = simulated_replica(case, profile)
    if rate and near:
        plan, rate = _at_most(case, plan, model, near, rate)
    elif plan.verdict == "fail" and (profile.warnings or _within_sla(case, near) or not _telling_misses(case, near)):
        reason = f"{plan.reason}; but the imported points do not confirm that"
        plan = replace(plan, verdict="unproven", reason=reason, exit_status=Exit.UNPROVEN)
    notes = [*imports.caveats, *_what_is_shown(case, imports, near, rate), *imports.warnings]
    stages = [stage_of(point, case.rules) for point in imports.points]
    plan = warned(replace(plan, imported=stages, warnings=notes), *plan.warnings)
    return _fleet(case, plan, model, near, rate) if rate else plan, profile
