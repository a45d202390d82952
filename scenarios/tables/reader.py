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
from tokenplan.scenarios.tables.builder import Builder, Columns, place, plain_name, shown
from tokenplan.scenarios.tables.delimited import read_csv
from tokenplan.scenarios.tables.json_tables import is_json, read_json
from tokenplan.scenarios.tables.skips import Skips

__all__ = ["Columns", "Table", "plain_name", "read_table"]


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
        where, cell = place(self.path, self.unit, self.lines[row]), self.cells[column][row].as_py()
        return InputError(f'{where}: {shown(self.headers[column])} is "{shown(cell[:40])}", {problem}')

    @property
    def warnings(self) -> list[str]:
        """Complete once the cells have been read."""
        return self.doubts + self.skips.notes(self.path.name, self.unit)


def _fill(builder: Builder, sheet: str | None) -> None:
    path, pieces = builder.path, read_pieces(builder.path)
    first = next(pieces, b"")
    if first.startswith((b"PAR1\x15", b"PK\x03\x04")):
        from tokenplan.scenarios.tables import packed as table_packed

        if first.startswith(b"PK"):
            return table_packed.read_workbook(builder, joined(path, chain([first], pieces), "a workbook"), sheet)
        if path.is_file():
            with path.open("rb") as file:
                if file.read(4) == b"PAR1":
                    return table_packed.read_parquet(builder, path)
        return table_packed.read_parquet(builder, joined(path, chain([first], pieces), "gzipped Parquet; unpack it"))
    blocks = line_blocks(path, first, pieces)
    if not (block := next(blocks, b"")).strip():
        raise InputError(f"{path}: is empty")
    return (read_json if is_json(block) else read_csv)(builder, block, blocks)


def read_table(
    path: Path,
    columns: Columns,
    optional: Columns | None = None,
    *,
    sheet: str | None = None,
    lenient: bool = False,
    sampled: Collection[str] = (),
    hint: str = "",
) -> Table:
    """Read the named columns. `columns` maps our name for each to the headers that mean it, the likeliest first.

    A broken row is refused, or if `lenient` counted in `skips`. Of a bulky column that is `sampled`, a large file
    gives the first rows alone. `hint` ends the message for a missing column.
    """
    _fill(builder := Builder(path, columns, optional or {}, lenient, sampled, hint), sheet)
    if not builder.lines:
        raise InputError(builder.skips.first_fault or f"{path}: has a header but no rows")
    return Table(
        path,
        {column: builder.header[at] for column, at in builder.places.items()},
        builder.lines,
        {column: pa.chunked_array(chunks, pa.string()) for column, chunks in builder.chunks.items()},
        [name for at, name in enumerate(builder.header) if name and at not in builder.places.values()],
        builder.unit,
        builder.origin,
        builder.skips,
        builder.notes,
    )
