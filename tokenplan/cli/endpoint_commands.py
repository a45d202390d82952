"""The commands that load one endpoint."""

import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from tokenplan.cli.options import Json, duration_s
from tokenplan.cli.subject import with_subject
from tokenplan.scenarios.errors import Exit, InputError

if TYPE_CHECKING:
    from tokenplan.commands.endpoints import Subject
    from tokenplan.schema.documents import Estimate

_MAX_USERS = 16_384

DryRun = Annotated[bool, Option("--dry-run", help="Print the estimate, and send nothing.")]


def _only_estimate(estimate: "Estimate", as_json: bool) -> int:
    from tokenplan.cli.output import show
    from tokenplan.measure.estimates import describe_estimate
    from tokenplan.schema import documents

    show(documents.DryRun(estimate=estimate), as_json, lambda _, run: print(describe_estimate(run.estimate)))
    return Exit.DONE


@with_subject
def bench(
    subject: "Subject",
    concurrency: Annotated[
        str | None, Option(metavar="N,...", help="Closed-loop users: 8, 1,8,64 or a ramp, 1..64.")
    ] = None,
    rate: Annotated[
        str | None, Option(metavar="RATE,...", help="Open-loop arrivals: 5/s or a ramp, 1/s..20/s.")
    ] = None,
    arrivals: Annotated[str | None, Option(metavar="KIND", help="poisson (the default), constant or gamma.")] = None,
    gap_cv: Annotated[
        float | None, Option(metavar="X", help="Of gamma gaps; above 1 is burstier than Poisson.")
    ] = None,
    trace: Annotated[Path | None, Option(metavar="FILE", help="Replay these requests' times and lengths.")] = None,
    speed: Annotated[float | None, Option(metavar="X", help="Play the trace this many times as fast.")] = None,
    max_in_flight: Annotated[
        int | None, Option(min=1, max=_MAX_USERS, metavar="N", help="Arrivals wait beyond this.")
    ] = None,
    requests: Annotated[int | None, Option(min=1, max=10**7, metavar="N", help="Exactly N, with no warm-up.")] = None,
    duration: Annotated[str | None, Option(metavar="TIME", help="A window after warm-up. Default: 30s.")] = None,
    dry_run: DryRun = False,
    as_json: Json = False,
) -> int:
    """Hold given loads on one endpoint."""
    from tokenplan.cli.loads import gap_cv_of, level_loads, replay_load
    from tokenplan.cli.output import TerminalProgress, show
    from tokenplan.commands import endpoints
    from tokenplan.measure.estimates import bench_estimate
    from tokenplan.report.terminal.bench import show_bench

    if sum(given is not None for given in (concurrency, rate, trace)) > 1:
        raise InputError("give one of --concurrency, --rate and --trace, not both")
    needs = {"--arrivals": (arrivals, rate), "--gap-cv": (gap_cv, rate), "--speed": (speed, trace)}
    for flag, (value, basis) in (needs | {"--max-in-flight": (max_in_flight, rate or trace)}).items():
        if value is not None and basis is None:
            raise InputError(f"{flag}: goes with {'--trace' if flag == '--speed' else '--rate'}")
    if max_in_flight and any(part.think_s for part in subject.workload.classes):
        raise InputError("--max-in-flight: does not go with a think time, since a conversation keeps its place")
    if trace is None:
        loads = level_loads(concurrency, rate, requests, duration, gap_cv_of(arrivals, gap_cv), max_in_flight)
    else:
        loads = [replay_load(trace, 1 if speed is None else speed, requests, duration, max_in_flight)]
        subject = dataclasses.replace(subject, workload=endpoints.replayed(subject.workload, trace, loads[0]))
    if dry_run:
        return _only_estimate(bench_estimate(subject.workload, loads, None), as_json)
    with TerminalProgress() as progress:
        result = endpoints.bench(subject, loads, progress)
    show(result, as_json, show_bench)
    return result.exit_status


@with_subject
def search(
    subject: "Subject",
    max_concurrency: Annotated[int, Option(min=1, max=_MAX_USERS, metavar="N", help="The top level to try.")] = 512,
    time_budget: Annotated[str, Option(metavar="TIME", help="Stop after this much load, proven or not.")] = "30min",
    arrival_rate: Annotated[bool, Option("--arrival-rate", help="Then find the highest Poisson rate too.")] = False,
    dry_run: DryRun = False,
    as_json: Json = False,
) -> int:
    """Find one endpoint's largest concurrency within an SLA."""
    from tokenplan.cli.output import TerminalProgress, show
    from tokenplan.commands.endpoints import search_endpoint
    from tokenplan.measure.estimates import search_estimate
    from tokenplan.report.terminal.bench import show_bench

    if not subject.rules:
        raise InputError('give --sla, like --sla "ttft p99 <= 500ms"')
    budget_s = duration_s("--time-budget", time_budget)
    changes = {"max_concurrency": max_concurrency, "time_budget_s": budget_s, "arrival_rate": arrival_rate}
    subject = dataclasses.replace(subject, settings=subject.settings.model_copy(update=changes))
    if dry_run:
        return _only_estimate(search_estimate(subject.workload, subject.rules, subject.settings, None), as_json)
    with TerminalProgress() as progress:
        result = search_endpoint(subject, progress)
    show(result, as_json, show_bench)
    return result.exit_status


def worker(
    master: Annotated[str, Option(metavar="HOST:PORT", help="The run's --listen address.")],
    wait: Annotated[str, Option(metavar="TIME", help="How long to wait for the run to start, up to 5min.")] = "5min",
    as_json: Json = False,
) -> int:
    """Send load for a run on another host, until it ends."""
    import sys

    from tokenplan.cli.output import print_json
    from tokenplan.loadgen.swarm import work_for
    from tokenplan.scenarios.files.settings import parse_option
    from tokenplan.scenarios.study.study import parse_address

    host, port = parse_option("--master", parse_address, master)
    wait_s = min(duration_s("--wait", wait), 300)
    print(f"Working for {host}:{port}, with the keys in this environment.", file=sys.stderr)
    work_for(host, port, wait_s)
    if as_json:
        print_json({"format": 1, "master": f"{host}:{port}", "exit_status": Exit.DONE})
    return Exit.DONE
