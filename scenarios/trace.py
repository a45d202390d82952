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


@dataclass(frozen=True, eq=False)
class Lengths:
    """Prompt and answer lengths, pair by pair."""

    input_tokens: NDArray[np.int64]
    output_tokens: NDArray[np.int64]

    def __len__(self) -> int:
        return len(self.input_tokens)

    def draw(self, count: int, rng: np.random.Generator) -> "Lengths":
        """`count` pairs in random order, using each once before any is used again."""
        passes = [rng.permutation(len(self)) for _ in range(count // len(self) + 1)]
        rows = np.concatenate(passes)[:count]
        return Lengths(self.input_tokens[rows], self.output_tokens[rows])


def _tokens(table: Table, column: str) -> NDArray[np.int64]:
    counts = []
    for row, cell in enumerate(table.cells[column]):
        # Token counts are whole, so three digits after any separator are thousands.
        if re.fullmatch(r"[1-9]\d{0,2}([,. '\u202f]\d{3})+", cell):
            cell = re.sub(r"\D", "", cell)
        whole = re.fullmatch(r"\+?(\d{1,9})([.,]0*)?", cell)
        if not whole or int(whole[1]) > MAX_TOKENS:
            raise table.error(row, column, f"not a whole number of tokens from 0 to {MAX_TOKENS:,}")
        counts.append(int(whole[1]))
    return np.array(counts, dtype=np.int64)


def _moment(table: Table, row: int) -> float:
    cell = table.cells["start_s"][row]
    if plain_name(table.headers["start_s"]) == "starts":
        if not re.fullmatch(r"\d{1,11}([.,]\d*)?([eE]-\d+)?", cell):
            raise table.error(row, "start_s", "not a number of seconds")
        return float(cell.replace(",", "."))
    if not re.match(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d", cell):
        raise table.error(row, "start_s", "not a time like 2026-01-31 18:15:46.5; for seconds, name the column start_s")
    try:
        moment = datetime.fromisoformat(cell.removesuffix(" UTC"))
    except ValueError as error:
        raise table.error(row, "start_s", f"not a valid time: {error}") from None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def read_lengths(path: Path) -> Lengths:
    table = read_table(path, _LENGTHS)
    return Lengths(_tokens(table, "input_tokens"), _tokens(table, "output_tokens"))


def read_arrivals(path: Path) -> NDArray[np.float64]:
    """Sorted seconds since the trace's first request."""
    # Asking for the lengths too keeps a table of rates from being read as one request a row.
    table = read_table(path, _TIME | _LENGTHS)
    moments = np.sort([_moment(table, row) for row in range(len(table.lines))])
    return np.asarray(moments - moments[0], dtype=np.float64)
