"""A block of JSON Lines as columns of text. Arrow takes one whose values keep their types, and msgspec any other."""

import json
from collections.abc import Sequence
from operator import attrgetter
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import json as arrow_json

from tokenplan.scenarios.tables.builder import Builder

Keys = tuple[str, ...]

_NULL = msgspec.Raw(b"null")
_TYPES = {str: pa.string(), int: pa.int64(), float: pa.float64()}


def as_object(line: bytes) -> dict[str, Any] | None:
    """Returns the JSON object on a line, which may end in a comma, or None if it holds anything else."""
    if not line.lstrip().startswith(b"{"):
        return None
    try:
        value = json.loads(line.strip().removesuffix(b","))
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None


def _by_first_key(paths: Sequence[Keys]) -> dict[str, list[Keys]]:
    """Returns what follows each first key in the paths."""
    rests: dict[str, list[Keys]] = {}
    for path in paths:
        rests.setdefault(path[0], []).append(path[1:])
    return rests


def _field(key: str) -> str:
    """Returns a Python name for any key."""
    return "k" + key.encode().hex()


def _struct(paths: Sequence[Keys]) -> Any:
    """Returns a type that decodes these keys and passes over all others."""
    fields: list[tuple[str, Any, Any]] = []
    keys = {}
    for key, rests in _by_first_key(paths).items():
        keys[_field(key)] = key
        inner = [rest for rest in rests if rest]
        if inner:
            fields.append((_field(key), _struct(inner) | None, None))
        else:
            fields.append((_field(key), msgspec.Raw, _NULL))
    return msgspec.defstruct("Record", fields, rename=keys, gc=False)


def _raw_or_null(record: Any, names: list[str]) -> Any:
    for name in names:
        record = getattr(record, name, _NULL)
    return record


def _texts(records: list[Any], path: Keys) -> pa.Array:
    """Returns one key's values as text, with null as a blank."""
    names = list(map(_field, path))
    try:
        raws = list(map(attrgetter(".".join(names)), records))
    except AttributeError:  # some record lacks an object on the way
        raws = [_raw_or_null(record, names) for record in records]
    raw = b"\n".join(raws)
    has_escapes = b"\\" in raw
    if has_escapes:
        values = (json.loads(text) if text.startswith(b'"') else text.decode() for text in raw.split(b"\n"))
        texts = pa.array([value.encode(errors="replace") for value in values], pa.string())
    else:
        texts = pc.split_pattern(pa.array([raw], pa.string()), "\n").flatten()
        if b'"' in raw:
            texts = pc.ascii_trim(texts, '"')
    if b"null" in raw:
        texts = pc.if_else(pc.equal(texts, "null"), "", texts)
    return texts


def _records_by_line(builder: Builder, decoder: msgspec.json.Decoder[Any], block: bytes, first: int) -> dict[int, Any]:
    records = {}
    for line, text in enumerate(block.split(b"\n"), first):
        if text.lstrip().startswith((b"#", b"//")):
            builder.skips.add("a comment", [line])
        elif text.strip():
            try:
                records[line] = decoder.decode(text)
            except (ValueError, RecursionError):
                try:  # Python writes NaN and Infinity, which JSON lacks
                    records[line] = decoder.decode(msgspec.json.encode(as_object(text)))
                except (ValueError, RecursionError):
                    builder.fault(line, "not a JSON object like the others")
    return records


def _scalar_type(values: list[Any]) -> pa.DataType | None:
    kinds = set(map(type, values)) - {type(None)}
    if kinds == {int, float}:
        return pa.float64()
    return _TYPES.get(kinds.pop()) if len(kinds) == 1 else None


def _arrow_type(paths: Sequence[Keys], sample: list[Any]) -> pa.DataType | None:
    """Returns the type of the sample's values at these paths, or None if they are of mixed types, or are lists."""
    if not paths[0]:
        return _scalar_type(sample)
    records = [record for record in sample if isinstance(record, dict)]
    fields = {}
    for key, rests in _by_first_key(paths).items():
        fields[key] = _arrow_type(rests, [record.get(key) for record in records])
        if fields[key] is None:
            return None
    return pa.struct(fields)


class LineReader:
    def __init__(self, builder: Builder, paths: list[Keys], sample: list[dict[str, Any]]) -> None:
        self._builder = builder
        self._paths = paths
        self._decoder = msgspec.json.Decoder(_struct(paths))
        self._type = _arrow_type(paths, sample)

    def _by_arrow(self, block: bytes, count: int) -> list[pa.Array] | None:
        """Returns the columns, or None unless each line is one object whose values have the sample's types."""
        if self._type is None or not block.startswith(b"{") or block.count(b"\n{") != count - 1:
            return None
        options = arrow_json.ParseOptions(explicit_schema=pa.schema(self._type), unexpected_field_behavior="ignore")
        try:
            table = arrow_json.read_json(pa.BufferReader(block), parse_options=options)
            table.validate(full=True)
        except pa.ArrowException:
            return None
        records = table.to_struct_array().combine_chunks()
        cells = [pc.struct_field(records, list(path)).cast(pa.string()).fill_null("") for path in self._paths]
        return cells if len(table) == count else None

    def read(self, block: bytes, first: int) -> int:
        """Adds a block whose first line has the number `first`, and returns its number of lines."""
        count = block.count(b"\n")
        lines = np.arange(first, first + count)
        if cells := self._by_arrow(block, count):
            self._builder.add(lines, cells)
            return count
        try:
            records = self._decoder.decode_lines(block)
        except (ValueError, RecursionError):
            records = []
        if len(records) != count:
            by_line = _records_by_line(self._builder, self._decoder, block, first)
            lines = np.array(list(by_line), np.int64)
            records = list(by_line.values())
        if records:
            self._builder.add(lines, [_texts(records, path) for path in self._paths])
        return count
