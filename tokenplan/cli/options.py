"""Flags that several commands share."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, BadParameter, Option

from tokenplan.commands.flags.bounds import FlagBounds
from tokenplan.scenarios import units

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


def _token_figure(text: str) -> float:
    try:
        units.token_figure(text)
    except ValueError as error:
        raise BadParameter(f"{error}.") from None
    return _number(text)


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise BadParameter(f'"{text}" is not a number; write it with a decimal point, and no comma or unit.') from None


def number(help: str) -> Any:
    """Declares a flag that takes any number."""
    return Option(metavar="X", parser=_number, help=help)


def tokens(help: str) -> Any:
    """Declares a flag that takes a mean number of tokens, in which a point may be meant to part thousands."""
    return Option(metavar="N", parser=_token_figure, help=help)
