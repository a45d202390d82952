"""A replica's capacity from our own load test.

The batch limit is what the search concluded. The rate is the one that was confirmed open-loop, or else the throughput
at that limit. Where several replicas shared the load, every figure is divided among them.
"""

from dataclasses import replace

import msgspec

from tokenplan.inputs.case import Deployment, Requirements
from tokenplan.loadgen.results.folder import Facts
from tokenplan.loadgen.results.limit import Levels
from tokenplan.loadgen.results.rate_limit import RateLimit
from tokenplan.loadgen.results.summary import LENGTH_TOLERANCE
from tokenplan.loadgen.search.history import History
from tokenplan.loadgen.search.searcher import Searcher
from tokenplan.plan.capacity.affinity import as_routed
from tokenplan.plan.capacity.mismatches import other_engine, poor_fit
from tokenplan.plan.capacity.value import (
    BatchLimit,
    Capacity,
    Observed,
    PowerReading,
    Replica,
    Throughput,
    flat_out_rate,
    mean_tokens,
)
from tokenplan.plan.evidence import MeasuredStages
from tokenplan.plan.findings import CannotBeJudged, Concluded, Finding, NoSafeRate, Unsupported, caveats
from tokenplan.scenarios.profile import Profile
from tokenplan.scenarios.records.stages import SearchEnd, StageSummary
from tokenplan.scenarios.sla import Rule
from tokenplan.scenarios.study.study import Search
from tokenplan.schema.documents import LoadPoint
from tokenplan.simulator.fit.replays import Replay
from tokenplan.simulator.fit.tail import simulated_percentile_s, with_tail_gap


def _predicted_ms(history: History, concurrency: int, profile: Profile, rules: tuple[Rule, ...]) -> list[float | None]:
    """Returns what the profile makes of each rule's percentile, on the very requests of that level's stage."""
    trial = Levels(history.trials).by_level[concurrency]
    recorded = next(
        stage for stage, its_trial in zip(history.stages, history.trials, strict=True) if its_trial is trial
    )
    replay = Replay.of_stage(recorded)
    predictions = []
    for rule in rules:
        value_s = simulated_percentile_s(replay, profile, rule, recorded.kind_of(rule.scope)) if replay else None
        predictions.append(None if value_s is None else 1000 * value_s)
    return predictions


def _levels(history: History, profile: Profile | None, rules: tuple[Rule, ...]) -> list[LoadPoint]:
    return [
        LoadPoint(
            concurrency=concurrency,
            verdict=trial.summary.verdict,
            observed_ms=[rule.observed_ms for rule in trial.summary.rules],
            requests_per_s=trial.summary.requests_per_s,
            predicted_ms=_predicted_ms(history, concurrency, profile, rules) if profile else [],
        )
        for concurrency, trial in sorted(Levels(history.trials).by_level.items())
    ]


def _search_end(history: History, facts: Facts) -> SearchEnd | None:
    return facts.search_end if history.is_as_it_ended(facts.search_end) else None


def _observed(history: History, facts: Facts, levels: list[LoadPoint]) -> Observed:
    return Observed(
        levels=levels,
        stages=history.summaries,
        prefill=history.prefill,
        decode=history.decode,
        cold_start=facts.cold_start,
        search_end=_search_end(history, facts),
        time_to_prove_s=history.time_to_prove_s,
    )


def _rate_per_replica(rate: float | None, replicas: int) -> float | None:
    return None if rate is None else rate / replicas


def _levels_per_replica(levels: list[LoadPoint], replicas: int, planned: int | None) -> list[LoadPoint]:
    """Keeps the levels that divide evenly among the replicas, and the one that the plan rests on."""
    return [
        msgspec.structs.replace(
            level,
            concurrency=level.concurrency // replicas,
            requests_per_s=_rate_per_replica(level.requests_per_s, replicas),
        )
        for level in levels
        if level.concurrency % replicas == 0 or replicas < level.concurrency == planned
    ]


def _batch_per_replica(batch: BatchLimit, replicas: int) -> BatchLimit:
    def share(count: int | None) -> int | None:
        return max(count // replicas, 1) if count else count

    return BatchLimit(
        share(batch.planned), share(batch.proven), share(batch.observed), share(batch.engine_batch), batch.found
    )


def _throughput(serving: StageSummary, rate: RateLimit | None, replicas: int) -> Throughput:
    return Throughput(
        goodput_requests_per_s=_rate_per_replica(serving.goodput_requests_per_s, replicas),
        goodput_output_tokens_per_s=_rate_per_replica(serving.goodput_output_tokens_per_s, replicas),
        max_rate=_rate_per_replica(rate.rate, replicas) if rate and rate.stage else None,
        rate_verdict=rate.verdict if rate else None,
        rate_reason=rate.reason if rate else None,
    )


def _power(serving: StageSummary, facts: Facts) -> PowerReading | None:
    devices = serving.telemetry.devices if serving.telemetry else None
    if devices is None or not devices.mean_power_w:
        return None
    return PowerReading(devices.count, devices.mean_power_w, facts.idle_power_w, facts.evidence)


def _rate_warnings(rate: RateLimit | None, delivered: float, replicas: int) -> list[str]:
    warnings = []
    if rate is None:
        warnings.append(
            "It was not tested under random arrivals (open loop), so queueing is known from simulation alone; "
            "search.arrival_rate: true adds that test."
        )
    elif rate.rate is not None and rate.verdict != "pass":
        warnings.append(
            f"The fleet is sized on an unproven arrival rate of {rate.rate / replicas:.3g}/s a replica. To prove it, "
            "raise search.time_budget and run again."
        )
    if delivered < 1 - LENGTH_TOLERANCE:
        warnings.append(
            "The test's prompts or answers were shorter than the workload's, "
            f"so the plan counts only {delivered:.0%} of the measured request rate."
        )
    return warnings


def _search_warnings(measured: MeasuredStages, history: Searcher, deployment: Deployment) -> list[str]:
    facts = measured.stored.facts
    operating = history.limit.operating
    warnings = list(operating.warnings) if operating else []
    warnings += [*measured.stored.warnings, *other_engine(deployment, facts.engine)]
    warnings += history.blip_warnings
    end = _search_end(history, facts)
    if measured.can_go_on:
        warnings += history.warnings("search.time_budget", "search.max_concurrency", has_ended=end is not None)
    if end and end.advice:
        warnings.append(end.advice)
    if not history.closed_rate and history.summaries:
        warnings += history.summaries[-1].warnings
    return warnings


def capacity_from_stages(
    measured: MeasuredStages, requirements: Requirements, deployment: Deployment, search: Search
) -> Capacity:
    facts = measured.stored.facts
    rules = requirements.rules
    history = Searcher(measured.stored.stages, rules, search, facts.evidence, requirements.lengths)
    limit = history.limit
    operating = limit.operating
    batch = BatchLimit(proven=limit.max_concurrency, observed=limit.max_observed_concurrency, found=limit.limit_found)
    end = _search_end(history, facts)
    if end and end.dropped:
        dropped = CannotBeJudged(f"its load test was cut short, since {end.reason}; --only with its name finishes it")
        return Capacity([dropped], batch=batch, observed=_observed(history, facts, _levels(history, None, rules)))

    warnings = caveats(_search_warnings(measured, history, deployment))
    findings: list[Finding] = [Concluded(limit.verdict, limit.reason), *warnings]
    if operating is None or not operating.requests_per_s:
        return Capacity(findings, batch=batch, observed=_observed(history, facts, _levels(history, None, rules)))

    batch = replace(batch, planned=operating.concurrency, engine_batch=operating.engine_batch)
    if measured.profile is None or history.operating is None:
        findings.append(Unsupported("too few requests succeeded to fit a profile, the timing model that sizes a fleet"))
        return Capacity(findings, batch=batch, observed=_observed(history, facts, _levels(history, None, rules)))

    replicas = facts.replicas
    if replicas > 1:
        findings = [Concluded(limit.verdict, f"across {replicas} replicas, {limit.reason}"), *warnings]
    of_all_replicas = with_tail_gap(measured.profile, history.operating, rules)
    profile = of_all_replicas.per_replica(replicas)
    levels = _levels_per_replica(_levels(history, of_all_replicas, rules), replicas, batch.planned)
    batch = _batch_per_replica(batch, replicas)
    rate = history.rate_limit
    serving = rate.stage if rate and rate.stage else operating
    counted_lengths = requirements.counted_lengths(history.stages)

    if rate and rate.rate is None:
        findings.append(NoSafeRate())
        replica = None
    else:
        # Short answers or prompts would otherwise pass for a faster server.
        delivered = min(operating.delivered_share or 1, 1)
        findings += caveats(_rate_warnings(rate, delivered, replicas))
        measured_rate = rate.rate if rate and rate.rate else operating.requests_per_s
        limit_rate = measured_rate * delivered / replicas
        closed_rate = operating.requests_per_s * delivered / replicas
        replica = Replica(
            profile=profile,
            limit_rate=limit_rate,
            concurrency=batch.planned or 1,
            flat_out_rate=flat_out_rate(limit_rate, levels),
            counted_lengths=counted_lengths,
            closed_rate=closed_rate if limit_rate < closed_rate else None,
        )
    as_tested = Capacity(
        [*findings, *poor_fit(profile)],
        replica=replica,
        tokens=mean_tokens(requirements, counted_lengths) if replica else None,
        batch=batch,
        throughput=_throughput(serving, rate, replicas),
        observed=_observed(history, facts, levels),
        fitted_profile=profile,
        power=_power(serving, facts),
    )
    return as_routed(as_tested, requirements)
