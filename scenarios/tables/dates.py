"""A column of written dates and times as seconds since 1970.

Arrow reads ISO 8601. It splits any other form into a day, the figures of a clock, and what follows them. A log has
millions of rows but few different days and zones, so dateutil reads each of those once.
"""

import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tokenplan.scenarios.errors import InputError
from tokenplan.scenarios.tables.builder import listed, shown
from tokenplan.scenarios.tables.date_parts import NAMES_OF_SEVERAL_ZONES, has_two_readings, midnight_s, read_suffix
from tokenplan.scenarios.tables.local_times import Floats, from_local
from tokenplan.scenarios.tables.reader import Table
from tokenplan.scenarios.tables.table_file import TableOptions, setting
from tokenplan.scenarios.units import DAY_S, HOUR_S

Mask = NDArray[np.bool_]

_ISO = r"^(?:19|20)\d\d-\d\d-\d\d[T ]\d\d:\d\d:\d\d(?:\.\d{1,9})?"
_ISO_BY_ZONE = {None: _ISO + "$", "UTC": _ISO + r"(?:Z|[-+]\d\d(?::?\d\d)?)$"}
_PARTS = r"^(?:(?P<day>.*?)[T ,:_@]+)??(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d(?:[.,]\d+)?))?(?P<after>.*)$"
_RANGE = r"(?P<start>(?:^| )\d\d?:\d\d) ?(?:-|\x{2013}|to) ?(?P<end>\d\d?:\d\d)$"
# Forms in which the zone is not last, and how each is put in order: 13 Mar 2026 PST 10:00, and Mar 13 10:00 PST 2026.
_REORDERED = {
    r"^(.*\d{4}(?:[-/.]\d\d?){0,2}),? \(?([A-Z]{3,5})\)? (\d\d?:[\d:.,]+(?: ?[AaPp][Mm])?)$": r"\1 \3 \2",
    r"^(.*) (\d\d?:[\d:.]+(?: [A-Za-z]+)?) (\d{4})$": r"\1 \3 \2",
}
_ZONE_IN_HEADER = re.compile(r"\b(?!UTC|GMT)[A-Z]{2,4}T\b")
_UNDATED_S = 7 * DAY_S  # a time with no date, or only a weekday, lies in the first week
_TOGETHER_S = 14 * DAY_S
_SPREAD_OUT_S = 28 * DAY_S


def _matching(cells: pa.Array, pattern: str) -> Mask:
    return np.asarray(pc.match_substring_regex(cells, pattern).to_numpy(zero_copy_only=False))


def _as_iso(chunk: pa.Array, zone: str | None, pattern: str) -> tuple[Mask, Floats] | None:
    """Returns which cells have this form, and their times. Arrow reads all that it is given or none."""

    def read(rows: Mask) -> tuple[Mask, Floats]:
        return rows, chunk.filter(rows).cast(pa.timestamp("ns", zone)).cast(pa.int64()).to_numpy() / 1e9

    sample_fits = _matching(chunk[:: len(chunk) // 20 + 1], pattern)
    if not sample_fits.any():
        return None
    if sample_fits.all():  # then probably all do, and need not be matched
        with suppress(pa.ArrowInvalid):
            return read(np.ones(len(chunk), bool))
    try:
        return read(_matching(chunk, pattern))
    except pa.ArrowInvalid:
        return None


def _without_ends(chunk: pa.Array) -> pa.Array:
    """In 09:00-10:00 the second time ends the row's hour. An offset from UTC would take two values at most."""
    sample = chunk.slice(0, 1000)
    _, ends = pc.extract_regex(sample, _RANGE).flatten()
    is_range = len(ends.drop_null().unique()) > 2 or pc.any(pc.match_substring_regex(sample, f"^{_RANGE}")).as_py()
    return pc.replace_substring_regex(chunk, _RANGE, r"\1") if is_range else chunk


def _with_clocks(chunk: pa.Array) -> pa.Array:
    """Writes 3pm as 3:00pm, and puts 0:00 after a date that has no time."""
    has_clock = pc.match_substring(chunk, ":")
    if pc.all(has_clock).as_py():
        return chunk
    with_minutes = pc.replace_substring_regex(chunk, r"(?i)(\d) ?([ap]m)$", r"\1:00\2")
    at_midnight = pc.binary_join_element_wise(chunk, "0:00", " ")
    completed = pc.if_else(pc.equal(with_minutes, chunk), at_midnight, with_minutes)
    return pc.if_else(pc.or_(has_clock, pc.equal(chunk, "")), chunk, completed)


def _with_zones_last(chunk: pa.Array) -> pa.Array:
    for pattern, order in _REORDERED.items():
        if _matching(chunk[:: len(chunk) // 100 + 1], pattern).any():
            chunk = pc.replace_substring_regex(chunk, pattern, order)
    return chunk


def _clock_figures(texts: pa.Array) -> Floats:
    """Returns 0 for seconds that are left out, and NaN for a cell that has no clock."""
    numbers = pc.utf8_lpad(pc.replace_substring(texts, ",", "."), 1, "0")
    return np.asarray(numbers.cast(pa.float64()).to_numpy(zero_copy_only=False))


@dataclass(frozen=True, eq=False)
class _SplitTimes:
    days: pa.DictionaryArray  # as written
    clock_s: Floats  # from that day's midnight in UTC
    states_zone: Mask
    unclear_zones: set[str]


def _split(chunk: pa.Array) -> _SplitTimes:
    day, *clock, after = pc.extract_regex(_with_zones_last(_with_clocks(chunk)), _PARTS).flatten()
    hour, minute, second = map(_clock_figures, clock)

    after = after.fill_null("").dictionary_encode()
    suffixes = [read_suffix(text) for text in after.dictionary.to_pylist()]
    of_row = after.indices.to_numpy()
    has_twelve_hours = np.array([suffix.half_of_day is not None for suffix in suffixes])[of_row]
    half_starts = np.array([12 if suffix.half_of_day == "pm" else 0 for suffix in suffixes])[of_row]
    offset_s = np.array([suffix.offset_s or 0 for suffix in suffixes])[of_row]
    states_zone = np.array([suffix.offset_s is not None for suffix in suffixes])[of_row]

    valid = (hour <= np.where(has_twelve_hours, 12, 24)) & (minute < 60) & (second < 61)
    hour = np.where(has_twelve_hours, hour % 12 + half_starts, hour)
    clock_s = np.where(valid, hour * HOUR_S + minute * 60 + second - offset_s, np.nan)
    unclear_zones = {suffix.unclear_zone for suffix in suffixes if suffix.unclear_zone}
    return _SplitTimes(day.fill_null("?").dictionary_encode(), clock_s, states_zone, unclear_zones)


def _is_day_first(table: Table, days: set[str], reading: TableOptions) -> bool:
    """Decides how to read dates like 01/02/2026, and refuses the file if its dates do not show it."""
    numeric = sorted(filter(has_two_readings, days))
    if reading.dates or not numeric or "." in numeric[0]:
        return reading.dates != "month-first"
    by_month = np.array([midnight_s(day, day_first=False) for day in numeric])
    by_day = np.array([midnight_s(day, day_first=True) for day in numeric])
    some_need_day_first = bool((np.isnan(by_month) & ~np.isnan(by_day)).any())
    some_need_month_first = bool((np.isnan(by_day) & ~np.isnan(by_month)).any())
    if some_need_day_first != some_need_month_first or np.array_equal(by_month, by_day, equal_nan=True):
        return some_need_day_first

    month_span_s = np.nanmax(by_month) - np.nanmin(by_month)
    day_span_s = np.nanmax(by_day) - np.nanmin(by_day)
    closest_s, widest_s = sorted((month_span_s, day_span_s))
    is_one_day = widest_s == 0
    one_keeps_days_together = closest_s <= _TOGETHER_S and widest_s >= _SPREAD_OUT_S
    has_both_orders = some_need_day_first and some_need_month_first
    decides = setting("dates", "day-first", "month-first")
    if has_both_orders or not (is_one_day or one_keeps_days_together):
        row = pc.index(pc.match_substring(table.cells["start_s"], numeric[0]), True).as_py()
        raise table.error(max(row, 0), "start_s", f"which may have the day or the month first; set {decides}")
    day_first = bool(day_span_s < month_span_s)
    why = "which changes no rate" if is_one_day else "which keeps its days together"
    first = "day" if day_first else "month"
    table.doubts.append(f"{numeric[0]} in {table.path.name} is read with the {first} first, {why}; {decides} decides.")
    return day_first


@dataclass(frozen=True, eq=False)
class _Pending:
    """The rows of a chunk that are not ISO. Their days can be read only when all of the column's days are known."""

    chunk: slice
    rows: Mask
    days: pa.DictionaryArray


def _add_days(table: Table, seconds: Floats, pending: list[_Pending], reading: TableOptions) -> None:
    days = {day for part in pending for day in part.days.dictionary.to_pylist()}
    day_first = _is_day_first(table, days, reading)
    midnights_s = {day: midnight_s(day, day_first) for day in days}
    for part in pending:
        by_index_s = np.array([midnights_s[day] for day in part.days.dictionary.to_pylist()])
        seconds[part.chunk][part.rows] += by_index_s[part.days.indices.to_numpy()]


def _doubt_other_names(table: Table, names: set[str], time_zone: str, at_s: float) -> None:
    """Warns of zones in the file that are not names of the stated one."""
    year = datetime.fromtimestamp(at_s, ZoneInfo(time_zone)).year
    own = {time_zone, *(datetime(year, month, 15, tzinfo=ZoneInfo(time_zone)).tzname() or "" for month in (1, 7))}
    if others := sorted(name for name in names if name not in own and name.upper() not in own):
        table.doubts.append(f"Times in {listed(others)} in {table.path.name} are read as those of {time_zone}.")


def _check_unclear_zones(table: Table, names: set[str], *, has_others: bool) -> None:
    """Refuses zones whose offset is not known. One name for the whole file changes no rate, if it is a real one."""
    decides = f"set {setting('time_zone')} to the place that the times are of, like Asia/Kolkata"
    if unknown := sorted(name for name in names if name.upper() not in NAMES_OF_SEVERAL_ZONES):
        row = pc.index(pc.match_substring(table.cells["start_s"], unknown[0]), True).as_py()
        raise table.error(max(row, 0), "start_s", f'and the zone "{shown(unknown[0])}" is not known; {decides}')
    if has_others or len(names) > 1:
        raise InputError(f"{table.path}: {min(names)} names several zones, and other rows are in another; {decides}")
    table.doubts.append(
        f"{min(names)} in {table.path.name} names several zones, so its times stay on the file's own clock and are "
        f"shown as UTC. That changes no rate; {setting('time_zone')} decides."
    )


def _place_local_times(
    table: Table, seconds: Floats, states_zone: Mask, unclear_zones: set[str], time_zone: str | None
) -> None:
    local = ~states_zone & (seconds > _UNDATED_S)
    has_zoned_rows = bool((states_zone & ~np.isnan(seconds)).any())
    if time_zone and local.any():
        _doubt_other_names(table, unclear_zones, time_zone, float(seconds[local][0]))
        seconds[local] = from_local(table, seconds[local], time_zone)
    elif unclear_zones and not time_zone:
        _check_unclear_zones(table, unclear_zones, has_others=has_zoned_rows)
    elif local.any() and has_zoned_rows:
        table.doubts.append(
            f"Some times in {table.path.name} state a zone, and {local.sum():,} do not. Those are read as UTC; "
            f"{setting('time_zone')} decides."
        )
    elif local.any() and (in_header := _ZONE_IN_HEADER.search(table.headers["start_s"].partition("(")[2])):
        table.doubts.append(
            f"The header of {table.path.name} says {in_header[0]}, and its times are read as UTC; "
            f"{setting('time_zone')} decides."
        )


def _count_midnights(table: Table, seconds: Floats) -> None:
    """Adds a day wherever the clock passes midnight, in a file that has no dates and is otherwise in order."""
    undated = seconds < _UNDATED_S
    if not undated.any() or (seconds >= _UNDATED_S).any():
        return
    steps_s = np.diff(seconds[undated], prepend=seconds[undated][0])
    midnights = steps_s < -DAY_S / 2
    if midnights.any() and np.nanmax(seconds) < DAY_S and (steps_s[~midnights] > -60).all():
        seconds[undated] += DAY_S * np.cumsum(midnights)
        table.doubts.append(f"{table.path.name} has no dates, so a day is added wherever its clock passes midnight.")


def read_dates(table: Table, cells: pa.ChunkedArray, reading: TableOptions) -> Floats:
    """Returns NaN where a cell is no time. One without a zone is in `time_zone`, or else UTC."""
    seconds = np.full(len(cells), np.nan)
    states_zone = np.zeros(len(cells), bool)
    unclear_zones: set[str] = set()
    pending: list[_Pending] = []
    start = 0
    for chunk in cells.chunks:
        rows = slice(start, start + len(chunk))
        unread = np.ones(len(chunk), bool)
        for zone, pattern in _ISO_BY_ZONE.items():
            iso = _as_iso(chunk, zone, pattern) if unread.any() else None
            if iso:
                is_iso, iso_s = iso
                seconds[rows][is_iso] = iso_s
                states_zone[rows][is_iso] = zone is not None
                unread[is_iso] = False
        if unread.any():
            split = _split(_without_ends(chunk.filter(unread)))
            seconds[rows][unread] = split.clock_s
            states_zone[rows][unread] = split.states_zone
            unclear_zones |= split.unclear_zones
            pending.append(_Pending(rows, unread, split.days))
        if start == 0 and np.isnan(seconds[rows]).all():
            return seconds  # the column holds something else
        start += len(chunk)
    _add_days(table, seconds, pending, reading)
    _place_local_times(table, seconds, states_zone, unclear_zones, reading.time_zone)
    _count_midnights(table, seconds)
    return seconds
