"""A request rate over time, from a file of rates or of requests."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from tokenplan.scenarios.errors import InputError
from tokenplan.scenarios.tables.cells import Floats, from_zero, read_moments
from tokenplan.scenarios.tables.reader import Table
from tokenplan.scenarios.tables.table_file import TableFile, setting
from tokenplan.scenarios.traces.buckets import buckets_in, holds_buckets, totals_in
from tokenplan.scenarios.traces.rates import meaning, read_values
from tokenplan.scenarios.traces.trace import LENGTHS, Log, holds_totals, log_in, open_traffic, skip_unread
from tokenplan.scenarios.units import DAY_S, write_duration

MIN_SPAN_S = 120
MAX_SPAN_DAYS = 92
MAX_POINTS = 2_000_000
# In a thinner slice of a trace, chance would pass for bursts.
LEAST_PER_BIN = 100
_GAP_ABOVE = 1.5  # steps
_SAME_STEP = 0.15
_LEAST_RUN = 4  # equal steps in a row, which are then no gaps
_MOST_RATE = 1e9


class TokenTotal(NamedTuple):
    sum: int
    mean: float  # of a request


@dataclass(frozen=True, eq=False)
class Series:
    edges_s: Floats
    rates: Floats
    step_s: float
    notes: tuple[str, ...] = ()
    first_s: float | None = None  # since 1970, if the file has dates
    mix: Floats | None = None  # beside each rate: the mean prompt and the mean answer, over those of the whole
    tokens: tuple[TokenTotal, TokenTotal] | None = None  # in and out, of a usage report


def binned(arrivals_s: Floats, step_s: float) -> tuple[Floats, Floats]:
    """Returns the edges of each slice, and its rate. A last partial slice joins its neighbour."""
    edges_s = np.append(np.arange(max(arrivals_s[-1] // step_s, 1)) * step_s, arrivals_s[-1])
    counts = np.diff(np.searchsorted(arrivals_s, edges_s[:-1]), append=len(arrivals_s))
    return edges_s, counts / np.diff(edges_s)


def silence(name: str, arrivals_s: Floats) -> list[str]:
    """Warns of a long pause in a log that is busy on both sides, since that may be a hole in it."""
    if len(arrivals_s) < 3:
        return []
    at = int(np.diff(arrivals_s).argmax())
    before = arrivals_s[max(at - 100, 0) : at + 1]
    after = arrivals_s[at + 1 : at + 102]
    pause_s = after[0] - before[-1]
    around_s = np.ptp(before) + np.ptp(after)
    if pause_s < max(300, 0.01 * arrivals_s[-1], around_s):
        return []
    return [
        f"{name} has no request for {pause_s:,.0f} s, from {before[-1]:,.0f} s after its first. That is taken as no "
        "traffic; if it is a hole in the log, the mean rate is too low."
    ]


def _one_for_each_time(table: Table, source: TableFile, times_s: Floats, values: Floats) -> tuple[Floats, Floats]:
    """Returns the times in order, and the sum of the values at each. A time that is NaN belongs to a skipped row."""
    order = np.argsort(times_s, kind="stable")[: np.count_nonzero(~np.isnan(times_s))]
    times_s = times_s[order]
    values = values[order]
    again = np.diff(times_s, prepend=-1) == 0
    if again.any() and (source.columns.requests or "").lower() != "all":
        hint = f"write all for {setting('columns.requests')} to add them up, or if clocks went back set time_zone"
        problem = f"which is given twice; keep one rate for each time, or {hint}"
        raise table.error(int(order[again.argmax()]), "start_s", problem)
    firsts = np.flatnonzero(~again)
    sums = np.add.reduceat(np.nan_to_num(values), firsts)
    return times_s[firsts], np.where(np.logical_and.reduceat(np.isnan(values), firsts), np.nan, sums)


def _counted_over(table: Table, times_s: Floats, step_s: float) -> Floats:
    """Returns the seconds that each row's count is of. Months differ in length, and joined exports in step."""
    spans_s = np.round(np.diff(times_s), 3)
    run_starts = np.flatnonzero(np.diff(spans_s, prepend=-1))  # of runs of equal spans
    run_lengths = np.diff(run_starts, append=len(spans_s))
    is_near = np.abs(spans_s / step_s - 1) < _SAME_STEP
    is_other = (np.repeat(run_lengths, run_lengths) >= _LEAST_RUN) & ~is_near & (spans_s > 0)
    if is_other.any():
        table.doubts.append(
            f"{table.path.name} has steps of {write_duration(step_s)} and of {write_duration(spans_s[is_other][0])}. "
            "Each count is spread over its own step."
        )
    own_s = np.where(is_other | (is_near & (step_s >= DAY_S)), spans_s, step_s)
    return np.append(own_s, own_s[-1])


def _gap_note(name: str, source: TableFile, count: int, first_s: float, total_s: float) -> str:
    gaps = "1 gap" if count == 1 else f"{count:,} gaps"
    if source.gaps == "zero":
        taken = "that is taken as no traffic"
    else:
        taken = f"the last known one is used, and {setting('gaps', 'zero')} would mean no traffic"
    where = f"in {gaps}, the first {write_duration(first_s)} in"
    return f"{name} has no rate for {write_duration(total_s)} in all, {where}; {taken}."


def _across_gaps(
    table: Table, source: TableFile, edges_s: Floats, rates: Floats, own_s: Floats, step_s: float
) -> Series:
    """The rates are known ones, so a blank or a missing row shows as a span longer than the row's own step."""
    name = table.path.name
    spans_s = np.diff(edges_s)
    gaps = np.flatnonzero(spans_s > _GAP_ABOVE * own_s)
    gap_starts_s = edges_s[gaps] + own_s[gaps]
    notes = []
    if len(gaps):
        notes.append(_gap_note(name, source, len(gaps), gap_starts_s[0], (spans_s - own_s)[gaps].sum()))
    if zeros := int((rates == 0).sum()):
        notes.append(
            f"{zeros:,} rates in {name} are zero and are taken as no traffic. "
            "If they are gaps in monitoring, leave them blank."
        )
    if source.gaps == "zero":
        edges_s = np.insert(edges_s, gaps + 1, gap_starts_s)
        rates = np.insert(rates, gaps + 1, 0)
    return Series(edges_s, rates, step_s, (*notes, *table.warnings))


def _of_counter(table: Table, times_s: Floats, totals: Floats, step_s: float) -> Series:
    rises = np.diff(totals)
    requests = np.where(rises < 0, totals[1:], rises)  # a fall is a restart from zero
    return Series(times_s, requests / np.diff(times_s), step_s, tuple(table.warnings))


def _token_totals(table: Table, source: TableFile) -> tuple[TokenTotal, TokenTotal] | None:
    if not LENGTHS.keys() <= table.cells.keys():
        return None
    requests = float(totals_in(table, source, "count").sum())
    inputs, outputs = (int(totals_in(table, source, column).sum()) for column in LENGTHS)
    return TokenTotal(inputs, inputs / requests), TokenTotal(outputs, outputs / requests)


def _of_buckets(table: Table, source: TableFile) -> Series:
    buckets = buckets_in(table, source)
    first_s = float(buckets.edges_s[0])
    tokens = _token_totals(table, source)
    notes = tuple(table.warnings)
    return Series(from_zero(buckets.edges_s), buckets.rates, buckets.step_s, notes, first_s, tokens=tokens)


def _of_rates(first_look: Table, source: TableFile) -> tuple[Series, Table]:
    """Reads a rate series, in which each rate holds until the next that is known."""
    if len(first_look.lines) > MAX_POINTS:
        rows = f"if each row is one request, set {setting('values', 'rows')}"
        raise InputError(f"{source.file}: a rate series takes at most {MAX_POINTS:,} rows; {rows}")
    table, values, name = read_values(first_look, source)
    moments = read_moments(table, source)
    skip_unread(table, source, "start_s", moments.seconds, np.ones(len(values), bool), moments.expected)
    times_s, values = _one_for_each_time(table, source, moments.seconds, values)
    if len(times_s) < 2:
        raise InputError(f"{table.path}: a series needs two rows")
    if not (values > 0).any():
        raise InputError(f"{table.path}: every rate is zero or blank")

    step_s = round(float(np.quantile(np.diff(times_s), 0.5, method="lower")), 6)
    known = ~np.isnan(values)
    values = values[known]
    kind = meaning(table, source, name, values, step_s)
    own_s = _counted_over(table, times_s, step_s) if kind == "count" else np.full(len(times_s), step_s)
    edges_s = np.append(times_s[known], times_s[-1] + own_s[-1])
    own_s = own_s[known]
    if late_s := edges_s[0] - times_s[0]:
        table.doubts.append(f"{table.path.name} has no rate for its first {write_duration(late_s)}, which is left out.")
    first_s = float(edges_s[0]) if moments.is_dated else None
    edges_s = from_zero(edges_s)

    if kind == "counter":
        series = _of_counter(table, edges_s[:-1], values, step_s)
    else:
        period_s = own_s if kind == "count" else kind
        series = _across_gaps(table, source, edges_s, values / period_s, own_s, step_s)
    if not 0 < series.rates.max(initial=0) <= _MOST_RATE:
        raise InputError(f"{table.path}: its highest rate must be above 0 and at most {_MOST_RATE:,.0f}/s")
    return replace(series, first_s=first_s), table


def read_traffic(source: TableFile, *more: str) -> tuple[Log | Series, Table]:
    """Returns a log or a rate series, whichever the file is. `more` are other columns to read."""
    table = open_traffic(source, ["start_s"], ["date", "rate", "count", *LENGTHS, *more])
    if holds_buckets(table, source):
        return _of_buckets(table, source), table
    # Without lengths, a table of counts or of rates would pass for one request a row.
    has_lengths = LENGTHS.keys() <= table.cells.keys() and not holds_totals(table, source)
    says_series = source.values or source.columns.requests or "rate" in table.cells
    if source.values == "rows" or (not says_series and has_lengths):
        return log_in(table, source), table
    return _of_rates(table, source)


def read_series(source: TableFile) -> Series:
    """Returns the rates of a series, or of a log cut into slices of whole minutes."""
    traffic, table = read_traffic(source)
    times_s = traffic.starts_s if isinstance(traffic, Log) else traffic.edges_s
    span_s = float(times_s[-1])
    if not MIN_SPAN_S <= span_s <= MAX_SPAN_DAYS * DAY_S:
        raise InputError(f"{table.path}: spans {span_s:,.0f} s; a shape needs {MIN_SPAN_S} s to {MAX_SPAN_DAYS} days")
    if isinstance(traffic, Series):
        return traffic
    step_s = min(60 * math.ceil(LEAST_PER_BIN * span_s / 60 / len(times_s)), span_s)
    edges_s, rates = binned(times_s, step_s)
    return Series(edges_s, rates, step_s, (*table.warnings, *silence(source.name, times_s)))
