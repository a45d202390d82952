"""One file's results, in whichever format its content shows."""

import csv
import gzip
import io
import json
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Protocol

from msgspec.structs import replace

from tokenplan.loadgen.importers import saved, tables
from tokenplan.loadgen.importers.fields import Fields, Unreadable
from tokenplan.loadgen.importers.result import Result
from tokenplan.loadgen.importers.sheets import MAX_SHEET_BYTES, is_sheet, sheet_rows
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
_OPENING = 10_000  # characters, which are enough to show a file's format
_GZIP_MAGIC = b"\x1f\x8b"
_PACKED_TABLES = (b"PAR1", b"PK\x03\x04")
_SPACE = re.compile(r"(?:[\s\ufeff]|(?://|#|```).*+)*+")  # with the comments and fences of a pasted file
_OPENS_JSON = re.compile(_SPACE.pattern + r"[\[{]")
_SHARED_REPORT = re.compile(r"(?m)^\s+request_performance:")  # the YAML that inference-perf writes for llm-d
_FILTER_KEYS = (*LABELS, "devices", "concurrency", "rate", "input_tokens", "output_tokens")


class Tool(Protocol):
    """A module that reads one tool's JSON."""

    TOOL: str

    def matches(self, first: Fields) -> bool: ...

    def read(self, entries: list[Fields]) -> list[Result]: ...


# vLLM is last, since the two before it write its keys too.
_TOOLS: tuple[Tool, ...] = (
    saved, guidellm, aiperf, genai_perf, inference_perf, genai_bench, llmperf, sglang, inferencex, vllm,
)  # fmt: skip


def _content(path: Path) -> bytes:
    data = read_bytes(path, MAX_FILE_MB)
    if not data.startswith(_GZIP_MAGIC):
        return data
    try:
        data = gzip.GzipFile(fileobj=io.BytesIO(data)).read(MAX_FILE_MB * 2**20 + 1)
    except (EOFError, OSError, zlib.error):
        raise InputError(f"{path}: the gzip file is damaged or cut short; copy it again") from None
    if len(data) > MAX_FILE_MB * 2**20:
        raise InputError(f"{path}: unpacks to more than the limit of {MAX_FILE_MB} MB")
    return data


def _after_space(text: str, at: int) -> int:
    space = _SPACE.match(text, at)
    assert space  # it may be empty
    return space.end()


def _entries(path: Path, text: str) -> list[Fields]:
    """Returns the objects of one JSON document, of a list, or of one document after another."""
    decoder = json.JSONDecoder()  # Python's own takes the NaN that tools write
    values = []
    at = _after_space(text, 0)
    try:
        while at < len(text):
            value, end = decoder.raw_decode(text, at)
            values += value if isinstance(value, list) else [value]
            at = _after_space(text, end)
    except json.JSONDecodeError as error:
        raise InputError(f"{path}:{error.lineno}: not valid JSON, or cut short: {error.msg}") from None
    except (RecursionError, ValueError):
        raise InputError(f"{path}: nested too deeply, or holds too long a number, to be a tool's results") from None
    return [Fields(value) for value in values if isinstance(value, dict)]


@contextmanager
def _reading(path: Path, tool_name: str = "a tool") -> Iterator[None]:
    """Turns a reader's failure into an InputError that names the file and the tool."""
    try:
        yield
    except Unreadable as error:
        raise InputError(f"{path}: looks like the results of {tool_name}, but {error}") from None
    except (ValueError, TypeError, StopIteration, csv.Error):
        raise InputError(
            f"{path}: looks like the results of {tool_name}, but is damaged or laid out otherwise"
        ) from None


def _with_metadata(path: Path, results: list[Result]) -> list[Result]:
    """Adds the origin that genai-bench keeps in a file beside its results."""
    beside = path.with_name(genai_bench.METADATA)
    if not beside.is_file():
        return results
    metadata = _entries(beside, decode_text(beside, _content(beside)))
    if not metadata:
        return results
    return [replace(result, origin=genai_bench.origin_in(metadata[0])) for result in results]


def _from_entries(path: Path, text: str, entries: list[Fields]) -> list[Result] | None:
    if not entries:
        return None
    with _reading(path):
        tool = next((tool for tool in _TOOLS if tool.matches(entries[0])), None)
    if tool is None:
        if len(entries) == 1 and text.rstrip().endswith("}"):  # one object is settings or notes, and no table
            raise tables.NoResults(f"{path}: {tables.UNKNOWN_KIND}")
        return None
    with _reading(path, tool.TOOL):
        if odd := [number for number, entry in enumerate(entries, 1) if not tool.matches(entry)]:
            raise Unreadable(f"entry {odd[0]:,} is of another kind")
        results = tool.read(entries)
        if not results:
            raise Unreadable("it holds no run")
    return _with_metadata(path, results) if tool is genai_bench else results


def _from_tool(path: Path, text: str) -> list[Result] | None:
    """Returns None if the text is no tool's own file, so that it may be a table."""
    if _OPENS_JSON.match(text):
        return _from_entries(path, text, _entries(path, text))
    if mlperf.TITLE in text:
        with _reading(path, mlperf.TOOL):
            return mlperf.read(text)
    if _SHARED_REPORT.search(text[:_OPENING]):
        with _reading(path):
            report = Fields(Document(path).data)
        return _from_entries(path, text, [report])
    if len(text) < MAX_SHEET_BYTES and is_sheet(text[:_OPENING]):
        with _reading(path):
            rows = sheet_rows(text)
            return guidellm.read_sheet(rows) or aiperf.read_sheet(rows) or None
    return None


def _states(result: Result, key: str, value: str) -> bool:
    holder = result.origin if hasattr(result.origin, key) else result
    return tables.is_same(str(getattr(holder, key)), value)


def _as_asked(path: Path, results: list[Result], layout: ResultColumns) -> list[Result]:
    """A tool's file has no columns, so its results are chosen by their origin, load and lengths."""
    for key, value in layout.where.items():
        if key not in _FILTER_KEYS:
            known = f"{', '.join(_FILTER_KEYS[:-1])} or {_FILTER_KEYS[-1]}"
            raise InputError(f'{path}: a tool\'s results cannot be chosen by "{key}", only by {known}')
        results = [result for result in results if _states(result, key, value)]
    return [
        replace(
            result,
            input_tokens=result.input_tokens or layout.input_tokens,
            output_tokens=result.output_tokens or layout.output_tokens,
        )
        for result in results
    ]


def read_file(path: Path, layout: ResultColumns) -> list[Result]:
    data = _content(path)
    try:
        text = None if data.startswith(_PACKED_TABLES) else decode_text(path, data)
    except InputError as error:
        raise tables.NoResults(str(error)) from None
    if text is not None and not layout.columns:
        results = _from_tool(path, text)
        if results is not None:
            return _as_asked(path, results, layout)
    del data, text  # they may be large, and the table is read from the file
    return tables.read(path, layout)
