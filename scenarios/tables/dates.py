"""Written dates and times as seconds since 1970.

Arrow reads ISO 8601. Any other form is split into a date, a clock and a zone, and since a log has few different dates
and zones, Python reads each of those once.
"""

import math
import re
from contextlib import suppress
from datetime import date
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tokenplan.scenarios.tables.reader import Table
from tokenplan.scenarios.tables.table_file import TableOptions, setting
from tokenplan.scenarios.units import DAY_S, HOUR_S

Floats = NDArray[np.float64]

_ISO = r"^(?:19|20)\d\d-\d\d-\d\d[T ]\d\d:\d\d:\d\d(?:\.\d{1,9})?"
_ISO_BY_ZONE = {None: _ISO + "$", "UTC": _ISO + r"(?:Z|[-+]\d\d(?::?\d\d)?)$"}
_PARTS = r"^(?:(?P<day>.*?)[T ,:_@]+)??(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d(?:[.,]\d+)?))?(?P<after>.*)$"
_RANGE = r"(?P<start>(?:^| )\d\d?:\d\d) ?(?:-|\x{2013}|to) ?(?P<end>\d\d?:\d\d)$"
_AFTER = re.compile(r"\s*(?:([ap])\.?m\.?)?\s*([a-z]{1,5})?\s*(?:([-+])(\d\d?):?(\d\d)?)?(?:\s+[a-z]+|\s*[\[(].*)?")
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_WEEKDAYS = ("mon", "tue", "wed", "thu", "fri", "sat", "sun")
# CST, IST and BST each name several zones.
_ZONE_HOURS = {"z": 0, "utc": 0, "gmt": 0, "cet": 1, "cest": 2, "eet": 2, "eest": 3, "jst": 9, "kst": 9}
_ZONE_HOURS |= {"est": -5, "edt": -4, "mst": -7, "mdt": -6, "pst": -8, "pdt": -7}
_NUMERIC_DATE = re.compile(r"(?:[a-z]+,? )?(\d\d?)([-/.]) ?(\d\d?)\2 ?(\d\d|\d{4})\.?")


def _day_s(text: str, day_first: bool) -> float:
    """A time with no date lies on the first day, and a weekday in the first week."""
    text = text.strip(" ,[").lower()
    figures = re.findall(r"\d{1,9}", text)
    month = next((_MONTHS.index(word[:3]) + 1 for word in re.findall("[a-z]+", text) if word[:3] in _MONTHS), None)
    if match := re.fullmatch(r"(\d{4})[-/.](\d\d?)[-/.](\d\d?)", text):
        year, month, day = map(int, match.groups())
    elif match := _NUMERIC_DATE.fullmatch(text):
        day, month = (int(match[1]), int(match[3])) if day_first else (int(match[3]), int(match[1]))
        year = int(match[4])
    elif month and len(figures) == 2:
        day, year = map(int, figures[::-1] if len(figures[0]) == 4 else figures)
    elif text.isalpha() and text[:3] in _WEEKDAYS:
        return _WEEKDAYS.index(text[:3]) * DAY_S
    else:
        return math.nan if text else 0
    try:
        found = date(year + 2000 * (len(figures[-1]) == 2 and len(figures[0]) < 4), month, day)
    except ValueError:
        return math.nan
    return (found - date(1970, 1, 1)).days * DAY_S if 1970 <= found.year < 2200 else math.nan


@lru_cache(1000)
def _after(text: str) -> tuple[float, float, float]:
    """What follows the clock: 0, 1 or 2 for neither, AM or PM; the offset from UTC; whether that is stated."""
    if not (match := _AFTER.fullmatch(text.lower())):
        return 0, math.nan, 0
    half, zone, sign, hours, minutes = match.groups()
    half_of_day = " ap".index(half or " ")
    if sign:
        return half_of_day, int(f"{sign}1") * (int(hours) * HOUR_S + int(minutes or 0) * 60), 1
    if zone in ("cst", "cdt", "ist", "bst", "uhr", "h", None):
        return half_of_day, 0, 0
    return half_of_day, _ZONE_HOURS.get(zone, math.nan) * HOUR_S, 1


def _as_iso(chunk: pa.Array, zone: str | None, pattern: str) -> tuple[NDArray[np.bool_], Floats] | None:
    """Which cells have this form, and their times. Arrow reads all that it is given or none."""

    def fitting(cells: pa.Array) -> NDArray[np.bool_]:
        return np.asarray(pc.match_substring_regex(cells, pattern).to_numpy(zero_copy_only=False))

    if not (some := fitting(chunk[:: len(chunk) // 20 + 1])).any():
        return None
    for every in (True, False)[not some.all() :]:
        fits = np.ones(len(chunk), bool) if every else fitting(chunk)
        with suppress(pa.ArrowInvalid):
            return fits, chunk.filter(fits).cast(pa.timestamp("ns", zone)).cast(pa.int64()).to_numpy() / 1e9
    return None


def _without_ends(chunk: pa.Array) -> pa.Array:
    """In 09:00-10:00 the second time ends the row's hour. An offset from UTC would take two values at most."""
    ends = pc.extract_regex(chunk.slice(0, 1000), _RANGE).flatten()[1].drop_null()
    is_range = len(ends.unique()) > 2 or pc.any(pc.match_substring_regex(chunk.slice(0, 1000), f"^{_RANGE}")).as_py()
    return pc.replace_substring_regex(chunk, _RANGE, r"\1") if is_range else chunk


def _split(chunk: pa.Array) -> tuple[pa.DictionaryArray, Floats, NDArray[np.bool_]]:
    """Each cell's date, its seconds into that day, and whether it states a zone."""
    if not pc.all(has_clock := pc.match_substring(chunk, ":")).as_py():
        hourly = pc.replace_substring_regex(chunk, r"(?i)(\d) ?([ap]m)$", r"\1:00\2")
        bare = pc.if_else(pc.equal(hourly, chunk), pc.binary_join_element_wise(chunk, "0:00", " "), hourly)
        chunk = pc.if_else(pc.or_(has_clock, pc.equal(chunk, "")), chunk, bare)
    day, *clock, after = pc.extract_regex(chunk, _PARTS).flatten()
    hour, minute, second = (
        pc.utf8_lpad(pc.replace_substring(part, ",", "."), 1, "0").cast(pa.float64()).to_numpy(zero_copy_only=False)
        for part in clock
    )
    after = after.fill_null("").dictionary_encode()
    half, offset_s, zoned = np.array(list(map(_after, after.dictionary.to_pylist())))[after.indices.to_numpy()].T
    valid = (hour <= np.where(half > 0, 12, 24)) & (minute < 60) & (second < 61)
    hour = np.where(half > 0, hour % 12 + 12 * (half - 1), hour)
    clock_s = np.where(valid, hour * HOUR_S + minute * 60 + second - offset_s, np.nan)
    return day.fill_null("?").dictionary_encode(), clock_s, zoned > 0


def _is_day_first(table: Table, days: set[str], reading: TableOptions) -> bool:
    numeric = sorted(day for day in days if _NUMERIC_DATE.fullmatch(day.strip(" ,[").lower()))
    if reading.dates or not numeric or "." in numeric[0]:
        return reading.dates != "month-first"
    by_month, by_day = (np.array([_day_s(day, first) for day in numeric]) for first in (False, True))
    decides = setting("dates", "day-first", "month-first")
    only_day, only_month = (
        bool((np.isnan(a) & ~np.isnan(b)).any()) for a, b in ((by_month, by_day), (by_day, by_month))
    )
    if only_day != only_month or np.array_equal(by_month, by_day, equal_nan=True):
        return only_day
    month_span_s, day_span_s = (np.nanmax(each) - np.nanmin(each) for each in (by_month, by_day))
    closest_s, widest_s = sorted((month_span_s, day_span_s))
    if only_day or (widest_s and (closest_s > 14 * DAY_S or widest_s < 28 * DAY_S)):
        row = pc.index(pc.match_substring(table.cells["start_s"], numeric[0]), True).as_py()
        raise table.error(max(row, 0), "start_s", f"which may have the day or the month first; set {decides}")
    day_first = bool(day_span_s < month_span_s)
    why = "which keeps its days together" if widest_s else "which changes no rate"
    first = "day" if day_first else "month"
    table.doubts.append(f"{numeric[0]} in {table.path.name} is read with the {first} first, {why}; {decides} decides.")
    return day_first


def _from_local(table: Table, local_s: Floats, zone: str) -> Floats:
    """The hour that comes twice in autumn is told apart by the order of the rows."""
    first = local_s.min() // 900
    places = (local_s // 900 - first).astype(np.int32)
    numbers = first + np.arange(places.max() + 1)
    quarters = pa.array((numbers * 900).astype(np.int64), pa.timestamp("s"))
    early, late = (
        pc.assume_timezone(quarters, zone, ambiguous=which, nonexistent="latest").cast(pa.int64()).to_numpy()
        - numbers * 900
        for which in ("earliest", "latest")
    )
    shift_s = early[places]
    twice = np.flatnonzero((early != late)[places])
    for day in np.unique(local_s[twice] // DAY_S):
        rows = twice[local_s[twice] // DAY_S == day][:: 1 if local_s[0] <= local_s[-1] else -1]
        steps_s = np.diff(local_s[rows])
        back = np.flatnonzero((steps_s < -900) | ((steps_s == 0) & (len(rows) == 2)))
        if len(back) == 1:
            shift_s[rows[back[0] + 1 :]] = late[places[rows[back[0] + 1 :]]]
        else:
            table.doubts.append(
                f"{len(rows):,} rows of {table.path.name} lie in the hour that {zone} has twice, and are taken as its "
                "first; if they are of both, that hour's rate is doubled. Export the times in UTC."
            )
    return np.asarray(local_s + shift_s)


def in_utc(table: Table, local_s: Floats, zone: str | None) -> Floats:
    if zone:
        known = ~np.isnan(local_s)
        local_s[known] = _from_local(table, local_s[known], zone)
    return local_s


def read_dates(table: Table, cells: pa.ChunkedArray, reading: TableOptions) -> Floats:
    """NaN where a cell is no time. One without a zone is in `time_zone`, or else UTC."""
    seconds, zoned, done = np.full(len(cells), np.nan), np.zeros(len(cells), bool), 0
    dated: list[tuple[int, NDArray[np.bool_], pa.DictionaryArray]] = []
    for chunk in cells.chunks:
        start, rows = done, slice(done, done := done + len(chunk))
        left = np.ones(len(chunk), bool)
        for zone, pattern in _ISO_BY_ZONE.items():
            if left.any() and (found := _as_iso(chunk, zone, pattern)):
                seconds[rows][found[0]], zoned[rows][found[0]], left[found[0]] = found[1], bool(zone), False
        if left.any():
            days, seconds[rows][left], zoned[rows][left] = _split(_without_ends(chunk.filter(left)))
            dated.append((start, left, days))
        if not start and np.isnan(seconds[rows]).all():
            return seconds
    names = {name for _, _, days in dated for name in days.dictionary.to_pylist()}
    day_first = _is_day_first(table, names, reading)
    day_s = {name: _day_s(name, day_first) for name in names}
    for start, left, days in dated:
        each_s = np.array([day_s[name] for name in days.dictionary.to_pylist()])
        seconds[start : start + len(left)][left] += each_s[days.indices.to_numpy()]
    if (local := ~zoned & (seconds > 7 * DAY_S)).any():
        if reading.time_zone:
            seconds[local] = _from_local(table, seconds[local], reading.time_zone)
        elif (zoned & ~np.isnan(seconds)).any():
            table.doubts.append(
                f"Some times in {table.path.name} state a zone, and {local.sum():,} do not. Those are read as UTC; "
                f"{setting('time_zone')} decides."
            )
    if (undated := seconds < 7 * DAY_S).any() and not (seconds >= 7 * DAY_S).any():
        _run_on(table, seconds, undated)
    return seconds


def _run_on(table: Table, seconds: Floats, known: NDArray[np.bool_]) -> None:
    """Times with no date, where the clock passes midnight in a file that is otherwise in order."""
    steps_s = np.diff(seconds[known], prepend=seconds[known][0])
    midnights = steps_s < -DAY_S / 2
    if midnights.any() and np.nanmax(seconds) < DAY_S and (steps_s[~midnights] > -60).all():
        seconds[known] += DAY_S * np.cumsum(midnights)
        table.doubts.append(f"{table.path.name} has no dates, so a day is added wherever its clock passes midnight.")
