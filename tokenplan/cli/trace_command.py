"""The command that describes a traffic file."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from tokenplan.cli.options import Json
from tokenplan.scenarios.errors import Exit, InputError

Text = str | None


def trace(
    file: Annotated[Path, Argument(metavar="FILE", help="A request log or a rate series.")],
    out: Annotated[Path | None, Option("--out", "-o", metavar="PAGE", help="Write charts to this HTML file.")] = None,
    time_column: Annotated[Text, Option(metavar="NAME", help="Columns are found by name, unless named.")] = None,
    input_tokens_column: Annotated[Text, Option(metavar="NAME", help="A nested key is like usage.input.")] = None,
    output_tokens_column: Annotated[Text, Option(metavar="NAME")] = None,
    requests_column: Annotated[Text, Option(metavar="NAME", help="Of a series; all adds up every column.")] = None,
    time_unit: Annotated[Text, Option(metavar="UNIT", help="Of numbers: ns, us, ms, s, min, h or d.")] = None,
    dates: Annotated[Text, Option(metavar="ORDER", help="day-first or month-first.")] = None,
    time_zone: Annotated[Text, Option(metavar="ZONE", help="Of times that state none, like Europe/Berlin.")] = None,
    values: Annotated[
        Text, Option(metavar="KIND", help="count, per-second, per-minute, per-hour, counter, or rows for a log.")
    ] = None,
    decimal: Annotated[Text, Option(metavar="MARK", help="point or comma.")] = None,
    gaps: Annotated[
        Text, Option(metavar="KIND", help="In a series: hold the last rate (the default), or zero.")
    ] = None,
    sheet: Annotated[Text, Option(metavar="NAME", help="Of a workbook.")] = None,
    max_skipped: Annotated[Text, Option(metavar="SHARE", help="Of rows that cannot be read. Default: 10%.")] = None,
    as_json: Json = False,
) -> int:
    """Describe a traffic file, and print the study block that reproduces it."""
    from tokenplan.cli.output import show
    from tokenplan.commands.trace import describe_trace
    from tokenplan.loadgen.results.folder import write_file
    from tokenplan.report.terminal.trace import show_trace
    from tokenplan.report.trace_page import render_trace
    from tokenplan.scenarios.files.settings import parse_options
    from tokenplan.scenarios.tables.table_file import TableFile

    if out and (out.suffix.lower() not in (".html", ".htm") or out.resolve() == file.resolve()):
        raise InputError("--out: name the page to write, like traffic.html")
    columns = {
        "time": time_column,
        "input_tokens": input_tokens_column,
        "output_tokens": output_tokens_column,
        "requests": requests_column,
    }
    given = {"file": file, "columns": columns, "time_unit": time_unit, "dates": dates, "time_zone": time_zone}
    given |= {"values": values, "decimal": decimal, "gaps": gaps, "sheet": sheet, "max_skipped": max_skipped}
    summary = describe_trace(parse_options(TableFile, given))
    if out:
        write_file(out, render_trace(summary))
    show(summary, as_json, show_trace)
    if out:
        print(f"Charts: {out}", file=sys.stderr if as_json else sys.stdout)
    return Exit.DONE
