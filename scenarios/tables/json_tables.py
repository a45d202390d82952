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
_HAS_BUCKETS = re.compile(rb'"object"\s*:\s*"bucket"|"results?"\s*:\s*\[\s*\{[^\]]{0,2000}"num_model_requests"').search
_BETWEEN = re.compile(r"(?:\s|(?:#|//)[^\n]*)*+")


def _is_lines(block: bytes) -> bool:
    """Whether at least half of the first lines are each an object, and they do not open one document."""
    lines = [line for line in block.split(b"\n", 20)[:20] if line.strip() and not line.startswith((b"#", b"//"))]
    if len(lines) < 2:
        return False
    first = lines[0].strip()
    if first == b"{" or first.startswith(b"[") or first.endswith(b"["):
        return False
    objects = [line for line in lines if as_object(line)]
    return 2 * len(objects) >= len(lines)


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
    spread_out = lines[_SAMPLE :: len(lines) // _SAMPLE + 1]
    sample = [record for record in map(as_object, lines[:_SAMPLE] + spread_out) if record]
    paths = list(dict.fromkeys(path for record in sample for path in _leaves(record)))
    parents = {path[:depth] for path in paths for depth in range(1, len(path))}
    paths = sorted((path for path in paths if path not in parents), key=len)[:MAX_COLUMNS]
    builder.find_header([(1, [".".join(path) for path in paths])])
    reader = LineReader(builder, [paths[at] for at in builder.places.values()], sample)
    line = 1
    for block in chain([first], rest):
        builder.check_rows(line)
        line += reader.read(block, line)


def _all_are(kind: type, values: Any) -> bool:
    return isinstance(values, list) and bool(values) and all(isinstance(value, kind) for value in values)


def _side_by_side(builder: Builder, series: list[tuple[str, Any]]) -> list[dict[str, Any]]:
    """Returns a record for each time, with a column for each series of (time, value) pairs."""
    rows: dict[Any, dict[str, Any]] = {}
    for name, points in series:
        for moment, value in points:
            rows.setdefault(moment, {"time": moment})[name] = value
    if len(rows) * len(series) > _MOST_POINTS:
        raise InputError(f"{builder.path}: beyond the limit of {_MOST_POINTS:,} points; add the series up in the query")
    records = list(rows.values())
    if records:  # the header comes from a sample, so the first record names every series
        records[0] = dict.fromkeys(["time", *(name for name, _ in series)]) | records[0]
    return records


def _series_name(labels: dict[str, str]) -> str:
    """Returns the name as Prometheus writes it, without the quotes."""
    name = labels.get("__name__", "")
    others = ",".join(f"{key}={value}" for key, value in labels.items() if key != "__name__")
    if others:
        name += "{" + others + "}"
    return re.sub(r'["\\]', "", name) or "value"


def _all_have(keys: set[str], items: list[Any]) -> bool:
    return all(isinstance(item, dict) and keys <= item.keys() for item in items)


def _records_of_list(builder: Builder, items: list[Any]) -> list[Any]:
    if _all_are(list, items):  # a header and its rows
        return [dict(zip(map(str, items[0]), row, strict=False)) for row in items[1:]]
    if not any(isinstance(item, dict) for item in items):
        return []
    if _all_have({"metric", "values"}, items):
        builder.origin = "Prometheus"
        return _side_by_side(builder, [(_series_name(item["metric"]), item["values"]) for item in items])
    if _all_have({"Label", "Timestamps", "Values"}, items):  # CloudWatch
        series = [(str(item["Label"]), zip(item["Timestamps"], item["Values"], strict=True)) for item in items]
        return _side_by_side(builder, series)
    return items


def _as_columns(block: dict[str, Any]) -> dict[str, list[Any]] | None:
    """Returns the columns of an object that holds nothing else: each a list, or an object by row number."""
    if len(block) < 2:
        return None
    if all(isinstance(item, dict) and "0" in item for item in block.values()):
        return {key: list(item.values()) for key, item in block.items()}
    if all(isinstance(item, list) and not _all_are(dict, item) for item in block.values()):
        return block
    return None


def _records(builder: Builder, value: Any, depth: int = 0) -> list[Any]:
    """Returns the table in a document: its longest list of records, or its columns."""
    if isinstance(value, list):
        return _records_of_list(builder, value)
    if not isinstance(value, dict) or depth > MAX_DEPTH:
        return []
    if value.get("resultType") in ("vector", "scalar") or value.get("result") == []:
        raise InputError(f"{builder.path}: holds no range of Prometheus values; save the answer of query_range")
    if _all_are(str, value.get("columns")) and _all_are(list, value.get("data")):
        return _records_of_list(builder, [value["columns"], *value["data"]])
    if columns := _as_columns(value):
        return [dict(zip(columns, row, strict=True)) for row in zip_longest(*columns.values())]
    return max((_records(builder, item, depth + 1) for item in value.values()), key=len, default=[])


def _past_comments(text: str, at: int) -> int:
    between = _BETWEEN.match(text, at)
    return between.end() if between else at


def _documents(builder: Builder, text: str) -> list[Any]:
    """Returns every JSON value in the text, since jq prints one after another."""
    decoder = json.JSONDecoder()
    documents = []
    at = _past_comments(text, 0)
    while at < len(text):
        try:
            document, end = decoder.raw_decode(text, at)
        except json.JSONDecodeError as error:
            raise InputError(f"{builder.path}:{error.lineno}: not valid JSON: {error.msg}") from None
        documents.append(document)
        at = _past_comments(text, end)
    return documents


def _records_of_buckets(builder: Builder, documents: list[Any]) -> list[Any]:
    """Returns a record for each result in the pages of OpenAI's usage report. Pages that overlap count once."""
    pages = [page for document in documents for page in (document if isinstance(document, list) else [document])]
    if all(page.get("has_more") for page in pages):
        builder.notes.append(f"{builder.path.name} says has_more, so it is a part of the report; add its next pages.")
    buckets = {json.dumps(bucket): bucket for page in pages for bucket in page.get("data", [page])}
    records = []
    for bucket in buckets.values():
        empty = {"start_time": bucket.get("start_time"), "end_time": bucket.get("end_time"), "num_model_requests": 0}
        results = bucket.get("results") or bucket.get("result") or [{}]
        records += [empty | result for result in results]
    return records


def _records_of_documents(builder: Builder, documents: list[Any]) -> list[Any]:
    if len(documents) != 1:
        return documents
    [document] = documents
    if records := _records(builder, document):
        return records
    if isinstance(document, dict):
        # The blocks of a lone object are a report's sections, and no columns.
        return [{key: value for key, value in document.items() if not isinstance(value, dict)}]
    return documents


def read_json(builder: Builder, first: bytes, rest: Iterator[bytes]) -> None:
    builder.origin = "JSON"
    has_buckets = _HAS_BUCKETS(first[: 2**16])
    if _is_lines(first) and not has_buckets:
        _read_lines(builder, first, rest)
        return
    text = joined(builder.path, chain([first], rest), "one JSON document; save it as JSON Lines").decode()
    builder.unit = "record"
    try:
        records_of = _records_of_buckets if has_buckets else _records_of_documents
        records = records_of(builder, _documents(builder, text))
        lines = msgspec.json.Encoder().encode_lines(records)
    except RecursionError:
        raise InputError(f"{builder.path}: nested too deeply to be a table") from None
    except (TypeError, ValueError, AttributeError):
        raise InputError(f"{builder.path}: its values are not laid out as a table or as series over time") from None
    _read_lines(builder, lines, iter(()))
