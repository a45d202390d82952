"""OpenAI's usage report: for each minute, hour or day, the requests and their tokens, by model, project or key.

Its rows of one time are parts of one bucket. A bucket with blank counts, or with no row, had no requests.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from tokenplan.scenarios.errors import InputError
from tokenplan.scenarios.tables.builder import plain_name
from tokenplan.scenarios.tables.cells import MAX_TOKENS, Floats, Mask, is_blank, read_moments
from tokenplan.scenarios.tables.decimals import read_numbers
from tokenplan.scenarios.tables.reader import Table
from tokenplan.scenarios.tables.table_file import TableFile

_COUNT = plain_name("num_model_requests")
_END = "bucket_end"
_DRAWN = 1000  # pairs of lengths that stand for the report
_TOKENS = ("input_tokens", "output_tokens")


def end_column(header: Sequence[str], places: Mapping[str, int]) -> dict[str, int]:
    """Returns the place of the buckets' ends, if the header is that of a usage report."""
    names = list(map(plain_name, header))
    if "count" in places and names[places["count"]] == _COUNT and "endtime" in names:
        return {_END: names.index("endtime")}
    return {}


def holds_buckets(table: Table, source: TableFile) -> bool:
    return _END in table.cells and source.values in (None, "count") and not source.columns.requests


def _is_quiet(table: Table) -> Mask:
    columns = [column for column in ("count", *_TOKENS) if column in table.cells]
    nothing = [is_blank(table, column) | np.isin(table.texts(column), ("0", "0.0")) for column in columns]
    return np.asarray(np.all(nothing, axis=0))


def totals_in(table: Table, source: TableFile, column: str) -> Floats:
    """Returns a column's counts. A blank is 0 only in a row that counts nothing."""
    values = read_numbers(table, column, most=1e15, whole=True, decimal=source.decimal)
    wrong = np.isnan(values) & ~_is_quiet(table)
    if wrong.any():
        raise table.error(int(wrong.argmax()), column, "not a whole number")
    return np.nan_to_num(values)


def _requests(table: Table, source: TableFile) -> Floats:
    requests = totals_in(table, source, "count")
    if not requests.any():
        raise InputError(f"{table.path}: no bucket holds a request")
    return requests


def _times_s(table: Table, source: TableFile, column: str) -> Floats:
    as_start = replace(table, cells={"start_s": table.cells[column]}, headers={"start_s": table.headers[column]})
    moments = read_moments(as_start, source)
    wrong = np.isnan(moments.seconds)
    if wrong.any():
        raise table.error(int(wrong.argmax()), column, f"not {moments.expected}")
    return moments.seconds


@dataclass(frozen=True, eq=False)
class Buckets:
    edges_s: Floats  # since 1970
    rates: Floats
    step_s: float


def buckets_in(table: Table, source: TableFile) -> Buckets:
    starts_s = _times_s(table, source, "start_s")
    ends_s = _times_s(table, source, _END)
    edges_s = np.unique([starts_s, ends_s])
    places = np.searchsorted(edges_s, starts_s)
    overlaps = np.searchsorted(edges_s, ends_s) != places + 1
    if overlaps.any():
        raise table.error(int(overlaps.argmax()), _END, "so its bucket is empty or overlaps another; keep one export")
    requests = np.bincount(places, _requests(table, source), len(edges_s) - 1)
    if missing := len(requests) - len(np.unique(places)):
        stretches = "1 stretch" if missing == 1 else f"{missing:,} stretches"
        table.doubts.append(f"{table.path.name} has no bucket for {stretches} of time, which is taken as no traffic.")
    return Buckets(edges_s, requests / np.diff(edges_s), float(np.quantile(ends_s - starts_s, 0.5, method="lower")))


def means_only(name: str) -> str:
    return (
        f"{name} gives mean lengths only. Real requests vary around them, so their P99 latencies are longer; "
        "state {median, p99} in the workload, or use a request log."
    )


def mean_lengths(table: Table, source: TableFile) -> list[NDArray[np.int64]]:
    """Returns the input and output tokens of evenly spaced requests, each with the means of its row."""
    requests = _requests(table, source)
    spots = (np.arange(_DRAWN) + 0.5) / _DRAWN * requests.sum()
    rows = np.searchsorted(np.cumsum(requests), spots)
    table.doubts.append(means_only(table.path.name))
    means = [totals_in(table, source, column)[rows] / requests[rows] for column in _TOKENS]
    return [np.rint(np.minimum(tokens, MAX_TOKENS)).astype(np.int64) for tokens in means]
