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
        if fault:
            self.faulty += len(lines)
        self.first_fault = self.first_fault or fault

    def notes(self, name: str, unit: str) -> list[str]:
        notes = []
        for skipped in self.by_reason.values():
            rows = "1 row" if skipped.count == 1 else f"{skipped.count:,} rows"
            units = unit if skipped.count == 1 else f"{unit}s"
            lines = ", ".join(map(str, skipped.lines))
            if skipped.count > len(skipped.lines):
                lines += f" and {skipped.count - len(skipped.lines):,} more"
            notes.append(f"Skipped {rows} of {name} ({skipped.reason}): {units} {lines}.")
        return notes
