"""GuideLLM, as JSON and as CSV.

Its "inter token latency" is (last token − first token) ÷ (tokens − 1) for each request, which is our TPOT. Its "time
per output token" is another formula, and it keeps no single gaps, so ITL is unknown.
"""

import itertools
import json
from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from tokenplan.loadgen.importers.fields import Fields, Unreadable, as_number, listed
from tokenplan.loadgen.importers.result import Origin, Result, Row, of_rows, with_rows
from tokenplan.loadgen.importers.tools.guidellm_shifts import CELLS, figures_in, is_shifted
from tokenplan.scenarios.records.requests import Outcome
from tokenplan.scenarios.tables.reader import plain_name

TOOL = "GuideLLM"
_OUTCOMES: dict[str, Outcome] = {"successful": "ok", "errored": "failed", "incomplete": "unfinished"}
# Of the list in a CSV's cell. It skips the median.
_LISTED = ("min", "p0.1", "p1", "p5", "p10", "p25", "p75", "p90", "p95", "p99", "max")
# Each figure's name in the JSON, and in the CSV with three header rows. With one header row it is named as in the JSON.
_COLUMNS = {
    "time_to_first_token_ms": "Time to First Token Successful ms",
    "inter_token_latency_ms": "Inter Token Latency Successful ms",
    "request_latency": "Request Latency Successful Sec",
    "requests_per_second": "Server Throughput Successful Requests/Sec",
    "request_concurrency": "Server Throughput Successful Concurrency",
    "prompt_token_count": "Token Metrics Successful Input Tokens",
    "output_token_count": "Token Metrics Successful Output Tokens",
    "output_tokens_per_second": "Token Throughput Successful Output Tokens/Sec",
}


def matches(first: Fields) -> bool:
    return isinstance(first.raw("benchmarks"), list) or first.has("Successful Requests")


def _loaded(result: Result, strategy: Fields) -> Result:
    kind = strategy.text("type_", "kind", "mode")
    if kind in ("synchronous", "concurrent"):
        return replace(result, concurrency=1 if kind == "synchronous" else strategy.count("streams") or None)
    if kind == "throughput":
        return replace(result, flat_out=True)
    if kind in ("constant", "poisson"):
        return replace(result, rate=strategy.amount("rate"), gap_cv=float(kind == "poisson"))
    return result


def _summary(origin: Origin, metric: Callable[[str], Fields], counts: Fields, duration_s: float | None) -> Result:
    return Result(
        origin=origin,
        ok=counts.count("successful"),
        failed=counts.count("errored"),
        unfinished=counts.count("incomplete"),
        duration_s=duration_s,
        input_tokens=metric("prompt_token_count").amount("mean"),
        output_tokens=metric("output_token_count").amount("mean"),
        requests_per_s=metric("requests_per_second").amount("mean"),
        output_tokens_per_s=metric("output_tokens_per_second").amount("mean"),
        in_flight=metric("request_concurrency").amount("mean"),
        latencies_ms=metric("time_to_first_token_ms").latencies("ttft", 1)
        | metric("inter_token_latency_ms").latencies("tpot", 1)
        | metric("request_latency").latencies("e2e", 1000),
    )


def _row(request: Fields, outcome: Outcome) -> Row:
    tokens, ttft_s = request.number("output_tokens"), request.amount("time_to_first_token_ms", times=1e-3)
    tpot_s = request.amount("inter_token_latency_ms", times=1e-3)
    # Its own latency runs on to the end of the stream.
    e2e_s = ttft_s + tpot_s * (tokens - 1) if ttft_s and tpot_s and tokens else request.amount("request_latency")
    start_s = request.amount("request_start_time", "start_time")
    return Row(start_s, request.number("prompt_tokens"), tokens, ttft_s, e2e_s, outcome)


def _nested(run: Fields, report: Fields) -> Result:
    origin = Origin(
        tool=TOOL,
        version=report.text("metadata.guidellm_version"),
        date=run.day("start_time"),
        model=run.text("config.backend.model", "worker.backend_model", "benchmarker.backend.model"),
    )
    counts = run.part("metrics.request_totals", "request_totals")
    summary = _summary(origin, lambda name: run.part(f"metrics.{name}.successful"), counts, run.amount("duration"))
    rows = [_row(one, outcome) for status, outcome in _OUTCOMES.items() for one in run.each(f"requests.{status}")]
    loaded = _loaded(summary, run.part("config.strategy", "args.strategy", "scheduler.strategy"))
    late_s = run.amount("metrics.request_dispatch_delay.successful.mean") if loaded.rate else None
    return with_rows(replace(loaded, late_s=late_s), rows)


def _earliest(run: Fields, report: Fields) -> Result:
    """Version 0.1 saved requests and no summary."""
    rows = []
    for one in run.each("results"):
        start_s, ttft_s = one.number("start_time"), one.number("first_token_time")
        e2e_s = ttft_s and ttft_s + sum(one.numbers("decode_times.data"))
        rows.append(Row(start_s, one.number("prompt_token_count"), one.number("output_token_count"), ttft_s, e2e_s))
    rows += [Row(None, None, None, None, None, "failed") for _ in run.each("errors")]
    origin = Origin(tool=TOOL, date=run.day("results.0.start_time"), model=report.text("args.model"))
    return _loaded(of_rows(origin, rows), run)


def _inner(cell: object) -> Any:
    """The JSON in a cell. A spreadsheet may have cut a long one short."""
    try:
        return json.loads(cell) if isinstance(cell, str) else cell
    except (ValueError, RecursionError):
        return None


def _flat(cells: dict[str, Any]) -> Result:
    """A row of either CSV, or of a JSON list made from one."""
    row = Fields({plain_name(name): cell for name, cell in cells.items()})
    inner = Fields({name: _inner(cell) for name, cell in row.data.items() if str(cell).startswith("{")})

    def metric(name: str) -> Fields:
        old, new = plain_name(f"Successful {name}"), plain_name(_COLUMNS[name])
        spread = row.raw(f"{old}min0115102575909599max", f"{new}percentiles")
        if spread and len(values := listed(_inner(spread), name)) != len(_LISTED):
            raise Unreadable(f"the percentiles of {name} are not a list of {len(_LISTED)}")
        middle = {which: row.number(old + which, new + which) for which in ("mean", "median")}
        return Fields(middle | (dict(zip(_LISTED, values, strict=True)) if spread else {}))

    origin = Origin(
        tool=TOOL,
        version=inner.text("runtimeinfometadata.guidellm_version"),
        date=row.day("starttime", "timingsstarttime"),
        model=inner.text("worker.backend_model", "runinfobackend.model"),
    )
    counts = Fields({status: row.raw(f"{status}requests", f"requestcounts{status}") for status in _OUTCOMES})
    kind, _, level = (row.text("name", "benchmarkstrategy") or "").partition("@")
    named = None if kind == "throughput" else as_number(level, "the strategy's level")
    exact = inner.part("args.strategy", f"runinfoprofile.completed_strategies.{row.count('runinforunindex')}")
    strategy = exact if exact.text("type_") == kind else Fields({"type_": kind, "streams": named, "rate": named})
    return _loaded(_summary(origin, metric, counts, row.amount("duration", "timingsdurationsec")), strategy)


def read(entries: list[Fields]) -> list[Result]:
    results = []
    for report in entries:
        if not report.has("benchmarks"):
            results.append(_flat(dict(report.data)))
        for run in report.each("benchmarks"):
            earliest = [_earliest(one, run) for one in run.each("benchmarks")]
            results += earliest or [_nested(run, report)]
    return results


def _lined_up(headers: list[str], cells: list[str]) -> Result:
    if not is_shifted(headers, cells):
        return _flat(dict(zip(headers, cells, strict=False)))
    end = next(at for at, header in enumerate(headers) if header.lower().endswith("mean"))
    row = dict(zip(headers[:end], cells, strict=False))
    found = figures_in(cells, _flat(row).throughput or 0)
    row |= {f"{_COLUMNS[name]} {c}": cell for name, own in found.items() for c, cell in zip(CELLS, own, strict=True)}
    row["Runtime Info Metadata"] = next((cell for cell in cells if "guidellm_version" in cell), "")
    note = "Its row does not line up with the header, so its figures were found by their sums; its JSON is safer."
    return replace(_flat(row), notes=(note,))


def read_sheet(rows: list[list[str]]) -> list[Result]:
    """Nothing if it is not GuideLLM's."""
    for at, row in enumerate(rows):
        names = set(map(plain_name, row))
        if depth := 3 if {"runinfo", "requestcounts"} <= names else 1 if "successfulrequests" in names else 0:
            heads = rows[at : at + depth]
            headers = [" ".join(parts).strip() for parts in itertools.zip_longest(*heads, fillvalue="")]
            body = [cells for cells in rows[at + depth :] if cells not in heads and any(cells[1:])]
            body = [cells for cells in body if plain_name(cells[0]) not in ("total", "totals", "sum")]
            if not body or any(len(cells) < len(headers) / 3 for cells in body):
                raise Unreadable("a row is missing or cut short")
            return [
                _lined_up(headers, cells) if depth > 1 else _flat(dict(zip(headers, cells, strict=False)))
                for cells in body
            ]
    return []
