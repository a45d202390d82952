"""The part of a trace that `bench` and `simulate` play."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tokenplan.commands.flags.shared import duration_s
from tokenplan.scenarios.errors import InputError
from tokenplan.scenarios.files.settings import Document
from tokenplan.scenarios.prefixes.reading import read_timed
from tokenplan.scenarios.prefixes.shared_log import SharedLog
from tokenplan.scenarios.tables.cells import Floats
from tokenplan.scenarios.tables.table_file import TableFile
from tokenplan.scenarios.traces.trace import Lengths


@dataclass(frozen=True, eq=False)
class PlayedTrace:
    arrivals_s: Floats  # of every request, as logged
    lengths: Lengths  # a length of 0 has become 1
    shared: SharedLog | None  # the same requests, if the trace has block ids or sessions


def _table_file(trace: Path) -> TableFile:
    """A YAML file says how to read the trace: it is that block, or a study whose workload has one."""
    if trace.suffix.lower() not in (".yaml", ".yml"):
        return TableFile(file=trace)
    document = Document(trace)
    workload = document.data.get("workload")
    if not isinstance(workload, dict):
        return document.parse(TableFile)
    if "trace" not in workload:
        raise document.error(("workload",), "names no trace; add a trace key, or give the trace file itself")
    return document.parse(TableFile, ("workload", "trace"))


def trace_part(
    trace: Path, speed: float | None, requests: int | None, duration: str | None, notes: list[str]
) -> PlayedTrace:
    """Returns the first `requests`, or those within the first `duration`.

    What the user should know of the file is added to `notes`.
    """
    if speed is None:
        speed = 1
    if not 1e-3 <= speed <= 1e6:
        raise InputError("--speed: must be from 0.001 to 1,000,000; 2 plays the trace twice as fast")
    traced = read_timed(_table_file(trace), notes)
    assert traced.starts_s is not None
    starts_s = traced.starts_s / speed
    count = len(starts_s)
    if duration is not None:
        count = int(np.searchsorted(starts_s, duration_s("--duration", duration)))
    if requests:
        count = min(count, requests)
    played = traced.lengths[:count]
    lengths = Lengths(np.maximum(played.input_tokens, 1), np.maximum(played.output_tokens, 1))
    shared = traced.shared[:count].faster(speed).scaled(1) if traced.shared else None
    return PlayedTrace(starts_s[:count], lengths, shared)
