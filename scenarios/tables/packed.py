"""Parquet files and xlsx workbooks, whose sizes are checked before they are unpacked."""

import io
import re
import zipfile
import zlib
from collections.abc import Iterator
from datetime import timedelta
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import parquet
from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from tokenplan.scenarios.errors import InputError
from tokenplan.scenarios.files.text import MAX_WHOLE_MB
from tokenplan.scenarios.tables.builder import HEADER_WITHIN, MAX_KEPT_GB, Builder, listed

MAX_SHEET_CELLS = 10_000_000  # empty ones count, since the reader makes room for them all
_BATCH_ROWS = 2**16
_LONGEST_CELL = 10_000
_CELL = re.compile(rb"""\sr=["']([A-Za-z]{1,9})(\d{1,12})["']""")


def _leaves(kind: pa.StructType, at: tuple[str, ...] = ()) -> Iterator[tuple[str, ...]]:
    for field in kind:
        yield from _leaves(field.type, (*at, field.name)) if pa.types.is_struct(field.type) else [(*at, field.name)]


def _texts(values: pa.Array) -> pa.Array:
    if pa.types.is_dictionary(values.type):
        # One long text, repeated in every row, takes no room in the file.
        return pc.utf8_slice_codeunits(_texts(values.dictionary), 0, _LONGEST_CELL).take(values.indices).fill_null("")
    if pa.types.is_list(values.type) or pa.types.is_large_list(values.type):
        return pc.binary_join(values.cast(pa.list_(pa.string())), ",").fill_null("")
    if pa.types.is_timestamp(values.type) and values.type.tz:
        return pc.binary_join_element_wise(
            values.view(pa.timestamp(values.type.unit)).cast(pa.string()), "Z", ""
        ).fill_null("")
    if pa.types.is_duration(values.type):
        values = pc.divide(values.cast(pa.duration("ns")).cast(pa.int64()).cast(pa.float64(), safe=False), 1e9)
    return values.cast(pa.string()).fill_null("")


def read_parquet(builder: Builder, source: Path | bytes) -> None:
    builder.origin, builder.unit = "Parquet", "row"
    opened = pa.BufferReader(source) if isinstance(source, bytes) else source
    try:
        file = parquet.ParquetFile(opened)
        builder.check_rows(file.metadata.num_rows)
        paths = list(_leaves(pa.struct(file.schema_arrow)))
        builder.find_header([(1, [".".join(path) for path in paths])])
        wanted = [paths[at] for at in builder.places.values()]
        names, groups = [".".join(path) for path in wanted], map(file.metadata.row_group, range(file.num_row_groups))
        parts = [group.column(at) for group in groups for at in range(group.num_columns)]
        parts = [part for part in parts if part.path_in_schema.partition(".list.")[0] in names]
        if sum(max(part.total_uncompressed_size, 8 * part.num_values) for part in parts) > MAX_KEPT_GB * 2**30:
            raise InputError(f"{builder.path}: the columns to read hold more than the limit of {MAX_KEPT_GB} GB")
        coded = list({part.path_in_schema for part in parts if part.has_dictionary_page} & set(names))
        file, done = parquet.ParquetFile(opened, read_dictionary=coded, pre_buffer=False, buffer_size=2**20), 0
        for batch in file.iter_batches(_BATCH_ROWS, columns=names, use_threads=False):
            cells = [pc.struct_field(batch.to_struct_array(), list(path)) for path in wanted]
            builder.add(np.arange(done, done := done + len(batch)) + 1, list(map(_texts, cells)))
    except (pa.ArrowException, OSError, UnicodeError) as error:
        raise InputError(f"{builder.path}: cannot read it as Parquet: {str(error).partition(chr(10))[0]}") from None


def _check_workbook(path: Path, data: bytes) -> None:
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        if sum(part.file_size for part in archive.infolist()) > MAX_WHOLE_MB * 2**20:
            raise InputError(f"{path}: unpacks to more than the limit of {MAX_WHOLE_MB} MB; save it as CSV")
        if "xl/workbook.xml" not in archive.namelist():
            raise InputError(f"{path}: is a zip archive, and no xlsx workbook; unpack it, or save it as xlsx or CSV")
        for part in archive.infolist():
            letters, height = {b"A"}, 0
            for cell in _CELL.finditer(archive.read(part)):
                letters.add(cell[1])
                height = max(height, int(cell[2]))
            width = max(sum((code & 31) * 26**at for at, code in enumerate(name[::-1])) for name in letters)
            if width * height > MAX_SHEET_CELLS:
                raise InputError(f"{path}: a sheet spans more than the limit of {MAX_SHEET_CELLS:,} cells")


def _text(value: object) -> str:
    if isinstance(value, timedelta):
        value = value.total_seconds()
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value).replace("\xa0", " ")


def read_workbook(builder: Builder, data: bytes, sheet: str | None) -> None:
    """The named sheet, or the first visible one that has the columns."""
    builder.origin, builder.unit, path = "xlsx", "row", builder.path
    try:
        _check_workbook(path, data)
        book = CalamineWorkbook.from_filelike(io.BytesIO(data))
        sheets = [one for one in book.sheets_metadata if one.typ == SheetTypeEnum.WorkSheet]
        names = [
            one.name for one in sheets if one.name == sheet or (not sheet and one.visible == SheetVisibleEnum.Visible)
        ]
        if not names:
            raise InputError(f'{path}: has no sheet "{sheet or ""}"; it has {listed(book.sheet_names)}')
        refusals, fitting = [], {}
        for name in names:
            top = book.get_sheet_by_name(name).to_python(skip_empty_area=False, nrows=HEADER_WITHIN)
            rows = [(number, list(map(_text, row))) for number, row in enumerate(top, 1)]
            try:
                builder.find_header(rows)
                fitting[name] = len(builder.places), rows
            except InputError as error:
                refusals.append(error)
        if not fitting:
            raise refusals[0]
        name = max(fitting, key=lambda name: fitting[name][0])
        above = builder.find_header(fitting[name][1]) + 1
        values = book.get_sheet_by_name(name).to_python(skip_empty_area=False)
    except (CalamineError, zipfile.BadZipFile, zlib.error, RuntimeError, EOFError, OverflowError, ValueError) as error:
        raise InputError(f"{path}: cannot read it as an xlsx workbook: {error}") from None
    if alike := [other for other in fitting if other != name and fitting[other][0] == fitting[name][0]]:
        builder.notes.append(f"Sheet {listed([name])} of {path.name} is read, and not {listed(alike)}; sheet decides.")
    builder.add(*builder.sift((line, list(map(_text, row))) for line, row in enumerate(values[above:], above + 1)))
