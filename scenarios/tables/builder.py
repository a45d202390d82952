"""What every format's reader fills: it finds the header, keeps the wanted columns and sets other rows aside."""

import re
from array import array
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tokenplan.scenarios.errors import InputError
from tokenplan.scenarios.tables.skips import Skips

Columns = Mapping[str, Sequence[str]]
Row = Sequence[str]
# Given the header and the places of the columns found by name, it returns the places of more to keep.
ColumnFinder = Callable[[Row, Mapping[str, int]], dict[str, int]]

MAX_ROWS = 50_000_000
MAX_COLUMNS = 10_000
MAX_KEPT_GB = 4
HEADER_WITHIN = 50  # rows
TOTAL = r"(?:(?:grand|sub)[- ]?)?totals?(?: \(.*\))?:?|sum:?|summe:?|gesamt:?|average:?"

_SAMPLED_BYTES = 2**26
_IS_TOTAL = re.compile(TOTAL, re.IGNORECASE).fullmatch
_IS_RULE = re.compile(r":?[-=+]{3,}[-=+:]*").fullmatch
_SPREADSHEET_ERROR = re.compile(r"#(N/A|DIV/0!|[A-Z]+[!?]|#+)")


def plain_name(header: str) -> str:
    """Returns a header in lower case, without spaces and signs."""
    return re.sub(r"[\W_]", "", header.lower().replace("µ", "u").replace("μ", "u"))


def shown(text: str, most_letters: int = 60) -> str:
    """Returns a user's text, short and safe to print."""
    return "".join(letter if letter.isprintable() else "?" for letter in text[:most_letters])


def listed(headers: Sequence[str]) -> str:
    names = [f'"{shown(header)}"' for header in headers[:12]]
    if len(headers) > 12:
        names.append("...")
    return ", ".join(names)


def place(path: Path, unit: str, line: int) -> str:
    return f"{path}:{line}" if unit == "line" else f"{path}: {unit} {line}"


def _matches(row: Row, wanted: Columns) -> dict[str, list[int]]:
    """Returns where each column stands. A whole name comes before the end of a nested one, like usage.prompt_tokens."""
    as_written: dict[str, list[int]] = {}
    by_depth: dict[int, dict[str, list[int]]] = {}  # by the number of leading parts that the name leaves out
    for at, header in enumerate(row):
        as_written.setdefault(header.strip(), []).append(at)
        parts = header.split(".")[-8:]
        for depth in range(len(parts)):
            name = plain_name(".".join(parts[depth:]))
            by_depth.setdefault(depth, {}).setdefault(name, []).append(at)

    def places_of(aliases: Sequence[str]) -> list[int]:
        # One name alone may be the user's choice between headers that differ only in their signs.
        if len(aliases) == 1 and aliases[0] in as_written:
            return as_written[aliases[0]]
        for depth in sorted(by_depth):
            for name in map(plain_name, aliases):
                if name and name in by_depth[depth]:
                    return by_depth[depth][name]
        return []

    places = {column: places_of(aliases) for column, aliases in wanted.items()}
    return {column: indices for column, indices in places.items() if indices}


class _HeaderMerit(NamedTuple):
    """How much a row looks like the header. The fields are in order of weight."""

    needed_columns: int
    wanted_columns: int
    is_wordy: bool
    filled_cells: int


def _first_filled(row: Row) -> tuple[int, str]:
    """Returns the place and the text of the first cell that is not blank."""
    for at, cell in enumerate(row):
        if text := cell.strip():
            return at, text
    return 0, ""


@dataclass
class Builder:
    path: Path
    columns: Columns
    optional: Columns
    lenient: bool
    sampled: Collection[str]
    hint: str
    finders: Sequence[ColumnFinder] = ()
    unit: str = "line"
    origin: str = ""  # the delimiter, or the name of a format whose numbers have types
    header: Row = ()
    places: dict[str, int] = field(default_factory=dict)  # of each wanted column in the header
    lines: "array[int]" = field(default_factory=lambda: array("i"))
    chunks: dict[str, list[pa.Array]] = field(default_factory=dict)
    skips: Skips = field(default_factory=Skips)
    notes: list[str] = field(default_factory=list)
    _kept_bytes: int = 0

    def find_header(self, candidates: Sequence[tuple[int, Row]]) -> int:
        """Adopts the row that names most columns, and returns its index. Each candidate comes with its line."""
        wanted = {**self.columns, **self.optional}
        if any(len(row) > MAX_COLUMNS for _, row in candidates):
            raise InputError(f"{self.path}: has more than the limit of {MAX_COLUMNS:,} columns")
        candidates = candidates or [(1, [])]
        matches = [_matches(row, wanted) for _, row in candidates]
        best = max(range(len(candidates)), key=lambda index: self._merit(candidates[index][1], matches[index]))
        line, row = candidates[best]
        matched = matches[best]
        if not matched or self.columns.keys() - matched.keys():
            missing = next((aliases for column, aliases in wanted.items() if column not in matched), ())
            names = " or ".join(missing[:3])
            # Unless it is known to be a header, the row may be data, and hold a secret.
            is_a_header = matched or (self.origin.isalpha() and len(candidates) == 1)
            has = f"; it has {listed(row)}" if is_a_header else ""
            raise InputError(f"{self.path}: expected a table with a column named {names}{has}{self.hint}")
        for column, places in matched.items():
            if len(places) > 1:
                names = listed([row[at] for at in places])
                raise InputError(f"{place(self.path, self.unit, line)}: two columns hold {column}, {names}; keep one")
        self.header = [cell.strip() for cell in row]
        self.places = {column: places[0] for column, places in matched.items()}
        for find in self.finders:
            self.places |= find(self.header, self.places)
        self.chunks = {column: [] for column in self.places}
        return best

    def _merit(self, row: Row, matched: Collection[str]) -> _HeaderMerit:
        names = [cell.strip() for cell in row if cell.strip()]
        return _HeaderMerit(
            needed_columns=len(self.columns.keys() & matched),
            wanted_columns=len(matched),
            is_wordy=len(names) > 1 and not any(name[0].isdigit() for name in names),
            filled_cells=len(names),
        )

    def fault(self, line: int, problem: str) -> None:
        message = f"{place(self.path, self.unit, line)}: {problem}"
        if not self.lenient:
            raise InputError(message)
        self.skips.add(problem, [line], message)
        if self.skips.faulty > 100_000 + len(self.lines):
            raise InputError(f"{self.skips.first_fault}, as in most rows")

    def _is_units(self, row: Row) -> bool:
        """Whether the row only repeats the units that end the headers. Another unit would change the meaning."""
        units = {at: plain_name(row[at]) for at in self.places.values() if at < len(row)}
        for at, unit in units.items():
            words = re.findall("[a-z]+", self.header[at].lower())
            if unit and (len(words) < 2 or unit != words[-1]):
                return False
        return any(units.values())

    def _is_data(self, line: int, row: Row) -> bool:
        """Whether the row holds data. One that does not is counted as skipped, unless it is only layout."""
        at, first = _first_filled(row)
        if not first or (_IS_RULE(first) and all(_IS_RULE(cell.strip()) for cell in row if cell.strip())):
            return False
        if first in self.header and [cell.strip() for cell in row] == self.header:
            return False
        # A name like #general, in a full row, is no comment.
        is_name = len(row) == len(self.header) and at not in self.places.values() and first[1:2].strip()
        if first.startswith(("#", "//")) and not is_name and not _SPREADSHEET_ERROR.fullmatch(first):
            self.skips.add("a comment", [line])
        elif not self.lines and self._is_units(row):
            self.skips.add("units", [line])
        elif _IS_TOTAL(first):
            self.skips.add("a total", [line])
        elif any(cell.strip() for cell in row[len(self.header) :]):
            self.fault(line, "more cells than the header has columns")
        elif len(self.header) > 1 and " " in first and first[0].isalpha() and not "".join(row[at + 1 :]).strip():
            self.skips.add("a note", [line])
        else:
            return True
        return False

    def sift(self, rows: Iterable[tuple[int, Row]]) -> tuple[NDArray[np.int64], list[pa.Array]]:
        """Returns the lines and the wanted columns of those rows that hold data."""
        kept = [(line, row) for line, row in rows if self._is_data(line, row)]
        columns = []
        for at in self.places.values():
            columns.append(pa.array([row[at] if at < len(row) else "" for _, row in kept], pa.string()))
        return np.array([line for line, _ in kept], np.int64), columns

    def check_rows(self, count: int) -> None:
        if count > MAX_ROWS:
            raise InputError(f"{self.path}: has more than the limit of {MAX_ROWS:,} rows; take a shorter period")

    def add(self, lines: NDArray[np.int64], cells: Sequence[pa.Array]) -> None:
        if not len(lines):
            return
        self.check_rows(int(lines[-1]) - HEADER_WITHIN)
        self.lines.frombytes(lines.astype(np.intc).tobytes())
        for (column, chunks), texts in zip(self.chunks.items(), cells, strict=True):
            if column not in self.sampled or self._kept_bytes < _SAMPLED_BYTES:
                chunks.append(pc.utf8_trim_whitespace(texts))
                self._kept_bytes += texts.nbytes
        if self._kept_bytes > MAX_KEPT_GB * 2**30:
            raise InputError(f"{self.path}: the columns to read hold more than the limit of {MAX_KEPT_GB} GB")
