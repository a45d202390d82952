"""Request tables and point tables, in our layout or through a mapping of their own columns."""

import math
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from tokenplan.loadgen.importers.fields import MS_IN, day_in, label, ratio
from tokenplan.loadgen.importers.result import Origin, Result, from_timings, with_load_reached
from tokenplan.scenarios.errors import InputError
from tokenplan.scenarios.study.result_files import CAPS, COLUMNS, LABELS, ResultColumns
from tokenplan.scenarios.tables.builder import listed
from tokenplan.scenarios.tables.cells import MAX_TOKENS, Floats, starts_s
from tokenplan.scenarios.tables.reader import Table, plain_name, read_table
from tokenplan.scenarios.traces import timings
from tokenplan.scenarios.traces.timings import LATENCIES, MAX_POINTS, MAX_USERS, Mask, Timings, amounts, positive, texts
from tokenplan.scenarios.traces.trace import LENGTHS

_COUNTS = ("ok", "failed", "unfinished", "sent")
_AMOUNTS = ("total_input_tokens", "total_output_tokens", "requests_per_s", "output_tokens_per_s", "total_tokens_per_s")
_UNIT_NAMES = {"ms": "milliseconds", "s": "seconds"}
_LEAST_TPOT_MS = 0.1
_FIGURE_HEADER = re.compile(r"(?i)ttft|tpot|\bitl|e2e|latency|throughput|tok\w*(?:/| per )s")
UNKNOWN_KIND = (
    f"not the results of a tool that tokenplan knows; as a table, {timings.NEITHER_TABLE}. "
    "For other headers, map the columns (docs/results.md)"
)


class NoResults(InputError):
    """The file is of no kind that we know, which in a folder is no fault."""


def _column_under(header: str, headers_by_column: Mapping[str, Sequence[str]]) -> str | None:
    for column, headers in headers_by_column.items():
        if plain_name(header) in map(plain_name, headers):
            return column
    return None


def _table(path: Path, layout: ResultColumns) -> tuple[Table, dict[str, str]]:
    """Returns the table, and the value that each filtered column must hold."""
    needed = {column: (header,) for column, header in layout.headers.items()}
    taken = set(map(plain_name, layout.headers.values()))
    optional = {}
    for column, headers in COLUMNS.items():
        free_headers = [header for header in headers if plain_name(header) not in taken]
        if free_headers and column not in needed:
            optional[column] = free_headers

    filters = {}
    for header, value in layout.where.items():
        # A column is read once, so a filter on one that we know goes by our name for it.
        column = header
        if header not in needed:
            column = _column_under(header, {**optional, **needed}) or f"where {header}"
        needed.setdefault(column, (header,))
        optional.pop(column, None)
        filters[column] = value
    try:
        return read_table(path, needed, optional), filters
    except InputError as error:
        if needed or "column named" not in str(error):
            raise
        raise NoResults(f"{path}: {UNKNOWN_KIND}") from None


def is_same(cell: str, value: str) -> bool:
    """Compares as numbers, or else as words of any case."""
    try:
        return float(cell) == float(value)
    except ValueError:
        return cell.casefold().split() == value.casefold().split()


def _kept(table: Table, filters: dict[str, str]) -> Mask:
    kept = np.ones(len(table.lines), np.bool_)
    for column, value in filters.items():
        cells = texts(table, column)
        equal = {cell: is_same(cell, value) for cell in dict.fromkeys(cells)}
        kept = kept & np.array([equal[cell] for cell in cells])
        if not kept.any():
            held = ", ".join(f'"{label(cell) or ""}"' for cell in list(equal)[:12])
            raise InputError(f'{table.path}: no row is left where {table.headers[column]} is "{value}"; it has {held}')
    return kept


def _times_ms(table: Table, layout: ResultColumns, column: str, ignore: Mask) -> Floats:
    header = plain_name(table.headers.get(column, "ms"))
    unit_by_header = "ms" if header.endswith("ms") and column != "duration" else "s"
    unit = layout.time_units.get(column, unit_by_header)
    expected = f"a number of {_UNIT_NAMES.get(unit, unit)} above zero"
    return positive(table, column, expected, timings.MOST_MS / MS_IN[unit], ignore=ignore) * MS_IN[unit]


def _lengths(table: Table, layout: ResultColumns, ignore: Mask, *, whole: bool) -> list[Floats]:
    """Returns the input and the output tokens. The lengths that the user gave fill the empty cells."""
    number = "whole number" if whole else "number"
    expected = f"a {number} of tokens from 0 to {MAX_TOKENS:,}"
    lengths = []
    for column, given in zip(LENGTHS, (layout.input_tokens, layout.output_tokens), strict=True):
        tokens = amounts(table, column, expected, MAX_TOKENS, whole=whole, ignore=ignore)
        lengths.append(np.where(np.isnan(tokens), given or math.nan, tokens))
    return lengths


def _origin(tool: str, cells: dict[str, str]) -> Origin:
    return Origin(
        tool=tool,
        model=label(cells.get("model")),
        engine=label(cells.get("engine")),
        hardware=label(cells.get("hardware")),
        date=day_in(cells.get("date", "")),
    )


def _request_timings(table: Table, layout: ResultColumns, kept: Mask) -> Timings:
    codes = {outcome: code for code, outcome in enumerate(timings.OUTCOMES)} | {"": timings.OK}
    outcomes = np.array([codes.get(cell.lower(), -1) for cell in texts(table, "outcome")], np.float64)
    unknown = kept & (outcomes < 0)
    if unknown.any():
        raise table.error(int(unknown.argmax()), "outcome", "not ok, failed or unfinished")
    # What it took to fail says nothing of the engine's speed.
    ignore = ~kept | (outcomes != timings.OK)
    ttft_s = _times_ms(table, layout, "ttft_mean", ignore) / 1000
    e2e_s = _times_ms(table, layout, "e2e_mean", ignore) / 1000
    early = e2e_s < ttft_s
    if early.any():
        raise table.error(int(early.argmax()), "e2e_mean", "which is less than the time to the first token")
    inputs, outputs = _lengths(table, layout, ~kept, whole=True)
    return Timings(starts_s(table), inputs, outputs, ttft_s, e2e_s, outcomes)


def _requests(table: Table, layout: ResultColumns, kept: Mask) -> list[Result]:
    """Returns a result for each deployment that the table names, and for each `stage`, which `export` writes."""
    all_timings = _request_timings(table, layout, kept)
    labels = {
        column: texts(table, column) for column in ("model", "engine", "hardware", "stage") if column in table.cells
    }
    groups: dict[tuple[str, ...], list[int]] = defaultdict(list)
    for row in np.flatnonzero(kept).tolist():
        groups[tuple(cells[row] for cells in labels.values())].append(row)
    if len(groups) > MAX_POINTS:
        raise InputError(f"{table.path}: has over {MAX_POINTS:,} different values of {', '.join(labels)}")

    results = []
    for values, rows in groups.items():
        by_start = np.array(rows)[np.argsort(all_timings.starts_s[rows], kind="stable")]
        group = all_timings[by_start]
        group.starts_s[:] -= group.starts_s[0]
        origin = _origin("request table", dict(zip(labels, values, strict=True)))
        results.append(from_timings(origin, group))
    return results


def _point(figures: dict[str, float], origin: Origin, *, unlimited: bool) -> Result:
    def count(name: str) -> int | None:
        return round(figures[name]) if name in figures else None

    users = count("concurrency")
    sent = count("sent")
    ok = count("ok")
    failed = count("failed")
    unfinished = count("unfinished")
    if sent is not None and ok is not None:
        failed = max(sent - ok - (unfinished or 0), failed or 0)
    elif sent is not None and failed is not None:
        ok = max(sent - failed - (unfinished or 0), 0)
    inputs = figures.get("input_tokens") or ratio(figures.get("total_input_tokens"), ok)
    outputs = figures.get("output_tokens") or ratio(figures.get("total_output_tokens"), ok)
    tokens_a_request = inputs + outputs if inputs and outputs else None
    point = Result(
        origin=origin,
        concurrency=users,
        rate=figures.get("rate"),
        flat_out=unlimited and not users,
        ok=ok,
        failed=failed,
        unfinished=unfinished,
        duration_s=figures.get("duration"),
        input_tokens=inputs,
        output_tokens=outputs,
        requests_per_s=figures.get("requests_per_s") or ratio(figures.get("total_tokens_per_s"), tokens_a_request),
        output_tokens_per_s=figures.get("output_tokens_per_s") or None,
        latencies_ms={name: figures[name] for name in LATENCIES if name in figures},
    )
    return with_load_reached(point, sent)


def _check_scale(table: Table, columns: dict[str, Floats]) -> None:
    """Refuses figures that may be out by a thousand, since they would still give a plan."""
    for column in LENGTHS:
        for row, cell in enumerate(texts(table, column)):
            if re.fullmatch(r"[1-9][.,]\d{3}", cell) and columns[column][row] < 10:
                raise table.error(row, column, "which could hold thousands or decimals; write plain numbers, like 1200")
    for column in ("tpot_mean", "tpot_p50", "tpot_p99"):
        fast = columns[column] < _LEAST_TPOT_MS
        if fast.any():
            problem = f"which is under {_LEAST_TPOT_MS} ms a token; if the times are seconds, end their headers in _s"
            raise table.error(int(fast.argmax()), column, problem)


def _points(table: Table, layout: ResultColumns, kept: Mask) -> list[Result]:
    if kept.sum() > MAX_POINTS:
        raise InputError(f"{table.path}: has {kept.sum():,} rows, and a point table takes {MAX_POINTS:,}")
    unlimited = np.isin([cell.lower() for cell in texts(table, "rate")], ("inf", "infinity"))
    users = f"a whole number from 1 to {MAX_USERS:,}"
    columns = {
        "concurrency": positive(table, "concurrency", users, MAX_USERS, whole=True, ignore=~kept),
        "rate": positive(table, "rate", "a number of requests a second above zero", 1e6, ignore=~kept | unlimited),
        "duration": _times_ms(table, layout, "duration", ~kept) / 1000,
        **dict(zip(LENGTHS, _lengths(table, layout, ~kept, whole=False), strict=True)),
        **{name: amounts(table, name, "a count", 1e9, whole=True, ignore=~kept) for name in _COUNTS},
        **{name: amounts(table, name, "a number", 1e15, ignore=~kept) for name in _AMOUNTS},
        **{name: _times_ms(table, layout, name, ~kept) for name in LATENCIES},
    }
    _check_scale(table, columns)
    if "concurrency" not in table.cells and "rate" not in table.cells:
        columns["rate"] = columns.pop("requests_per_s")
    unclear = np.isnan(columns["concurrency"]) == np.isnan(columns["rate"])
    if plain_name(table.headers.get("concurrency", "")) in map(plain_name, CAPS):
        unclear &= np.isnan(columns["rate"])
    unclear &= kept & ~unlimited
    if unclear.any():
        raise InputError(f"{table.path}:{table.lines[int(unclear.argmax())]}: give either a concurrency or a rate")
    labels = {column: texts(table, column) for column in LABELS}
    results = []
    for row in np.flatnonzero(kept).tolist():
        figures = {name: float(values[row]) for name, values in columns.items() if not math.isnan(values[row])}
        origin = _origin("point table", {column: cells[row] for column, cells in labels.items()})
        results.append(_point(figures, origin, unlimited=bool(unlimited[row])))
    return results


def read(path: Path, layout: ResultColumns) -> list[Result]:
    table, filters = _table(path, layout)
    if timings.is_request_table(table):
        results = _requests(table, layout, _kept(table, filters))
    elif any(column in table.cells for column in ("concurrency", "rate", "requests_per_s")):
        results = _points(table, layout, _kept(table, filters))
        unused = [header for header in table.others if _FIGURE_HEADER.search(header)]
        if unused and not layout.columns:
            table.doubts.append(f"Not read: {listed(unused)}. Map such columns to use them (docs/results.md).")
    else:
        raise NoResults(f"{path}: {UNKNOWN_KIND}")
    return [replace(result, notes=(*result.notes, *table.warnings)) for result in results]
