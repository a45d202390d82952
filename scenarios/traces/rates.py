"""What the figures of a rate series mean: which columns hold them, and whether they are counts or rates."""

import re
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tokenplan.scenarios.errors import InputError
from tokenplan.scenarios.tables.builder import TOTAL, listed, shown
from tokenplan.scenarios.tables.cells import Floats, is_blank
from tokenplan.scenarios.tables.decimals import any_matches, read_numbers
from tokenplan.scenarios.tables.reader import Table, plain_name, read_table
from tokenplan.scenarios.tables.table_file import TableFile, setting
from tokenplan.scenarios.traces import column_names
from tokenplan.scenarios.traces.trace import LENGTHS, skip_unread
from tokenplan.scenarios.units import HOUR_S

Meaning = Literal["count", "counter"] | int  # or a rate, and the seconds that it is of

MAX_SERIES = 500

_PERIOD_S = {"per-second": 1, "per-minute": 60, "per-hour": 3600}
_PER = r"(?:/ ?|(?<![a-z])per[ _]?)(\d+)?[ _]?"
_PERIOD_WORDS = {
    60: rf"{_PER}(?:m|mins?|minutes?)\b|(?<![a-z])[rq]pm(?![a-z])",
    3600: rf"{_PER}(?:h|hrs?|hours?)\b|(?<![a-z])[rq]ph(?![a-z])",
    86400: rf"{_PER}(?:d|days?)\b",
    1: rf"{_PER}(?:s|secs?|seconds?)\b|(?<![a-z])[rq]ps(?![a-z])|^[^*/]*\bi?rate\([^*/]*$",
}
_PREFIXES = {"k": 1e3, "mil": 1e6, "": 1}
_MULTIPLES = {1e3: r"\bthousands?\b|[(\[](?:k|x ?1,?000|'?000s?)[)\]]", 1e6: r"\bmillions?\b"}
_COUNTS = {*map(plain_name, column_names.COUNT), "count", "sum", "calls", "hits", "hourlyrequests", "requestcountsum"}
_LIKELY = re.compile(r"(?i)req|count|invocation|calls|hits|[rq]p[smh]\b|^(?:sum|rate|value)$").search
_OTHER_FIGURE = re.compile(
    r"(?i)token|latenc|duration|error|fail|bytes|(?<![a-z])id$|end_?time|running|waiting|queue|in.?flight|concurren"
).search
_SOUNDS_COUNTED = re.compile(r"(?i)(?<!ac)count|invocations|\bsum$|hourly|daily|\bper\b").search
# Grafana writes a panel's unit into each cell, unless it is told not to.
_FORMATTED = (
    r"(?i)^(?P<number>.*?\d) ?(?P<prefix>k|mil)? ?(?P<unit>(?:req|ops|c|rd)/(?:s|m|min)|[rq]p[sm]|reqps|requests|req)?$"
)


def _unlabelled(name: str) -> str:
    return re.sub(r"\{.*?\}", "", name)


def _may_be_requests(name: str) -> bool:
    """The count of any histogram rises by one for each request."""
    name = _unlabelled(name)
    return not _OTHER_FIGURE(name) or "_count[" in name


def _every_series(numeric: list[str]) -> list[str]:
    """Beside one column that plainly holds the requests, as in a row for each model, the others describe it."""
    plain = [name for name in numeric if plain_name(name) in _COUNTS | {"value"}]
    if parts := [name for name in numeric if not re.fullmatch(f"(?i){TOTAL}|all", name)]:
        numeric = parts
    if len(plain) == 1 and plain[0] in numeric:
        return [name for name in numeric if name in plain or (_LIKELY(name) and _may_be_requests(name))]
    return list(filter(_may_be_requests, numeric)) or numeric


def _series_column(header: str) -> str:
    """Returns our name for a series, which no time column can have."""
    return f"={header}"


def _read_with_series(table: Table, source: TableFile, headers: list[str]) -> Table:
    times = {column: (table.headers[column],) for column in ("start_s", "date") if column in table.headers}
    series = {_series_column(header): (header,) for header in headers}
    return read_table(source.file, times | series, sheet=source.sheet, lenient=True)


def _numeric_headers(table: Table, source: TableFile, headers: list[str]) -> list[str]:
    if len(headers) > MAX_SERIES or len(set(headers)) < len(headers):
        raise InputError(f"{table.path}: expected at most {MAX_SERIES} series, each with a name of its own")
    cells = _read_with_series(table, source, headers).cells
    return [header for header in headers if any_matches(cells[_series_column(header)], r"^\+?\.?\d")]


def _the_clear_series(table: Table, source: TableFile, numeric: list[str]) -> list[str]:
    """Returns the one header that must be the requests, or none if the user has to choose."""
    # A log that lacks one of its lengths is no series.
    if not source.values and LENGTHS.keys() & table.headers.keys():
        return []
    likely = [name for name in numeric if _LIKELY(_unlabelled(name)) and _may_be_requests(name)]
    if len(likely) == 1:
        return likely
    if len(numeric) == 1 and _may_be_requests(numeric[0]):
        return numeric
    return []


def _value_headers(table: Table, source: TableFile) -> list[str]:
    """Returns the headers of the columns whose sum is the requests."""
    asked = source.columns.requests
    known = [table.headers[column] for column in ("rate", "count") if column in table.headers]
    headers = known + list(table.others)
    if asked and (asked.lower() != "all" or asked in headers):
        return [asked]
    if known and not asked:
        return known[:1]

    numeric = _numeric_headers(table, source, headers)
    chosen = _every_series(numeric) if asked else _the_clear_series(table, source, numeric)
    choose = setting("columns.requests")
    if not chosen:
        has = listed(list(dict.fromkeys([*table.headers.values(), *headers])))
        raise InputError(
            f"{table.path}: expected a column named requests_per_s, or input_tokens and output_tokens; it has {has}. "
            f"Name the one that holds requests with {choose}, or write all to add them up. "
            f"If each row is one request, name its tokens' columns or set {setting('values', 'rows')}"
        )
    left_out = [name for name in numeric if name not in chosen and (asked or _may_be_requests(name))]
    if left_out:
        table.doubts.append(
            f"The requests of {table.path.name} are {listed(chosen)}, without {listed(left_out)}; {choose} decides."
        )
    return chosen


def _figures(table: Table, source: TableFile, column: str) -> tuple[Floats, set[str]]:
    """Returns a series' values, and any units that its cells state."""
    cells = pc.utf8_normalize(table.cells[column].combine_chunks(), "NFKC")
    number, prefix, unit = (part.fill_null("") for part in pc.extract_regex(cells, _FORMATTED).flatten())
    prefixes = prefix.to_pylist()
    times = {name: table.cells[name] for name in ("start_s", "date") if name in table.cells}
    bare = replace(table, cells=times | {column: pa.chunked_array([number])})

    values = None
    holds_counts = source.values == "count" or plain_name(table.headers[column]) in _COUNTS
    if holds_counts and not any(prefixes):
        values = read_numbers(bare, column, most=1e15, whole=True, decimal=source.decimal)  # which settles 1,200
    if values is None or np.isnan(values).sum() > pc.sum(pc.equal(number, "")).as_py():
        values = read_numbers(bare, column, most=1e15, whole=False, decimal=source.decimal)

    factors = np.array([_PREFIXES[text.lower()] for text in prefixes])
    header = _unlabelled(table.headers[column]).lower()
    multiple = next((factor for factor, words in _MULTIPLES.items() if re.search(words, header)), 1)
    return values * factors * multiple, set(unit.unique().to_pylist()) - {""}


class SeriesValues(NamedTuple):
    table: Table  # read again, with its series
    values: Floats  # their sum in each row, NaN where all are blank
    name: str  # the unit that the cells state, or else the first header


def read_values(first_look: Table, source: TableFile) -> SeriesValues:
    headers = _value_headers(first_look, source)
    table = _read_with_series(first_look, source, headers)
    table.doubts.extend(doubt for doubt in first_look.doubts if doubt not in table.doubts)
    series = []
    units: set[str] = set()
    for column in map(_series_column, headers):
        values, stated_units = _figures(table, source, column)
        blank = is_blank(table, column)
        if not blank.all():
            skip_unread(table, source, column, values, ~blank, "a number of requests")
        series.append(values)
        units |= stated_units
    if len(units) > 1:
        raise InputError(f"{table.path}: its cells have different units, {listed(sorted(units))}; export plain data")
    blanks = np.isnan(series).sum(axis=0)
    is_known = blanks < len(series)
    if partial := int(((blanks > 0) & is_known).sum()):
        table.doubts.append(f"In {partial:,} rows of {table.path.name} some series are blank, and the rest are added.")
    if len(series) > 1 and (source.values == "counter" or _is_counter_name(headers[0])):
        raise InputError(f"{table.path}: counters cannot be added up, since each restarts; export sum(rate(...))")
    name = units.pop() if units else headers[0]
    return SeriesValues(table, np.where(is_known, np.nansum(series, axis=0), np.nan), name)


def _is_counter_name(name: str) -> bool:
    return bool(re.fullmatch(r"[\w:]+_(?:total|count)(?:\{.*\})?", name)) and plain_name(name) not in _COUNTS


def _stated_period_s(words: str) -> int | None:
    """Returns the period that a name like "requests per 5 min" states."""
    for unit_s, pattern in _PERIOD_WORDS.items():
        if stated := re.search(pattern, words):
            return unit_s * max(int(stated[1] or 1), 1)
    return None


def _only_rises(rises: Floats, *, is_whole: bool) -> bool:
    least_rising = 0.1 if is_whole else 0.5  # a running total stands still in quiet hours
    return bool(len(rises) >= 5 and (rises >= 0).mean() >= 0.95 and (rises > 0).mean() >= least_rising)


def meaning(table: Table, source: TableFile, name: str, values: Floats, step_s: float) -> Meaning:
    """Decides what the figures are, or refuses them. `values` are the known ones, in order of time."""
    if source.values == "counter":
        return "counter"
    if source.values:
        return _PERIOD_S.get(source.values, "count")
    words = _unlabelled(re.sub(r"(?<=[a-z])Per(?=[A-Z])", " per ", name)).lower().replace("reqps", "rps")
    if period_s := _stated_period_s(words):
        return period_s
    if len(values) >= 10 and (values == 1).all():
        raise InputError(
            f'{table.path}: "{shown(name)}" is always 1, as CloudWatch\'s Average of a count is; export its Sum, '
            f"or set {setting('values')}"
        )

    rises = np.diff(values)
    is_whole = not (values % 1).any()
    only_rises = _only_rises(rises, is_whole=is_whole)
    may_be_total = only_rises or (is_whole and _is_counter_name(name))
    # Means over several days, and estimates, give counts with fractions.
    sounds_like_rate = table.origin == "Prometheus" or not (is_whole or step_s >= HOUR_S or _SOUNDS_COUNTED(words))
    step = f"{step_s:,.10g} s"
    guess: Meaning
    if only_rises and _is_counter_name(name):
        guess = "counter"
        read_as = "a running total"
    elif plain_name(name) in _COUNTS and is_whole and not (only_rises and len(rises) >= 24):
        guess = "count"
        read_as = f"the count of requests in each {step}"
    elif sounds_like_rate and not may_be_total and not re.search(r"increase|[*/]", words):
        guess = 1
        read_as = "requests a second"
    else:
        raise InputError(
            f'{table.path}: "{shown(name)}" may be a count for each {step}, a rate or a running total; set '
            + setting("values", "count", "per-second", "per-minute", "per-hour", "counter")
        )
    table.doubts.append(f'"{shown(name)}" of {table.path.name} is read as {read_as}; {setting("values")} decides.')
    return guess
