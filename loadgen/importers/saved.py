"""The file that `tokenplan import -o` writes: converted results, and nothing else of their sources."""

from collections.abc import Sequence
from dataclasses import astuple
from typing import Literal

import msgspec
import numpy as np

from tokenplan.loadgen.importers.fields import Fields, Unreadable, statistic
from tokenplan.loadgen.importers.result import Result
from tokenplan.scenarios.sla import METRICS

TOOL = "tokenplan import"
FORMAT = 1


class _Saved(msgspec.Struct):
    format: int
    kind: Literal["tokenplan import"]
    results: list[Result]


def encode(results: Sequence[Result]) -> bytes:
    saved = _Saved(FORMAT, "tokenplan import", list(results))
    return msgspec.json.encode(saved, enc_hook=np.ndarray.tolist) + b"\n"


def matches(first: Fields) -> bool:
    return first.text("kind") == TOOL


def _is_latency_name(name: str) -> bool:
    metric, _, which = name.partition("_")
    return metric in METRICS and statistic(which) == which


def _is_whole(result: Result) -> bool:
    """Returns whether its timings are flat columns of one length, and its latencies have names of ours."""
    if result.timings:
        shapes = {column.shape for column in astuple(result.timings)}
        if len(shapes) != 1 or len(shapes.pop()) != 1:
            return False
    return all(map(_is_latency_name, result.latencies_ms))


def read(entries: list[Fields]) -> list[Result]:
    version = entries[0].count("format") or 0
    if version > FORMAT:
        raise Unreadable(f"this tokenplan reads format {FORMAT}, not {version}; upgrade tokenplan")
    saved = msgspec.convert(entries[0].data, _Saved, dec_hook=lambda _, values: np.array(values, np.float64))
    if not all(map(_is_whole, saved.results)):
        raise Unreadable("it was changed since; import its sources again")
    return saved.results
