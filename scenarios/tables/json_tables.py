"""JSON Lines of any size, and JSON documents that hold a table. A nested key is a column, like usage.prompt_tokens."""

import json
import re
from collections.abc import Iterator
from itertools import chain, zip_longest
from typing import Any

import msgspec

from tokenplan.scenarios.errors import InputError
from tokenplan.scenarios.files.text import joined
from tokenplan.scenarios.tables.builder import MAX_COLUMNS, Builder
from tokenplan.scenarios.tables.json_lines import Keys, LineReader, as_object

MAX_DEPTH = 6  # of the keys that are looked at
_SAMPLE = 2000  # records, whose keys are the header
_MOST_POINTS = 20_000_000  # times by series
_STARTS_AS_JSON = re.compile(rb'\s*(?:(?:#|//)[^\n]*\n\s*)*(?:\{\s*["}\'/]|\[\s*[\[\]{/])').match
_BETWEEN = re.compile(r"(?:\s|(?:#|//)[^\n]*)*+")


def _is_lines(block: bytes) -> bool:
    lines = [line for line in block.split(b"\n", 20)[:20] if line.strip() and not line.startswith((b"#", b"//"))]
    is_document = len(lines) < 2 or lines[0].strip() == b"{" or lines[0].lstrip().startswith(b"[")
    return (
        not is_document
        and not lines[0].rstrip().endswith(b"[")
        and 2 * sum(map(bool, map(as_object, lines))) >= len(lines)
    )


def is_json(block: bytes) -> bool:
    return bool(_STARTS_AS_JSON(block[: 2**16])) or _is_lines(block)


def _leaves(record: dict[str, Any], at: Keys = ()) -> Iterator[Keys]:
    for key, value in record.items():
        if isinstance(value, dict) and len(at) < MAX_DEPTH:
            yield from _leaves(value, (*at, key))
        elif not re.search('["\\\\\0-\x1f\ud800-\udfff]', key):  # which msgspec cannot take as a name
            yield (*at, key)


def _read_lines(builder: Builder, first: bytes, rest: Iterator[bytes]) -> None:
    lines = first.split(b"\n")
    sample = list(filter(None, map(as_object, lines[:_SAMPLE] + lines[_SAMPLE :: len(lines) // _SAMPLE + 1])))
    paths = list(dict.fromkeys(path for record in sample for path in _leaves(record)))
    parents = {path[:depth] for path in paths for depth in range(1, len(path))}
    paths = sorted((path for path in paths if path not in parents), key=len)[:MAX_COLUMNS]
    builder.find_header([(1, [".".join(path) for path in paths])])
    reader, line = LineReader(builder, [paths[at] for at in builder.places.values()], sample), 1
    for block in chain([first], rest):
        builder.check_rows(line)
        line += reader.read(block, line)


def _all_are(kind: type, values: Any) -> bool:
    return isinstance(values, list) and bool(values) and all(isinstance(value, kind) for value in values)


def _side_by_side(builder: Builder, series: list[tuple[str, Any]]) -> list[dict[str, Any]]:
    """A record for each time, with a column for each series of (time, value) pairs."""
    rows: dict[Any, dict[str, Any]] = {}
    for name, points in series:
        for moment, value in points:
            rows.setdefault(moment, {"time": moment})[name] = value
    if len(rows) * len(series) > _MOST_POINTS:
        raise InputError(f"{builder.path}: beyond the limit of {_MOST_POINTS:,} points; add the series up in the query")
    records = list(rows.values())
    return [dict.fromkeys(["time", *(name for name, _ in series)]) | record for record in records[:1]] + records[1:]


def _series_name(labels: dict[str, str]) -> str:
    others = ",".join(f"{key}={value}" for key, value in labels.items() if key != "__name__")
    return re.sub(r'["\\]', "", labels.get("__name__", "") + (f"{{{others}}}" if others else "")) or "value"


def _records(builder: Builder, value: Any, depth: int = 0) -> list[Any]:
    """The table in a document: its longest list of records, or its columns."""
    if _all_are(list, value):
        return [dict(zip(map(str, value[0]), row, strict=False)) for row in value[1:]]
    if isinstance(value, list) and any(isinstance(item, dict) for item in value):
        if _all_are(dict, value) and all({"metric", "values"} <= one.keys() for one in value):
            builder.origin = "Prometheus"
            return _side_by_side(builder, [(_series_name(one["metric"]), one["values"]) for one in value])
        if _all_are(dict, value) and all({"Label", "Timestamps", "Values"} <= one.keys() for one in value):
            pairs = [(str(one["Label"]), zip(one["Timestamps"], one["Values"], strict=True)) for one in value]
            return _side_by_side(builder, pairs)
        return value
    if not isinstance(value, dict) or depth > MAX_DEPTH:
        return []
    if value.get("resultType") in ("vector", "scalar") or value.get("result") == []:
        raise InputError(f"{builder.path}: holds no range of Prometheus values; save the answer of query_range")
    if _all_are(str, value.get("columns")) and _all_are(list, value.get("data")):
        return _records(builder, [value["columns"], *value["data"]])
    columns = {key: item for key, item in value.items() if isinstance(item, list) and not _all_are(dict, item)}
    if len(value) > 1 and all(isinstance(item, dict) and "0" in item for item in value.values()):
        columns = {key: list(item.values()) for key, item in value.items()}
    if len(columns) == len(value) > 1:
        return [dict(zip(columns, row, strict=True)) for row in zip_longest(*columns.values())]
    return max((_records(builder, item, depth + 1) for item in value.values()), key=len, default=[])


def _documents(builder: Builder, text: str) -> list[Any]:
    """jq prints one after another."""
    documents, at, decode = [], 0, json.JSONDecoder().raw_decode
    try:
        while (between := _BETWEEN.match(text, at)) and between.end() < len(text):
            document, at = decode(text, between.end())
            documents.append(document)
    except json.JSONDecodeError as error:
        raise InputError(f"{builder.path}:{error.lineno}: not valid JSON: {error.msg}") from None
    return documents


def read_json(builder: Builder, first: bytes, rest: Iterator[bytes]) -> None:
    builder.origin = "JSON"
    if _is_lines(first):
        return _read_lines(builder, first, rest)
    text = joined(builder.path, chain([first], rest), "one JSON document; save it as JSON Lines").decode()
    builder.unit = "record"
    try:
        documents = _documents(builder, text)
        records = (_records(builder, documents[0]) if len(documents) == 1 else []) or documents
        if records is documents and len(records) == 1 and isinstance(lone := records[0], dict):
            # The blocks of a lone object are a report's sections, and no columns.
            records = [{key: value for key, value in lone.items() if not isinstance(value, dict)}]
        lines = msgspec.json.Encoder().encode_lines(records)
    except RecursionError:
        raise InputError(f"{builder.path}: nested too deeply to be a table") from None
    except (TypeError, ValueError, AttributeError):
        raise InputError(f"{builder.path}: its values are not laid out as a table or as series over time") from None
    return _read_lines(builder, lines, iter(()))
