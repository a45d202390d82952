"""`tokenplan simulate`: a fleet of one profile under one load after another."""

import math
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from msgspec import structs

from tokenplan.loadgen.results.folder import write_file
from tokenplan.loadgen.results.verdict import overall
from tokenplan.scenarios.errors import InputError
from tokenplan.scenarios.profile import Profile, Sweep
from tokenplan.scenarios.records.stages import Client, Latency, RuleResult, TokenTotals
from tokenplan.scenarios.sla import Rule, Verdict
from tokenplan.scenarios.study.fleet import Fleet
from tokenplan.scenarios.traces.timings import Point
from tokenplan.schema.documents import EXIT_OF, SimulatedStage, Simulation
from tokenplan.simulator.fit.points import as_swept, offer_of
from tokenplan.simulator.kernel.simulation import Simulated, collect
from tokenplan.simulator.replica.summary import Summary, percentile_of
from tokenplan.simulator.replica.tally import ALL_TIME, Model, Slots, Tally
from tokenplan.simulator.runtime import outages
from tokenplan.simulator.runtime.layout import Layout
from tokenplan.simulator.runtime.operation import Operation
from tokenplan.simulator.runtime.policies import Fixed, HorizontalScaler, Policy
from tokenplan.simulator.traffic.offers import Offer

MAX_WRITTEN = 5_000_000  # requests
_HEADER = "start_s,input_tokens,output_tokens,ttft_ms,e2e_ms,outcome\n"
_MOST_SLOTS = 100_000
_OVERLOADED_ABOVE = 0.05  # of the requests, still waiting at the last arrival
_BEYOND_RANGE = 1.25
_NO_CLIENT = Client(
    workers=0,
    dispatch_lag_ms=Latency(),
    connect_ms=Latency(),
    merged_reads_share=None,
    cpu_share=None,
    run_queue_wait_share=None,
    stalled_s=None,
    kernel_timestamps=None,
)


@dataclass(frozen=True)
class Testbed:
    """The fleet that the loads are put on."""

    profile: Profile
    replicas: int
    replicas_per_node: int
    fleet: Fleet
    rules: tuple[Rule, ...]
    seed: int
    kinds: tuple[str, ...] = ()

    def _policy(self) -> Policy:
        scaler = self.fleet.autoscaler
        if self.fleet.scaling == "fixed":
            return Fixed(self.replicas)
        if self.fleet.scaling == "scheduled":
            raise InputError("--fleet: a schedule is worked out by `plan`; try it with `plan --replay`")
        if not (scaler.target and scaler.max):
            raise InputError("--fleet: the autoscaler needs its max and a target here; `plan` searches for them")
        return HorizontalScaler(scaler, self.replicas)

    def operation(self, offer: Offer) -> Operation:
        fleet, policy, failures = self.fleet, self._policy(), self.fleet.failures
        model = Model(self.profile, offer.lengths, self.rules, self.seed, self.kinds)
        run = Operation(model, fleet, policy, offer.arrivals, offer.duration_s, self.seed, keeps_gaps=True)
        if offer.concurrency:
            if (
                failures.hazards
                or failures.incidents
                or fleet.maintenance
                or fleet.max_queue
                or fleet.scaling != "fixed"
            ):
                raise InputError("failures, scaling and a queue limit need an open loop: --rate, --trace or --traffic")
            return replace(run, users=offer.concurrency)
        regions = 2 if fleet.survive.unit == "region" else 1
        layout = Layout(
            policy.most_held,
            policy.standbys,
            regions * fleet.zones,
            1,
            self.replicas_per_node,
            regions,
            fleet.scaling != "fixed",
        )
        places = layout.places()
        return replace(run, outages=outages.all_of(fleet, layout, places, offer.duration_s, offer.peak_s, self.seed))


def _is_overloaded(bench: Testbed, operation: Operation, summary: Summary) -> bool:
    backlog = summary.left_waiting > max(_OVERLOADED_ABOVE * summary.whole.sent, 20 * bench.replicas)
    return not operation.users and (backlog or summary.keeps_rising)


def _judged(bench: Testbed, operation: Operation, summary: Summary, tally: Tally, number: int) -> RuleResult:
    rule, misses, samples = bench.rules[number], int(tally.misses[number].sum()), int(tally.samples[number].sum())
    part = summary.whole if rule.scope is None else summary.classes[rule.scope]
    seen = operation.cluster.gaps if rule.metric == "itl" else part.distributions[rule.metric].seen
    observed = len(seen[0]) and not (rule.metric == "itl" and rule.scope)
    holds, reason = misses <= rule.tolerance * samples, f"{misses:,} of {samples:,} miss in simulation"
    verdict: Verdict = "pass" if holds else "fail"
    doubts = {
        "by a profile that cannot vouch for it": bench.profile.warnings or bench.profile.doubts([rule]),
        "too few to tell": holds and samples * rule.tolerance < 1,
        "only because the load ends": holds and _is_overloaded(bench, operation, summary),
    }
    if doubt := next((text for text, applies in doubts.items() if applies), None):
        verdict, reason = "unproven", f"{reason}, {doubt}"
    return RuleResult(
        rule=str(rule),
        verdict=verdict,
        holds=holds,
        observed_ms=1000 * percentile_of(*seen, rule.percentile) if observed else None,
        samples=samples,
        misses=misses,
        effective_samples=samples,
        reason=reason,
    )


def _warnings(bench: Testbed, operation: Operation, summary: Summary) -> list[str]:
    warnings, whole, fit = bench.profile.warnings + bench.profile.doubts(bench.rules), summary.whole, bench.profile.fit
    if _is_overloaded(bench, operation, summary):
        warnings.append(
            "Overloaded: latency was still rising at the last arrival. "
            "While this load lasts, the queue grows without bound."
        )
    if fit and whole.ok:
        warnings += fit.outside(whole.input_tokens / whole.ok, whole.output_tokens / whole.ok)
        warnings += fit.outside_load(whole.stay_s / whole.end_s / bench.replicas)
        if (batch := operation.cluster.largest_batch) > _BEYOND_RANGE * fit.max_concurrency:
            warnings.append(
                f"Outside the measured range: a replica ran {batch:,} requests at once, "
                f"and was measured up to {fit.max_concurrency:,}."
            )
    late = [outage for outage in operation.outages if outage.start_s >= operation.duration_s]
    return warnings + [
        f"The loss of {outage.loss} is set for after the last arrival, and did not happen." for outage in late
    ]


def _write_requests(path: Path, run: Simulated) -> None:
    columns = (
        run.seconds("arrival_ns"),
        *(run.requests[name] for name in ("input_tokens", "output_tokens")),
        *(1000 * run.each_s(metric) for metric in ("ttft", "e2e")),
    )
    rows = (
        f"{start_s:.6f},{inputs},{outputs}," + (",,failed\n" if math.isnan(e2e) else f"{ttft:.4f},{e2e:.4f},ok\n")
        for start_s, inputs, outputs, ttft, e2e in zip(*(column.tolist() for column in columns), strict=True)
    )
    write_file(path, _HEADER + "".join(rows))


def check_writable(path: Path) -> None:
    """Only an earlier table of requests is overwritten."""
    if path.is_file() and path.stat().st_size:
        with path.open("rb") as file:
            if file.read(len(_HEADER)) != _HEADER.encode():
                raise InputError(f"--requests-out: {path} is some other file, and would be overwritten")


def _play(operation: Operation, summary: Summary, requests_out: Path | None) -> Tally:
    def summarized(stall_s: float) -> Iterator[Simulated]:
        is_first = not summary.whole.sent  # each further ITL limit plays the same run again
        for batch in operation.play(stall_s):
            if is_first:
                summary.add(batch)
            yield batch

    slot_s = math.ceil(operation.duration_s / _MOST_SLOTS + 1e-9) if operation.outages else 0
    slots = Slots(0, slot_s, int(operation.duration_s // slot_s) + 1) if slot_s else ALL_TIME
    tally = operation.model.tally(summarized, slots)
    if requests_out:
        if summary.whole.sent > MAX_WRITTEN:
            raise InputError(f"--requests-out: takes at most {MAX_WRITTEN:,} requests")
        _write_requests(requests_out, collect(operation.play(math.inf)))
    return tally


def simulate_stage(bench: Testbed, offer: Offer, requests_out: Path | None = None) -> tuple[SimulatedStage, Summary]:
    operation, summary = bench.operation(offer), Summary(bench.kinds, offer.duration_s if offer.steady else None)
    tally, whole = _play(operation, summary, requests_out), summary.whole
    results = [_judged(bench, operation, summary, tally, number) for number in range(len(bench.rules))]
    tenure = operation.control.timeline.tenure(0, offer.duration_s if 0 < offer.duration_s < math.inf else 1)

    def per_s(amount: float) -> float | None:
        return amount / whole.end_s if whole.end_s else None

    stage = SimulatedStage(
        **structs.asdict(whole.latencies(operation.cluster.gaps)),
        purpose="counted",
        evidence="simulated",
        concurrency=offer.concurrency,
        rate=offer.rate,
        achieved_rate=(whole.sent - 1) / summary.last_arrival_s if summary.last_arrival_s else None,
        achieved_concurrency=per_s(whole.stay_s),
        engine_batch=operation.cluster.largest_batch,
        window_s=whole.end_s,
        requests_per_s=per_s(whole.ok),
        input_tokens_per_s=per_s(whole.input_tokens),
        output_tokens_per_s=per_s(whole.output_tokens),
        goodput_requests_per_s=per_s(whole.sent * share)
        if (share := tally.outcomes.sla_attainment) is not None
        else None,
        goodput_output_tokens_per_s=None,
        mean_input_tokens=whole.input_tokens / whole.ok if whole.ok else None,
        mean_output_tokens=whole.output_tokens / whole.ok if whole.ok else None,
        delivered_share=None,
        prefix_hit_share=whole.cached_tokens / whole.input_tokens if whole.ok else None,
        intended_prefix_hit_share=None,
        client_totals=TokenTotals(whole.input_tokens, whole.output_tokens),
        server_totals=None,
        classes={name: part.latencies(None) for name, part in summary.classes.items()},
        client=_NO_CLIENT,
        verdict=overall(results),
        rules=results,
        valid=True,
        warnings=_warnings(bench, operation, summary),
        outcomes=tally.outcomes,
        mean_replicas=tenure.mean + operation.policy.standbys,
        most_replicas=tenure.peak + operation.policy.standbys,
        incidents=operation.recoveries(tally),
    )
    return stage, summary


def predict_point(bench: Testbed, point: Point) -> SimulatedStage:
    sweep = (bench.profile.fit and bench.profile.fit.sweep) or Sweep()
    swept = replace(bench, profile=as_swept(bench.profile, point, sweep, bench.replicas))
    stage, summary = simulate_stage(swept, offer_of(point, sweep))
    errors = {}
    for metric, distribution in summary.whole.distributions.items():
        for name, measured_s in point.latencies_s.items():
            if name.startswith(metric) and distribution.count:
                statistic, mean_s = name.partition("_")[2], distribution.sum_s / distribution.count
                predicted_s = mean_s if statistic == "mean" else percentile_of(*distribution.seen, float(statistic[1:]))
                errors[name] = predicted_s / measured_s - 1
    measured_ms = {name: round(1000 * value_s, 9) for name, value_s in point.latencies_s.items()}
    return structs.replace(
        stage, lengths=(point.input_tokens, point.output_tokens), measured_ms=measured_ms, errors=errors
    )


def document(
    bench: Testbed, path: Path, workload: str, stages: Sequence[SimulatedStage], notes: list[str]
) -> Simulation:
    fit, verdict = bench.profile.fit, overall([result for stage in stages for result in stage.rules])
    names = dict.fromkeys(name for stage in stages for name in stage.errors)
    return Simulation(
        profile=str(path),
        evidence=fit.evidence if fit else "assumed",
        held_out_error=fit.held_out_error if fit else {},
        replicas=bench.replicas,
        workload=workload,
        sla=list(map(str, bench.rules)),
        verdict=verdict,
        exit_status=EXIT_OF[verdict],
        median_error={n: statistics.median(abs(s.errors[n]) for s in stages if n in s.errors) for n in names},
        warnings=bench.profile.warnings + notes,
        stages=list(stages),
    )
