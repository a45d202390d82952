"""`tokenplan compare`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from tokenplan.cli.options import Json
from tokenplan.scenarios.errors import InputError


def _names(candidate: str | None) -> tuple[str, str] | None:
    if candidate is None:
        return None
    first, equals, second = (part.strip() for part in candidate.partition("="))
    return first, second if equals else first


def _check_output(flag: str, path: Path | None, suffix: str) -> None:
    if path and path.suffix.lower() != suffix:
        raise InputError(f"{flag}: {path} must end in {suffix}")
    if path and path.name == "report.md" and (path.parent / "run.json").exists():
        raise InputError(f"{flag}: {path} is that run's own report; choose another name")


def compare(
    a: Annotated[Path, Argument(metavar="A", help="The baseline: a run folder, or a folder of repeated runs.")],
    b: Annotated[Path, Argument(metavar="B", help="The change, likewise.")],
    candidate: Annotated[
        str | None, Option(metavar="NAME", help="Only this one, or OLD=NEW for one from each side.")
    ] = None,
    tolerance: Annotated[str, Option(metavar="SHARE", help="A smaller change is no regression.")] = "5%",
    same_model: Annotated[
        bool, Option("--same-model", help="B's model is A's under another name, like a quantized copy.")
    ] = False,
    markdown: Annotated[Path | None, Option(metavar="FILE.md", help="Write it for a pull request.")] = None,
    junit: Annotated[Path | None, Option(metavar="FILE.xml", help="Write it as JUnit XML.")] = None,
    as_json: Json = False,
) -> int:
    """Judge a change: exit 1 if B is worse than A beyond noise."""
    from tokenplan.cli.output import show
    from tokenplan.commands.compare import verdict as comparing
    from tokenplan.commands.compare.runs import read_side
    from tokenplan.loadgen.results.folder import write_file, writing
    from tokenplan.report.comparison_files import render_junit, render_markdown
    from tokenplan.report.terminal.comparison import show_comparison
    from tokenplan.scenarios import units
    from tokenplan.scenarios.files.settings import parse_option

    share, names = parse_option("--tolerance", units.portion, tolerance), _names(candidate)
    _check_output("--markdown", markdown, ".md")
    _check_output("--junit", junit, ".xml")
    sides = read_side(a, names and names[0]), read_side(b, names and names[1])
    result = comparing.compare(*sides, names=names, tolerance=share, same_model=same_model)
    for path, render in ((markdown, render_markdown), (junit, render_junit)):
        if path:
            with writing(path):
                path.parent.mkdir(parents=True, exist_ok=True)
            write_file(path, render(result))
    show(result, as_json, show_comparison)
    return result.exit_status
