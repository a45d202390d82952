"""The commands that work on a study."""

import shlex
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from tokenplan.cli.options import Json, OptionalOut, Out, StudyPath, Texts, whole
from tokenplan.commands.flags import bounds
from tokenplan.scenarios.errors import Exit, InputError, MeasuringInterrupted

if TYPE_CHECKING:
    from tokenplan.loadgen.progress import Progress
    from tokenplan.plan.effort import Effort
    from tokenplan.schema.documents import Plan

Jobs = Annotated[int | None, whole(bounds.JOBS, "Processes to plan with. Default: one for each core.")]
Dask = Annotated[str | None, Option(metavar="ADDRESS", help="Plan on this Dask cluster, like tcp://host:8786.")]
Replay = Annotated[
    bool, Option("--replay", help="Check each fleet by simulating every request in the traffic's period.")
]
Details = Annotated[bool, Option("--details", help="Print every candidate's figures and warnings before the summary.")]


def _show_plan(result: "Plan", study: Path | None, out: Path, *, details: bool, as_json: bool) -> None:
    from tokenplan.cli.output import print_beside, show
    from tokenplan.report.terminal.plan import show_details
    from tokenplan.report.terminal.summary import show_summary

    arguments = shlex.join([str(study or "STUDY"), "-o", str(out)])
    show(result, as_json, partial(show_details if details else show_summary, arguments=arguments))
    more = "" if details or as_json else " (or add --details)"
    print_beside(f"The whole report: {out / 'report.html'}{more}", as_json)


def _show_catalogue(as_json: bool) -> None:
    from tokenplan.cli.output import print_json
    from tokenplan.scenarios.examples import shipped

    if as_json:
        prices = {name: listed.block for name, listed in shipped.price_list().items()}
        print_json({"format": 1, "examples": shipped.EXAMPLES, "prices": prices})
    else:
        print(shipped.catalogue())


def init(
    path: Annotated[Path, Argument(metavar="[STUDY]", help="Where to write it.")] = Path("study.yaml"),
    example: Annotated[str | None, Option(metavar="NAME", help="A ready-made study that needs no endpoint.")] = None,
    price: Annotated[
        Texts, Option(metavar="NAME", help="Add a candidate with this price from --list. Repeatable.")
    ] = None,
    list_them: Annotated[bool, Option("--list", help="Show the examples and the prices, and write nothing.")] = False,
    as_json: Json = False,
) -> int:
    """Write a commented study to start from."""
    from tokenplan.cli.output import print_json
    from tokenplan.scenarios.examples import shipped
    from tokenplan.simulator.cost.pricing import stale_price

    if list_them:
        _show_catalogue(as_json)
        return Exit.DONE
    if example and price:
        raise InputError("give --example or --price, not both")
    if example:
        shipped.write_example(example, path)
        next_step = f"Try: tokenplan plan {shlex.quote(str(path))} -o runs/example"
    else:
        shipped.write_starter(path, price or [])
        next_step = f"Edit it, then: tokenplan check {shlex.quote(str(path))}"
    warnings = []
    for name in price or ():
        warnings += [f"{name}: {text}" for text in stale_price(shipped.price_list()[name].price)]
    if as_json:
        print_json({"format": 1, "study": str(path), "warnings": warnings})
    else:
        print(f"Wrote {path}. {next_step}")
        for warning in warnings:
            print(f"! {warning}")
    return Exit.DONE


def check(study: StudyPath, as_json: Json = False) -> int:
    """Check a study and its servers before a run."""
    from tokenplan.cli.output import show
    from tokenplan.cli.progress import TerminalProgress
    from tokenplan.commands.check import check_study
    from tokenplan.report.terminal.check import show_check

    with TerminalProgress() as progress:
        result = check_study(study, progress)
    show(result, as_json, show_check)
    return result.exit_status


def _show_plan_so_far(study: Path, out: Path, effort: "Effort", *, details: bool, as_json: bool) -> None:
    """With --json, stdout is kept for the one document that tells of the interrupt."""
    from tokenplan.cli.progress import TerminalProgress
    from tokenplan.pipeline import run_study

    with TerminalProgress() as progress:
        progress.say(f"Planning on what is measured so far, into {out}. Press Ctrl-C again to skip that.")
        result = run_study(study, out, progress, [], effort)
    if not as_json:
        _show_plan(result, study, out, details=details, as_json=False)


def _run(
    study: Path,
    out: Path,
    *,
    only: Texts,
    jobs: int | None,
    dask: str | None,
    replay: bool,
    details: bool,
    as_json: bool,
) -> int:
    """Measures the candidates in `only`: all of them if it is None, and none if it is empty."""
    from tokenplan.cli.progress import TerminalProgress
    from tokenplan.pipeline import run_study
    from tokenplan.plan.effort import Effort

    effort = Effort(jobs=jobs, dask=dask, replay=replay)
    try:
        with TerminalProgress() as progress:
            result = run_study(study, out, progress, only, effort)
    except MeasuringInterrupted:
        _show_plan_so_far(study, out, effort, details=details, as_json=as_json)
        return Exit.INTERRUPTED
    _show_plan(result, study, out, details=details, as_json=as_json)
    return result.exit_status


def run(
    study: StudyPath,
    out: Out,
    only: Annotated[Texts, Option(metavar="NAME", help="Measure only this candidate. Repeatable.")] = None,
    jobs: Jobs = None,
    dask: Dask = None,
    replay: Replay = False,
    details: Details = False,
    as_json: Json = False,
) -> int:
    """Load-test, size and price a study's candidates. Can resume."""
    return _run(study, out, only=only or None, jobs=jobs, dask=dask, replay=replay, details=details, as_json=as_json)


def plan(
    study: StudyPath,
    out: Out,
    jobs: Jobs = None,
    dask: Dask = None,
    replay: Replay = False,
    details: Details = False,
    as_json: Json = False,
) -> int:
    """Size and price a study's candidates, sending no requests."""
    return _run(study, out, only=[], jobs=jobs, dask=dask, replay=replay, details=details, as_json=as_json)


def drill(
    study: StudyPath,
    out: Out,
    only: Annotated[Texts, Option(metavar="NAME", help="Drill only this candidate. Repeatable.")] = None,
    drill: Annotated[
        Texts,
        Option(
            metavar="NAME",
            help="burst, long-context, mix, overload, replica-loss, zone-loss, cold-start, upgrade or soak. "
            "Repeatable. Default: all but soak.",
        ),
    ] = None,
    allow_commands: Annotated[
        bool, Option("--allow-commands", help="Allow the study's drill.commands to be run.")
    ] = False,
    as_json: Json = False,
) -> int:
    """Rehearse bursts, failures and upgrades under load."""
    from tokenplan.cli.output import name_reports, show
    from tokenplan.cli.progress import TerminalProgress
    from tokenplan.commands.drill import drill_study
    from tokenplan.report.terminal.drills import show_drills

    with TerminalProgress() as progress:
        result = drill_study(study, out, progress, only or None, drill or (), allow_commands=allow_commands)
    show(result, as_json, show_drills)
    name_reports(out, as_json)
    return result.exit_status


def report(
    folder: Annotated[Path, Argument(metavar="DIR", help="A run folder.")],
    details: Details = False,
    as_json: Json = False,
) -> int:
    """Write a run's reports again from its plan.json."""
    from tokenplan.commands.report import rebuild_reports

    _show_plan(rebuild_reports(folder), None, folder, details=details, as_json=as_json)
    return Exit.DONE


def _run_demo(
    name: str, job: "Callable[[Path, Progress], Plan]", out: Path | None, *, details: bool, as_json: bool
) -> int:
    from tokenplan.cli.progress import TerminalProgress

    if out is None:
        out = Path("runs") / f"{name}-{time.strftime('%Y%m%d-%H%M%S')}"
    with TerminalProgress() as progress:
        result = job(out, progress)
    _show_plan(result, None, out, details=details, as_json=as_json)
    return result.exit_status


def demo(out: OptionalOut = None, details: Details = False, as_json: Json = False) -> int:
    """Try tokenplan on a small real model, on this CPU."""
    from tokenplan.commands.demo import real_demo

    return _run_demo("demo", real_demo, out, details=details, as_json=as_json)


def demo_offline(out: OptionalOut = None, details: Details = False, as_json: Json = False) -> int:
    """Try tokenplan on emulated GPUs, with no download."""
    from tokenplan.commands.demo import emulated_demo

    return _run_demo("demo-offline", emulated_demo, out, details=details, as_json=as_json)
