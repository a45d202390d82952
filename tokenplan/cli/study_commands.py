"""The commands that work on a study."""

import shlex
import time
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from tokenplan.cli.options import Json, OptionalOut, Out, StudyPath
from tokenplan.scenarios.errors import Exit, InputError


def init(
    path: Annotated[Path, Argument(metavar="[STUDY]", help="Where to write it.")] = Path("study.yaml"),
    example: Annotated[str | None, Option(metavar="NAME", help="A ready-made study that needs no endpoint.")] = None,
    price: Annotated[
        list[str] | None, Option(metavar="NAME", help="A candidate at this listed price. Repeatable.")
    ] = None,
    list_them: Annotated[bool, Option("--list", help="Show the examples and the prices, and write nothing.")] = False,
    as_json: Json = False,
) -> int:
    """Write a commented study to start from."""
    from tokenplan.cli.output import print_json
    from tokenplan.scenarios.examples import shipped
    from tokenplan.simulator.cost.pricing import stale_price

    if list_them:
        prices = {name: listed.block for name, listed in shipped.price_list().items()}
        print_json({"format": 1, "examples": shipped.EXAMPLES, "prices": prices}) if as_json else print(
            shipped.catalogue()
        )
        return Exit.DONE
    if example and price:
        raise InputError("give --example or --price, not both")
    if example:
        shipped.write_example(example, path)
    else:
        shipped.write_starter(path, price or [])
    warnings = [f"{name}: {text}" for name in price or () for text in stale_price(shipped.price_list()[name].price)]
    if as_json:
        print_json({"format": 1, "study": str(path), "warnings": warnings})
    else:
        word = shlex.quote(str(path))
        then = f"Try: tokenplan plan {word} -o runs/example" if example else f"Edit it, then: tokenplan check {word}"
        print("\n".join([f"Wrote {path}. {then}", *(f"! {text}" for text in warnings)]))
    return Exit.DONE


def check(study: StudyPath, as_json: Json = False) -> int:
    """Validate a study, probe it, and estimate its size."""
    from tokenplan.cli.output import TerminalProgress, show
    from tokenplan.commands.check import check_study
    from tokenplan.report.terminal.check import show_check

    with TerminalProgress() as progress:
        result = check_study(study, progress)
    show(result, as_json, show_check)
    return result.exit_status


Jobs = Annotated[
    int | None, Option(min=1, max=1024, metavar="N", help="Plans to work on at once. Default: one a core.")
]
Dask = Annotated[str | None, Option(metavar="ADDRESS", help="Work on them in this Dask cluster, like tcp://host:8786.")]
Replay = Annotated[bool, Option("--replay", help="Also run each fleet through every request of the traffic's period.")]


def _run(study: Path, out: Path, only: list[str] | None, as_json: bool, jobs: Jobs, dask: Dask, replay: bool) -> int:
    from tokenplan.cli.output import TerminalProgress, show_plan
    from tokenplan.pipeline import run_study
    from tokenplan.plan.effort import Effort

    with TerminalProgress() as progress:
        result = run_study(study, out, progress, only, Effort(jobs, dask, replay))
    show_plan(result, out, as_json)
    return result.exit_status


def run(
    study: StudyPath,
    out: Out,
    only: Annotated[list[str] | None, Option(metavar="NAME", help="Measure only this candidate. Repeatable.")] = None,
    jobs: Jobs = None,
    dask: Dask = None,
    replay: Replay = False,
    as_json: Json = False,
) -> int:
    """Measure, size, price and report. Resumes its folder."""
    return _run(study, out, only or None, as_json, jobs, dask, replay)


def plan(
    study: StudyPath, out: Out, jobs: Jobs = None, dask: Dask = None, replay: Replay = False, as_json: Json = False
) -> int:
    """Size, price and report without sending a request."""
    return _run(study, out, [], as_json, jobs, dask, replay)


def drill(
    study: StudyPath,
    out: Out,
    only: Annotated[list[str] | None, Option(metavar="NAME", help="Drill only this candidate. Repeatable.")] = None,
    drill: Annotated[
        list[str] | None,
        Option(
            metavar="NAME",
            help="burst, long-context, mix, overload, replica-loss, zone-loss, cold-start, upgrade or soak. "
            "Repeatable. Default: all but soak.",
        ),
    ] = None,
    allow_commands: Annotated[bool, Option("--allow-commands", help="Run the study's drill.commands.")] = False,
    as_json: Json = False,
) -> int:
    """Rehearse bursts, losses and upgrades under load."""
    from tokenplan.cli.output import TerminalProgress, name_reports, show
    from tokenplan.commands.drill import drill_study
    from tokenplan.report.terminal.drills import show_drills

    with TerminalProgress() as progress:
        result = drill_study(study, out, progress, only or None, drill or (), allow_commands=allow_commands)
    show(result, as_json, show_drills)
    name_reports(out, as_json)
    return result.exit_status


def report(folder: Annotated[Path, Argument(metavar="DIR", help="A run folder.")], as_json: Json = False) -> int:
    """Write a run's reports again from its plan.json."""
    from tokenplan.cli.output import show_plan
    from tokenplan.commands.report import rebuild_reports

    show_plan(rebuild_reports(folder), folder, as_json)
    return Exit.DONE


def _demo(name: str, out: Path | None, as_json: bool) -> int:
    from tokenplan.cli.output import TerminalProgress, show_plan
    from tokenplan.commands.demo import emulated_demo, real_demo

    out = out or Path("runs") / f"{name}-{time.strftime('%Y%m%d-%H%M%S')}"
    with TerminalProgress() as progress:
        result = (real_demo if name == "demo" else emulated_demo)(out, progress)
    show_plan(result, out, as_json)
    return result.exit_status


def demo(out: OptionalOut = None, as_json: Json = False) -> int:
    """The whole job on a small real model, on this CPU."""
    return _demo("demo", out, as_json)


def demo_offline(out: OptionalOut = None, as_json: Json = False) -> int:
    """The whole job on emulated GPUs, with no download."""
    return _demo("demo-offline", out, as_json)
