"""What the figures of a rate series mean: which columns hold them, and whether they are counts or rates."""

import re
from dataclasses import replace
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tokenplan.scenarios.errors import InputError
from tokenplan.scenarios.tables.builder import TOTAL, listed, shown
from tokenplan.scenarios.tables.cells import Floats, is_blank, read_numbers
from tokenplan.scenarios.tables.reader import Table, plain_name, read_table
from tokenplan.scenarios.tables.table_file import TableFile, setting
from tokenplan.scenarios.traces import column_names
from tokenplan.scenarios.traces.trace import LENGTHS, skip_unread
from tokenplan.scenarios.units import HOUR_S

Meaning = Literal["count", "counter"] | int  # or a rate, and the seconds that it is of

MAX_SERIES = 500

_PERIOD_S = {"per-second": 1, "per-minute": 60, "per-hour": 3600}
_PER = r"(?:/ ?|(?<![a-z])per[ _]?)(\d+)?[ _]?"
_SAID = {
    60: rf"{_PER}(?:m|mins?|minutes?)\b|(?<![a-z])[rq]pm(?![a-z])",
    3600: rf"{_PER}(?:h|hrs?|hours?)\b|(?<![a-z])[rq]ph(?![a-z])",
    86400: rf"{_PER}(?:d|days?)\b",
    1: rf"{_PER}(?:s|secs?|seconds?)\b|(?<![a-z])[rq]ps(?![a-z])|^[^*/]*\bi?rate\([^*/]*$",
}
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
    return not _OTHER_FIGURE(name := _unlabelled(name)) or "_count[" in name


def _every_series(numeric: list[str]) -> list[str]:
    """Beside one column that plainly holds the requests, as in a row for each model, the others describe it."""
    plain = [name for name in numeric if plain_name(name) in _COUNTS | {"value"}]
    if parts := [name for name in numeric if not re.fullmatch(f"(?i){TOTAL}|all", name)]:
        numeric = parts
    if len(plain) == 1 and plain[0] in numeric:
        return [name for name in numeric if name in plain or (_LIKELY(name) and _may_be_requests(name))]
    return list(filter(_may_be_requests, numeric)) or numeric


def _value_headers(table: Table, source: TableFile) -> list[str]:
    asked = source.columns.requests
    known = [table.headers[column] for column in ("rate", "count") if column in table.headers]
    headers, choose = known + list(table.others), setting("columns.requests")
    if asked and (asked.lower() != "all" or asked in headers):
        return [asked]
    if known and not asked:
        return known[:1]
    if len(headers) > MAX_SERIES or len(set(headers)) < len(headers):
        raise InputError(f"{table.path}: expected at most {MAX_SERIES} series, each with a name of its own")
    every = _read(table, source, headers)
    numeric = [
        name for name in headers if pc.any(pc.match_substring_regex(every.cells[f"={name}"], r"^\+?\.?\d")).as_py()
    ]
    likely = [name for name in numeric if _LIKELY(_unlabelled(name)) and _may_be_requests(name)]
    # A log that lacks one of its lengths is no series.
    is_clear = len(likely) == 1 or (len(numeric) == 1 and _may_be_requests(numeric[0]))
    if numeric and (asked or (is_clear and (source.values or not LENGTHS.keys() & table.headers.keys()))):
        chosen = _every_series(numeric) if asked else likely or numeric
        if left := [name for name in numeric if name not in chosen and (asked or _may_be_requests(name))]:
            table.doubts.append(
                f"The requests of {table.path.name} are {listed(chosen)}, without {listed(left)}; {choose} decides."
            )
        return chosen
    has = listed(list(dict.fromkeys([*table.headers.values(), *headers])))
    raise InputError(
        f"{table.path}: expected a column named requests_per_s, or input_tokens and output_tokens; it has {has}. "
        f"Name the one that holds requests with {choose}, or write all to add them up. "
        f"If each row is one request, name its tokens' columns or set {setting('values', 'rows')}"
    )


def _read(table: Table, source: TableFile, headers: list[str]) -> Table:
    times = {column: (table.headers[column],) for column in ("start_s", "date") if column in table.headers}
    return read_table(source.file, times | {f"={name}": (name,) for name in headers}, sheet=source.sheet, lenient=True)


def _figures(table: Table, source: TableFile, column: str) -> tuple[Floats, set[str]]:
    """With any units that the cells state."""
    cells = pc.utf8_normalize(table.cells[column].combine_chunks(), "NFKC")
    number, prefix, unit = (part.fill_null("") for part in pc.extract_regex(cells, _FORMATTED).flatten())
    times = {name: cells for name, cells in table.cells.items() if not name.startswith("=")}
    bare = replace(table, cells=times | {column: pa.chunked_array([number])})
    values = None
    if (source.values == "count" or plain_name(table.headers[column]) in _COUNTS) and not any(prefix.to_pylist()):
        values = read_numbers(bare, column, most=1e15, whole=True, decimal=source.decimal)  # which settles 1,200
    if values is None or np.isnan(values).sum() > pc.sum(pc.equal(number, "")).as_py():
        values = read_numbers(bare, column, most=1e15, whole=False, decimal=source.decimal)
    factors = np.array([{"k": 1e3, "mil": 1e6, "": 1}[text.lower()] for text in prefix.to_pylist()])
    header = _unlabelled(table.headers[column]).lower()
    multiple = next((factor for factor, words in _MULTIPLES.items() if re.search(words, header)), 1)
    return values * factors * multiple, set(unit.unique().to_pylist()) - {""}


def read_values(first_look: Table, source: TableFile) -> tuple[Table, Floats, str]:
    """The table again with its series; their sum in each row, NaN where all are blank; and their name and unit."""
    headers = _value_headers(first_look, source)
    table, each, units = _read(first_look, source, headers), [], set[str]()
    table.doubts.extend(doubt for doubt in first_look.doubts if doubt not in table.doubts)
    for name in headers:
        values, stated = _figures(table, source, column := f"={name}")
        blank = is_blank(table, column)
        if not blank.all():
            skip_unread(table, source, column, values, ~blank, "a number of requests")
        each.append(values)
        units |= stated
    if len(units) > 1:
        raise InputError(f"{table.path}: its cells have different units, {listed(sorted(units))}; export plain data")
    unknown = np.isnan(each).sum(axis=0)
    if partial := int(((unknown > 0) & (unknown < len(each))).sum()):
        table.doubts.append(f"In {partial:,} rows of {table.path.name} some series are blank, and the rest are added.")
    if len(each) > 1 and (source.values == "counter" or _is_counter_name(headers[0])):
        raise InputError(f"{table.path}: counters cannot be added up, since each restarts; export sum(rate(...))")
    return table, np.where(unknown < len(each), np.nansum(each, axis=0), np.nan), next(iter(units), headers[0])


def _is_counter_name(name: str) -> bool:
    return bool(re.fullmatch(r"[\w:]+_(?:total|count)(?:\{.*\})?", name)) and plain_name(name) not in _COUNTS


def meaning(table: Table, source: TableFile, name: str, values: Floats, step_s: float) -> Meaning:
    """The values are known ones, in order of time."""
    if source.values:
        return "counter" if source.values == "counter" else _PERIOD_S.get(source.values, "count")
    said = _unlabelled(re.sub(r"(?<=[a-z])Per(?=[A-Z])", " per ", name)).lower().replace("reqps", "rps")
    for unit_s, pattern in _SAID.items():
        if stated := re.search(pattern, said):
            return unit_s * max(int(stated[1] or 1), 1)
    rises, is_whole, step = np.diff(values), not (values % 1).any(), f"{step_s:,.10g} s"
    # A running total stands still in quiet hours.
    only_rises = len(rises) >= 5 and (rises >= 0).mean() >= 0.95 and (rises > 0).mean() >= (0.1 if is_whole else 0.5)
    is_total = only_rises or (is_whole and _is_counter_name(name))
    # Means over several days, and estimates, give counts with fractions.
    sounds_like_rate = table.origin == "Prometheus" or not (is_whole or step_s >= HOUR_S or _SOUNDS_COUNTED(said))
    if len(values) >= 10 and (values == 1).all():
        raise InputError(
            f'{table.path}: "{shown(name)}" is always 1, as CloudWatch\'s Average of a count is; export its Sum, '
            f"or set {setting('values')}"
        )
    found: Meaning
    if only_rises and _is_counter_name(name):
        found, words = "counter", "a running total"
    elif plain_name(name) in _COUNTS and is_whole and not (only_rises and len(rises) >= 24):
        found, words = "count", f"the count of requests in each {step}"
    elif sounds_like_rate and not is_total and not re.search(r"increase|[*/]", said):
        found, words = 1, "requests a second"
    else:
        raise InputError(
            f'{table.path}: "{shown(name)}" may be a count for each {step}, a rate or a running total; set '
            + setting("values", "count", "per-second", "per-minute", "per-hour", "counter")
        )
    table.doubts.append(f'"{shown(name)}" of {table.path.name} is read as {words}; {setting("values")} decides.')
    return found
