"""Picking named figures out of another tool's JSON. Only what is asked for by name is ever kept."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, date, datetime
from typing import Any

from tokenplan.scenarios.secrets import redact, with_public_urls

MS_IN = {"ns": 1e-6, "us": 1e-3, "ms": 1.0, "s": 1e3, "sec": 1e3, "min": 6e4, "h": 3.6e6}
_UNKNOWN = ("", "n/a", "na", "none", "null", "-")
_LARGEST = 1e20  # epoch nanoseconds fit
_LONGEST_LABEL = 120
_STATISTICS = {"mean": "mean", "avg": "mean", "median": "p50", "max": "p100", "p999": "p99.9", "p99p9": "p99.9"}


class Unreadable(ValueError):
    """A file is not as its tool writes it. The message names a key, never a value, which may be a prompt or secret."""


def label(value: object) -> str | None:
    """Returns a name from a file in a form that is safe to print."""
    if not isinstance(value, str | int | float):
        return None
    text = redact(with_public_urls(str(value)[:1000]), [])
    return " ".join(text.split())[:_LONGEST_LABEL] or None


def statistic(name: str) -> str | None:
    """Returns our name for a statistic: mean, or like p99. Those below the median decide no rule, and have none."""
    name = _STATISTICS.get(name.lower(), name.lower())
    if name == "mean":
        return name
    if rank := re.fullmatch(r"p([5-9]\d(?:\.\d+)?|100(?:\.0+)?)", name):
        return f"p{float(rank[1]):g}"
    return None


def as_number(value: object, key: str) -> float | None:
    if value is None or (isinstance(value, str) and value.strip().lower() in _UNKNOWN):
        return None
    try:
        if isinstance(value, bool) or not isinstance(value, str | int | float):
            raise ValueError
        number = float(value)
    except (ValueError, OverflowError):
        raise Unreadable(f"{label(key)} is not a number") from None
    if math.isfinite(number) and abs(number) > _LARGEST:
        raise Unreadable(f"{label(key)} is too large to be a measurement")
    return number if math.isfinite(number) else None


@dataclass(frozen=True)
class Fields:
    """A JSON object. A key may be a path like a.0.b, and of several keys the first that is there counts."""

    data: Mapping[str, Any]

    def _at(self, key: str) -> Any:
        if key in self.data:
            return self.data[key]
        value: Any = self.data
        for part in key.split("."):
            if isinstance(value, dict):
                value = value.get(part)
            elif isinstance(value, list) and part.isdigit() and int(part) < len(value):
                value = value[int(part)]
            else:
                return None
        return value

    def raw(self, *keys: str) -> Any:
        for key in keys:
            value = self._at(key)
            if value is not None:
                return value
        return None

    def has(self, *keys: str) -> bool:
        """Returns whether all these keys are there. They are not taken as paths."""
        return all(key in self.data for key in keys)

    def has_any(self, *keys: str) -> bool:
        return any(key in self.data for key in keys)

    def part(self, *keys: str) -> "Fields":
        """Returns the object there, or an empty one."""
        value = self.raw(*keys)
        return Fields(value if isinstance(value, dict) else {})

    def objects(self, *keys: str) -> list["Fields"]:
        """Returns the objects in the list there."""
        items = self.raw(*keys)
        if not isinstance(items, list):
            return []
        return [Fields(item) for item in items if isinstance(item, dict)]

    def number(self, *keys: str, times: float = 1) -> float | None:
        for key in keys:
            value = as_number(self._at(key), key)
            if value is not None:
                return value * times
        return None

    def amount(self, *keys: str, times: float = 1) -> float | None:
        """Returns a number above zero, or None. Tools write 0 or -1 for what they do not know."""
        value = self.number(*keys, times=times)
        return value if value is not None and value > 0 else None

    def count(self, *keys: str) -> int | None:
        value = self.number(*keys)
        if value is None:
            return None
        if not 0 <= value < 1e12:
            raise Unreadable(f"{keys[0]} is not a count")
        return round(value)

    def numbers(self, key: str) -> list[float]:
        return as_numbers(self._at(key), key)

    def text(self, *keys: str) -> str | None:
        return label(self.raw(*keys))

    def joined_text(self, *keys: str) -> str | None:
        """Returns the texts of all these keys that are there, with spaces between them."""
        texts = [self.text(key) for key in keys]
        return " ".join(text for text in texts if text) or None

    def day(self, *keys: str) -> str | None:
        """Returns an ISO date, from epoch seconds or from text that opens with the year."""
        value = self.raw(*keys)
        if isinstance(value, int | float) and 1e9 < value < 1e10:
            return datetime.fromtimestamp(value, UTC).date().isoformat()
        return day_in(str(value))

    def latencies(self, metric: str, to_ms: float) -> dict[str, float]:
        """Reads this object as one metric's statistics, and returns them by names like ttft_p99."""
        stated = {**self.data, **self.part("percentiles").data}
        by_our_name = {}
        for key, value in stated.items():
            if name := statistic(key):
                by_our_name[name] = as_number(value, key)
        return {f"{metric}_{name}": value * to_ms for name, value in by_our_name.items() if value}

    def flat_latencies(self, names: Mapping[str, str], suffix: str, to_ms: float) -> dict[str, float]:
        """Reads statistics from keys like p99_ttft_ms. `names` maps the tool's name for each metric to ours."""
        latencies_ms: dict[str, float] = {}
        for theirs, ours in names.items():
            end = f"_{theirs}{suffix}"
            statistics = {key.removesuffix(end): self.number(key) for key in self.data if key.endswith(end)}
            latencies_ms |= Fields(statistics).latencies(ours, to_ms)
        return latencies_ms


def as_numbers(values: object, key: str) -> list[float]:
    """Returns a list's numbers, with NaN for those that are unknown."""
    if values is None:
        return []
    if not isinstance(values, list):
        raise Unreadable(f"{key} is not a list")
    numbers = [as_number(value, key) for value in values]
    return [math.nan if number is None else number for number in numbers]


def day_in(text: str) -> str | None:
    match = re.match(r"(20\d\d)[-/]?(\d\d)[-/]?(\d\d)", text)
    if not match:
        return None
    try:
        return date(*map(int, match.groups())).isoformat()
    except ValueError:
        return None


def ms_in(unit: str | None) -> float:
    if unit not in MS_IN:
        raise Unreadable(f"a time has no unit, or one other than {', '.join(MS_IN)}")
    return MS_IN[unit]


def ratio(amount: float | None, per: float | None) -> float | None:
    """Returns the quotient, or None unless both are known and above zero."""
    return amount / per if amount and per and amount > 0 and per > 0 else None
