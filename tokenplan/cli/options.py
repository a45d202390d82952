"""Flags that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

Json = Annotated[bool, Option("--json", help="Print one JSON document on stdout.")]
StudyPath = Annotated[Path, Argument(metavar="STUDY", help="The study's YAML file.")]
Out = Annotated[Path, Option("--out", "-o", metavar="DIR", help="The run folder.")]
OptionalOut = Annotated[Path | None, Option("--out", "-o", metavar="DIR", help="The run folder to save everything in.")]


def duration_s(flag: str, text: str) -> float:
    from tokenplan.scenarios import units
    from tokenplan.scenarios.settings import parse_option

    return parse_option(flag, lambda value: units.positive(units.seconds(value)), text)
