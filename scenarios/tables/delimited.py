"""Delimited text. Arrow parses the plain rows of each block, and the odd ones go one by one, so lines stay known."""

import csv
import io
from collections.abc import Iterator
from itertools import chain
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pyarrow import csv as arrow_csv

from tokenplan.scenarios.errors import InputError
from tokenplan.scenarios.tables.builder import HEADER_WITHIN, TOTAL, Builder, Row

if TYPE_CHECKING:
    from _csv import Reader

MAX_ROW_MB = 16
_SIGNS = ",;\t|"
_DELIMITERS = _SIGNS + " "
_WRAPS_WITHIN = 10  # lines, of a header
_MOST_RAGGED = 1000  # rows of a block, beyond which it is read row by row
_MAY_NOT_BE_DATA = rf"(?i)^\s*(?:$|#|//|:?[-=+]{{3}}|(?:{TOTAL})\s*$)"


def _rows(text: str, delimiter: str) -> "Reader":
    return csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)


class _HeaderCandidate(NamedTuple):
    first_line: int
    last_line: int
    cells: Row
    delimiter: str


def _may_delimit(delimiter: str, line: str, next_line: str) -> bool:
    if delimiter == ",":  # which also reads a table of one column
        return True
    # Words part at spaces too, so a space is a delimiter only where these two lines have no other.
    if delimiter == " " and set(line + next_line) & set(_SIGNS):
        return False
    return delimiter in line


def _header_candidates(texts: list[str]) -> Iterator[_HeaderCandidate]:
    """Yields each early line, split at each delimiter that it may have."""
    for index, text in enumerate(texts[:HEADER_WITHIN]):
        next_text = texts[index + 1] if index + 1 < len(texts) else ""
        # A spreadsheet's header may wrap within its quotes.
        has_open_quote = text.count('"') % 2 == 1
        whole = "".join(texts[index : index + _WRAPS_WITHIN]) if has_open_quote else text
        for delimiter in _DELIMITERS:
            if _may_delimit(delimiter, text, next_text):
                rows = _rows(whole, delimiter)
                cells = next(rows, [])
                yield _HeaderCandidate(index + 1, index + rows.line_num, cells, delimiter)


def _read_header(builder: Builder, block: bytes) -> tuple[int, bytes]:
    """Returns the number of the first line after the header, and the block from there on."""
    lines = block.split(b"\n", HEADER_WITHIN + _WRAPS_WITHIN)
    texts = [line[: 2**20].decode(errors="replace") + "\n" for line in lines[:-1]]
    candidates = list(_header_candidates(texts))
    header = candidates[builder.find_header([(candidate.first_line, candidate.cells) for candidate in candidates])]
    builder.origin = header.delimiter
    return header.last_line + 1, b"\n".join(lines[header.last_line :])


def _read_row_by_row(builder: Builder, block: bytes, first_line: int) -> bytes:
    """Adds the block's rows. Returns the last row instead of adding it, if its quote is still open."""
    reader = _rows(block.decode() + "\n", builder.origin)
    rows: list[tuple[int, Row]] = []
    lines_read = 0
    for row in reader:
        rows.append((first_line + lines_read, row))
        lines_read = reader.line_num
    last_line, last_row = rows.pop()  # the blank line added here, unless an open quote swallowed it
    builder.add(*builder.sift(rows))
    return block.split(b"\n", last_line - first_line)[-1] if last_row else b""


def _parse_with_arrow(builder: Builder, block: bytes, lead: int, line_count: int) -> tuple[pa.Table, list[int]] | None:
    """Returns the column `lead` and the wanted ones, and the indices of the rows left out for their number of cells.

    Returns None where a row is not one line, or is quoted in a way that Arrow reads otherwise.
    """
    delimiter = builder.origin
    if delimiter == " " or (b'"' in block and f'{delimiter} "'.encode() in block):
        return None
    ragged: list[int] = []

    def set_aside(row: arrow_csv.InvalidRow) -> str:
        ragged.append(row.number - 1)
        return "skip" if len(ragged) < _MOST_RAGGED else "error"

    every_name = [str(at) for at in range(len(builder.header))]
    names = [str(at) for at in dict.fromkeys([lead, *builder.places.values()])]
    try:
        table = arrow_csv.read_csv(
            pa.BufferReader(block + b"\n"),  # an open quote would swallow this blank row
            arrow_csv.ReadOptions(use_threads=False, block_size=len(block) + 2, column_names=every_name),
            arrow_csv.ParseOptions(delimiter=delimiter, ignore_empty_lines=False, invalid_row_handler=set_aside),
            arrow_csv.ConvertOptions(include_columns=names, column_types=dict.fromkeys(names, pa.string())),
        )
    except pa.ArrowInvalid:
        return None
    if table.num_rows + len(ragged) != line_count + 1:
        return None
    return table.slice(0, table.num_rows - 1), ragged


def _all_start_with_a_digit(cells: pa.ChunkedArray) -> bool:
    least, most = pc.min_max(cells).as_py().values()
    return bool(least[:1] >= "0" and most[:1] <= "9")


def _may_not_be_data(table: pa.Table, lead_header: str) -> NDArray[np.bool_]:
    leads = table[0]
    is_header = pc.equal(pc.utf8_trim_whitespace(leads), lead_header)
    odd = pc.or_(pc.match_substring_regex(leads, _MAY_NOT_BE_DATA), is_header).to_numpy()
    odd |= pc.equal(table[table.num_columns - 1], "").to_numpy()
    odd[0] = True  # it may hold units
    return np.asarray(odd)


def _read_at_once(builder: Builder, block: bytes, first_line: int, line_count: int) -> bool:
    """Adds the block's rows if Arrow can parse them, and returns whether it could."""
    lead = next(at for at, name in enumerate(builder.header) if name)
    parsed = _parse_with_arrow(builder, block, lead, line_count)
    if parsed is None:
        return False
    table, odd_rows = parsed
    plain_rows = np.delete(np.arange(line_count), odd_rows)
    if len(plain_rows) and not _all_start_with_a_digit(table[0]):
        is_odd = _may_not_be_data(table, builder.header[lead])
        odd_rows = sorted(odd_rows + plain_rows[is_odd].tolist())
        plain_rows = plain_rows[~is_odd]
        table = table.filter(~is_odd)
    lines = plain_rows + first_line
    columns = [table[str(at)].combine_chunks() for at in builder.places.values()]
    if odd_rows:
        texts = block.split(b"\n")
        numbered = ((first_line + at, next(_rows(texts[at].decode(), builder.origin), [])) for at in odd_rows)
        more_lines, more_cells = builder.sift(numbered)
        lines = np.concatenate([lines, more_lines])
        order = np.argsort(lines, kind="stable")
        lines = lines[order]
        columns = [pa.concat_arrays(pair).take(order) for pair in zip(columns, more_cells, strict=True)]
    builder.add(lines, columns)
    return True


def read_csv(builder: Builder, first: bytes, rest: Iterator[bytes]) -> None:
    csv.field_size_limit(max(csv.field_size_limit(), 2 * MAX_ROW_MB * 2**20))
    still_open = b""
    try:
        line, body = _read_header(builder, first)
        for block in filter(None, chain([body], rest)):
            block = still_open + block
            builder.check_rows(line - HEADER_WITHIN)
            count = block.count(b"\n")
            still_open = b""
            if not _read_at_once(builder, block, line, count):
                still_open = _read_row_by_row(builder, block, line)
            line += count - still_open.count(b"\n")
            if len(still_open) > MAX_ROW_MB * 2**20:
                break
    except csv.Error as error:
        raise InputError(f"{builder.path}: not a CSV table: {error}") from None
    if still_open:
        raise InputError(f"{builder.path}:{line}: a quote opens in this row and never closes")
