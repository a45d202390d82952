"""What every format's reader fills: it finds the header, keeps the wanted columns and sets other rows aside."""

import re
from array import array
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tokenplan.scenarios.errors import InputError
from tokenplan.scenarios.tables.skips import Skips

Columns = Mapping[str, Sequence[str]]
Row = Sequence[str]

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
    return re.sub(r"[\W_]", "", header.lower().replace("µ", "u").replace("μ", "u"))


def shown(text: str) -> str:
    """A user's text, short and safe to print."""
    return "".join(letter if letter.isprintable() else "?" for letter in text[:60])


def listed(headers: Sequence[str]) -> str:
    return ", ".join(f'"{shown(header)}"' for header in headers[:12]) + ", ..." * (len(headers) > 12)


def place(path: Path, unit: str, line: int) -> str:
    return f"{path}:{line}" if unit == "line" else f"{path}: {unit} {line}"


def _matches(row: Row, wanted: Columns) -> dict[str, list[int]]:
    """Where each column stands. A whole name comes before the end of a nested one, like usage.prompt_tokens."""
    by_depth: dict[tuple[int, str], list[int]] = {}
    for at, header in enumerate(row):
        parts = header.split(".")[-8:]
        by_depth.setdefault((-1, header.strip()), []).append(at)
        for depth in range(len(parts)):
            by_depth.setdefault((depth, plain_name(".".join(parts[depth:]))), []).append(at)
    depths, found = sorted({depth for depth, _ in by_depth if depth >= 0}), {}
    for column, aliases in wanted.items():
        # One name alone may be the user's choice between headers that differ only in their signs.
        keys = [(-1, aliases[0])] * (len(aliases) == 1)
        keys += [(depth, name) for depth in depths for name in map(plain_name, aliases) if name]
        if places := next((by_depth[key] for key in keys if key in by_depth), None):
            found[column] = places
    return found


@dataclass
class Builder:
    path: Path
    columns: Columns
    optional: Columns
    lenient: bool
    sampled: Collection[str]
    hint: str
    unit: str = "line"
    origin: str = ""  # the delimiter, or the name of a format whose numbers have types
    header: Row = ()
    places: dict[str, int] = field(default_factory=dict)
    lines: "array[int]" = field(default_factory=lambda: array("i"))
    chunks: dict[str, list[pa.Array]] = field(default_factory=dict)
    skips: Skips = field(default_factory=Skips)
    notes: list[str] = field(default_factory=list)
    _kept_bytes: int = 0

    def find_header(self, candidates: Sequence[tuple[int, Row]]) -> int:
        """The index of the row that names most columns. Each comes with its line."""
        wanted = {**self.columns, **self.optional}
        if any(len(row) > MAX_COLUMNS for _, row in candidates):
            raise InputError(f"{self.path}: has more than the limit of {MAX_COLUMNS:,} columns")
        candidates = candidates or [(1, [])]
        found = [_matches(row, wanted) for _, row in candidates]

        def merit(index: int) -> tuple[int, int, int, int]:
            names = [cell.strip() for cell in candidates[index][1] if cell.strip()]
            is_wordy = len(names) > 1 and not any(name[0].isdigit() for name in names)
            return len(found[index].keys() & self.columns.keys()), len(found[index]), is_wordy, len(names)

        best = max(range(len(candidates)), key=merit)
        line, row = candidates[best]
        if not found[best] or self.columns.keys() - found[best].keys():
            aliases = next((aliases for column, aliases in wanted.items() if column not in found[best]), ())
            # Unless it is known to be a header, the row may be data, and hold a secret.
            has = f"; it has {listed(row)}" if found[best] or (self.origin.isalpha() and len(candidates) == 1) else ""
            names = " or ".join(aliases[:3])
            raise InputError(f"{self.path}: expected a table with a column named {names}{has}{self.hint}")
        for column, places in found[best].items():
            if len(places) > 1:
                names = listed([row[at] for at in places])
                raise InputError(f"{place(self.path, self.unit, line)}: two columns hold {column}, {names}; keep one")
        self.header = [cell.strip() for cell in row]
        self.places = {column: places[0] for column, places in found[best].items()}
        self.chunks = {column: [] for column in self.places}
        return best

    def fault(self, line: int, problem: str) -> None:
        message = f"{place(self.path, self.unit, line)}: {problem}"
        if not self.lenient:
            raise InputError(message)
        self.skips.add(problem, [line], message)
        if self.skips.faulty > 100_000 + len(self.lines):
            raise InputError(f"{self.skips.first_fault}, as in most rows")

    def _is_units(self, row: Row) -> bool:
        """Only units that the header states too, since another would change the meaning."""
        pairs = [
            (plain_name(row[at]), re.findall("[a-z]+", self.header[at].lower()))
            for at in self.places.values()
            if at < len(row)
        ]
        return any(unit for unit, _ in pairs) and all(not unit or unit in words[1:][-1:] for unit, words in pairs)

    def _is_data(self, line: int, row: Row) -> bool:
        at, first = next(((at, cell.strip()) for at, cell in enumerate(row) if cell.strip()), (0, ""))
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
        """The lines and the wanted cells of those rows that hold data."""
        kept = [(line, row) for line, row in rows if self._is_data(line, row)]
        cells = ([row[at] if at < len(row) else "" for _, row in kept] for at in self.places.values())
        return np.array([line for line, _ in kept], np.int64), [pa.array(texts, pa.string()) for texts in cells]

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
