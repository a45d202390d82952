"""`tokenplan compare`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from tokenplan.cli.options import Json


def compare(
    a: Annotated[Path, Argument(metavar="A", help="The baseline: a run folder, or a folder of repeated runs.")],
    b: Annotated[Path, Argument(metavar="B", help="The runs after the change, in the same form.")],
    candidate: Annotated[
        str | None, Option(metavar="NAME", help="Compare only this candidate. Write OLD=NEW if it was renamed.")
    ] = None,
    tolerance: Annotated[str, Option(metavar="SHARE", help="A change smaller than this is not a regression.")] = "5%",
    same_model: Annotated[
        bool, Option("--same-model", help="B's model is A's under another name, like a quantized copy.")
    ] = False,
    markdown: Annotated[Path | None, Option(metavar="FILE.md", help="Also write the result as Markdown.")] = None,
    junit: Annotated[Path | None, Option(metavar="FILE.xml", help="Also write the result as JUnit XML.")] = None,
    as_json: Json = False,
) -> int:
    """Compare two runs, and exit 1 if B is worse than A."""
    from tokenplan.cli.output import show
    from tokenplan.commands.compare.command import compare_folders
    from tokenplan.report.terminal.comparison import show_comparison

    result = compare_folders(
        a, b, candidate=candidate, tolerance=tolerance, same_model=same_model, markdown=markdown, junit=junit
    )
    show(result, as_json, show_comparison)
    return result.exit_status
