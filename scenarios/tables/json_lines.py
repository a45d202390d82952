"""A block of JSON Lines as columns of text. Arrow takes one whose values keep their types, and msgspec any other."""

import json
from collections.abc import Sequence
from functools import reduce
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
    try:
        value = json.loads(line.strip().removesuffix(b",")) if line.lstrip().startswith(b"{") else None
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None


def _struct(paths: Sequence[Keys]) -> Any:
    """A type that decodes these keys and passes over all others."""
    keys, fields = list(dict.fromkeys(path[0] for path in paths)), list[tuple[str, Any, Any]]()
    for key in keys:
        inner = [path[1:] for path in paths if path[0] == key and path[1:]]
        fields.append((_field(key), _struct(inner) | None, None) if inner else (_field(key), msgspec.Raw, _NULL))
    return msgspec.defstruct("Record", fields, rename={_field(key): key for key in keys}, gc=False)


def _field(key: str) -> str:
    return "k" + key.encode().hex()


def _texts(records: list[Any], path: Keys) -> pa.Array:
    names = list(map(_field, path))
    try:
        raws = list(map(attrgetter(".".join(names)), records))
    except AttributeError:  # some record lacks an object on the way
        raws = [reduce(lambda outer, name: getattr(outer, name, _NULL), names, record) for record in records]
    if b"\\" in (raw := b"\n".join(raws)):
        values = (json.loads(text) if text.startswith(b'"') else text.decode() for text in raw.split(b"\n"))
        texts = pa.array([value.encode(errors="replace") for value in values], pa.string())
    else:
        texts = pc.split_pattern(pa.array([raw], pa.string()), "\n").flatten()
        texts = pc.ascii_trim(texts, '"') if b'"' in raw else texts
    return pc.if_else(pc.equal(texts, "null"), "", texts) if b"null" in raw else texts


def _one_by_one(builder: Builder, decoder: msgspec.json.Decoder[Any], block: bytes, first: int) -> dict[int, Any]:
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


def _arrow_type(paths: Sequence[Keys], sample: list[Any]) -> pa.DataType | None:
    """None if the sample's values are of mixed types, or are lists."""
    if not paths[0]:
        kinds = set(map(type, sample)) - {type(None)}
        return _TYPES.get(float if kinds == {int, float} else kinds.pop() if len(kinds) == 1 else list)
    records = [record for record in sample if isinstance(record, dict)]
    fields = {
        key: _arrow_type([path[1:] for path in paths if path[0] == key], [record.get(key) for record in records])
        for key in dict.fromkeys(path[0] for path in paths)
    }
    return None if any(kind is None for kind in fields.values()) else pa.struct(fields)


class LineReader:
    def __init__(self, builder: Builder, paths: list[Keys], sample: list[dict[str, Any]]) -> None:
        self._builder, self._paths = builder, paths
        self._decoder = msgspec.json.Decoder(_struct(paths))
        self._type = _arrow_type(paths, sample)

    def _by_arrow(self, block: bytes, count: int) -> list[pa.Array] | None:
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
        """Returns its number of lines."""
        lines = np.arange(first, first + (count := block.count(b"\n")))
        if cells := self._by_arrow(block, count):
            self._builder.add(lines, cells)
            return count
        try:
            records = self._decoder.decode_lines(block)
        except (ValueError, RecursionError):
            records = []
        if len(records) != count:
            by_line = _one_by_one(self._builder, self._decoder, block, first)
            lines, records = np.array(list(by_line), np.int64), list(by_line.values())
        if records:
            self._builder.add(lines, [_texts(records, path) for path in self._paths])
        return count
