"""A table's cells as numbers, token counts and times, however they were written."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tokenplan.scenarios import units
from tokenplan.scenarios.errors import InputError
from tokenplan.scenarios.tables.builder import shown
from tokenplan.scenarios.tables.dates import read_dates
from tokenplan.scenarios.tables.decimals import SPACES, any_matches, read_numbers, without_unit
from tokenplan.scenarios.tables.local_times import in_utc
from tokenplan.scenarios.tables.reader import Table, plain_name
from tokenplan.scenarios.tables.table_file import TableOptions, setting

Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]

MAX_TOKENS = 10_000_000
EXPECTED_TOKENS = f"a whole number of tokens from 0 to {MAX_TOKENS:,}"
BLANKS = ("", "-", "–", "—", "n/a", "na", "nan", "null", "none", "#n/a", "undefined", "\\n")
UNIT_OF_SUFFIX = {
    **dict.fromkeys(("s", "sec", "secs", "seconds"), "s"),
    **dict.fromkeys(("ms", "millis", "msec", "milliseconds"), "ms"),
    **dict.fromkeys(("us", "micros", "microseconds"), "us"),
    **dict.fromkeys(("ns", "nano", "nanos", "nanoseconds"), "ns"),
}
TIME_STEMS = ("start", "start_time", "timestamp", "time", "t", "ts", "arrival", "arrival_time", "offset", "epoch")

_UNIT_OF_NAME = {plain_name(stem) + suffix: unit for stem in TIME_STEMS for suffix, unit in UNIT_OF_SUFFIX.items()}
_UNIT_OF_NAME |= {"arrivedat": "s", "second": "s", "seconds": "s", "minute": "min", "hour": "h", "hourofday": "h"}
_MAX_START_S = 1e11  # epoch seconds fit, and epoch milliseconds do not
_YEAR_2000_S = 9.4e8  # roughly, since 1970
_YEAR_2100_S = 4.2e9
_NO_DATE_S = 366 * units.DAY_S  # logs write zero where they have no time
_LIKE_A_NUMBER = rf"^\+?[\d.,{SPACES}]*\d(?:[eE][-+]?\d+)?$"
_LIKE_A_DATE = r"\d:\d|\d[-/]\d|^\d\d?\.\d\d?\.\d\d(\d\d)?$|\d[- ]?[A-DF-Za-df-z]{2}"
_LIKE_A_CLOCK = r"(?i)^\d\d?(:\d\d| ?[ap]m)"
_SERIAL_OF_1970 = 25_569  # a spreadsheet counts days
_UNSTATED = TableOptions()


def is_blank(table: Table, column: str) -> Mask:
    return np.asarray(pc.is_in(pc.utf8_lower(table.cells[column]), pa.array(BLANKS)).to_numpy())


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
    """Returns a column's numbers, and refuses any other cell. Allowed blanks and the rows to `ignore` are NaN."""
    values = read_numbers(table, column, most=most, whole=whole)
    wrong = np.isnan(values)
    if blanks and wrong.any():
        wrong &= ~is_blank(table, column)
    if ignore is not None:
        values[ignore] = np.nan
        wrong[ignore] = False
    if wrong.any():
        raise table.error(int(wrong.argmax()), column, f"not {expected}")
    return values


def tokens(table: Table, column: str) -> NDArray[np.int64]:
    return numbers(table, column, EXPECTED_TOKENS, most=MAX_TOKENS, whole=True).astype(np.int64)


@dataclass(frozen=True, eq=False)
class Moments:
    seconds: Floats  # NaN where a cell is not a time
    is_dated: bool  # they count from 1970 in UTC
    expected: str  # what a cell must be, for messages


def _sample(values: Floats) -> Floats:
    some = values[:: len(values) // 10_000 + 1]
    return some[~np.isnan(some)]


def _is_epoch(seconds: float) -> bool:
    return _YEAR_2000_S < seconds < _YEAR_2100_S


def _unit_in_doubt(table: Table, values: Floats) -> str:
    """Returns the unit of numbers that are no epoch and have none in their header, or refuses them."""
    input_header = plain_name(table.headers.get("input_tokens", ""))
    if input_header == "requesttokens":  # BurstGPT
        return "s"
    span = float(np.nanmax(values) - np.nanmin(values))
    has_fractions = (_sample(values) % 1).any()
    if has_fractions and np.nanmin(values) > 40_000 and np.nanmax(values) < 55_000 and span < 400:
        unit = "serial"
        why = "a spreadsheet's dates"
    elif has_fractions:
        unit = "s"
        why = "seconds, since it has fractions"
    elif input_header == "inputlength":
        unit = "ms"
        why = "milliseconds, as in Mooncake's traces"
    else:
        problem = f"which has no unit: the file spans {span:,.6g} s, or {span / 1000:,.6g} s if it is in milliseconds"
        hint = f"; name the column start_s, or for traffic set {setting('time_unit', 's', 'ms')}"
        raise table.error(int(np.nanargmax(values)), "start_s", problem + hint)
    header = shown(table.headers["start_s"])
    table.doubts.append(f'"{header}" of {table.path.name} is read as {why}; {setting("time_unit")} decides.')
    return unit


def _unit_in_header(table: Table) -> str | None:
    header = table.headers["start_s"].lower().rpartition(".")[2]
    if header == "ts":  # a timestamp, and not t in seconds
        return None
    return _UNIT_OF_NAME.get(plain_name(header))


def _epoch_moments(values: Floats) -> Moments:
    """Converts in place, from seconds down to nanoseconds. Each row has its own unit, since joined logs may differ."""
    for power in (3, 2, 1):
        np.divide(values, 1000**power, out=values, where=values > _YEAR_2000_S * 1000**power)
    values[(values < _YEAR_2000_S) | (values > _YEAR_2100_S)] = np.nan
    return Moments(values, True, "a time since 1970")


def _numeric_moments(table: Table, reading: TableOptions) -> Moments:
    values = read_numbers(table, "start_s", most=1e20, whole=False, decimal=reading.decimal)
    sample = _sample(values)
    median = float(np.median(sample)) if len(sample) else 0
    unit = reading.time_unit or _unit_in_header(table)
    if unit is None:
        if any(_is_epoch(median / 1000**power) for power in range(4)):
            return _epoch_moments(values)
        unit = _unit_in_doubt(table, values) if len(sample) else "s"
    if unit == "serial":
        values = np.round((values - _SERIAL_OF_1970) * units.DAY_S, 3)
        return Moments(in_utc(table, values, reading.time_zone), True, "a spreadsheet's date")

    unit_s = units.seconds(f"1{unit}")
    values *= unit_s
    is_dated = _is_epoch(median * unit_s) and unit != "d"
    earliest_s = _NO_DATE_S if is_dated else 0
    values[(values > _MAX_START_S) | (values < earliest_s)] = np.nan
    expected = "a number of seconds" if unit == "s" else f"a number of {unit}"
    if median * unit_s > _MAX_START_S:
        expected += f"; {setting('time_unit')} gives another unit"
    return Moments(values, is_dated, expected)


def _written_moments(table: Table, cells: pa.ChunkedArray, reading: TableOptions) -> Moments:
    seconds = read_dates(table, cells, reading)
    sample = _sample(seconds)
    is_dated = bool(len(sample) and np.median(sample) > _YEAR_2000_S)
    if is_dated:
        seconds[seconds < _NO_DATE_S] = np.nan
    return Moments(seconds, is_dated, "a valid time, like 2026-01-31 18:15:46.5")


def _days(table: Table) -> pa.ChunkedArray:
    """Returns each row's day. A sheet often names each day once, in a merged cell beside its hours."""
    days = table.cells["date"]
    above = pc.fill_null_forward(pc.if_else(pc.equal(days, ""), None, days)).fill_null("")
    return pc.if_else(pc.equal(table.cells["start_s"], ""), days, above)


def _count_matching(cells: pa.ChunkedArray, pattern: str) -> int:
    return int(pc.sum(pc.match_substring_regex(cells, pattern)).as_py())


def read_moments(table: Table, reading: TableOptions) -> Moments:
    """Reads the column `start_s`. Where that is only the hour or the time of day, the column `date` gives the day."""
    cells = table.cells["start_s"]
    header = table.headers["start_s"]
    sample = without_unit(table, "start_s").slice(0, 1000)
    is_numeric = _count_matching(sample, _LIKE_A_NUMBER) > _count_matching(sample, _LIKE_A_DATE)
    has_date_column = table.headers.get("date") not in (None, header)
    if has_date_column:
        is_hour = is_numeric and plain_name(header) in ("hour", "hourofday")
        if is_hour or any_matches(sample, _LIKE_A_CLOCK):
            minutes = ":00" if is_hour else ""
            return _written_moments(table, pc.binary_join_element_wise(_days(table), " ", cells, minutes, ""), reading)
    if not is_numeric:
        return _written_moments(table, cells, reading)

    moments = _numeric_moments(table, reading)
    is_surely_the_start = moments.is_dated or reading.columns.time or plain_name(header) == plain_name("start_s")
    if has_date_column and not is_surely_the_start:
        raise InputError(
            f'{table.path}: both "{shown(header)}" and "{shown(table.headers["date"])}" may say when a row began; '
            f"choose with {setting('columns.time')}"
        )
    return moments


def from_zero(seconds: Floats) -> Floats:
    """Counts from the earliest, in place and to the microsecond, which is as fine as a float holds a date."""
    seconds -= seconds.min()
    return np.round(seconds, 6, out=seconds)


def starts_s(table: Table, reading: TableOptions = _UNSTATED) -> Floats:
    """Returns the column `start_s`, as seconds since the earliest."""
    moments = read_moments(table, reading)
    wrong = np.isnan(moments.seconds)
    if wrong.any():
        raise table.error(int(wrong.argmax()), "start_s", f"not {moments.expected}")
    return from_zero(moments.seconds)
