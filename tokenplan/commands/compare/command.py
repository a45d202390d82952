"""`tokenplan compare`: reads the two sides, judges them, and writes the files that were asked for."""

from pathlib import Path

from tokenplan.commands.compare.reading import read_side
from tokenplan.commands.compare.verdict import compare
from tokenplan.report.comparison_files import render_junit, render_markdown
from tokenplan.scenarios import units
from tokenplan.scenarios.errors import InputError
from tokenplan.scenarios.files.outputs import write_together
from tokenplan.scenarios.files.settings import parse_option
from tokenplan.schema.comparison import Comparison


def _names_in_a_and_b(candidate: str) -> tuple[str, str]:
    """Reads NAME, or OLD=NEW."""
    old, equals, new = candidate.partition("=")
    if not equals:
        new = old
    return old.strip(), new.strip()


def _check_output(flag: str, path: Path, suffix: str) -> None:
    if path.suffix.lower() != suffix:
        raise InputError(f"{flag}: {path} must end in {suffix}")
    if path.name == "report.md" and (path.parent / "run.json").exists():
        raise InputError(f"{flag}: {path} is that run's own report; choose another name")


def compare_folders(
    a: Path,
    b: Path,
    *,
    candidate: str | None,
    tolerance: str,
    same_model: bool,
    markdown: Path | None,
    junit: Path | None,
) -> Comparison:
    share = parse_option("--tolerance", units.portion, tolerance)
    if markdown:
        _check_output("--markdown", markdown, ".md")
    if junit:
        _check_output("--junit", junit, ".xml")
    names = None if candidate is None else _names_in_a_and_b(candidate)
    a_name, b_name = names or (None, None)
    a_runs = read_side(a, a_name)
    b_runs = read_side(b, b_name)
    comparison = compare(a_runs, b_runs, names=names, tolerance=share, same_model=same_model)
    files = {}
    if markdown:
        files[markdown] = render_markdown(comparison)
    if junit:
        files[junit] = render_junit(comparison)
    write_together(files, make_folders=True)
    return comparison
