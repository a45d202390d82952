"""genai-bench. Its definitions are ours, and the file names its unit of time."""

from tokenplan.loadgen.importers.fields import Fields, ms_in
from tokenplan.loadgen.importers.result import Origin, Result, Row, with_rows

TOOL = "genai-bench"
METADATA = "experiment_metadata.json"
_METRICS = {"ttft": "ttft", "tpot": "tpot", "e2e_latency": "e2e"}


def matches(first: Fields) -> bool:
    return first.has("aggregated_metrics")


def origin_in(metadata: Fields) -> Origin:
    """Picks the origin out of the metadata file, which also holds the command line, API key included."""
    devices = metadata.text("server_gpu_count") or ""
    return Origin(
        tool=TOOL,
        version=metadata.text("benchmark_version"),
        model=metadata.text("api_model_name", "model"),
        engine=metadata.joined_text("server_engine", "server_version"),
        hardware=metadata.text("server_gpu_type"),
        devices=int(devices) if devices.isdecimal() else None,
    )


def _latencies_ms(whole: Fields, to_ms: float) -> dict[str, float]:
    latencies_ms: dict[str, float] = {}
    for theirs, ours in _METRICS.items():
        latencies_ms |= whole.part(f"stats.{theirs}").latencies(ours, to_ms)
    return latencies_ms


def _row(request: Fields, to_ms: float) -> Row:
    return Row(
        start_s=None,
        input_tokens=request.number("num_input_tokens"),
        output_tokens=request.number("num_output_tokens"),
        ttft_s=request.number("ttft", times=to_ms / 1000),
        e2e_s=request.number("e2e_latency", times=to_ms / 1000),
        outcome="ok" if request.raw("error_code") is None else "failed",
    )


def _result(run: Fields) -> Result:
    whole = run.part("aggregated_metrics")
    to_ms = ms_in(run.text("_time_unit") or "s")

    summary = Result(
        origin=Origin(tool=TOOL),
        concurrency=whole.count("num_concurrency") or None,
        ok=whole.count("num_completed_requests"),
        failed=whole.count("num_error_requests"),
        duration_s=whole.amount("run_duration"),
        input_tokens=whole.amount("stats.num_input_tokens.mean"),
        output_tokens=whole.amount("stats.num_output_tokens.mean"),
        requests_per_s=whole.amount("requests_per_second"),
        output_tokens_per_s=whole.amount("mean_output_throughput_tokens_per_s"),
        latencies_ms=_latencies_ms(whole, to_ms),
    )
    rows = [_row(request, to_ms) for request in run.objects("individual_request_metrics")]
    return with_rows(summary, rows)


def read(entries: list[Fields]) -> list[Result]:
    return list(map(_result, entries))
