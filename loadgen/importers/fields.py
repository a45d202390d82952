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
    """Its message names a key, never a value, which may be a prompt or a secret."""


def label(value: object) -> str | None:
    """A name from a file, safe to print."""
    if not isinstance(value, str | int | float):
        return None
    return " ".join(redact(with_public_urls(str(value)[:1000]), []).split())[:_LONGEST_LABEL] or None


def statistic(name: str) -> str | None:
    """Our name for it: mean, or like p99. Those below the median decide no rule."""
    name = _STATISTICS.get(name.lower(), name.lower())
    rank = re.fullmatch(r"p([5-9]\d(?:\.\d+)?|100(?:\.0+)?)", name)
    return f"p{float(rank[1]):g}" if rank else name if name == "mean" else None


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
            if isinstance(value, list) and part.isdigit():
                value = value[int(part)] if int(part) < len(value) else None
            else:
                value = value.get(part) if isinstance(value, dict) else None
        return value

    def raw(self, *keys: str) -> Any:
        return next((value for key in keys if (value := self._at(key)) is not None), None)

    def has(self, *keys: str) -> bool:
        return all(key in self.data for key in keys)

    def part(self, *keys: str) -> "Fields":
        return Fields(value if isinstance(value := self.raw(*keys), dict) else {})

    def each(self, *keys: str) -> list["Fields"]:
        items = self.raw(*keys)
        return [Fields(item) for item in items if isinstance(item, dict)] if isinstance(items, list) else []

    def number(self, *keys: str, times: float = 1) -> float | None:
        found = next((value for key in keys if (value := as_number(self._at(key), key)) is not None), None)
        return None if found is None else found * times

    def amount(self, *keys: str, times: float = 1) -> float | None:
        """Tools write 0 or -1 for what they do not know."""
        return value if (value := self.number(*keys, times=times)) and value > 0 else None

    def count(self, *keys: str) -> int | None:
        if (value := self.number(*keys)) is not None and not 0 <= value < 1e12:
            raise Unreadable(f"{keys[0]} is not a count")
        return None if value is None else round(value)

    def numbers(self, key: str) -> list[float]:
        """NaN where unknown."""
        return listed(self._at(key), key)

    def text(self, *keys: str) -> str | None:
        return label(self.raw(*keys))

    def day(self, *keys: str) -> str | None:
        """From epoch seconds, or from text that opens with the year."""
        value = self.raw(*keys)
        if isinstance(value, int | float) and 1e9 < value < 1e10:
            return datetime.fromtimestamp(value, UTC).date().isoformat()
        return day_in(str(value))

    def latencies(self, metric: str, to_ms: float) -> dict[str, float]:
        """Of an object that holds one metric's statistics."""
        stated = {**self.data, **self.part("percentiles").data}
        found = {name: as_number(value, key) for key, value in stated.items() if (name := statistic(key))}
        return {f"{metric}_{name}": value * to_ms for name, value in found.items() if value}

    def flat_latencies(self, names: Mapping[str, str], suffix: str, to_ms: float) -> dict[str, float]:
        """From keys like p99_ttft_ms. `names` maps the tool's name for each metric to ours."""
        found: dict[str, float] = {}
        for theirs, ours in names.items():
            end = f"_{theirs}{suffix}"
            own = {key.removesuffix(end): self.number(key) for key in self.data if key.endswith(end)}
            found |= Fields(own).latencies(ours, to_ms)
        return found


def listed(values: object, key: str) -> list[float]:
    if values is not None and not isinstance(values, list):
        raise Unreadable(f"{key} is not a list")
    return [math.nan if (number := as_number(value, key)) is None else number for value in values or ()]


def day_in(text: str) -> str | None:
    match = re.match(r"(20\d\d)[-/]?(\d\d)[-/]?(\d\d)", text)
    try:
        return date(*map(int, match.groups())).isoformat() if match else None
    except ValueError:
        return None


def ms_in(unit: str | None) -> float:
    if unit not in MS_IN:
        raise Unreadable(f"a time has no unit, or one other than {', '.join(MS_IN)}")
    return MS_IN[unit]


def ratio(amount: float | None, per: float | None) -> float | None:
    return amount / per if amount and per and amount > 0 and per > 0 else None
