"""The commands that put load on one endpoint."""

import dataclasses
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from tokenplan.cli.endpoint_flags import with_endpoint_flags
from tokenplan.cli.options import Json, number, whole
from tokenplan.commands.flags import bounds
from tokenplan.scenarios.errors import Exit, InputError

if TYPE_CHECKING:
    from tokenplan.commands.endpoints import Subject
    from tokenplan.schema.documents import Estimate

_LONGEST_WAIT_S = 300

DryRun = Annotated[bool, Option("--dry-run", help="Estimate requests, tokens and time, and send nothing.")]


def _show_estimate(estimate: "Estimate", as_json: bool) -> int:
    from tokenplan.cli.output import print_json
    from tokenplan.measure.estimates import describe_estimate
    from tokenplan.schema import documents

    if as_json:
        print_json(documents.DryRun(estimate=estimate))
    else:
        print(describe_estimate(estimate))
    return Exit.DONE


def _warn(text: str) -> None:
    print(f"! {text}", file=sys.stderr)


@with_endpoint_flags
def bench(
    subject: "Subject",
    concurrency: Annotated[
        str | None,
        Option(metavar="N,...", help="Concurrent requests (closed loop): 8, a list like 1,8,64, or a ramp like 1..64."),
    ] = None,
    rate: Annotated[
        str | None, Option(metavar="RATE,...", help="Arrival rate (open loop): 5/s, a list, or a ramp like 1/s..20/s.")
    ] = None,
    arrivals: Annotated[
        str | None, Option(metavar="KIND", help="How --rate spaces requests: poisson (the default), constant or gamma.")
    ] = None,
    gap_cv: Annotated[float | None, number("Burstiness of gamma arrivals: 1 is Poisson, and more is burstier.")] = None,
    trace: Annotated[
        Path | None, Option(metavar="FILE", help="Replay the times and lengths in this request log.")
    ] = None,
    speed: Annotated[float | None, number("Play the trace this many times as fast.")] = None,
    max_in_flight: Annotated[
        int | None, whole(bounds.USERS, "With --rate, the most requests in flight. Others wait.")
    ] = None,
    requests: Annotated[int | None, whole(bounds.SENT_REQUESTS, "Send exactly N requests, with no warm-up.")] = None,
    duration: Annotated[
        str | None, Option(metavar="TIME", help="How long to measure each load, after a warm-up. Default: 30s.")
    ] = None,
    num_prompts: Annotated[int | None, whole(bounds.SENT_REQUESTS, "vllm bench's name for --requests.")] = None,
    request_rate: Annotated[
        str | None, Option(metavar="N", help="vllm bench's name for --rate, in requests a second. inf is all at once.")
    ] = None,
    max_concurrency: Annotated[
        str | None, Option(metavar="N", help="vllm bench's name for --concurrency, or with a rate for --max-in-flight.")
    ] = None,
    dry_run: DryRun = False,
    as_json: Json = False,
) -> int:
    """Load-test one endpoint at the loads that you give."""
    from tokenplan.cli.output import show
    from tokenplan.cli.progress import TerminalProgress
    from tokenplan.commands import endpoints
    from tokenplan.commands.flags.loads import BenchLoadFlags
    from tokenplan.commands.flags.vllm_bench import with_vllm_flags
    from tokenplan.measure.estimates import bench_estimate
    from tokenplan.report.terminal.bench import show_bench

    flags = BenchLoadFlags(
        concurrency=concurrency,
        rate=rate,
        arrivals=arrivals,
        gap_cv=gap_cv,
        trace=trace,
        speed=speed,
        max_in_flight=max_in_flight,
        requests=requests,
        duration=duration,
    )
    flags = with_vllm_flags(flags, num_prompts=num_prompts, request_rate=request_rate, max_concurrency=max_concurrency)
    flags.check(subject.workload)
    if trace is None:
        loads = flags.level_loads()
    else:
        loads = [flags.replay_load(_warn)]
        subject = dataclasses.replace(subject, workload=endpoints.replayed(subject.workload, trace, loads[0]))
    if dry_run:
        return _show_estimate(bench_estimate(subject.workload, loads, None), as_json)
    with TerminalProgress() as progress:
        result = endpoints.bench(subject, loads, progress)
    show(result, as_json, show_bench)
    return result.exit_status


@with_endpoint_flags
def search(
    subject: "Subject",
    max_concurrency: Annotated[int, whole(bounds.USERS, "The highest concurrency to try.")] = 512,
    time_budget: Annotated[
        str, Option(metavar="TIME", help="Stop after testing for this long, even with no proof.")
    ] = "30min",
    arrival_rate: Annotated[
        bool, Option("--arrival-rate", help="Also find the highest rate of random (Poisson) arrivals.")
    ] = False,
    precision: Annotated[
        str, Option(metavar="SHARE", help="Stop once the proof is this near the predicted limit.")
    ] = "10%",
    tightest: Annotated[
        bool, Option("--tightest", help="Climb until the next level up misses, however long that takes.")
    ] = False,
    start_from: Annotated[
        Path | None, Option(metavar="PATH", help="A profile or a run folder, which says where to look first.")
    ] = None,
    dry_run: DryRun = False,
    as_json: Json = False,
) -> int:
    """Find an endpoint's highest concurrency within an SLA."""
    from tokenplan.cli.output import show
    from tokenplan.cli.progress import TerminalProgress
    from tokenplan.commands.endpoints import search_endpoint
    from tokenplan.commands.flags.shared import duration_s
    from tokenplan.inputs.starts import starting_profile
    from tokenplan.measure.estimates import search_estimate
    from tokenplan.report.terminal.bench import show_bench
    from tokenplan.scenarios import units
    from tokenplan.scenarios.files.settings import parse_option
    from tokenplan.scenarios.study.study import MOST_PRECISION

    if not subject.rules:
        raise InputError('give --sla, like --sla "ttft p99 <= 500ms"')
    budget_s = duration_s("--time-budget", time_budget)
    share = parse_option("--precision", units.share, precision)
    if share > MOST_PRECISION:
        raise InputError(f"--precision: must be at most {MOST_PRECISION:.0%}")
    start = starting_profile(start_from) if start_from else None
    changes = {
        "max_concurrency": max_concurrency,
        "time_budget_s": budget_s,
        "arrival_rate": arrival_rate,
        "precision": share,
        "tightest": tightest,
    }
    subject = dataclasses.replace(subject, settings=subject.settings.model_copy(update=changes))
    if dry_run:
        return _show_estimate(search_estimate(subject.workload, subject.rules, subject.settings, None), as_json)
    with TerminalProgress() as progress:
        result = search_endpoint(subject, progress, start)
    show(result, as_json, show_bench)
    return result.exit_status


def worker(
    master: Annotated[str, Option(metavar="HOST:PORT", help="The run's --listen address.")],
    wait: Annotated[str, Option(metavar="TIME", help="How long to wait for the run to start, up to 5min.")] = "5min",
    as_json: Json = False,
) -> int:
    """Generate load for a run that was started on another host."""
    from tokenplan.cli.output import print_json
    from tokenplan.commands.flags.shared import duration_s
    from tokenplan.loadgen.swarm import work_for
    from tokenplan.scenarios.files.settings import parse_option
    from tokenplan.scenarios.study.study import parse_address

    host, port = parse_option("--master", parse_address, master)
    wait_s = min(duration_s("--wait", wait), _LONGEST_WAIT_S)
    print(f"Working for {host}:{port}, with the keys in this environment.", file=sys.stderr)
    work_for(host, port, wait_s)
    if as_json:
        print_json({"format": 1, "master": f"{host}:{port}", "exit_status": Exit.DONE})
    return Exit.DONE
