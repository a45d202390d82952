"""GuideLLM, as JSON and as CSV.

Its "inter token latency" is (last token − first token) ÷ (tokens − 1) for each request, which is our TPOT. Its "time
per output token" is another formula, and it keeps no single gaps, so ITL is unknown.
"""

import itertools
import json
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from msgspec.structs import replace

from tokenplan.loadgen.importers.fields import Fields, Unreadable, as_number, as_numbers
from tokenplan.loadgen.importers.result import Origin, Result, Row, from_rows, with_rows
from tokenplan.loadgen.importers.tools.guidellm_shifts import CELLS, figures_in, is_shifted
from tokenplan.scenarios.records.requests import Outcome
from tokenplan.scenarios.tables.reader import plain_name

TOOL = "GuideLLM"
_OUTCOMES: dict[str, Outcome] = {"successful": "ok", "errored": "failed", "incomplete": "unfinished"}
# The statistics in the list that a CSV has in one cell. It skips the median.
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


def _is_flat_header(headers: Iterable[str]) -> bool:
    """Many tables count successful requests. Only GuideLLM's has the figures of those under these names."""
    names = set(map(plain_name, headers))
    return "successfulrequests" in names and any(plain_name(f"Successful {name} mean") in names for name in _COLUMNS)


def matches(first: Fields) -> bool:
    return isinstance(first.raw("benchmarks"), list) or _is_flat_header(first.data)


def _loaded(result: Result, strategy: Fields) -> Result:
    """Returns the result with the load that its strategy names."""
    kind = strategy.text("type_", "kind", "mode")
    if kind == "synchronous":
        return replace(result, concurrency=1)
    if kind == "concurrent":
        return replace(result, concurrency=strategy.count("streams") or None)
    if kind == "throughput":
        return replace(result, flat_out=True)
    if kind in ("constant", "poisson"):
        return replace(result, rate=strategy.amount("rate"), gap_cv=1.0 if kind == "poisson" else 0.0)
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
    tokens = request.number("output_tokens")
    ttft_s = request.amount("time_to_first_token_ms", times=1e-3)
    tpot_s = request.amount("inter_token_latency_ms", times=1e-3)
    # Its own latency runs on to the end of the stream.
    e2e_s = ttft_s + tpot_s * (tokens - 1) if ttft_s and tpot_s and tokens else request.amount("request_latency")
    start_s = request.amount("request_start_time", "start_time")
    return Row(start_s, request.number("prompt_tokens"), tokens, ttft_s, e2e_s, outcome)


def _nested(run: Fields, report: Fields) -> Result:
    """Reads one run of a JSON report."""
    origin = Origin(
        tool=TOOL,
        version=report.text("metadata.guidellm_version"),
        date=run.day("start_time"),
        model=run.text("config.backend.model", "worker.backend_model", "benchmarker.backend.model"),
    )
    counts = run.part("metrics.request_totals", "request_totals")
    summary = _summary(origin, lambda name: run.part(f"metrics.{name}.successful"), counts, run.amount("duration"))
    rows = []
    for status, outcome in _OUTCOMES.items():
        rows += [_row(request, outcome) for request in run.objects(f"requests.{status}")]
    loaded = _loaded(summary, run.part("config.strategy", "args.strategy", "scheduler.strategy"))
    late_s = run.amount("metrics.request_dispatch_delay.successful.mean") if loaded.rate else None
    return with_rows(replace(loaded, late_s=late_s), rows)


def _earliest(run: Fields, report: Fields) -> Result:
    """Reads a run of version 0.1, which saved requests and no summary."""
    rows = []
    for request in run.objects("results"):
        start_s = request.number("start_time")
        ttft_s = request.number("first_token_time")
        e2e_s = ttft_s + sum(request.numbers("decode_times.data")) if ttft_s else None
        prompt = request.number("prompt_token_count")
        answer = request.number("output_token_count")
        rows.append(Row(start_s, prompt, answer, ttft_s, e2e_s))
    rows += [Row(None, None, None, None, None, "failed") for _ in run.objects("errors")]
    origin = Origin(tool=TOOL, date=run.day("results.0.start_time"), model=report.text("args.model"))
    return _loaded(from_rows(origin, rows), run)


def _json_in(cell: object) -> Any:
    """Returns the JSON in a cell, or None if a spreadsheet has cut a long one short."""
    try:
        return json.loads(cell) if isinstance(cell, str) else cell
    except (ValueError, RecursionError):
        return None


def _flat_metric(row: Fields, name: str) -> Fields:
    """Gathers one figure's statistics, under the headers of either CSV."""
    old = plain_name(f"Successful {name}")
    new = plain_name(_COLUMNS[name])
    percentiles = {}
    if cell := row.raw(f"{old}min0115102575909599max", f"{new}percentiles"):
        values = as_numbers(_json_in(cell), name)
        if len(values) != len(_LISTED):
            raise Unreadable(f"the percentiles of {name} are not a list of {len(_LISTED)}")
        percentiles = dict(zip(_LISTED, values, strict=True))
    middle = {which: row.number(old + which, new + which) for which in ("mean", "median")}
    return Fields(middle | percentiles)


def _flat_strategy(row: Fields, json_cells: Fields) -> Fields:
    """Returns the strategy as a cell's JSON has it, or else from its name, like poisson@2.50, which is rounded."""
    kind, _, level_text = (row.text("name", "benchmarkstrategy") or "").partition("@")
    level = None if kind == "throughput" else as_number(level_text, "the strategy's level")
    exact = json_cells.part("args.strategy", f"runinfoprofile.completed_strategies.{row.count('runinforunindex')}")
    if exact.text("type_") == kind:
        return exact
    return Fields({"type_": kind, "streams": level, "rate": level})


def _flat(cells: dict[str, Any]) -> Result:
    """Reads a row of either CSV, or of a JSON list made from one."""
    row = Fields({plain_name(name): cell for name, cell in cells.items()})
    json_cells = Fields({name: _json_in(cell) for name, cell in row.data.items() if str(cell).startswith("{")})
    origin = Origin(
        tool=TOOL,
        version=json_cells.text("runtimeinfometadata.guidellm_version"),
        date=row.day("starttime", "timingsstarttime"),
        model=json_cells.text("worker.backend_model", "runinfobackend.model"),
    )
    counts = Fields({status: row.raw(f"{status}requests", f"requestcounts{status}") for status in _OUTCOMES})
    strategy = _flat_strategy(row, json_cells)
    summary = _summary(origin, partial(_flat_metric, row), counts, row.amount("duration", "timingsdurationsec"))
    return _loaded(summary, strategy)


def read(entries: list[Fields]) -> list[Result]:
    results = []
    for report in entries:
        if not report.has("benchmarks"):
            results.append(_flat(dict(report.data)))
        for run in report.objects("benchmarks"):
            if earliest_runs := run.objects("benchmarks"):
                results += [_earliest(earliest_run, run) for earliest_run in earliest_runs]
            else:
                results.append(_nested(run, report))
    return results


def _realigned(headers: list[str], cells: list[str]) -> Result:
    """Reads a row that does not line up with its header. Only the cells before the first figure are in place."""
    first_figure = next(at for at, header in enumerate(headers) if header.lower().endswith("mean"))
    row = dict(zip(headers[:first_figure], cells, strict=False))
    for name, figure_cells in figures_in(cells, _flat(row).throughput or 0).items():
        for heading, cell in zip(CELLS, figure_cells, strict=True):
            row[f"{_COLUMNS[name]} {heading}"] = cell
    row["Runtime Info Metadata"] = next((cell for cell in cells if "guidellm_version" in cell), "")
    note = "Its row does not line up with the header, so its figures were found by their sums; its JSON is safer."
    return replace(_flat(row), notes=(note,))


def _header_depth(row: list[str]) -> int:
    """Returns how many header rows begin at this row."""
    names = set(map(plain_name, row))
    if {"runinfo", "requestcounts"} <= names:
        return 3
    return 1 if _is_flat_header(row) else 0


def _read_body(header_rows: list[list[str]], rows: list[list[str]]) -> list[Result]:
    headers = [" ".join(parts).strip() for parts in itertools.zip_longest(*header_rows, fillvalue="")]
    body = [cells for cells in rows if cells not in header_rows and any(cells[1:])]
    body = [cells for cells in body if plain_name(cells[0]) not in ("total", "totals", "sum")]
    if not body or any(len(cells) < len(headers) / 3 for cells in body):
        raise Unreadable("a row is missing or cut short")
    results = []
    for cells in body:
        if len(header_rows) > 1 and is_shifted(headers, cells):
            results.append(_realigned(headers, cells))
        else:
            results.append(_flat(dict(zip(headers, cells, strict=False))))
    return results


def read_sheet(rows: list[list[str]]) -> list[Result]:
    """Reads GuideLLM's CSV. Returns nothing for another's."""
    for at, row in enumerate(rows):
        if depth := _header_depth(row):
            return _read_body(rows[at : at + depth], rows[at + depth :])
    return []
