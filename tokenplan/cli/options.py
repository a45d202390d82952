"""Flags that several commands share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from tokenplan.scenarios.errors import InputError

if TYPE_CHECKING:
    from tokenplan.scenarios.sla import Rule
    from tokenplan.scenarios.workload.workload import Workload
    from tokenplan.servers.protocols.mapping import StreamMapping

Texts = list[str] | None
Sla = Annotated[Texts, Option(metavar="RULE...", help='Rules like "ttft p99 <= 500ms".')]
MoreRules = Annotated[Texts, Argument(hidden=True, metavar="RULE")]
Json = Annotated[bool, Option("--json", help="Print one JSON document on stdout.")]
StudyPath = Annotated[Path, Argument(metavar="STUDY", help="The study's YAML file.")]
Out = Annotated[Path, Option("--out", "-o", metavar="DIR", help="The run folder.")]
OptionalOut = Annotated[Path | None, Option("--out", "-o", metavar="DIR", help="The run folder to save everything in.")]


def duration_s(flag: str, text: str) -> float:
    from tokenplan.scenarios import units
    from tokenplan.scenarios.files.settings import parse_option

    return parse_option(flag, lambda value: units.positive(units.seconds(value)), text)


def workload_of(file: Path | None, given: dict[str, Any]) -> "Workload":
    from tokenplan.scenarios.files.settings import Document, parse_options
    from tokenplan.scenarios.workload.workload import DEFAULT_LENGTHS, Workload

    if file is None:
        defaults = {} if given.get("prompts") else DEFAULT_LENGTHS
        return parse_options(Workload, defaults | {key: value for key, value in given.items() if value is not None})
    if flag := next((key for key, value in given.items() if value is not None), None):
        raise InputError(f"--{flag.replace('_', '-')}: does not go with --workload; put it in that file")
    return Document(file).parse_part(Workload, "workload")


def protocol_of(given: str | None) -> "str | StreamMapping | None":
    if given is None or not given.endswith((".yaml", ".yml", ".json")):
        return given
    from tokenplan.scenarios.files.settings import Document
    from tokenplan.servers.protocol_block import protocol_in

    if (protocol := protocol_in(Document(Path(given)), ("protocol",))) is None:
        raise InputError(f'{given}: expected a block under "protocol:"')
    return protocol


def rules_of(sla: Texts, more_rules: Texts) -> tuple["Rule", ...]:
    from tokenplan.scenarios.files.settings import parse_option
    from tokenplan.scenarios.sla import parse_rule

    if more_rules and not sla:
        raise InputError("a value has no flag before it; lists take commas and no spaces, like --concurrency 1,8")
    texts = [rule for text in [*(sla or ()), *(more_rules or ())] for rule in text.split(",")]
    return tuple(parse_option("--sla", parse_rule, text) for text in texts)
