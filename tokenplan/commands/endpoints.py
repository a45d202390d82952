"""`tokenplan bench` and `tokenplan search`: one endpoint, with no study."""

import dataclasses
import math
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

from msgspec.structs import asdict, replace

from tokenplan.loadgen.client.allowance import Allowance
from tokenplan.loadgen.load import Load, Rig
from tokenplan.loadgen.probe.probe import check_still_up, facts_of, probe
from tokenplan.loadgen.progress import Progress
from tokenplan.loadgen.results.folder import open_run, write_json
from tokenplan.loadgen.results.recorded import Recorded
from tokenplan.loadgen.results.summary import summarize
from tokenplan.loadgen.results.verdict import overall
from tokenplan.loadgen.search.history import History, run_load, search, settled
from tokenplan.loadgen.swarm import Swarm
from tokenplan.measure.estimates import bench_estimate, describe_estimate, search_estimate
from tokenplan.scenarios.errors import Exit, InputError
from tokenplan.scenarios.records.stages import StageSummary
from tokenplan.scenarios.sla import Rule
from tokenplan.scenarios.study.candidate import Limits
from tokenplan.scenarios.study.study import Search
from tokenplan.scenarios.workload.workload import DEFAULT_LENGTHS, Workload
from tokenplan.schema.documents import EXIT_OF, Bench, Estimate, SearchResult
from tokenplan.servers.endpoint import Endpoint

_RAMP_SLICES = 5


@dataclasses.dataclass(frozen=True, kw_only=True)
class Subject:
    """What both commands are given."""

    endpoint: Endpoint
    workload: Workload
    rules: Sequence[Rule]
    settings: Search
    limits: Limits
    force_length: bool = True
    seed: int = 0
    out: Path | None = None


def replayed(workload: Workload, trace: Path, load: Load) -> Workload:
    """The workload of a replay, which is the part of the trace that is played."""
    assert load.lengths
    if str(workload) != str(Workload.model_validate(DEFAULT_LENGTHS)):
        raise InputError("--trace gives the lengths, so it takes no other workload")
    return Workload.of_trace(trace, load.lengths, workload.tokenizer)


@contextmanager
def _rigged(
    subject: Subject, progress: Progress, estimate: Callable[[float], Estimate], *, exact: bool
) -> Iterator[tuple[Rig, History]]:
    """Always a new measurement: the point of these commands is to see the server as it is now.

    A load of an `exact` size that the limits would cut short is refused.
    """
    workload, allowance, timeout_s = (
        subject.workload,
        Allowance(subject.limits),
        subject.settings.timeout_s(subject.rules),
    )

    def check_size(size: Estimate) -> None:
        if exact and size.requests and size.input_tokens and size.output_tokens:
            allowance.require(size.requests[0], size.input_tokens[0] + size.output_tokens[0], "this load")

    check_size(estimate(0))
    with ExitStack() as stack:
        folder = stack.enter_context(open_run(subject.out or Path(stack.enter_context(tempfile.TemporaryDirectory()))))
        progress.tick("probing")
        target = probe(
            subject.endpoint, workload, force_length=subject.force_length, timeout_s=timeout_s, allowance=allowance
        )
        check_size(size := estimate(target.e2e_s))
        progress.say(describe_estimate(size, allowance))
        name = urlsplit(repr(target.endpoint)).netloc
        measurement = folder.measurement(name, str(time.time_ns()))
        measurement.save_facts(facts_of(name, target, workload))
        rig = Rig(
            swarm=stack.enter_context(Swarm(subject.settings, progress)),
            target=target,
            workload=workload,
            rules=subject.rules,
            seed=subject.seed,
            timeout_s=timeout_s,
            measurement=measurement,
            progress=progress,
            check_server=partial(check_still_up, target.endpoint),
            allowance=allowance,
        )
        yield rig, History((), subject.rules, subject.settings, target.evidence, workload.lengths)


def _bench_of(subject: Subject, rig: Rig, stages: list[StageSummary]) -> Bench:
    verdict = overall([rule for stage in stages for rule in stage.rules if stage.valid])
    status = EXIT_OF[verdict]
    if verdict != "fail" and (rig.allowance.is_spent or not all(stage.valid for stage in stages)):
        verdict, status = "unproven" if subject.rules else None, Exit.UNPROVEN
    elif verdict is None and not any(stage.requests.ok for stage in stages):
        status = Exit.SERVER_UNUSABLE if any(stage.requests.failed for stage in stages) else Exit.UNPROVEN
    return Bench(
        url=repr(rig.target.endpoint),
        model=rig.target.endpoint.model,
        engine=rig.target.engine,
        evidence=rig.target.evidence,
        workload=str(subject.workload),
        sla=list(map(str, subject.rules)),
        verdict=verdict,
        exit_status=status,
        cold_start=rig.target.cold_start,
        warnings=[*rig.allowance.warnings, *rig.target.warnings, *subject.workload.warnings],
        stages=stages,
    )


def _slices(rig: Rig, whole: Recorded, duration_s: float) -> Iterator[StageSummary]:
    """A ramp has no one level, so it is reported in parts, each at the level of its middle."""
    stage, log = whole.stage, rig.measurement.stage_logs()[-1]
    first, last = stage.ramp_from or 0, stage.rate or (stage.concurrency or 0) + 1
    for part in range(_RAMP_SLICES):
        opens_s, closes_s = (
            duration_s * part / _RAMP_SLICES,
            min(duration_s * (part + 1) / _RAMP_SLICES, stage.closes_s),
        )
        middle = first + (last - first) * (part + 0.5) / _RAMP_SLICES
        rate, users = (middle, None) if stage.rate else (None, int(middle))
        if closes_s > opens_s:
            sliced = replace(stage, opens_s=opens_s, closes_s=closes_s, rate=rate, concurrency=users)
            yield summarize(Recorded.of(sliced, log.batches(), rig.rules), rig.rules, rig.target.evidence)


def bench(subject: Subject, loads: Sequence[Load], progress: Progress) -> Bench:
    estimate = partial(bench_estimate, subject.workload, loads)
    stages: list[StageSummary] = []
    with _rigged(subject, progress, estimate, exact=all(load.requests for load in loads)) as (rig, history):
        for asked in loads:
            if rig.allowance.is_spent:
                break
            load, before = settled(rig, history, asked), len(history.trials)
            # The warm-up and the drain each end with their slowest request.
            limit_s = load.settle_s + load.duration_s + 2 * rig.timeout_s if load.duration_s else math.inf
            run_load(rig, history, dataclasses.replace(load, time_limit_s=limit_s))
            *earlier, last = (trial.summary for trial in history.trials[before:])
            last.warnings.extend(f"An earlier attempt is left out. {summary.warnings[0]}" for summary in earlier)
            stages += [last] if load.purpose != "ramp" else _slices(rig, history.stages[-1], load.duration_s or 0)
        result = _bench_of(subject, rig, stages)
        if subject.out:
            write_json(subject.out / "bench.json", result)
    return result


def search_endpoint(subject: Subject, progress: Progress) -> SearchResult:
    estimate = partial(search_estimate, subject.workload, subject.rules, subject.settings)
    with _rigged(subject, progress, estimate, exact=False) as (rig, history):
        search(rig, history)
        limit, rate, common = history.limit, history.rate_limit, asdict(_bench_of(subject, rig, history.summaries))
        common["warnings"] += history.warnings("--time-budget", "--max-concurrency")
        common.update(verdict=limit.verdict, exit_status=EXIT_OF[limit.verdict])
        if subject.settings.arrival_rate and limit.verdict == "pass" and not (rate and rate.verdict == "pass"):
            common.update(exit_status=Exit.UNPROVEN)
        result = SearchResult(
            **common,
            reason=limit.reason,
            max_concurrency=limit.max_concurrency,
            max_observed_concurrency=limit.max_observed_concurrency,
            engine_batch=limit.operating.engine_batch if limit.operating else None,
            limit_found=limit.limit_found,
            max_rate=rate.rate if rate and rate.stage else None,
            rate_verdict=rate.verdict if rate else None,
            rate_reason=rate.reason if rate else None,
        )
        if subject.out:
            write_json(subject.out / "search.json", result)
    return result
