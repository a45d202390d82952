"""A table's cells as numbers, token counts and times, however they were written."""

import re
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tokenplan.scenarios import units
from tokenplan.scenarios.errors import InputError
from tokenplan.scenarios.tables.builder import shown
from tokenplan.scenarios.tables.dates import read_dates
from tokenplan.scenarios.tables.local_times import in_utc
from tokenplan.scenarios.tables.reader import Table, plain_name
from tokenplan.scenarios.tables.table_file import TableOptions, setting

Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]

MAX_TOKENS = 10_000_000
EXPECTED_TOKENS = f"a whole number of tokens from 0 to {MAX_TOKENS:,}"
BLANKS = ("", "-", "–", "—", "n/a", "na", "nan", "null", "none", "#n/a", "undefined", "\\n")
UNIT_OF_SUFFIX = {
    suffix: unit
    for unit, suffixes in {
        "s": "s sec secs seconds",
        "ms": "ms millis msec milliseconds",
        "us": "us micros microseconds",
        "ns": "ns nano nanos nanoseconds",
    }.items()
    for suffix in suffixes.split()
}
TIME_STEMS = ("start", "start_time", "timestamp", "time", "t", "ts", "arrival", "arrival_time", "offset", "epoch")

_UNIT_OF_NAME = {plain_name(stem) + suffix: unit for stem in TIME_STEMS for suffix, unit in UNIT_OF_SUFFIX.items()}
_UNIT_OF_NAME |= {"arrivedat": "s", "second": "s", "seconds": "s", "minute": "min", "hour": "h", "hourofday": "h"}
_MAX_START_S = 1e11  # epoch seconds fit, and epoch milliseconds do not
_EPOCH_S = (9.4e8, 4.2e9)  # the years 2000 to 2100
_NO_DATE_S = 366 * units.DAY_S  # logs write zero where they have no time
_SPACES = " '’\u202f\u2009"  # noqa: RUF001
_TYPED = ("JSON", "Prometheus", "Parquet")
_SERIAL_OF_1970 = 25_569  # a spreadsheet counts days
_UNSTATED = TableOptions()


def _each(cells: pa.ChunkedArray, read: Callable[[pa.Array], pa.Array]) -> Floats:
    """Chunk by chunk, so that nothing but the result is as long as the column."""
    values, done = np.empty(len(cells)), 0
    for chunk in cells.chunks:
        values[done : (done := done + len(chunk))] = read(chunk).to_numpy(zero_copy_only=False)
    return values


def _with_mark(cells: pa.ChunkedArray, mark: str) -> Floats:
    """NaN where a cell is not a number with this decimal mark."""
    grouping = f"[{_SPACES}{',' if mark == '.' else '.'}]"
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:{grouping}\d{{3}})+|[1-9]\d?(?:,\d\d)+,\d{{3}})"
    number = rf"^\+?(?:{whole}(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][-+]?\d+)?$"

    def read(chunk: pa.Array) -> pa.Array:
        if not pc.all(pc.ascii_is_decimal(chunk)).as_py():
            if not pc.all(pc.string_is_ascii(chunk)).as_py():
                chunk = pc.utf8_normalize(chunk, "NFKC")  # full-width digits and narrow spaces
            chunk = pc.if_else(pc.match_substring_regex(chunk, number), chunk, None)
            if mark == "," or pc.any(pc.match_substring_regex(chunk, grouping)).as_py():
                chunk = pc.replace_substring_regex(chunk, rf"{grouping}|,(\d\d,)", r"\1" * (mark == ","))
                chunk = pc.replace_substring(chunk, ",", ".")
        return chunk.cast(pa.float64())

    return _each(cells, read)


def is_blank(table: Table, column: str) -> Mask:
    return np.asarray(pc.is_in(pc.utf8_lower(table.cells[column]), pa.array(BLANKS)).to_numpy())


def _has(cells: pa.ChunkedArray, sign: str) -> bool:
    return any(pc.any(pc.match_substring(chunk, sign)).as_py() for chunk in cells.chunks)


def _means_thousands(point: Floats, comma: Floats, *, whole: bool) -> bool:
    """Whether the cells without a separator show that the others hold thousands."""
    plain = point[point == comma]
    if whole or not plain.any():
        return whole and bool(len(plain))  # a count written with decimals would have them in every cell
    return bool(np.median(plain[plain > 0]) >= 100 and plain.max() < 1000 and np.nanmin(np.fmin(point, comma)) < 10)


def _shows_decimal(cells: pa.ChunkedArray, mark: str) -> bool:
    """Whether an early cell has this mark where it cannot part thousands."""
    pattern = rf"^(?:\d+[{mark}](?:\d\d?|\d{{4,}})|(?:0|\d{{4,}})[{mark}]\d+)$"
    return bool(pc.any(pc.match_substring_regex(cells.slice(0, 10_000), pattern)).as_py())


def _is_continental(table: Table) -> bool:
    """Where semicolons part cells, a point mostly parts thousands. Grafana is the exception, and has ISO dates."""
    times = (table.cells[column].slice(0, 10) for column in ("start_s", "date") if column in table.cells)
    dotted = (pc.any(pc.match_substring_regex(some, r"^\d\d?\.\d\d?\.\d\d(\d\d)?\b")).as_py() for some in times)
    return table.origin == ";" and ("start_s" not in table.cells or any(dotted))


def _without_unit(table: Table, column: str) -> pa.ChunkedArray:
    """A cell may repeat the unit that ends its header."""
    cells, unit = table.cells[column], re.search(r"(?i)(?<![a-z])(s|ms|tokens)\W*$", table.headers[column])
    if unit and pc.any(pc.ends_with(cells.slice(0, 1000), unit[1], ignore_case=True)).as_py():
        return pc.replace_substring_regex(cells, rf"(?i)(\d) ?{unit[1]}$", r"\1")
    return cells


def read_numbers(table: Table, column: str, *, most: float, whole: bool, decimal: str | None = None) -> Floats:
    """NaN where a cell is no such number. A column has one decimal mark, so other cells settle what `1,200` means."""
    cells = _without_unit(table, column)

    def fitting(mark: str) -> Floats:
        values = _with_mark(cells, mark)
        values[(values > most) | (values != np.floor(values) if whole else False)] = np.nan
        return values

    point = fitting("," if decimal == "comma" else ".")
    has_comma, misfits = _has(cells, ","), np.isnan(point).sum()
    is_plain = table.origin in _TYPED or (not whole and _shows_decimal(cells, ".")) or not _has(cells, ".")
    if decimal or (is_plain and not has_comma):
        return point
    comma = fitting(",")
    if (comma_misfits := np.isnan(comma).sum()) != misfits:
        return point if misfits < comma_misfits else comma
    if not (differ := np.abs(point - comma) > 0).any():
        return point
    if _means_thousands(point, comma, whole=whole):
        return np.fmax(point, comma)
    marks = {mark for mark in ".," for others in table.cells.values() if _shows_decimal(others, mark)}
    if len(marks) == 1 and not whole:
        return point if "." in marks else comma
    if not whole and not has_comma and not _is_continental(table):
        if table.origin == ";":
            name = f'"{shown(table.headers[column])}" of {table.path.name}'
            table.doubts.append(
                f"The points in {name} are read as decimals; if they part thousands, set {setting('decimal', 'comma')}."
            )
        return point
    problem = "which could hold thousands or decimals; write plain numbers, like 1200" + ("" if whole else " or 1.2")
    hint = f", or for traffic set {setting('decimal', 'point', 'comma')}"
    raise table.error(int(differ.argmax()), column, problem + hint)


def numbers(
    table: Table,
    column: str,
    expected: str,
    *,
    most: float,
    whole: bool,
    blanks: bool = False,
    ignore: Mask | None = None,
) -> Floats:
    """Refuses any other cell. A blank is NaN, as are the rows to `ignore`."""
    values = read_numbers(table, column, most=most, whole=whole)
    wrong = np.isnan(values)
    if blanks and wrong.any():
        wrong &= ~is_blank(table, column)
    if ignore is not None:
        values[ignore], wrong[ignore] = np.nan, False
    if wrong.any():
        raise table.error(int(wrong.argmax()), column, f"not {expected}")
    return values


def tokens(table: Table, column: str) -> NDArray[np.int64]:
    return numbers(table, column, EXPECTED_TOKENS, most=MAX_TOKENS, whole=True).astype(np.int64)


@dataclass(frozen=True, eq=False)
class Moments:
    seconds: Floats  # NaN where a cell is not a time
    is_dated: bool  # they count from 1970 in UTC
    expected: str


def _sample(values: Floats) -> Floats:
    some = values[:: len(values) // 10_000 + 1]
    return some[~np.isnan(some)]


def _unit_in_doubt(table: Table, values: Floats) -> str:
    """Of numbers that are no epoch, under a header with no unit."""
    layout, header = plain_name(table.headers.get("input_tokens", "")), shown(table.headers["start_s"])
    if layout == "requesttokens":  # BurstGPT
        return "s"
    span = float(np.nanmax(values) - np.nanmin(values))
    if (_sample(values) % 1).any():
        is_serial = np.nanmin(values) > 40_000 and np.nanmax(values) < 55_000 and span < 400
        unit, why = ("serial", "a spreadsheet's dates") if is_serial else ("s", "seconds, since it has fractions")
    elif layout == "inputlength":
        unit, why = "ms", "milliseconds, as in Mooncake's traces"
    else:
        problem = f"which has no unit: the file spans {span:,.6g} s, or {span / 1000:,.6g} s if it is in milliseconds"
        hint = f"; name the column start_s, or for traffic set {setting('time_unit', 's', 'ms')}"
        raise table.error(int(np.nanargmax(values)), "start_s", problem + hint)
    table.doubts.append(f'"{header}" of {table.path.name} is read as {why}; {setting("time_unit")} decides.')
    return unit


def _counted(table: Table, reading: TableOptions) -> Moments:
    values = read_numbers(table, "start_s", most=1e20, whole=False, decimal=reading.decimal)
    header = table.headers["start_s"].lower().rpartition(".")[2]
    unit = reading.time_unit or (None if header == "ts" else _UNIT_OF_NAME.get(plain_name(header)))
    middle = float(np.median(some)) if len(some := _sample(values)) else 0
    if unit is None and any(_EPOCH_S[0] < middle / 1000**power < _EPOCH_S[1] for power in range(4)):
        for power in (3, 2, 1):  # row by row, since joined logs may differ
            np.divide(values, 1000**power, out=values, where=values > _EPOCH_S[0] * 1000**power)
        values[(values < _EPOCH_S[0]) | (values > _EPOCH_S[1])] = np.nan
        return Moments(values, True, "a time since 1970")
    unit = unit or (_unit_in_doubt(table, values) if len(some) else "s")
    if unit == "serial":
        values = np.round((values - _SERIAL_OF_1970) * units.DAY_S, 3)
        return Moments(in_utc(table, values, reading.time_zone), True, "a spreadsheet's date")
    values *= (unit_s := units.seconds(f"1{unit}"))
    is_dated = _EPOCH_S[0] < middle * unit_s < _EPOCH_S[1] and unit != "d"
    values[(values > _MAX_START_S) | (values < _NO_DATE_S * is_dated)] = np.nan
    name = "seconds" if unit == "s" else unit
    other = f"; {setting('time_unit')} gives another unit" if middle * unit_s > _MAX_START_S else ""
    return Moments(values, is_dated, f"a number of {name}{other}")


def _days(table: Table) -> pa.ChunkedArray:
    """A sheet often names each day once, in a merged cell beside its hours."""
    days = table.cells["date"]
    above = pc.fill_null_forward(pc.if_else(pc.equal(days, ""), None, days)).fill_null("")
    return pc.if_else(pc.equal(table.cells["start_s"], ""), days, above)


def read_moments(table: Table, reading: TableOptions) -> Moments:
    """The column `start_s`. Where that is only the hour or the time of day, the column `date` gives the day."""
    cells, header = table.cells["start_s"], table.headers["start_s"]
    some = _without_unit(table, "start_s").slice(0, 1000)
    counts = pc.sum(pc.match_substring_regex(some, rf"^\+?[\d.,{_SPACES}]*\d(?:[eE][-+]?\d+)?$")).as_py()
    dates = pc.sum(
        pc.match_substring_regex(some, r"\d:\d|\d[-/]\d|^\d\d?\.\d\d?\.\d\d(\d\d)?$|\d[- ]?[A-DF-Za-df-z]{2}")
    ).as_py()
    if "date" in table.cells and table.headers["date"] != table.headers["start_s"]:
        is_hour = counts > dates and plain_name(table.headers["start_s"]) in ("hour", "hourofday")
        if is_hour or pc.any(pc.match_substring_regex(some, r"(?i)^\d\d?(:\d\d| ?[ap]m)")).as_py():
            cells = pc.binary_join_element_wise(_days(table), " ", table.cells["start_s"], ":00" * is_hour, "")
            counts = 0
    if counts > dates:
        moments = _counted(table, reading)
        is_sure = moments.is_dated or reading.columns.time or plain_name(header) == "starts"
        if not is_sure and table.headers.get("date") not in (None, header):
            raise InputError(
                f'{table.path}: both "{shown(header)}" and "{shown(table.headers["date"])}" may say when a row began; '
                f"choose with {setting('columns.time')}"
            )
        return moments
    seconds = read_dates(table, cells, reading)
    if is_dated := bool(len(known := _sample(seconds)) and np.median(known) > _EPOCH_S[0]):
        seconds[seconds < _NO_DATE_S] = np.nan
    return Moments(seconds, is_dated, "a valid time, like 2026-01-31 18:15:46.5")


def from_zero(seconds: Floats) -> Floats:
    """In place, and to the microsecond, which is as fine as a float holds a date."""
    seconds -= seconds.min()
    return np.round(seconds, 6, out=seconds)


def starts_s(table: Table, reading: TableOptions = _UNSTATED) -> Floats:
    """The column `start_s`, as seconds since the earliest."""
    moments = read_moments(table, reading)
    if (wrong := np.isnan(moments.seconds)).any():
        raise table.error(int(wrong.argmax()), "start_s", f"not {moments.expected}")
    return from_zero(moments.seconds)
