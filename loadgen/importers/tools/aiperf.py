"""AIPerf's summaries and records, and the summaries of GenAI-Perf, which it grew from.

Their "inter token latency" is our TPOT, and AIPerf's "inter chunk latency" is our ITL.
"""

import re
from typing import Any

from msgspec.structs import replace

from tokenplan.loadgen.importers.fields import Fields, ms_in
from tokenplan.loadgen.importers.result import Origin, Result, Row, of_rows
from tokenplan.scenarios.records.requests import Outcome

TOOL = "AIPerf or GenAI-Perf"
_METRICS = {
    "time_to_first_token": "ttft",
    "inter_token_latency": "tpot",
    "inter_chunk_latency": "itl",
    "request_latency": "e2e",
}


def matches(first: Fields) -> bool:
    is_summary = isinstance(first.raw("request_throughput", "error_request_count"), dict)
    is_record = first.raw("metadata.request_start_ns") is not None
    return is_summary or is_record or first.has("iterations", "best_trials")


def _to_ms(metric: Fields) -> float:
    return ms_in(metric.text("unit")) if metric.data else 1


def _origin(run: Fields) -> Origin:
    is_aiperf = any(map(run.has, ("aiperf_version", "inter_chunk_latency", "benchmark_duration", "error_summary")))
    hosts = run.part("telemetry_data.endpoints")
    gpus = [hosts.part(host).part("gpus") for host in hosts.data]
    names = {name for each in gpus for gpu in each.data if (name := each.part(gpu).text("gpu_name"))}
    config = run.part("input_config")
    return Origin(
        tool="AIPerf" if is_aiperf else "GenAI-Perf",
        version=run.text("aiperf_version"),
        date=run.day("start_time"),
        model=config.text("models.items.0.name", "endpoint.model_names.0", "model_names.0", "model.0"),
        hardware=", ".join(sorted(names)) or None,
    )


def _summary(run: Fields) -> Result:
    config, origin = run.part("input_config"), _origin(run)
    phases = [phase for phase in config.each("phases") if phase.text("kind", "name") != "warmup"]
    load = phases[0] if phases else config.part("loadgen", "perf_analyzer.stimulus")
    load = load if load.data else config
    pattern = load.text("type", "arrival_pattern", "request_rate_mode")
    is_even = pattern == "constant" or origin.tool == "GenAI-Perf"
    latencies_ms: dict[str, float] = {}
    for theirs, ours in _METRICS.items():
        latencies_ms |= run.part(theirs).latencies(ours, _to_ms(run.part(theirs)))
    duration, counts_failures = run.part("benchmark_duration"), origin.tool == "AIPerf"
    failed = run.count("error_request_count.avg") or (0 if counts_failures else None)
    summary = Result(
        origin=origin,
        ok=run.count("request_count.avg") or (0 if failed else None),
        failed=failed,
        unfinished=0 if counts_failures else None,
        duration_s=duration.amount("avg", times=_to_ms(duration) / 1000),
        input_tokens=run.amount("input_sequence_length.avg", "num_input_token.avg"),
        output_tokens=run.amount("output_sequence_length.avg", "num_output_token.avg"),
        requests_per_s=run.amount("request_throughput.avg"),
        output_tokens_per_s=run.amount("output_token_throughput.avg"),
        in_flight=run.amount("effective_concurrency.avg"),
        latencies_ms=latencies_ms,
        fault="the run was cancelled" if run.raw("was_cancelled") is True else None,
    )
    if len(phases) > 1:
        return replace(summary, pooled=True)
    rate = load.amount("rate", "request_rate")
    return replace(
        summary,
        concurrency=load.count("concurrency") or None,
        rate=rate,
        gap_cv=0 if is_even else (load.amount("smoothness", "arrival_smoothness") or 1) ** -0.5,
        late_s=run.amount("credit_to_start_latency.avg", times=1e-3) if rate else None,
    )


def _records(entries: list[Fields]) -> Result:
    rows, gaps_s = [], []
    for record in entries:
        if record.text("metadata.benchmark_phase") == "warmup":
            continue
        ttft, e2e, gaps = map(
            record.part("metrics").part, ("time_to_first_token", "request_latency", "inter_chunk_latency")
        )
        cancelled = record.raw("metadata.was_cancelled") is True
        outcome: Outcome = "unfinished" if cancelled else "failed" if record.raw("error") else "ok"
        rows.append(
            Row(
                record.number("metadata.request_start_ns", times=1e-9),
                record.number("metrics.input_sequence_length.value"),
                record.number("metrics.output_sequence_length.value"),
                ttft.number("value", times=_to_ms(ttft) / 1000),
                e2e.number("value", times=_to_ms(e2e) / 1000),
                outcome,
            )
        )
        to_s = _to_ms(gaps) / 1000
        gaps_s += [gap * to_s for gap in gaps.numbers("value") if outcome == "ok"]
    day = Fields({"start": rows[0].start_s}).day("start") if rows else None
    return of_rows(Origin(tool="AIPerf", date=day), rows, gaps_s)


def _search(history: Fields) -> list[Result]:
    """A search's history has each level's objective, and no latency."""
    tells_output = history.text("config.objectives.0.metric") == "output_token_throughput"
    return [
        Result(
            origin=Origin(tool="AIPerf"),
            concurrency=step.part("variation_values").count("phases.profiling.concurrency") or None,
            output_tokens_per_s=step.amount("objective_values.0") if tells_output else None,
            notes=(f"AIPerf's search found it {'within' if step.raw('feasible') else 'outside'} its own SLA.",),
        )
        for step in history.each("iterations")
    ]


def read(entries: list[Fields]) -> list[Result]:
    if entries[0].has("iterations"):
        return _search(entries[0])
    return [_records(entries)] if entries[0].has("metadata", "metrics") else list(map(_summary, entries))


def read_sheet(rows: list[list[str]]) -> list[Result]:
    """Blocks with a row for each metric, and no load. Nothing if it is not theirs."""
    metrics: dict[str, Any] = {}
    header: list[str] = []
    for first, *cells in rows:
        if first.lower() == "metric":
            header = ["avg" if name.lower() == "value" else name.lower() for name in cells]
        elif header and (named := re.fullmatch(r"([^(]*?)\s*(?:\((.*)\))?", first, re.DOTALL)):
            figures = dict(zip(header, cells, strict=False))
            metrics.setdefault("_".join(named[1].lower().split()), figures | {"unit": (named[2] or "").lower()})
    return [_summary(Fields(metrics))] if metrics.keys() & {"request_throughput", "request_latency"} else []
