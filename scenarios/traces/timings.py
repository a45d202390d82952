"""The two plain tables that bring in measurements from anywhere: one row a request, or one row a load."""

import math
from dataclasses import dataclass, fields
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tokenplan.scenarios.errors import InputError
from tokenplan.scenarios.sla import METRICS, Metric
from tokenplan.scenarios.tables.cells import Floats, numbers
from tokenplan.scenarios.tables.reader import Table, read_table
from tokenplan.scenarios.traces.trace import LENGTHS, TIME, Lengths, lengths_in

MAX_POINTS = 2000
MAX_USERS = 16_384
NEITHER_TABLE = "expected a column named start_s (a request table), or concurrency or rate (a point table)"
TIMED: tuple[Metric, ...] = ("ttft", "tpot", "e2e")
_STATISTICS = ("mean", "p50", "p90", "p95", "p99")
_METRIC_NAMES = {"e2e": ("e2e", "e2el", "e2e_latency")}  # ours, vLLM's and SGLang's
_STATISTIC_NAMES = {"mean": ("mean", "avg"), "p50": ("median", "p50")}
MOST_MS = 1e9


def _latency_headers(metric: str, statistic: str) -> tuple[str, ...]:
    headers = []
    for name in _METRIC_NAMES.get(metric, (metric,)):
        if statistic == "mean":
            headers.append(f"{name}_ms")
        for word in _STATISTIC_NAMES.get(statistic, (statistic,)):
            headers += [f"{name}_{word}_ms", f"{word}_{name}_ms"]
    return tuple(headers)


LATENCIES = {
    f"{metric}_{statistic}": _latency_headers(metric, statistic) for metric in METRICS for statistic in _STATISTICS
}
_LOADS = {"concurrency": ("concurrency",), "rate": ("rate", "requests_per_s")}
OUTCOMES = ("ok", "failed", "unfinished")
OK, FAILED, UNFINISHED = range(3)

Mask = NDArray[np.bool_]


@dataclass(frozen=True, eq=False)
class RequestTable:
    """A run's requests in order of start, without the failed ones. A latency that is not known is NaN."""

    path: Path
    starts_s: Floats
    lengths: Lengths
    ttft_s: Floats
    e2e_s: Floats
    failed: int
    abandoned: int = 0  # unfinished, though later requests had time to end


@dataclass(frozen=True, eq=False)
class Timings:
    """Every request of a run, in order of start. What is not known is NaN."""

    starts_s: Floats
    input_tokens: Floats
    output_tokens: Floats
    ttft_s: Floats
    e2e_s: Floats
    outcomes: Floats  # places in OUTCOMES

    def __getitem__(self, rows: Mask | NDArray[np.int64]) -> "Timings":
        return Timings(*(getattr(self, column.name)[rows] for column in fields(self)))

    def each_s(self, metric: str) -> Floats:
        if metric != "tpot":
            return {"ttft": self.ttft_s, "e2e": self.e2e_s}[metric]
        steps = self.output_tokens - 1
        spans_s = self.e2e_s - self.ttft_s
        return np.where((steps > 0) & (spans_s > 0), spans_s / np.fmax(steps, 1), np.nan)

    def to_replay(self, path: Path) -> RequestTable | None:
        """Returns None unless it is known when each request started, and how long it was."""
        kept = self[self.outcomes != FAILED]
        if np.isnan([kept.starts_s, kept.input_tokens, kept.output_tokens]).any():
            return None
        # A request that began before this had longer than the slowest took, so the run's end did not cut it off.
        longest_s = np.fmax.reduce(kept.e2e_s, initial=0)
        cut_off_s = np.max(kept.starts_s - longest_s, where=kept.e2e_s > 0, initial=0)
        abandoned = int(((kept.outcomes == UNFINISHED) & (kept.starts_s < cut_off_s)).sum())
        lengths = Lengths(
            np.maximum(kept.input_tokens, 1).astype(np.int64), np.maximum(kept.output_tokens, 1).astype(np.int64)
        )
        failed = len(self.outcomes) - len(lengths)
        return RequestTable(path, kept.starts_s, lengths, kept.ttft_s, kept.e2e_s, failed, abandoned)


@dataclass(frozen=True)
class Point:
    input_tokens: int
    output_tokens: int
    concurrency: int | None
    rate: float | None
    latencies_s: dict[str, float]  # by names like ttft_mean
    requests: int | None = None  # to send, where the source says how many it did
    gap_cv: float = 1
    requests_per_s: float | None = None  # that were served, where the server and not the load decided it
    saturated: bool = False  # a queue grew throughout


@dataclass(frozen=True)
class PointTable:
    path: Path
    points: list[Point]


def texts(table: Table, column: str) -> list[str]:
    return table.texts(column) if column in table.cells else [""] * len(table.lines)


def amounts(
    table: Table, column: str, expected: str, most: float, *, whole: bool = False, ignore: Mask | None = None
) -> Floats:
    """Returns NaN where a cell is blank or to `ignore`, and throughout if the table lacks the column."""
    if column not in table.cells:
        return np.full(len(table.lines), np.nan)
    return numbers(table, column, expected, most=most, whole=whole, blanks=True, ignore=ignore)


def positive(
    table: Table, column: str, expected: str, most: float, *, whole: bool = False, ignore: Mask | None = None
) -> Floats:
    values = amounts(table, column, expected, most, whole=whole, ignore=ignore)
    if (values == 0).any():
        raise table.error(int((values == 0).argmax()), column, f"not {expected}; leave it blank if it is unknown")
    return values


def is_request_table(table: Table) -> bool:
    """A time does not settle it, since a point table may say when each point was measured."""
    has_load = any(column in table.cells for column in _LOADS)
    return "start_s" in table.cells and not (has_load and "timestamp" in table.headers["start_s"].lower())


def _points(table: Table) -> PointTable:
    if len(table.lines) > MAX_POINTS:
        raise InputError(f"{table.path}: has {len(table.lines):,} rows, and a point table takes {MAX_POINTS:,}")
    users = positive(table, "concurrency", f"a whole number from 1 to {MAX_USERS:,}", MAX_USERS, whole=True)
    rates = positive(table, "rate", "a number of requests a second above zero", 1e6)
    unclear = np.isnan(users) == np.isnan(rates)
    if unclear.any():
        raise InputError(f"{table.path}:{table.lines[int(unclear.argmax())]}: give either a concurrency or a rate")
    lengths = lengths_in(table)
    named = [name for name in LATENCIES if name in table.cells and name.startswith(TIMED)]
    latencies_s = {
        name: (positive(table, name, "a number of milliseconds above zero", MOST_MS) / 1000).tolist() for name in named
    }
    points = [
        Point(
            *lengths.pair(row),
            concurrency=None if math.isnan(users[row]) else int(users[row]),
            rate=None if math.isnan(rates[row]) else float(rates[row]),
            latencies_s={name: values[row] for name, values in latencies_s.items() if not math.isnan(values[row])},
        )
        for row in range(len(lengths))
    ]
    return PointTable(table.path, points)


def read_timings(path: Path) -> PointTable | None:
    """Returns the loads of a point table, for predicting, or None for a request table."""
    table = read_table(path, LENGTHS, TIME | _LOADS | LATENCIES)
    if is_request_table(table):
        return None
    if any(column in table.cells for column in _LOADS):
        return _points(table)
    raise InputError(f"{path}: {NEITHER_TABLE}")
