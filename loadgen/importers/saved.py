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
    return msgspec.json.encode(_Saved(FORMAT, "tokenplan import", list(results)), enc_hook=np.ndarray.tolist) + b"\n"


def matches(first: Fields) -> bool:
    return first.text("kind") == TOOL


def _is_whole(result: Result) -> bool:
    names = (name.partition("_") for name in result.latencies_ms)
    shapes = {column.shape for column in astuple(result.timings)} if result.timings else {(0,)}
    return [len(shape) for shape in shapes] == [1] and all(m in METRICS and statistic(s) == s for m, _, s in names)


def read(entries: list[Fields]) -> list[Result]:
    if (found := entries[0].count("format") or 0) > FORMAT:
        raise Unreadable(f"this tokenplan reads format {FORMAT}, not {found}; upgrade tokenplan")
    results = msgspec.convert(entries[0].data, _Saved, dec_hook=lambda _, values: np.array(values, np.float64)).results
    if not all(map(_is_whole, results)):
        raise Unreadable("it was changed since; import its sources again")
    return results
