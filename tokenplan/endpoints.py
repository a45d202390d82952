"""`tokenplan bench` and `tokenplan search`: one endpoint, with no study."""

import math
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

from msgspec.structs import asdict

from tokenplan.documents import EXIT_OF, Bench, SearchResult
from tokenplan.loadgen.probe import check_still_up, probe
from tokenplan.loadgen.progress import Progress
from tokenplan.loadgen.results.folder import open_run, write_json
from tokenplan.loadgen.results.limit import conclude
from tokenplan.loadgen.results.verdict import overall
from tokenplan.loadgen.search import History, expected_e2e_s, search
from tokenplan.loadgen.stage import Load, Rig, hold
from tokenplan.loadgen.swarm import Swarm
from tokenplan.measuring import facts_of
from tokenplan.scenarios.errors import Exit
from tokenplan.scenarios.sla import Rule
from tokenplan.scenarios.study import Search
from tokenplan.scenarios.workload import Workload
from tokenplan.servers.endpoint import Endpoint


@dataclass(frozen=True, kw_only=True)
class Subject:
    """What both commands are given."""

    endpoint: Endpoint
    workload: Workload
    rules: Sequence[Rule]
    settings: Search
    force_length: bool = True
    seed: int = 0
    out: Path | None = None


@contextmanager
def _rigged(subject: Subject, progress: Progress) -> Iterator[Rig]:
    """Always a new measurement: the point of these commands is to see the server as it is now."""
    with ExitStack() as stack:
        folder = stack.enter_context(open_run(subject.out or Path(stack.enter_context(tempfile.TemporaryDirectory()))))
        lengths, timeout_s = subject.workload.lengths, subject.settings.request_timeout_s
        progress.tick("probing")
        target = probe(subject.endpoint, lengths, force_length=subject.force_length, timeout_s=timeout_s)
        name = urlsplit(repr(target.endpoint)).netloc
        measurement = folder.measurement(name, str(time.time_ns()))
        measurement.save_facts(facts_of(name, target, subject.workload))
        swarm = stack.enter_context(Swarm(subject.settings.workers))
        check_server = partial(check_still_up, target.endpoint)
        yield Rig(swarm, target, lengths, subject.rules, subject.seed, measurement, progress, check_server)


def _bench_of(subject: Subject, rig: Rig, history: History) -> Bench:
    stages = [trial.summary for trial in history.trials]
    verdict = overall([rule for stage in stages for rule in stage.rules if stage.valid])
    status = EXIT_OF[verdict]
    if verdict != "fail" and not all(stage.valid for stage in stages):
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
        warnings=list(rig.target.warnings),
        stages=stages,
    )


def bench(
    subject: Subject,
    progress: Progress,
    *,
    concurrencies: Sequence[int] = (),
    rates: Sequence[float] = (),
    requests: int | None = None,
    duration_s: float | None = None,
) -> Bench:
    """Hold each level for `requests` or for `duration_s`."""
    timeout_s = subject.settings.request_timeout_s
    with _rigged(subject, progress) as rig:
        history = History((), subject.rules, subject.settings, rig.target.evidence)
        for users, rate in [*((users, None) for users in concurrencies), *((None, rate) for rate in rates)]:
            ramp_s = 0 if requests or users == 1 else expected_e2e_s(history.trials, users or 1, rig.target.e2e_s)
            load = Load(
                purpose="counted" if requests else "timed",
                concurrency=users,
                rate=rate,
                ramp_s=ramp_s,
                timeout_s=timeout_s,
                # The warm-up and the drain each end with their slowest request.
                time_limit_s=ramp_s + duration_s + 2 * timeout_s if duration_s else math.inf,
                requests=requests,
                duration_s=duration_s,
            )
            history.add(hold(rig, load, len(history.trials)))
            progress.stage_ended(history.trials[-1].summary)
        result = _bench_of(subject, rig, history)
        if subject.out:
            write_json(subject.out / "bench.json", result)
    return result


def search_endpoint(subject: Subject, progress: Progress) -> SearchResult:
    with _rigged(subject, progress) as rig:
        history = History((), subject.rules, subject.settings, rig.target.evidence)
        search(rig, history, subject.settings)
        limit, common = conclude(history.trials), asdict(_bench_of(subject, rig, history))
        common["warnings"] += history.warnings("--time-budget", "--max-concurrency")
        common.update(verdict=limit.verdict, exit_status=EXIT_OF[limit.verdict])
        result = SearchResult(
            **common,
            reason=limit.reason,
            max_concurrency=limit.max_concurrency,
            max_observed_concurrency=limit.max_observed_concurrency,
            engine_batch=limit.operating.engine_batch if limit.operating else None,
            limit_found=limit.limit_found,
        )
        if subject.out:
            write_json(subject.out / "search.json", result)
    return result
