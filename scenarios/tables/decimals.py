"""A column of numbers, written with a decimal point or a decimal comma.

A column has one decimal mark, so it is read with each, and the mark that fits more cells wins. Where both fit and
differ, as for `1,200`, the other cells and columns must show which is meant, or else the file is refused.
"""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tokenplan.scenarios.tables.builder import shown
from tokenplan.scenarios.tables.reader import Table
from tokenplan.scenarios.tables.table_file import setting

Floats = NDArray[np.float64]

SPACES = " '’\u202f\u2009"  # which may part thousands  # noqa: RUF001
_TYPED = ("JSON", "Prometheus", "Parquet")


def any_matches(cells: pa.Array | pa.ChunkedArray, pattern: str) -> bool:
    return bool(pc.any(pc.match_substring_regex(cells, pattern)).as_py())


def _as_plain_numbers(chunk: pa.Array, mark: str) -> pa.Array:
    """Returns the cells with no separators and a decimal point, and null where one is no number with this mark."""
    if pc.all(pc.ascii_is_decimal(chunk)).as_py():
        return chunk
    other_mark = "," if mark == "." else "."
    grouping = f"[{SPACES}{other_mark}]"
    # The last form is the Indian one, like 12,34,567.
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:{grouping}\d{{3}})+|[1-9]\d?(?:,\d\d)+,\d{{3}})"
    ungrouped = rf"(?:\d+(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][-+]?\d+)?"  # only such a number has an exponent
    number = rf"^\+?(?:{whole}(?:[{mark}]\d*)?|{ungrouped})$"
    if not pc.all(pc.string_is_ascii(chunk)).as_py():
        chunk = pc.utf8_normalize(chunk, "NFKC")  # full-width digits and narrow spaces
    chunk = pc.if_else(pc.match_substring_regex(chunk, number), chunk, None)
    if mark == "," or any_matches(chunk, grouping):
        chunk = pc.replace_substring_regex(chunk, rf"{grouping}|,(\d\d,)", r"\1" if mark == "," else "")
        chunk = pc.replace_substring(chunk, ",", ".")
    return chunk


def _with_mark(cells: pa.ChunkedArray, mark: str, *, most: float, whole: bool) -> Floats:
    """Returns NaN where a cell is no such number with this decimal mark."""
    values = np.empty(len(cells))
    start = 0
    for chunk in cells.chunks:  # so that nothing but the result is as long as the column
        numbers = _as_plain_numbers(chunk, mark).cast(pa.float64())
        values[start : start + len(chunk)] = numbers.to_numpy(zero_copy_only=False)
        start += len(chunk)
    values[values > most] = np.nan
    if whole:
        values[values != np.floor(values)] = np.nan
    return values


def _has(cells: pa.ChunkedArray, sign: str) -> bool:
    return any(pc.any(pc.match_substring(chunk, sign)).as_py() for chunk in cells.chunks)


def _means_thousands(by_point: Floats, by_comma: Floats, *, whole: bool) -> bool:
    """Whether the cells without a separator show that the others hold thousands."""
    plain = by_point[by_point == by_comma]
    if whole:
        return len(plain) > 0  # a count written with decimals would have them in every cell
    if not plain.any():
        return False
    are_hundreds = np.median(plain[plain > 0]) >= 100 and plain.max() < 1000
    return bool(are_hundreds and np.nanmin(np.fmin(by_point, by_comma)) < 10)


def _shows_decimal(cells: pa.ChunkedArray, mark: str) -> bool:
    """Whether an early cell has this mark where it cannot part thousands."""
    pattern = rf"^(?:\d+[{mark}](?:\d\d?|\d{{4,}})|(?:0|\d{{4,}})[{mark}]\d+)$"
    return any_matches(cells.slice(0, 10_000), pattern)


def _is_continental(table: Table) -> bool:
    """Where semicolons part cells, a point mostly parts thousands. Grafana is the exception, and has ISO dates."""
    if table.origin != ";":
        return False
    if "start_s" not in table.cells:
        return True
    times = [table.cells[column].slice(0, 10) for column in ("start_s", "date") if column in table.cells]
    return any(any_matches(cells, r"^\d\d?\.\d\d?\.\d\d(\d\d)?\b") for cells in times)


def without_unit(table: Table, column: str) -> pa.ChunkedArray:
    """Returns the cells without the unit that ends their header, which each may repeat."""
    cells = table.cells[column]
    unit = re.search(r"(?i)(?<![a-z])(s|ms|tokens)\W*$", table.headers[column])
    if unit and pc.any(pc.ends_with(cells.slice(0, 1000), unit[1], ignore_case=True)).as_py():
        return pc.replace_substring_regex(cells, rf"(?i)(\d) ?{unit[1]}$", r"\1")
    return cells


def read_numbers(table: Table, column: str, *, most: float, whole: bool, decimal: str | None = None) -> Floats:
    """Returns NaN where a cell is no number up to `most`. `decimal` is the mark, if the user has stated it."""
    cells = without_unit(table, column)
    if decimal:
        return _with_mark(cells, "," if decimal == "comma" else ".", most=most, whole=whole)
    by_point = _with_mark(cells, ".", most=most, whole=whole)
    has_comma = _has(cells, ",")
    points_are_clear = table.origin in _TYPED or (not whole and _shows_decimal(cells, ".")) or not _has(cells, ".")
    if points_are_clear and not has_comma:
        return by_point

    by_comma = _with_mark(cells, ",", most=most, whole=whole)
    point_misfits = np.isnan(by_point).sum()
    comma_misfits = np.isnan(by_comma).sum()
    if point_misfits != comma_misfits:
        return by_point if point_misfits < comma_misfits else by_comma
    differ = np.abs(by_point - by_comma) > 0
    if not differ.any():
        return by_point
    if _means_thousands(by_point, by_comma, whole=whole):
        return np.fmax(by_point, by_comma)
    if not whole:
        marks = {mark for mark in ".," for others in table.cells.values() if _shows_decimal(others, mark)}
        if len(marks) == 1:
            return by_point if "." in marks else by_comma
        if not has_comma and not _is_continental(table):
            if table.origin == ";":
                table.doubts.append(
                    f'The points in "{shown(table.headers[column])}" of {table.path.name} are read as decimals; '
                    f"if they part thousands, set {setting('decimal', 'comma')}."
                )
            return by_point
    example = "1200" if whole else "1200 or 1.2"
    problem = (
        f"which could hold thousands or decimals; write plain numbers, like {example}, "
        f"or for traffic set {setting('decimal', 'point', 'comma')}"
    )
    raise table.error(int(differ.argmax()), column, problem)
