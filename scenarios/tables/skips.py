"""The rows of a table that were not used, and why."""

from collections.abc import Sequence
from dataclasses import dataclass, field

SHOWN = 10


@dataclass
class SkippedRows:
    reason: str
    count: int = 0
    lines: list[int] = field(default_factory=list)  # the first few


@dataclass
class Skips:
    by_reason: dict[str, SkippedRows] = field(default_factory=dict)
    faulty: int = 0  # those that may have been data, unlike totals and comments
    first_fault: str = ""

    def add(self, reason: str, lines: Sequence[int], fault: str = "") -> None:
        """`fault` is the whole message for the first of these lines, if they may have been data."""
        skipped = self.by_reason.setdefault(reason, SkippedRows(reason))
        skipped.count += len(lines)
        skipped.lines = sorted([*skipped.lines, *lines[:SHOWN]])[:SHOWN]
        self.faulty += len(lines) * bool(fault)
        self.first_fault = self.first_fault or fault

    def notes(self, name: str, unit: str) -> list[str]:
        notes = []
        for one in self.by_reason.values():
            more = f" and {one.count - len(one.lines):,} more" if one.count > len(one.lines) else ""
            rows, units = ("1 row", unit) if one.count == 1 else (f"{one.count:,} rows", f"{unit}s")
            notes.append(f"Skipped {rows} of {name} ({one.reason}): {units} {', '.join(map(str, one.lines))}{more}.")
        return notes
