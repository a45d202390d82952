"""Delimited text. Arrow parses the plain rows of each block, and the odd ones go one by one, so lines stay known."""

import csv
import io
from collections.abc import Iterator
from itertools import chain
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from tokenplan.scenarios.errors import InputError
from tokenplan.scenarios.tables.builder import HEADER_WITHIN, TOTAL, Builder, Row

if TYPE_CHECKING:
    from _csv import Reader

MAX_ROW_MB = 16
_DELIMITERS = ",;\t| "
_MAY_NOT_BE_DATA = rf"(?i)^\s*(?:$|#|//|:?[-=+]{{3}}|(?:{TOTAL})\s*$)"


def _rows(text: str, delimiter: str) -> "Reader":
    return csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)


def _read_header(builder: Builder, block: bytes) -> tuple[int, bytes]:
    """The first line after the header, and the block from there on."""
    lines = block.split(b"\n", HEADER_WITHIN + 10)
    texts = [line[: 2**20].decode(errors="replace") + "\n" for line in lines[:-1]]
    candidates: list[tuple[int, Row, str, int]] = []
    for number, text in enumerate(texts[:HEADER_WITHIN]):
        for delimiter in _DELIMITERS:
            # Words part at spaces too, so a space is a delimiter only where the next line has no other.
            spaced = delimiter == " " and not set("".join(texts[number : number + 2])) & set(_DELIMITERS[:-1])
            if delimiter == "," or (delimiter in text and (delimiter != " " or spaced)):
                # A spreadsheet's header may wrap within its quotes.
                rows = _rows("".join(texts[number : number + 10]) if text.count('"') % 2 else text, delimiter)
                candidates.append((number + 1, next(rows, []), delimiter, number + rows.line_num))
    *_, builder.origin, ended = candidates[builder.find_header([one[:2] for one in candidates])]
    return ended + 1, b"\n".join(lines[ended:])


def _one_by_one(builder: Builder, block: bytes, line: int) -> bytes:
    """Returns the last row if its quote is still open."""
    rows, read, ended = _rows(block.decode() + "\n", builder.origin), list[tuple[int, Row]](), 0
    for row in rows:
        read.append((line + ended, row))
        ended = rows.line_num
    last_line, last = read.pop()  # the blank line added here, unless an open quote swallowed it
    builder.add(*builder.sift(read))
    return block.split(b"\n", last_line - line)[-1] if last else b""


def _at_once(builder: Builder, block: bytes, line: int, count: int) -> bool:
    """False where a row is not one line, or is quoted in a way that Arrow reads otherwise."""
    delimiter, ragged = builder.origin, []
    if delimiter == " " or (b'"' in block and f'{delimiter} "'.encode() in block):
        return False

    def set_aside(row: arrow_csv.InvalidRow) -> str:
        ragged.append(row.number - 1)
        return "skip" if len(ragged) < 1000 else "error"

    lead = next(at for at, name in enumerate(builder.header) if name)
    names = [str(at) for at in dict.fromkeys([lead, *builder.places.values()])]
    try:
        table = arrow_csv.read_csv(
            pa.BufferReader(block + b"\n"),
            arrow_csv.ReadOptions(
                use_threads=False, block_size=len(block) + 2, column_names=list(map(str, range(len(builder.header))))
            ),
            arrow_csv.ParseOptions(delimiter=delimiter, ignore_empty_lines=False, invalid_row_handler=set_aside),
            arrow_csv.ConvertOptions(include_columns=names, column_types=dict.fromkeys(names, pa.string())),
        )
    except pa.ArrowInvalid:
        return False
    if table.num_rows + len(ragged) != count + 1:
        return False
    table, rows = table.slice(0, table.num_rows - 1), np.delete(np.arange(count), ragged)
    least, most = pc.min_max(leads := table[0]).as_py().values()
    if len(rows) and not "0" <= least <= most < ":":
        is_header = pc.equal(pc.utf8_trim_whitespace(leads), builder.header[lead])
        odd = pc.or_(pc.match_substring_regex(leads, _MAY_NOT_BE_DATA), is_header).to_numpy()
        odd |= pc.equal(table[table.num_columns - 1], "").to_numpy()
        odd[0] = True  # it may hold units
        table, rows, ragged = table.filter(~odd), rows[~odd], sorted(ragged + rows[odd].tolist())
    lines, cells = rows + line, [table[str(at)].combine_chunks() for at in builder.places.values()]
    if ragged:
        texts = block.split(b"\n")
        more_lines, more = builder.sift((line + at, next(_rows(texts[at].decode(), delimiter), [])) for at in ragged)
        order = np.argsort(lines := np.concatenate([lines, more_lines]), kind="stable")
        lines, cells = lines[order], [pa.concat_arrays(pair).take(order) for pair in zip(cells, more, strict=True)]
    builder.add(lines, cells)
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
            still_open = b"" if _at_once(builder, block, line, count) else _one_by_one(builder, block, line)
            line += count - still_open.count(b"\n")
            if len(still_open) > MAX_ROW_MB * 2**20:
                break
    except csv.Error as error:
        raise InputError(f"{builder.path}: not a CSV table: {error}") from None
    if still_open:
        raise InputError(f"{builder.path}:{line}: a quote opens in this row and never closes")
