"""Parquet files and xlsx workbooks, whose sizes are checked before they are unpacked."""

import io
import re
import zipfile
import zlib
from collections.abc import Iterator
from datetime import timedelta
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import parquet
from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from tokenplan.scenarios.errors import InputError
from tokenplan.scenarios.files.text import MAX_WHOLE_MB
from tokenplan.scenarios.tables.builder import HEADER_WITHIN, MAX_KEPT_GB, Builder, Row, listed

MAX_SHEET_CELLS = 10_000_000  # empty ones count, since the reader makes room for them all
_BATCH_ROWS = 2**16
_LONGEST_CELL = 10_000
_CELL = re.compile(rb"""\sr=["']([A-Za-z]{1,9})(\d{1,12})["']""")


def _leaves(kind: pa.StructType, at: tuple[str, ...] = ()) -> Iterator[tuple[str, ...]]:
    for field in kind:
        if pa.types.is_struct(field.type):
            yield from _leaves(field.type, (*at, field.name))
        else:
            yield (*at, field.name)


def _texts(values: pa.Array) -> pa.Array:
    if pa.types.is_dictionary(values.type):
        # One long text, repeated in every row, takes no room in the file.
        return pc.utf8_slice_codeunits(_texts(values.dictionary), 0, _LONGEST_CELL).take(values.indices).fill_null("")
    if pa.types.is_list(values.type) or pa.types.is_large_list(values.type):
        return pc.binary_join(values.cast(pa.list_(pa.string())), ",").fill_null("")
    if pa.types.is_timestamp(values.type) and values.type.tz:
        in_utc = values.view(pa.timestamp(values.type.unit)).cast(pa.string())
        return pc.binary_join_element_wise(in_utc, "Z", "").fill_null("")
    if pa.types.is_duration(values.type):
        values = pc.divide(values.cast(pa.duration("ns")).cast(pa.int64()).cast(pa.float64(), safe=False), 1e9)
    return values.cast(pa.string()).fill_null("")


def _column_chunks(file: parquet.ParquetFile, names: list[str]) -> Iterator[parquet.ColumnChunkMetaData]:
    for index in range(file.num_row_groups):
        group = file.metadata.row_group(index)
        for at in range(group.num_columns):
            chunk = group.column(at)
            if chunk.path_in_schema.partition(".list.")[0] in names:
                yield chunk


def read_parquet(builder: Builder, source: Path | bytes) -> None:
    builder.origin = "Parquet"
    builder.unit = "row"
    opened = pa.BufferReader(source) if isinstance(source, bytes) else source
    try:
        file = parquet.ParquetFile(opened)
        builder.check_rows(file.metadata.num_rows)
        paths = list(_leaves(pa.struct(file.schema_arrow)))
        builder.find_header([(1, [".".join(path) for path in paths])])
        wanted = [paths[at] for at in builder.places.values()]
        names = [".".join(path) for path in wanted]
        chunks = list(_column_chunks(file, names))
        if sum(max(chunk.total_uncompressed_size, 8 * chunk.num_values) for chunk in chunks) > MAX_KEPT_GB * 2**30:
            raise InputError(f"{builder.path}: the columns to read hold more than the limit of {MAX_KEPT_GB} GB")
        coded = list({chunk.path_in_schema for chunk in chunks if chunk.has_dictionary_page} & set(names))
        file = parquet.ParquetFile(opened, read_dictionary=coded, pre_buffer=False, buffer_size=2**20)
        first_row = 1
        for batch in file.iter_batches(_BATCH_ROWS, columns=names, use_threads=False):
            columns = [_texts(pc.struct_field(batch.to_struct_array(), list(path))) for path in wanted]
            builder.add(np.arange(first_row, first_row + len(batch)), columns)
            first_row += len(batch)
    except (pa.ArrowException, OSError, UnicodeError) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"{builder.path}: cannot read it as Parquet: {cause}") from None


def _column_number(letters: bytes) -> int:
    """Returns 1 for A and 27 for AA, in either letter case."""
    number = 0
    for letter in letters.upper():
        number = 26 * number + letter - ord("A") + 1
    return number


def _cells_spanned(xml: bytes) -> int:
    columns = {b"A"}
    height = 0
    for cell in _CELL.finditer(xml):
        columns.add(cell[1])
        height = max(height, int(cell[2]))
    return max(map(_column_number, columns)) * height


def _check_workbook(path: Path, data: bytes) -> None:
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        if sum(part.file_size for part in archive.infolist()) > MAX_WHOLE_MB * 2**20:
            raise InputError(f"{path}: unpacks to more than the limit of {MAX_WHOLE_MB} MB; save it as CSV")
        if "xl/workbook.xml" not in archive.namelist():
            raise InputError(f"{path}: is a zip archive, and no xlsx workbook; unpack it, or save it as xlsx or CSV")
        for part in archive.infolist():
            if _cells_spanned(archive.read(part)) > MAX_SHEET_CELLS:
                raise InputError(f"{path}: a sheet spans more than the limit of {MAX_SHEET_CELLS:,} cells")


def _text(value: object) -> str:
    if isinstance(value, timedelta):
        value = value.total_seconds()
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value).replace("\xa0", " ")


def _sheets_to_try(path: Path, book: CalamineWorkbook, asked: str | None) -> list[str]:
    sheets = [sheet for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    if asked:
        names = [sheet.name for sheet in sheets if sheet.name == asked]
    else:
        names = [sheet.name for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible]
    if not names:
        raise InputError(f'{path}: has no sheet "{asked or ""}"; it has {listed(book.sheet_names)}')
    return names


class _FittingSheet(NamedTuple):
    name: str
    wanted_columns: int
    top_rows: list[tuple[int, Row]]


def _fitting_sheets(builder: Builder, book: CalamineWorkbook, names: list[str]) -> list[_FittingSheet]:
    """Returns the sheets that have the needed columns. If none has, it raises what is wrong with the first."""
    refusals = []
    fitting = []
    for name in names:
        top = book.get_sheet_by_name(name).to_python(skip_empty_area=False, nrows=HEADER_WITHIN)
        rows: list[tuple[int, Row]] = [(number, list(map(_text, row))) for number, row in enumerate(top, 1)]
        try:
            builder.find_header(rows)
        except InputError as error:
            refusals.append(error)
        else:
            fitting.append(_FittingSheet(name, len(builder.places), rows))
    if not fitting:
        raise refusals[0]
    return fitting


def read_workbook(builder: Builder, data: bytes, sheet: str | None) -> None:
    """Reads the named sheet, or else the first visible one that has most of the columns."""
    builder.origin = "xlsx"
    builder.unit = "row"
    path = builder.path
    try:
        _check_workbook(path, data)
        book = CalamineWorkbook.from_filelike(io.BytesIO(data))
        fitting = _fitting_sheets(builder, book, _sheets_to_try(path, book, sheet))
        best = max(fitting, key=lambda candidate: candidate.wanted_columns)
        header_row = builder.find_header(best.top_rows) + 1
        values = book.get_sheet_by_name(best.name).to_python(skip_empty_area=False)
    except (CalamineError, zipfile.BadZipFile, zlib.error, RuntimeError, EOFError, OverflowError, ValueError) as error:
        raise InputError(f"{path}: cannot read it as an xlsx workbook: {error}") from None
    as_good = [other.name for other in fitting if other is not best and other.wanted_columns == best.wanted_columns]
    if as_good:
        builder.notes.append(
            f"Sheet {listed([best.name])} of {path.name} is read, and not {listed(as_good)}; sheet decides."
        )
    rows = ((number, list(map(_text, row))) for number, row in enumerate(values[header_row:], header_row + 1))
    builder.add(*builder.sift(rows))
