"""`tokenplan trace`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from tokenplan.cli.options import Json
from tokenplan.scenarios.errors import Exit


def trace(
    file: Annotated[Path, Argument(metavar="FILE", help="A request log, a rate series, or agents' sessions.")],
    out: Annotated[Path | None, Option("--out", "-o", metavar="PAGE", help="Write charts to this HTML file.")] = None,
    time_column: Annotated[str | None, Option(metavar="NAME", help="Columns are found by name, unless named.")] = None,
    input_tokens_column: Annotated[str | None, Option(metavar="NAME", help="A nested key is like usage.input.")] = None,
    output_tokens_column: Annotated[str | None, Option(metavar="NAME")] = None,
    requests_column: Annotated[
        str | None, Option(metavar="NAME", help="Of a series; all adds up every column.")
    ] = None,
    hash_ids_column: Annotated[str | None, Option(metavar="NAME", help="The ids of each prompt's blocks.")] = None,
    session_column: Annotated[str | None, Option(metavar="NAME", help="Each request's conversation.")] = None,
    block_tokens: Annotated[int | None, Option(metavar="N", help="For each id. Default: as the lengths imply.")] = None,
    prefixes: Annotated[
        str | None, Option(metavar="KIND", help="read (the default) or ignore ids and sessions.")
    ] = None,
    time_unit: Annotated[str | None, Option(metavar="UNIT", help="Of numbers: ns, us, ms, s, min, h or d.")] = None,
    dates: Annotated[str | None, Option(metavar="ORDER", help="day-first or month-first.")] = None,
    time_zone: Annotated[
        str | None, Option(metavar="ZONE", help="Of times that state none, like Europe/Berlin.")
    ] = None,
    values: Annotated[
        str | None, Option(metavar="KIND", help="count, per-second, per-minute, per-hour, counter, or rows for a log.")
    ] = None,
    decimal: Annotated[str | None, Option(metavar="MARK", help="point or comma.")] = None,
    cached_tokens: Annotated[
        str | None, Option(metavar="WHERE", help="apart from the input tokens, as Anthropic counts them, or included.")
    ] = None,
    gaps: Annotated[
        str | None, Option(metavar="KIND", help="In a series: hold the last rate (the default), or zero.")
    ] = None,
    sheet: Annotated[str | None, Option(metavar="NAME", help="Of a workbook.")] = None,
    max_skipped: Annotated[
        str | None, Option(metavar="SHARE", help="Of rows that cannot be read. Default: 10%.")
    ] = None,
    as_json: Json = False,
) -> int:
    """Describe a traffic file, and print the study block that reproduces it."""
    from tokenplan.cli.output import print_beside, show
    from tokenplan.commands.trace import trace_file
    from tokenplan.report.terminal.trace import show_trace

    summary = trace_file(
        file,
        out,
        time_column=time_column,
        input_tokens_column=input_tokens_column,
        output_tokens_column=output_tokens_column,
        requests_column=requests_column,
        hash_ids_column=hash_ids_column,
        session_column=session_column,
        block_tokens=block_tokens,
        prefixes=prefixes,
        time_unit=time_unit,
        dates=dates,
        time_zone=time_zone,
        values=values,
        decimal=decimal,
        gaps=gaps,
        cached_tokens=cached_tokens,
        sheet=sheet,
        max_skipped=max_skipped,
    )
    show(summary, as_json, show_trace)
    if out:
        print_beside(f"Charts: {out}", as_json)
    return Exit.DONE
