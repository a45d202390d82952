"""Flags that several commands share."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from tokenplan.commands.flags.bounds import FlagBounds

Texts = list[str] | None
Sla = Annotated[Texts, Option(metavar="RULE...", help='Latency rules, like "ttft p99 <= 500ms".')]
# A flag takes one word, so the second and later rules of --sla arrive as arguments.
MoreRules = Annotated[Texts, Argument(hidden=True, metavar="RULE")]
Json = Annotated[bool, Option("--json", help="Print one JSON document on stdout.")]
StudyPath = Annotated[Path, Argument(metavar="STUDY", help="The study's YAML file.")]
Out = Annotated[Path, Option("--out", "-o", metavar="DIR", help="The run folder, where results and reports go.")]
OptionalOut = Annotated[Path | None, Option("--out", "-o", metavar="DIR", help="The run folder to save everything in.")]


def whole(bounds: FlagBounds, help: str | None = None) -> Any:
    """Declares a flag that takes a whole number."""
    return Option(min=bounds.least, max=bounds.most, metavar="N", help=help)
