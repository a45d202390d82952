"""One reader for CSV, TSV, JSON, JSON Lines, Parquet and xlsx, gzipped or not, told apart by their content.

Columns are found by name. Only those are kept, as Arrow text, with the line that each row came from.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path

import pyarrow as pa

from tokenplan.scenarios.errors import InputError
from tokenplan.scenarios.files.text import joined, line_blocks, read_pieces
from tokenplan.scenarios.tables.builder import Builder, ColumnFinder, Columns, place, plain_name, shown
from tokenplan.scenarios.tables.delimited import read_csv
from tokenplan.scenarios.tables.json_tables import is_json, read_json
from tokenplan.scenarios.tables.skips import Skips

__all__ = ["Columns", "Table", "plain_name", "read_table"]

_PARQUET = b"PAR1\x15"
_ZIP = b"PK\x03\x04"


@dataclass(frozen=True)
class Table:
    path: Path
    headers: dict[str, str]  # our name for each column, to the file's
    lines: Sequence[int]
    cells: dict[str, pa.ChunkedArray]  # trimmed text, never null
    others: Sequence[str] = ()  # the headers that were not asked for
    unit: str = "line"  # what `lines` counts
    origin: str = ","  # the delimiter, or the name of a format whose numbers have types
    skips: Skips = field(default_factory=Skips)
    doubts: list[str] = field(default_factory=list)  # where one of several meanings was taken

    def texts(self, column: str) -> list[str]:
        return list(self.cells[column].to_pylist())

    def error(self, row: int, column: str, problem: str) -> InputError:
        where = place(self.path, self.unit, self.lines[row])
        cell = self.cells[column][row].as_py()
        return InputError(f'{where}: {shown(self.headers[column])} is "{shown(cell[:40])}", {problem}')

    @property
    def warnings(self) -> list[str]:
        """The list is complete only once the cells have been read."""
        return self.doubts + self.skips.notes(self.path.name, self.unit)


def _is_unpacked_parquet(path: Path) -> bool:
    """Whether Arrow can seek in the file itself, which it cannot in a pipe or a gzipped file."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(4) == b"PAR1"


def _fill(builder: Builder, sheet: str | None) -> None:
    """Hands the file to the reader that its first bytes call for."""
    path = builder.path
    pieces = read_pieces(path)
    first = next(pieces, b"")
    if first.startswith((_PARQUET, _ZIP)):
        from tokenplan.scenarios.tables import packed  # its libraries are slow to load

        if first.startswith(_ZIP):
            packed.read_workbook(builder, joined(path, chain([first], pieces), "a workbook"), sheet)
        elif _is_unpacked_parquet(path):
            packed.read_parquet(builder, path)
        else:
            packed.read_parquet(builder, joined(path, chain([first], pieces), "gzipped Parquet; unpack it"))
        return
    blocks = line_blocks(path, first, pieces)
    block = next(blocks, b"")
    if not block.strip():
        raise InputError(f"{path}: is empty")
    if is_json(block):
        read_json(builder, block, blocks)
    else:
        read_csv(builder, block, blocks)


def read_table(
    path: Path,
    columns: Columns,
    optional: Columns | None = None,
    *,
    sheet: str | None = None,
    lenient: bool = False,
    sampled: Collection[str] = (),
    hint: str = "",
    finders: Sequence[ColumnFinder] = (),
) -> Table:
    """Read the named columns. `columns` maps our name for each to the headers that mean it, the likeliest first.

    A broken row is refused, or if `lenient` counted in `skips`. Of a bulky column that is `sampled`, a large file
    gives the first rows alone. `hint` ends the message for a missing column. `finders` choose more columns once the
    header is known.
    """
    builder = Builder(path, columns, optional or {}, lenient, sampled, hint, finders)
    _fill(builder, sheet)
    if not builder.lines:
        raise InputError(builder.skips.first_fault or f"{path}: has a header but no rows")
    return Table(
        path,
        headers={column: builder.header[at] for column, at in builder.places.items()},
        lines=builder.lines,
        cells={column: pa.chunked_array(chunks, pa.string()) for column, chunks in builder.chunks.items()},
        others=[name for at, name in enumerate(builder.header) if name and at not in builder.places.values()],
        unit=builder.unit,
        origin=builder.origin,
        skips=builder.skips,
        doubts=builder.notes,
    )
