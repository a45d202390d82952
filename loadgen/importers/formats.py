"""One file's results, in whichever format its content shows."""

import csv
import gzip
import io
import json
import re
import zlib
from pathlib import Path
from typing import Any, Protocol

from msgspec.structs import replace

from tokenplan.loadgen.importers import saved, tables
from tokenplan.loadgen.importers.fields import Fields, Unreadable
from tokenplan.loadgen.importers.result import Result
from tokenplan.loadgen.importers.tools import (
    aiperf,
    genai_bench,
    genai_perf,
    guidellm,
    inference_perf,
    inferencex,
    llmperf,
    mlperf,
    sglang,
    vllm,
)
from tokenplan.scenarios.errors import InputError
from tokenplan.scenarios.files.settings import Document
from tokenplan.scenarios.files.text import decode_text, read_bytes
from tokenplan.scenarios.study.result_files import LABELS, ResultColumns

MAX_FILE_MB = 500
_MAX_SHEET_MB = 20
_PACKED_TABLES = (b"PAR1", b"PK\x03\x04")
_SPACE = re.compile(r"(?:[\s\ufeff]|(?://|#|```).*+)*+")  # with the comments and fences of a pasted file
_OPENS_JSON = re.compile(_SPACE.pattern + r"[\[{]")
_GROUPED = {
    ".": re.compile(r"-?[1-9]\d{0,2}(?:[, '\u202f]\d{3})+(?:\.\d+)?"),
    ",": re.compile(r"-?(?:\d+|[1-9]\d{0,2}(?:[. '\u202f]\d{3})+)(?:,\d+)?(?:[eE][-+]?\d+)?"),
}
_COMMA_DECIMAL = re.compile(r"-?[\d. ]+,(?:\d{1,2}|\d{4,})")


class Tool(Protocol):
    TOOL: str

    def matches(self, first: Fields) -> bool: ...

    def read(self, entries: list[Fields]) -> list[Result]: ...


# vLLM is last, since the two before it write its keys too.
_TOOLS: tuple[Tool, ...] = (
    saved, guidellm, aiperf, genai_perf, inference_perf, genai_bench, llmperf, sglang, inferencex, vllm,
)  # fmt: skip


def _content(path: Path) -> bytes:
    if not (data := read_bytes(path, MAX_FILE_MB)).startswith(b"\x1f\x8b"):
        return data
    try:
        data = gzip.GzipFile(fileobj=io.BytesIO(data)).read(MAX_FILE_MB * 2**20 + 1)
    except (EOFError, OSError, zlib.error):
        raise InputError(f"{path}: the gzip file is damaged or cut short; copy it again") from None
    if len(data) > MAX_FILE_MB * 2**20:
        raise InputError(f"{path}: unpacks to more than the limit of {MAX_FILE_MB} MB")
    return data


def _entries(path: Path, text: str) -> list[Fields]:
    """Of one document, a list, or one document after another. Python's decoder takes the NaN that tools write."""
    decoder, values, at = json.JSONDecoder(), [], 0
    try:
        while (space := _SPACE.match(text, at)) and space.end() < len(text):
            value, at = decoder.raw_decode(text, space.end())
            values += value if isinstance(value, list) else [value]
    except json.JSONDecodeError as error:
        raise InputError(f"{path}:{error.lineno}: not valid JSON, or cut short: {error.msg}") from None
    except (RecursionError, ValueError):
        raise InputError(f"{path}: nested too deeply, or holds too long a number, to be a tool's results") from None
    return [Fields(value) for value in values if isinstance(value, dict)]


def _sheet(text: str) -> list[list[str]]:
    """A tool's own CSV, which has several header rows or several blocks, with its numbers made plain."""
    header = next(line for line in text.split("\n") if _is_sheet(line))
    csv.field_size_limit(max(csv.field_size_limit(), _MAX_SHEET_MB * 2**20))
    delimiter = max(",;\t|", key=lambda mark: len(next(csv.reader([header], delimiter=mark))))
    read = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    rows = [[cell.replace("\xa0", " ").strip() for cell in row] for row in read if any(map(str.strip, row))]
    mark = "," if any(_COMMA_DECIMAL.fullmatch(cell) for row in rows for cell in row) else "."

    def plain(cell: str) -> str:
        return re.sub(rf"[^\deE+{mark}-]", "", cell).replace(",", ".") if _GROUPED[mark].fullmatch(cell) else cell

    return [list(map(plain, row)) for row in rows if not row[0].startswith("#")]


def _is_sheet(text: str) -> bool:
    return bool(re.search(r"(?im)^\W*metric\W+(avg|value)\b|successful.requests\W|^\W*run.info\W", text))


def _from_tool(path: Path, text: str) -> list[Result] | None:
    name, entries = "a tool", []
    try:
        if _OPENS_JSON.match(text):
            entries = _entries(path, text)
        elif mlperf.TITLE in text:
            name = mlperf.TOOL
            return mlperf.read(text)
        elif re.search(r"(?m)^\s+request_performance:", text[:10_000]):
            entries = [Fields(Document(path).data)]
        elif len(text) < _MAX_SHEET_MB * 2**20 and _is_sheet(text[:10_000]):
            rows = _sheet(text)
            return guidellm.read_sheet(rows) or aiperf.read_sheet(rows) or None
        if not (tool := next((tool for tool in _TOOLS if entries and tool.matches(entries[0])), None)):
            if len(entries) == 1 and text.rstrip().endswith("}"):  # one object is settings or notes, and no table
                raise tables.NoResults(f"{path}: {tables.UNKNOWN_KIND}")
            return None
        name = tool.TOOL
        if odd := [number for number, entry in enumerate(entries, 1) if not tool.matches(entry)]:
            raise Unreadable(f"entry {odd[0]:,} is of another kind")
        if not (results := tool.read(entries)):
            raise Unreadable("it holds no run")
    except Unreadable as error:
        raise InputError(f"{path}: looks like the results of {name}, but {error}") from None
    except (ValueError, TypeError, StopIteration, csv.Error):
        raise InputError(f"{path}: looks like the results of {name}, but is damaged or laid out otherwise") from None
    if tool is genai_bench and (beside := path.with_name(genai_bench.METADATA)).is_file():
        metadata = _entries(beside, decode_text(beside, _content(beside)))
        return [replace(one, origin=genai_bench.origin_in(metadata[0])) if metadata else one for one in results]
    return results


def _as_asked(path: Path, results: list[Result], layout: ResultColumns) -> list[Result]:
    """A tool's file has no columns, so its results are chosen by their origin, load and lengths."""
    for key, value in layout.where.items():
        if key not in (*LABELS, "devices", "concurrency", "rate", "input_tokens", "output_tokens"):
            known = f"{', '.join(LABELS)}, devices, concurrency, rate, input_tokens or output_tokens"
            raise InputError(f'{path}: a tool\'s results cannot be chosen by "{key}", only by {known}')
        each: list[Any] = [getattr(one.origin if hasattr(one.origin, key) else one, key) for one in results]
        results = [one for one, own in zip(results, each, strict=True) if tables.is_same(str(own), value)]
    return [
        replace(
            one,
            input_tokens=one.input_tokens or layout.input_tokens,
            output_tokens=one.output_tokens or layout.output_tokens,
        )
        for one in results
    ]


def read_file(path: Path, layout: ResultColumns) -> list[Result]:
    data = _content(path)
    try:
        text = None if data.startswith(_PACKED_TABLES) else decode_text(path, data)
    except InputError as error:
        raise tables.NoResults(str(error)) from None
    if text is not None and not layout.columns and (results := _from_tool(path, text)) is not None:
        return _as_asked(path, results, layout)
    del data, text
    return tables.read(path, layout)
