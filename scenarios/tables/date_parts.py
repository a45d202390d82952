"""The day and the zone of a time that is not ISO 8601.

dateutil makes something of almost any text: it fills in a missing year, swaps a day and a month to make them fit, and
drops a zone that it does not know. So it is given complete dates only, and never a zone.
"""

import math
import re
from datetime import datetime
from functools import lru_cache
from typing import Literal, NamedTuple

from dateutil import parser

from tokenplan.scenarios.units import DAY_S, HOUR_S

# fmt: off
_ZONE_HOURS = {
    "Z": 0, "UTC": 0, "GMT": 0, "WET": 0, "WEST": 1, "CET": 1, "CEST": 2, "MEZ": 1, "MESZ": 2, "EET": 2, "EEST": 3,
    "MSK": 3, "HKT": 8, "SGT": 8, "JST": 9, "KST": 9, "AEST": 10, "AEDT": 11, "NZST": 12, "NZDT": 13,
    "EST": -5, "EDT": -4, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7, "AKST": -9, "AKDT": -8, "HST": -10,
    "AWST": 8, "ACST": 9.5, "ACDT": 10.5, "SAST": 2, "WAT": 1, "CAT": 2, "EAT": 3, "PKT": 5, "WIB": 7,
}
# fmt: on
NAMES_OF_SEVERAL_ZONES = ("CST", "CDT", "IST", "BST")
_WORDS_FOR_O_CLOCK = ("UHR", "H")
_SUFFIX = re.compile(
    r"\s*(?:(?P<half>[AP])\.?M\.?)?"
    r"\s*(?P<name>[A-Z]{1,5})?"
    r"\s*(?:(?P<hours>[-+]\d\d?):?(?P<minutes>\d\d)?)?"
    r"(?P<remark>\s+[A-Z][A-Z_/ ]*|\s*[\[(].*)?",
    re.IGNORECASE,
)
_YEAR_FIRST = re.compile(r"\d{4}[-/.]\d\d?[-/.]\d\d?")
_YEAR_LAST = re.compile(r"(?:[a-z]+,? )?\d\d?([-/.]) ?\d\d?\1 ?(?:\d\d|\d{4})\.?")
_ENGLISH = parser.parserinfo()
_EPOCH = datetime(1970, 1, 1)


def _trimmed(text: str) -> str:
    return text.strip(" ,[").lower()


def has_two_readings(text: str) -> bool:
    """Whether a date is in figures with the year last, so that either the day or the month may be first."""
    return bool(_YEAR_LAST.fullmatch(_trimmed(text)))


def _whole_year(year: str) -> str:
    """Puts a year of two figures in this century, where dateutil would choose one by today's date."""
    if len(year) not in (2, 4):
        raise ValueError("not a year")
    return year if len(year) == 4 else f"20{year}"


def _parse_day(text: str, day_first: bool) -> datetime:
    """Raises ValueError unless the text states a whole date, with the day where it is expected."""
    figures = re.findall(r"\d{1,9}", text)
    # Three letters also find the months of many other languages, like "juni" and "marzo".
    months = [word[:3] for word in re.findall("[a-z]+", text) if _ENGLISH.month(word[:3])]
    if _YEAR_FIRST.fullmatch(text):
        day = figures[2]
        parsed = parser.parse("-".join(figures))
    elif _YEAR_LAST.fullmatch(text):
        first, second, year = figures
        day = first if day_first else second
        parsed = parser.parse(f"{first}-{second}-{_whole_year(year)}", dayfirst=day_first)
    elif months and len(figures) == 2:
        day, year = reversed(figures) if len(figures[0]) == 4 else figures
        parsed = parser.parse(f"{int(day)}-{months[0]}-{_whole_year(year)}")
    else:
        raise ValueError("not a whole date")
    if parsed.day != int(day):
        raise ValueError("the figures fit only in another order")
    return parsed


def midnight_s(text: str, day_first: bool) -> float:
    """Returns when a day starts, in seconds since 1970, or NaN if the text is no day.

    A time with no date lies on the first day, and a weekday in the first week.
    """
    text = _trimmed(text)
    if not text:
        return 0
    if text.isalpha():
        weekday = _ENGLISH.weekday(text[:3])
        return math.nan if weekday is None else weekday * DAY_S
    try:
        day = _parse_day(text, day_first)
    except (ValueError, OverflowError):
        return math.nan
    return (day - _EPOCH).days * DAY_S if 1970 <= day.year < 2200 else math.nan


class Suffix(NamedTuple):
    """What follows the figures of a clock."""

    half_of_day: Literal["am", "pm"] | None = None
    offset_s: float | None = None  # from UTC; None if no zone is stated, and NaN if it cannot be read
    unclear_zone: str | None = None  # a name whose offset is not known


def _offset_s(hours: str, minutes: str | None) -> float:
    if abs(int(hours)) > 23 or int(minutes or 0) > 59:
        return math.nan
    sign = -1 if hours.startswith("-") else 1
    return int(hours) * HOUR_S + sign * int(minutes or 0) * 60


def _zone_name(match: re.Match[str]) -> str | None:
    """Returns the zone after the clock, which may stand in brackets or after a word like "Uhr"."""
    name = match["name"] or ""
    remark = (match["remark"] or "").strip(" []()")
    if name.upper() in _ZONE_HOURS:
        return name
    if name and name.upper() not in _WORDS_FOR_O_CLOCK:
        return f"{name} {remark}".strip()
    return remark if remark and _ENGLISH.weekday(remark) is None else None


@lru_cache(1000)
def read_suffix(text: str) -> Suffix:
    match = _SUFFIX.fullmatch(text)
    if not match:
        return Suffix(offset_s=math.nan)
    half: Literal["am", "pm"] | None = None
    if match["half"]:
        half = "am" if match["half"] in "aA" else "pm"
    if match["hours"]:
        return Suffix(half, _offset_s(match["hours"], match["minutes"]))
    name = _zone_name(match)
    if name and name.upper() in _ZONE_HOURS:
        return Suffix(half, _ZONE_HOURS[name.upper()] * HOUR_S)
    return Suffix(half, unclear_zone=name)
