"""`tokenplan compare`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from tokenplan.cli.options import Json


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
    from tokenplan.commands.compare.command import compare_folders
    from tokenplan.report.terminal.comparison import show_comparison

    result = compare_folders(
        a, b, candidate=candidate, tolerance=tolerance, same_model=same_model, markdown=markdown, junit=junit
    )
    show(result, as_json, show_comparison)
    return result.exit_status
