"""AIPerf's summaries and records, and the summaries of GenAI-Perf, which it grew from.

Their "inter token latency" is our TPOT, and AIPerf's "inter chunk latency" is our ITL.
"""

import math
import re
from typing import Any

from msgspec.structs import replace

from tokenplan.loadgen.importers.fields import Fields, ms_in
from tokenplan.loadgen.importers.result import Origin, Result, Row, from_rows
from tokenplan.scenarios.records.requests import Outcome

TOOL = "AIPerf or GenAI-Perf"
_METRICS = {
    "time_to_first_token": "ttft",
    "inter_token_latency": "tpot",
    "inter_chunk_latency": "itl",
    "request_latency": "e2e",
}
_NAME_AND_UNIT = re.compile(r"([^(]*?)\s*(?:\((.*)\))?", re.DOTALL)  # like "Request Latency (ms)"


def matches(first: Fields) -> bool:
    is_summary = isinstance(first.raw("request_throughput", "error_request_count"), dict)
    is_record = first.raw("metadata.request_start_ns") is not None
    return is_summary or is_record or first.has("iterations", "best_trials")


def _to_ms(metric: Fields) -> float:
    return ms_in(metric.text("unit")) if metric.data else 1


def _gpu_names(run: Fields) -> set[str]:
    names = set()
    hosts = run.part("telemetry_data.endpoints")
    for host in hosts.data:
        gpus = hosts.part(host).part("gpus")
        for gpu in gpus.data:
            if name := gpus.part(gpu).text("gpu_name"):
                names.add(name)
    return names


def _origin(run: Fields) -> Origin:
    is_aiperf = run.has_any("aiperf_version", "inter_chunk_latency", "benchmark_duration", "error_summary")
    config = run.part("input_config")
    return Origin(
        tool="AIPerf" if is_aiperf else "GenAI-Perf",
        version=run.text("aiperf_version"),
        date=run.day("start_time"),
        model=config.text("models.items.0.name", "endpoint.model_names.0", "model_names.0", "model.0"),
        hardware=", ".join(sorted(_gpu_names(run))) or None,
    )


def _figures(run: Fields) -> Result:
    """Reads a summary, all but its load."""
    origin = _origin(run)
    latencies_ms: dict[str, float] = {}
    for theirs, ours in _METRICS.items():
        metric = run.part(theirs)
        latencies_ms |= metric.latencies(ours, _to_ms(metric))
    duration = run.part("benchmark_duration")
    # AIPerf leaves out a count of zero. GenAI-Perf does not count failures, so there it is unknown.
    when_left_out = 0 if origin.tool == "AIPerf" else None
    failed = run.count("error_request_count.avg") or when_left_out
    return Result(
        origin=origin,
        ok=run.count("request_count.avg") or (0 if failed else None),
        failed=failed,
        unfinished=when_left_out,
        duration_s=duration.amount("avg", times=_to_ms(duration) / 1000),
        input_tokens=run.amount("input_sequence_length.avg", "num_input_token.avg"),
        output_tokens=run.amount("output_sequence_length.avg", "num_output_token.avg"),
        requests_per_s=run.amount("request_throughput.avg"),
        output_tokens_per_s=run.amount("output_token_throughput.avg"),
        in_flight=run.amount("effective_concurrency.avg"),
        latencies_ms=latencies_ms,
        fault="the run was cancelled" if run.raw("was_cancelled") is True else None,
    )


def _gap_cv(load: Fields, origin: Origin) -> float:
    if load.text("type", "arrival_pattern", "request_rate_mode") == "constant" or origin.tool == "GenAI-Perf":
        return 0
    gamma_shape = load.amount("smoothness", "arrival_smoothness") or 1
    return math.pow(gamma_shape, -0.5)


def _summary(run: Fields) -> Result:
    figures = _figures(run)
    config = run.part("input_config")
    phases = [phase for phase in config.objects("phases") if phase.text("kind", "name") != "warmup"]
    if len(phases) > 1:
        return replace(figures, pooled=True)
    load = phases[0] if phases else config.part("loadgen", "perf_analyzer.stimulus")
    if not load.data:
        load = config
    rate = load.amount("rate", "request_rate")
    return replace(
        figures,
        concurrency=load.count("concurrency") or None,
        rate=rate,
        gap_cv=_gap_cv(load, figures.origin),
        late_s=run.amount("credit_to_start_latency.avg", times=1e-3) if rate else None,
    )


def _outcome(record: Fields) -> Outcome:
    if record.raw("metadata.was_cancelled") is True:
        return "unfinished"
    return "failed" if record.raw("error") else "ok"


def _seconds(metric: Fields) -> float | None:
    return metric.number("value", times=_to_ms(metric) / 1000)


def _records(entries: list[Fields]) -> Result:
    rows = []
    gaps_s = []
    for record in entries:
        if record.text("metadata.benchmark_phase") == "warmup":
            continue
        metrics = record.part("metrics")
        row = Row(
            start_s=record.number("metadata.request_start_ns", times=1e-9),
            input_tokens=record.number("metrics.input_sequence_length.value"),
            output_tokens=record.number("metrics.output_sequence_length.value"),
            ttft_s=_seconds(metrics.part("time_to_first_token")),
            e2e_s=_seconds(metrics.part("request_latency")),
            outcome=_outcome(record),
        )
        rows.append(row)
        chunk_latency = metrics.part("inter_chunk_latency")
        to_s = _to_ms(chunk_latency) / 1000
        gaps = chunk_latency.numbers("value")
        if row.outcome == "ok":
            gaps_s += [gap * to_s for gap in gaps]
    day = Fields({"start": rows[0].start_s}).day("start") if rows else None
    return from_rows(Origin(tool="AIPerf", date=day), rows, gaps_s)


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
        for step in history.objects("iterations")
    ]


def read(entries: list[Fields]) -> list[Result]:
    if entries[0].has("iterations"):
        return _search(entries[0])
    if entries[0].has("metadata", "metrics"):
        return [_records(entries)]
    return list(map(_summary, entries))


def read_sheet(rows: list[list[str]]) -> list[Result]:
    """Reads their CSV, which has blocks with a row for each metric, and no load. Returns nothing for another's."""
    metrics: dict[str, Any] = {}
    header: list[str] = []
    for first, *cells in rows:
        if first.lower() == "metric":
            header = ["avg" if name.lower() == "value" else name.lower() for name in cells]
            continue
        match = _NAME_AND_UNIT.fullmatch(first)
        if header and match:
            name, unit = match.groups(default="")
            figures = dict(zip(header, cells, strict=False))
            metrics.setdefault("_".join(name.lower().split()), figures | {"unit": unit.lower()})
    if "request_throughput" in metrics or "request_latency" in metrics:
        return [_summary(Fields(metrics))]
    return []
