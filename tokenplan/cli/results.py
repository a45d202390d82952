"""The commands that bring results in and take them out."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from tokenplan.cli.options import Json, Sla, Texts, tokens
from tokenplan.scenarios.errors import Exit, InputError

if TYPE_CHECKING:
    from tokenplan.scenarios.study.result_files import ResultColumns

Columns = Annotated[
    Texts, Option(metavar="NAME=HEADER", help="Which header holds a figure, like e2e_s=latency. Repeatable.")
]
Units = Annotated[Texts, Option(metavar="NAME=UNIT", help="A time column's unit, like ttft=s. Repeatable.")]
Where = Annotated[Texts, Option(metavar="HEADER=VALUE", help="Keep only these rows or results. Repeatable.")]
InputTokens = Annotated[float | None, tokens("Mean prompt length, where a file does not say.")]
OutputTokens = Annotated[float | None, tokens("Mean answer length, where a file does not say.")]


def _named_values(flag: str, texts: Texts) -> dict[str, str]:
    """Reads the uses of a repeatable NAME=VALUE flag."""
    texts = texts or []
    values = {}
    for text in texts:
        name, _, value = text.partition("=")
        if not name.strip() or not value.strip():
            raise InputError(f"{flag}: write it like NAME=VALUE")
        values[name.strip()] = value.strip()
    if len(values) < len(texts):
        raise InputError(f"{flag}: a name is given twice")
    return values


def parse_table_flags(
    column: Texts, unit: Texts, where: Texts, input_tokens: float | None, output_tokens: float | None
) -> "ResultColumns":
    from tokenplan.commands.flags.shared import result_columns_of

    return result_columns_of(
        column=_named_values("--column", column),
        unit=_named_values("--unit", unit),
        where=_named_values("--where", where),
        input_tokens=input_tokens,
        output_tokens=output_tokens,
    )


def import_(
    files: Annotated[list[str], Argument(metavar="FILE...", help="Result files, or folders or globs of them.")],
    out: Annotated[
        Path | None, Option("--out", "-o", metavar="FILE", help="Save the results, for `fit` or a study.")
    ] = None,
    sla: Sla = None,
    column: Columns = None,
    unit: Units = None,
    where: Where = None,
    input_tokens: InputTokens = None,
    output_tokens: OutputTokens = None,
    as_json: Json = False,
) -> int:
    """Read other tools' benchmark results."""
    from tokenplan.cli.output import show
    from tokenplan.commands.flags.shared import rules_of
    from tokenplan.inputs.imports import import_files
    from tokenplan.report.terminal.imports import show_import

    # Every rule after the first that follows --sla arrives among the files.
    more_rules = []
    if sla:
        more_rules = [text for text in files if "<" in text or "≤" in text]
    paths = [Path(text) for text in files if text not in more_rules]
    if not paths:
        raise InputError("name a file to import")
    columns = parse_table_flags(column, unit, where, input_tokens, output_tokens)
    result = import_files(paths, columns, rules_of(sla, more_rules), out)
    show(result, as_json, show_import)
    return result.exit_status


def export(
    run: Annotated[Path, Argument(metavar="DIR", help="A run folder.")],
    out: Annotated[
        Path | None, Option("--out", "-o", metavar="DIR", help="Where to write. Default: DIR/export.")
    ] = None,
    as_json: Json = False,
) -> int:
    """Write a run's results and requests as CSV and Parquet."""
    from tokenplan.cli.output import show
    from tokenplan.commands.export import export_run
    from tokenplan.report.terminal.console import say

    result = export_run(run, out or run / "export")
    text = f"{result.stages:,} load tests and {result.requests:,} requests: {', '.join(result.files)}"
    show(result, as_json, lambda console, _: say(console, text))
    return Exit.DONE
