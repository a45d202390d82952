"""Request traces: when each request came, and how long its prompt and answer were."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tokenplan.scenarios.tables import Table, plain_name, read_table

_TIME = {"start_s": ("start_s", "timestamp")}
_LENGTHS = {
    "input_tokens": ("input_tokens", "prompt_tokens", "ContextTokens"),
    "output_tokens": ("output_tokens", "completion_tokens", "GeneratedTokens"),
}
MAX_TOKENS = 10_000_000
_MAX_START_S = 1e11  # epoch seconds fit, and epoch milliseconds do not
_YEAR_FIRST = re.compile(r"(\d{4})[-/](\d\d?)[-/](\d\d?)[T ](\d\d?)(:\d\d:\d\d.*)")


@dataclass(frozen=True, eq=False)
class Lengths:
    """Prompt and answer lengths, pair by pair."""

    input_tokens: NDArray[np.int64]
    output_tokens: NDArray[np.int64]
    kinds: NDArray[np.int64] | None = None  # each pair's class, in a mix

    def __len__(self) -> int:
        return len(self.input_tokens)

    def __getitem__(self, rows: slice | NDArray[np.int64]) -> "Lengths":
        return Lengths(
            self.input_tokens[rows], self.output_tokens[rows], None if self.kinds is None else self.kinds[rows]
        )

    def pair(self, row: int) -> tuple[int, int]:
        return int(self.input_tokens[row]), int(self.output_tokens[row])

    def draw(self, count: int, rng: np.random.Generator) -> "Lengths":
        return self[shuffled_rows(len(self), count, rng)]


def shuffled_rows(size: int, count: int, rng: np.random.Generator) -> NDArray[np.int64]:
    """`count` rows in random order, using each once before any is used again."""
    return np.concatenate([rng.permutation(size) for _ in range(count // size + 1)])[:count]


def _read_numbers(cells: list[str], decimal_mark: str) -> NDArray[np.float64]:
    """NaN where a cell is not a number with this decimal mark."""
    grouping = "[ '\u202f,]" if decimal_mark == "." else "[ '\u202f.]"
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:{grouping}\d{{3}})+)"
    is_number = re.compile(rf"\+?{whole}(?:[{decimal_mark}]\d*)?(?:[eE][-+]?\d+)?").fullmatch
    ungroup = re.compile(grouping).sub
    return np.array([float(ungroup("", cell).replace(",", ".")) if is_number(cell) else np.nan for cell in cells])


def _numbers(table: Table, column: str, expected: str, *, most: float, whole: bool) -> NDArray[np.float64]:
    """A column has one decimal mark, so its other cells usually settle what `1,200` means."""
    cells = table.cells[column]
    point = _read_numbers(cells, ".")
    comma = point if all(map(str.isdecimal, cells)) else _read_numbers(cells, ",")
    point_fits, comma_fits = ((read <= most) & ((read == np.floor(read)) | (not whole)) for read in (point, comma))
    if not point_fits.all() and not comma_fits.all():
        raise table.error(int(max(point_fits.argmin(), comma_fits.argmin())), column, f"not {expected}")
    if not point_fits.all():
        return comma
    if not comma_fits.all() or (point == comma).all():
        return point
    if whole and any(map(str.isdecimal, cells)):
        return np.maximum(point, comma)  # a count written with decimals would have them in every cell
    if not whole and not any("," in cell for cell in cells):
        return point
    problem = "which could hold thousands or decimals; write plain numbers, like 1200" + ("" if whole else " or 1.2")
    raise table.error(int((point != comma).argmax()), column, problem)


def _tokens(table: Table, column: str) -> NDArray[np.int64]:
    expected = f"a whole number of tokens from 0 to {MAX_TOKENS:,}"
    return _numbers(table, column, expected, most=MAX_TOKENS, whole=True).astype(np.int64)


def _moment(table: Table, row: int) -> float:
    # Only the year first is safe: 01/02/2026 is January or February, by country.
    match = _YEAR_FIRST.fullmatch(table.cells["start_s"][row].removesuffix(" UTC"))
    if not match:
        raise table.error(row, "start_s", "not a time like 2026-01-31 18:15:46.5; for seconds, name the column start_s")
    try:
        moment = datetime.fromisoformat("{}-{:0>2}-{:0>2}T{:0>2}{}".format(*match.groups()))
    except ValueError as error:
        raise table.error(row, "start_s", f"not a valid time: {error}") from None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def read_lengths(path: Path) -> Lengths:
    table = read_table(path, _LENGTHS)
    return Lengths(_tokens(table, "input_tokens"), _tokens(table, "output_tokens"))


def _starts_s(table: Table) -> NDArray[np.float64]:
    if plain_name(table.headers["start_s"]) == "starts":
        moments = _numbers(table, "start_s", "a number of seconds", most=_MAX_START_S, whole=False)
    else:
        moments = np.array([_moment(table, row) for row in range(len(table.lines))])
    return np.asarray(moments - moments.min(), dtype=np.float64)


def read_arrivals(path: Path) -> NDArray[np.float64]:
    """Sorted seconds since the trace's first request."""
    # Asking for the lengths too keeps a table of rates from being read as one request a row.
    return np.sort(_starts_s(read_table(path, _TIME | _LENGTHS)))


def read_requests(path: Path) -> tuple[NDArray[np.float64], Lengths]:
    """Every request's time and lengths, in order of time. A length of 0 becomes 1, since it was still a request."""
    table = read_table(path, _TIME | _LENGTHS)
    starts_s = _starts_s(table)
    order = np.argsort(starts_s, kind="stable")
    return starts_s[order], Lengths(*(np.maximum(_tokens(table, column), 1) for column in _LENGTHS))[order]
