"""One candidate, from what is known of a replica to a fleet and its cost."""

from collections.abc import Mapping

import msgspec
from msgspec.structs import asdict, replace

from tokenplan.documents import EXIT_OF, CandidatePlan, LoadPoint, MissShare
from tokenplan.evidence import Stored
from tokenplan.loadgen.history import History
from tokenplan.loadgen.results.limit import Levels
from tokenplan.loadgen.results.summary import LENGTH_TOLERANCE
from tokenplan.modelling import fitted_model, model_of
from tokenplan.pricing import cost_by_utilization, price_api, price_fleet
from tokenplan.scenarios.errors import Exit
from tokenplan.scenarios.profile import POOR_FIT_ERROR, Profile
from tokenplan.simulator.layout import lay_out
from tokenplan.simulator.sizing import Attainment, Model, simulate_limit, size_fleet
from tokenplan.study_file import StudyFile

_LENGTHS_DIFFER_ABOVE = 1.25
_POOLING_MATTERS_BELOW = 0.9


def _warned(plan: CandidatePlan, *warnings: str) -> CandidatePlan:
    return replace(plan, warnings=list(dict.fromkeys([*plan.warnings, *warnings])))


def _missed(attainment: list[Attainment]) -> str:
    return " and ".join(f'"{rule.rule}" ({rule.miss_share:.1%} miss)' for rule in attainment if not rule.holds)


def unplanned(file: StudyFile, name: str, reason: str, status: int | None) -> CandidatePlan:
    source, model = file.source(name), file.study.model_of(name)
    return CandidatePlan(name=name, source=source, model=model, verdict="unproven", reason=reason, exit_status=status)


def _with_fleet(file: StudyFile, plan: CandidatePlan, model: Model, limit_rate: float) -> CandidatePlan:
    study, candidate = file.study, file.study.candidates[plan.name]
    fleet, price = study.fleet_of(plan.name), candidate.price
    profile, sizing = model.profile, size_fleet(model, file.demand, fleet, limit_rate)
    plan = replace(
        plan,
        requests_per_s=limit_rate,
        survive=str(fleet.survive),
        simulated_misses=msgspec.convert(sizing.attainment, list[MissShare], from_attributes=True),
        held_out_error=profile.fit.held_out_error if profile.fit else {},
    )
    if profile.fit and (error := profile.fit.worst_median_error or 0) > POOR_FIT_ERROR:
        plan = _warned(
            plan, f"The profile fits poorly (a median latency is {error:.0%} off), so the fleet size is rough."
        )
    if sizing.replicas is None:
        reason = f"no number of simulated replicas meets {_missed(sizing.attainment)}"
        if plan.source == "profile":
            return replace(plan, verdict="fail", reason=reason, exit_status=Exit.SLA_MISSED)
        return replace(plan, verdict="unproven", reason=f"{plan.reason}; yet {reason}", exit_status=Exit.UNPROVEN)
    layout = lay_out(sizing.replicas, fleet.survive, fleet.zones, candidate.devices_per_replica, price.devices_per_node)
    tokens_per_s = limit_rate * float(model.lengths.output_tokens.mean())
    utilization = study.traffic.mean_rate / (sizing.replicas * limit_rate)
    return replace(
        plan,
        **asdict(price_fleet(price, layout, tokens_per_s, utilization)),
        replicas_for_mean_load=sizing.floor,
        cost_by_utilization=cost_by_utilization(price, layout, tokens_per_s, utilization),
    )


def from_stages(file: StudyFile, name: str, stored: Stored) -> tuple[CandidatePlan, Profile | None]:
    study, facts = file.study, stored.facts
    history = History(stored.stages, study.sla, study.search, facts.evidence, study.workload.lengths)
    limit, rate = history.limit, history.rate_limit
    plan = replace(
        unplanned(file, name, limit.reason, EXIT_OF[limit.verdict]),
        verdict=limit.verdict,
        evidence=facts.evidence,
        engine=facts.engine,
        measured_on=facts.started[:10],
        max_proven_concurrency=limit.max_concurrency,
        max_observed_concurrency=limit.max_observed_concurrency,
        limit_found=limit.limit_found,
        levels=[
            LoadPoint(
                concurrency=level,
                verdict=trial.summary.verdict,
                observed_ms=[rule.observed_ms for rule in trial.summary.rules],
                requests_per_s=trial.summary.requests_per_s,
            )
            for level, trial in sorted(Levels(history.trials).by_level.items())
        ],
        stages=history.summaries,
        cold_start=facts.cold_start,
        prefill=history.prefill,
        decode=history.decode,
    )
    operating = limit.operating
    plan = _warned(plan, *(operating.warnings if operating else ()), *facts.warnings)
    if plan.source != "results":
        plan = _warned(plan, *history.warnings("search.time_budget", "search.max_concurrency"))
    if operating is None or not operating.requests_per_s:
        return _warned(plan, *(plan.stages[-1].warnings if plan.stages else ())), None
    plan = replace(plan, max_concurrency=operating.concurrency, engine_batch=operating.engine_batch)
    if (model := fitted_model(study, history, facts)) is None:
        reason = f"{plan.reason}; but too few requests succeeded to fit a profile"
        return replace(plan, verdict="unproven", reason=reason, exit_status=Exit.UNPROVEN), None
    serving = rate.stage if rate and rate.stage else operating
    plan = replace(
        plan,
        goodput_requests_per_s=serving.goodput_requests_per_s,
        goodput_output_tokens_per_s=serving.goodput_output_tokens_per_s,
    )
    if rate is None:
        plan = _warned(plan, "No arrival rate was confirmed open-loop, so queueing is known from simulation alone.")
    else:
        plan = replace(
            plan, max_rate=rate.rate if rate.stage else None, rate_verdict=rate.verdict, rate_reason=rate.reason
        )
        if rate.rate is None:
            return replace(plan, verdict="unproven", exit_status=Exit.UNPROVEN), model.profile
        if rate.verdict != "pass":
            plan = _warned(
                plan, f"The fleet rests on an arrival rate of {rate.rate:.3g}/s a replica, which is unproven."
            )
    # Short answers or prompts would otherwise pass for a faster server.
    delivered = min(operating.delivered_share or 1, 1)
    if delivered < 1 - LENGTH_TOLERANCE:
        plan = _warned(plan, f"The plan takes {delivered:.0%} of the measured request rate, for full-length requests.")
    limit_rate = rate.rate if rate and rate.rate else operating.requests_per_s
    plan = _with_fleet(file, plan, model, limit_rate * delivered)
    if limit_rate < operating.requests_per_s:
        plan = _with_pooling(file, plan, model, operating.requests_per_s * delivered)
    return plan, model.profile


def _with_pooling(file: StudyFile, plan: CandidatePlan, model: Model, closed_rate: float) -> CandidatePlan:
    """A router evens out what one replica alone had to take, so the confirmed rate may be a cautious cap."""
    if (capped := plan.replicas) is None or capped > (plan.replicas_for_mean_load or 0):
        return replace(plan, replicas_if_pooled=capped)
    pooled = size_fleet(model, file.demand, file.study.fleet_of(plan.name), closed_rate).replicas or capped
    if pooled <= _POOLING_MATTERS_BELOW * capped:
        plan = _warned(
            plan,
            f"No replica is given more than its open-loop rate. Behind the router {pooled:,} may do instead of "
            f"{capped:,}, by simulation alone; search.arrival_rate: false plans on that.",
        )
    return replace(plan, replicas_if_pooled=min(pooled, capped))


def _out_of_range(file: StudyFile, name: str, profile: Profile) -> list[str]:
    if (fit := profile.fit) is None:
        return []
    lengths, model = file.study.workload.lengths, file.study.model_of(name)
    warnings = [f"The profile was fitted to {fit.model}, not {model}."] if fit.model != model else []
    pairs: Mapping[str, tuple[float, float]] = {
        "prompts": (fit.mean_input_tokens, float(lengths.input_tokens.mean())),
        "answers": (fit.mean_output_tokens, float(lengths.output_tokens.mean())),
    }
    for what, (fitted, asked) in pairs.items():
        if max(fitted, asked) > _LENGTHS_DIFFER_ABOVE * min(fitted, asked):
            warnings.append(f"Outside the measured range: {what} average {asked:,.0f} tokens, and were {fitted:,.0f}.")
    return warnings


def _estimated(file: StudyFile) -> list[str]:
    workload = file.study.workload
    guessed = workload.population.texts and not workload.tokenizer
    return ["Your prompts are taken as four bytes a token; name workload.tokenizer to count them."] if guessed else []


def from_profile(file: StudyFile, name: str) -> CandidatePlan:
    profile, top = file.profiles[name], file.study.search.max_concurrency
    fit = profile.fit
    top = min(top, fit.max_concurrency) if fit else top
    model = model_of(file.study, profile, file.study.workload.lengths)
    best, tried = simulate_limit(model, top)
    plan = replace(
        unplanned(file, name, "", Exit.DONE),
        evidence=fit.evidence if fit else "assumed",
        engine=fit.engine if fit else None,
        measured_on=fit.measured_on if fit else None,
        limit_found=best is None or best.concurrency < top,
        warnings=_out_of_range(file, name, profile) + _estimated(file),
        levels=[
            LoadPoint(
                concurrency=t.concurrency, verdict=None, observed_ms=t.observed_ms, requests_per_s=t.requests_per_s
            )
            for t in tried
        ],
    )
    if undefined := [rule.rule for rule in tried[0].attainment if rule.miss_share is None]:
        return replace(plan, reason=f'"{undefined[0]}" is undefined for one-token answers', exit_status=Exit.UNPROVEN)
    if best is None:
        reason = f"in simulation, even one request at a time fails {_missed(tried[0].attainment)}"
        return replace(plan, verdict="fail", reason=reason, exit_status=Exit.SLA_MISSED)
    reason = f"concurrency {best.concurrency} is within the SLA in a simulation of the profile, which proves nothing"
    if not plan.limit_found:
        reason += f"; no level above {top} was tried"
    return _with_fleet(file, replace(plan, reason=reason, max_concurrency=best.concurrency), model, best.requests_per_s)


def from_price_list(file: StudyFile, name: str) -> CandidatePlan:
    study, lengths = file.study, file.study.workload.lengths
    rates = (study.traffic.mean_rate * float(tokens.mean()) for tokens in (lengths.input_tokens, lengths.output_tokens))
    reason = "a per-token API is priced on uncached prompts and not load-tested; `bench --rate` tests its latency"
    plan = unplanned(file, name, reason, Exit.UNPROVEN)
    return replace(
        plan, evidence="assumed", warnings=_estimated(file), **asdict(price_api(study.candidates[name].price, *rates))
    )
