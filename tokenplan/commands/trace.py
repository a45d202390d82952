"""`tokenplan trace`: what a file of requests or rates holds, and the study block that stands in for it."""

import math
from collections.abc import Callable
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tokenplan.commands.trace_block import block_of_log, block_of_series
from tokenplan.scenarios.errors import InputError
from tokenplan.scenarios.tables.builder import shown
from tokenplan.scenarios.tables.cells import Floats
from tokenplan.scenarios.tables.reader import Table
from tokenplan.scenarios.tables.table_file import TableFile, setting
from tokenplan.scenarios.traces.series import Series, binned, read_traffic, silence
from tokenplan.scenarios.traces.trace import Log
from tokenplan.scenarios.units import DAY_S, HOUR_S, write_duration
from tokenplan.scenarios.workload.lengths import Integers, rank_correlation
from tokenplan.schema.trace import Burstiness, RateCurve, TokenLengths, TraceSummary
from tokenplan.simulator.traffic.curve import Curve

MAX_SPAN_DAYS = 1100

_SCALES_S = (1, 10, 60, 600, 3600, 86400)
_PLOT_STEPS_S = (1, 5, 15, 60, 300, 600, 1800, 3600, 6 * 3600, 86400)
_MOST_PLOTTED = 1500
_LEAST_FOR_BLOCK = (100, 10)  # requests, seconds
_SLICE = 2**20


def _counts(starts_s: Floats, scale_s: float) -> Integers:
    """Of those stretches from the first request on that hold any. The last may be partial."""
    firsts = [np.zeros(1, np.int64)]
    for at in range(0, len(starts_s), _SLICE):
        firsts.append(at + 1 + np.flatnonzero(np.diff(np.floor(starts_s[at : at + _SLICE + 1] / scale_s))))
    return np.asarray(np.diff(np.concatenate(firsts), append=len(starts_s)), np.int64)


def _burstiness_of_log(starts_s: Floats, scale_s: float) -> Burstiness:
    counts, whole = _counts(starts_s, scale_s), starts_s[-1] // scale_s
    mean = counts[:-1].sum() / whole
    dispersion = (float(counts[:-1] @ counts[:-1]) / whole - mean**2) / mean if whole >= 10 else None
    peak = float(counts.max() / scale_s)
    return Burstiness(
        scale_s, peak, float(peak * starts_s[-1] / len(starts_s)), None if dispersion is None else float(dispersion)
    )


def _resampled(curve: Curve, step_s: float) -> Curve:
    edges_s = np.append(np.arange(max(curve.duration_s // step_s, 1)) * step_s, curve.duration_s)
    return Curve(edges_s, np.diff(np.interp(edges_s, curve.edges_s, curve.totals)) / np.diff(edges_s))


def _plotted(span_s: float, least_step_s: float, at_step: Callable[[float], Curve]) -> RateCurve:
    fitting = (step_s for step_s in _PLOT_STEPS_S if step_s >= least_step_s and span_s <= _MOST_PLOTTED * step_s)
    step_s = next(fitting, max(least_step_s, DAY_S))
    return RateCurve(step_s, at_step(step_s).rates.tolist())


def _daily_shape(curve: Curve, first_s: float | None, zone: str | None) -> list[float] | None:
    """Each hour's mean rate over the file's: by the clock if the file has dates, else from its start."""
    if curve.duration_s < 23.5 * HOUR_S:
        return None
    first_s = first_s or 0
    quarters_s = np.arange(first_s // 900, (first_s + curve.duration_s) // 900 + 1) * 900
    edges_s = np.clip(np.append(quarters_s, math.inf) - first_s, 0, curve.duration_s)
    clock = pa.array(quarters_s.astype(np.int64), pa.timestamp("s", zone if first_s else None))
    hours, requests = pc.hour(clock).to_numpy(), np.diff(np.interp(edges_s, curve.edges_s, curve.totals))
    covered_s = np.bincount(hours, np.diff(edges_s), 24)
    return list((np.bincount(hours, requests, 24) / covered_s / curve.mean_rate).tolist()) if covered_s.all() else None


def _token_lengths(values: Integers) -> TokenLengths:
    totals = np.cumsum(np.bincount(values))
    p50, p90, p99 = np.searchsorted(totals, np.array([0.5, 0.9, 0.99]) * len(values)).tolist()
    tops = np.unique(np.ceil(2 ** (np.arange(2 * math.log2(max(len(totals), 2)) + 1) / 2)).astype(np.int64))
    counts = np.diff(totals[np.minimum(tops, len(totals) - 1)], prepend=0)
    kept = slice(np.flatnonzero(counts)[0], np.flatnonzero(counts)[-1] + 1)
    histogram = list(zip(tops[kept].tolist(), counts[kept].tolist(), strict=True))
    return TokenLengths(int(values.sum()), float(values.mean()), p50, p90, p99, len(totals) - 1, histogram)


def _prefix_reuse(table: Table) -> float | None:
    """The share of prompt blocks whose id had come before."""
    if "blocks" not in table.cells:
        return None
    each, total = [], 0
    for chunk in table.cells["blocks"].chunks:
        ids = pc.ascii_trim(pc.split_pattern(chunk, ",").flatten(), '[] "')
        each.append((ids := ids.filter(pc.not_equal(ids, ""))).unique())
        total += len(ids)
    if (rows := len(table.cells.pop("blocks"))) < len(table.lines):
        table.doubts.append(f"Prefix reuse is of the first {rows:,} rows.")
    return 1 - len(pa.chunked_array(each, pa.string()).unique()) / total if total else None


def _of_log(summary: TraceSummary, log: Log, source: TableFile) -> None:
    starts_s, span_s = log.starts_s, summary.duration_s
    summary.requests = len(starts_s)
    if log.lengths:
        summary.input_tokens = _token_lengths(log.lengths.input_tokens)
        summary.output_tokens = _token_lengths(log.lengths.output_tokens)
        summary.length_correlation = rank_correlation(log.lengths.input_tokens, log.lengths.output_tokens)
    summary.warnings += silence(source.name, starts_s)
    if len(starts_s) < _LEAST_FOR_BLOCK[0] or span_s < _LEAST_FOR_BLOCK[1]:
        summary.warnings.append("A study block needs at least {} requests over {} s.".format(*_LEAST_FOR_BLOCK))
    if not span_s:
        return
    summary.mean_rate, minutes = len(starts_s) / span_s, Curve(*binned(starts_s, 60))
    gaps_s = np.diff(starts_s)
    summary.gap_cv = (
        math.sqrt(max(float(gaps_s @ gaps_s) * len(gaps_s) / span_s**2 - 1, 0)) if len(gaps_s) > 1 else None
    )
    del gaps_s
    summary.burstiness = [_burstiness_of_log(starts_s, scale_s) for scale_s in _SCALES_S if scale_s <= span_s]
    summary.daily_shape = _daily_shape(minutes, log.first_s, source.time_zone)
    summary.rate = _plotted(
        span_s, min(50 / summary.mean_rate, span_s / 20), lambda step_s: Curve(*binned(starts_s, step_s))
    )
    if len(starts_s) >= _LEAST_FOR_BLOCK[0] and span_s >= _LEAST_FOR_BLOCK[1]:
        summary.study_block = block_of_log(log, minutes, summary.warnings)


def _of_series(summary: TraceSummary, series: Series, source: TableFile) -> None:
    curve, step_s = Curve(series.edges_s, series.rates), series.step_s
    summary.requests, summary.mean_rate, summary.step_s = round(curve.requests), curve.mean_rate, step_s
    scales_s = [step_s, *(scale_s for scale_s in _SCALES_S if step_s < scale_s <= curve.duration_s)]
    peaks = {scale_s: curve.busiest(scale_s)[1] for scale_s in scales_s}
    summary.burstiness = [Burstiness(scale_s, peak, peak / curve.mean_rate, None) for scale_s, peak in peaks.items()]
    summary.daily_shape = _daily_shape(curve, series.first_s, source.time_zone) if step_s <= HOUR_S else None
    summary.rate = _plotted(curve.duration_s, step_s, lambda step_s: _resampled(curve, step_s))
    summary.study_block = block_of_series(curve, step_s)
    if step_s > 60:
        summary.warnings.append(
            f"Steps of {write_duration(step_s)} hide shorter bursts, which often size a fleet; "
            "state them in traffic.bursts, or use a request log."
        )


def describe_trace(source: TableFile) -> TraceSummary:
    read, table = read_traffic(source, "blocks")
    span_s = float((read.starts_s if isinstance(read, Log) else read.edges_s)[-1])
    if span_s > MAX_SPAN_DAYS * DAY_S:
        raise InputError(
            f"{source.file}: spans {span_s / DAY_S:,.0f} days, beyond the limit of {MAX_SPAN_DAYS:,}; "
            f"look for a stray date, or check {setting('time_unit')}"
        )
    zone = ZoneInfo(source.time_zone) if source.time_zone else UTC
    reuse = _prefix_reuse(table)
    summary = TraceSummary(
        file=source.name,
        kind="requests" if isinstance(read, Log) else "rates",
        columns=list(dict.fromkeys(map(shown, table.headers.values()))),
        start=None
        if read.first_s is None
        else datetime.fromtimestamp(read.first_s, zone).isoformat(timespec="seconds"),
        time_zone=source.time_zone,
        duration_s=span_s,
        prefix_reuse=reuse,
        skipped_rows=sum(one.count for one in table.skips.by_reason.values()),
        skipped=list(table.skips.by_reason.values()),
        warnings=table.warnings if isinstance(read, Log) else list(read.notes),
    )
    if isinstance(read, Log):
        _of_log(summary, read, source)
    else:
        _of_series(summary, read, source)
    peaks = {one.scale_s: one.busiest_to_mean for one in summary.burstiness}
    summary.busiest_minute_to_mean, summary.busiest_hour_to_mean = peaks.get(60), peaks.get(HOUR_S)
    return summary
