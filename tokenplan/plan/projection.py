"""One candidate, from what is known of a replica to a fleet and its cost."""

import dataclasses

from msgspec.structs import replace

from tokenplan.inputs.case import Case
from tokenplan.inputs.modelling import measured_model, model_of, service_of
from tokenplan.inputs.stored import Stored
from tokenplan.loadgen.results.limit import Levels
from tokenplan.loadgen.results.summary import LENGTH_TOLERANCE
from tokenplan.loadgen.search.history import History
from tokenplan.loadgen.search.peak import PeakHistory
from tokenplan.plan.accounting import Books, accounted, flow_of
from tokenplan.plan.fleet_plan import warned, with_fleet
from tokenplan.plan.metered import with_power
from tokenplan.scenarios.errors import Exit
from tokenplan.scenarios.profile import Profile
from tokenplan.scenarios.records.projections import missed
from tokenplan.schema.documents import EXIT_OF, CandidatePlan, LoadPoint
from tokenplan.simulator.fit.replays import Replay
from tokenplan.simulator.fit.tail import simulated_percentile_s, with_tail_gap
from tokenplan.simulator.replica.levels import simulate_level, simulate_limit
from tokenplan.simulator.replica.tally import Model

_POOLING_MATTERS_BELOW = 0.9


def unplanned(case: Case, reason: str, status: int | None) -> CandidatePlan:
    return CandidatePlan(
        name=case.name, source=case.source, model=case.model, verdict="unproven", reason=reason, exit_status=status
    )


def _predicted_ms(history: History, concurrency: int, profile: Profile, case: Case) -> list[float | None]:
    trial = Levels(history.trials).by_level[concurrency]
    recorded = next(stage for stage, own in zip(history.stages, history.trials, strict=True) if own is trial)
    replay = Replay.of_stage(recorded)
    each_s = [
        simulated_percentile_s(replay, profile, r, recorded.kind_of(r.scope)) if replay else None for r in case.rules
    ]
    return [value_s and 1000 * value_s for value_s in each_s]


def _of_one(plan: CandidatePlan, replicas: int) -> CandidatePlan:
    """Of several that shared the load."""
    if replicas == 1:
        return plan
    counts = ("max_concurrency", "max_proven_concurrency", "max_observed_concurrency", "engine_batch")
    rates = ("max_rate", "goodput_requests_per_s", "goodput_output_tokens_per_s")
    shared = {key: max(whole // replicas, 1) for key in counts if (whole := getattr(plan, key))}
    shared |= {key: whole / replicas for key in rates if (whole := getattr(plan, key))}
    levels = [
        replace(
            one,
            concurrency=one.concurrency // replicas,
            requests_per_s=one.requests_per_s and one.requests_per_s / replicas,
        )
        for one in plan.levels
        if one.concurrency % replicas == 0 or replicas < one.concurrency == plan.max_concurrency
    ]
    return replace(plan, **shared, levels=levels, reason=f"across {replicas} replicas, {plan.reason}")


def from_stages(case: Case, stored: Stored, fitted: Profile | None) -> tuple[CandidatePlan, Profile | None]:
    facts = stored.facts
    history = History(stored.stages, case.rules, case.search, facts.evidence, case.lengths)
    limit, rate = history.limit, history.rate_limit
    plan = replace(
        unplanned(case, limit.reason, EXIT_OF[limit.verdict]),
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
    plan = warned(plan, *(operating.warnings if operating else ()), *facts.warnings, *_other_engine(case, facts.engine))
    if plan.source != "results":
        plan = warned(plan, *history.warnings("search.time_budget", "search.max_concurrency"))
    if operating is None or not operating.requests_per_s:
        return warned(plan, *(plan.stages[-1].warnings if plan.stages else ())), None
    plan = replace(plan, max_concurrency=operating.concurrency, engine_batch=operating.engine_batch)
    if fitted is None or history.operating is None:
        reason = f"{plan.reason}; but too few requests succeeded to fit a profile"
        return replace(plan, verdict="unproven", reason=reason, exit_status=Exit.UNPROVEN), None
    together = with_tail_gap(fitted, history.operating, case.rules)
    model = measured_model(case, profile := together.of_one(facts.replicas), history)
    serving = rate.stage if rate and rate.stage else operating
    plan = replace(
        plan,
        levels=[
            replace(level, predicted_ms=_predicted_ms(history, level.concurrency, together, case))
            for level in plan.levels
        ],
        goodput_requests_per_s=serving.goodput_requests_per_s,
        goodput_output_tokens_per_s=serving.goodput_output_tokens_per_s,
    )
    if rate:
        plan = replace(
            plan, max_rate=rate.rate if rate.stage else None, rate_verdict=rate.verdict, rate_reason=rate.reason
        )
    case, plan = with_power(case, facts, serving), _of_one(plan, facts.replicas)
    if rate is None:
        plan = warned(plan, "No arrival rate was confirmed open-loop, so queueing is known from simulation alone.")
    else:
        if rate.rate is None:
            return replace(plan, verdict="unproven", exit_status=Exit.UNPROVEN), profile
        if rate.verdict != "pass":
            plan = warned(
                plan,
                f"The fleet rests on an unproven arrival rate of {rate.rate / facts.replicas:.3g}/s a replica.",
            )
    # Short answers or prompts would otherwise pass for a faster server.
    delivered = min(operating.delivered_share or 1, 1)
    if delivered < 1 - LENGTH_TOLERANCE:
        plan = warned(plan, f"The plan takes {delivered:.0%} of the measured request rate, for full-length requests.")
    limit_rate = rate.rate if rate and rate.rate else operating.requests_per_s
    plan = with_fleet(case, plan, model, limit_rate * delivered / facts.replicas)
    if limit_rate < operating.requests_per_s:
        plan = _with_pooling(case, plan, model, operating.requests_per_s * delivered / facts.replicas)
    return plan, profile


def _with_pooling(case: Case, plan: CandidatePlan, model: Model, closed_rate: float) -> CandidatePlan:
    """A router evens out what one replica alone had to take, so the confirmed rate may be a cautious cap."""
    if plan.scaling != "fixed" or plan.overflow:
        return plan
    if (capped := plan.replicas) is None or capped > (plan.replicas_for_mean_load or 0):
        return replace(plan, replicas_if_pooled=capped)
    pooled = service_of(case, model, closed_rate).size(capped).replicas or capped
    if pooled <= _POOLING_MATTERS_BELOW * capped:
        plan = warned(
            plan,
            f"No replica is given more than its open-loop rate. Behind the router {pooled:,} may do instead of "
            f"{capped:,}, by simulation alone; search.arrival_rate: false plans on that.",
        )
    return replace(plan, replicas_if_pooled=min(pooled, capped))


def _out_of_range(case: Case, profile: Profile) -> list[str]:
    if (fit := profile.fit) is None:
        return []
    warnings = (
        [f"The profile was fitted to {fit.model}, not {case.model}."] if fit.model not in (None, case.model) else []
    )
    return warnings + fit.outside(float(case.lengths.input_tokens.mean()), float(case.lengths.output_tokens.mean()))


def _other_engine(case: Case, engine: str | None) -> list[str]:
    if case.engine is None or case.engine.casefold() == (engine or "").casefold():
        return []
    return [f"The timings are of {engine or 'an unknown engine'}, and the plan is for {case.engine}."]


def _estimated(case: Case) -> list[str]:
    guessed = case.own_prompts and not case.has_tokenizer
    return ["Your prompts are taken as four bytes a token; name workload.tokenizer to count them."] if guessed else []


def from_profile(case: Case, profile: Profile) -> CandidatePlan:
    plan, model, limit_rate = simulated_replica(case, profile)
    return with_fleet(case, plan, model, limit_rate) if limit_rate else plan


def simulated_replica(case: Case, profile: Profile) -> tuple[CandidatePlan, Model, float | None]:
    """With the requests a second that it serves within the SLA, if it serves any."""
    fit, top = profile.fit, case.search.max_concurrency
    top = min(top, fit.max_concurrency) if fit else top
    model = model_of(case, profile, case.lengths)
    best, tried = simulate_limit(model, top)
    plan = replace(
        unplanned(case, "", Exit.DONE),
        evidence=fit.evidence if fit else "assumed",
        engine=fit.engine if fit else None,
        measured_on=fit.measured_on if fit else None,
        limit_found=best is None or best.concurrency < top,
        warnings=_out_of_range(case, profile)
        + _other_engine(case, fit.engine if fit else None)
        + _estimated(case)
        + profile.warnings,
        levels=[
            LoadPoint(
                concurrency=t.concurrency, verdict=None, observed_ms=t.observed_ms, requests_per_s=t.requests_per_s
            )
            for t in tried
        ],
    )
    if undefined := [rule.rule for rule in tried[0].attainment if rule.miss_share is None]:
        reason = f'"{undefined[0]}" is undefined for one-token answers'
        return replace(plan, reason=reason, exit_status=Exit.UNPROVEN), model, None
    if best is None:
        reason = f"in simulation, even one request at a time fails {missed(tried[0].attainment)}"
        return replace(plan, verdict="fail", reason=reason, exit_status=Exit.SLA_MISSED), model, None
    reason = f"concurrency {best.concurrency} is within the SLA in a simulation of the profile, which proves nothing"
    plan = warned(plan, *(fit.outside_load(best.concurrency) if fit else ()))
    if tried[-1].concurrency < (full := min(top, (model.profile.max_batch or top) * profile.engines)):
        flat_out = simulate_level(model, full)
        point = LoadPoint(
            concurrency=full, verdict=None, observed_ms=flat_out.observed_ms, requests_per_s=flat_out.requests_per_s
        )
        plan = replace(plan, levels=[*plan.levels, point])
    if not plan.limit_found:
        reason += f"; no level above {top} was tried"
    return replace(plan, reason=reason, max_concurrency=best.concurrency), model, best.requests_per_s


def from_price_list(case: Case, stored: Stored | None) -> CandidatePlan:
    plan = unplanned(case, "the API is priced and not load-tested; give its url, and `run` tests it", Exit.UNPROVEN)
    plan, flow = replace(plan, evidence="assumed", warnings=_estimated(case)), flow_of(case, case.lengths)
    if stored:
        facts = stored.facts
        history = PeakHistory(stored.stages, case.rules, case.search, facts.evidence, case.lengths, case.peak_rate)
        verdict, reason = history.conclusion
        plan = replace(
            warned(plan, *facts.warnings, *history.summaries[-1].warnings),
            verdict=verdict,
            reason=reason,
            exit_status=EXIT_OF[verdict],
            evidence=facts.evidence,
            measured_on=facts.started[:10],
            stages=history.summaries,
        )
        if (hits := history.summaries[-1].prefix_hit_share) is not None:
            flow = dataclasses.replace(flow, cached_tokens=min(hits * flow.input_tokens, flow.cached_tokens))
    return accounted(plan, Books(case, flow), None)
