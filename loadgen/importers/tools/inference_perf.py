"""inference-perf: its reports of a stage, of a whole run and of each request, in seconds."""

import itertools

from msgspec.structs import replace

from tokenplan.loadgen.importers.fields import Fields, ms_in, ratio
from tokenplan.loadgen.importers.result import Origin, Result, Row, from_rows

TOOL = "inference-perf"
_METRICS = {
    "time_to_first_token": "ttft",
    "time_per_output_token": "tpot",
    "inter_token_latency": "itl",
    "request_latency": "e2e",
}
_SHARED_REPORT = "results.request_performance.aggregate"


def matches(first: Fields) -> bool:
    is_report = first.has("load_summary", "successes") or first.raw(_SHARED_REPORT) is not None
    return is_report or first.has("start_time", "end_time", "info")


def _latencies_ms(block: Fields) -> dict[str, float]:
    latencies_ms: dict[str, float] = {}
    for theirs, ours in _METRICS.items():
        metric = block.part(theirs)
        unit, _, _ = (metric.text("units") or "s").partition("/")  # like s/token
        latencies_ms |= metric.latencies(ours, ms_in(unit))
    return latencies_ms


def _stage(report: Fields) -> Result:
    load = report.part("load_summary")
    done = report.part("successes")
    if not load.data:
        return Result(
            origin=Origin(tool=TOOL),
            ok=done.count("count"),
            requests_per_s=done.amount("rate"),
            output_tokens_per_s=done.amount("output_len.rate"),
            latencies_ms=_latencies_ms(done),
            pooled=True,
            fault="these are the server's own histograms, over a window of their own; use the lifecycle report",
        )
    users = load.count("concurrency") or None
    ok = done.count("count")
    per_s = done.amount("throughput.requests_per_sec")
    # A closed loop's requested rate is only its number of requests, all due at once.
    rate = None if users else load.amount("requested_rate")
    return Result(
        origin=Origin(tool=TOOL),
        concurrency=users,
        rate=rate,
        ok=ok,
        failed=report.count("failures.count"),
        unfinished=0,
        duration_s=report.amount("benchmark_time_seconds") or ratio(ok, per_s),
        input_tokens=done.amount("prompt_tokens.mean", "prompt_len.mean"),
        output_tokens=done.amount("output_tokens.mean", "output_len.mean"),
        requests_per_s=per_s,
        output_tokens_per_s=done.amount("throughput.output_tokens_per_sec"),
        late_s=load.amount("schedule_delay.mean") if rate else None,
        latencies_ms=_latencies_ms(done.part("latency")),
        pooled=not (users or rate),
    )


def _shared_report(report: Fields) -> Result:
    """Reads the YAML that it writes for llm-d."""
    whole = report.part(_SHARED_REPORT)
    sent = whole.count("requests.total")
    failed = whole.count("requests.failures")
    return Result(
        origin=Origin(tool=TOOL, date=report.day("run.time.start")),
        ok=None if sent is None or failed is None else max(sent - failed, 0),
        failed=failed,
        input_tokens=whole.amount("requests.input_length.mean"),
        output_tokens=whole.amount("requests.output_length.mean"),
        requests_per_s=whole.amount("throughput.request_rate.mean"),
        output_tokens_per_s=whole.amount("throughput.output_token_rate.mean"),
        latencies_ms=_latencies_ms(whole.part("latency")),
    )


def _since(start_s: float | None, moment_s: float | None) -> float | None:
    return None if start_s is None or moment_s is None else moment_s - start_s


def _request(request: Fields) -> tuple[Row, list[float]]:
    """Returns the request's row, and the gaps between its events."""
    info = request.part("info")
    start_s = request.number("start_time")
    answer = info.part("response_metrics", "response_info")
    if not answer.data:
        answer = info
    moments_s = answer.numbers("output_token_times")
    if moments_s:
        ttft_s = _since(start_s, moments_s[0])
        e2e_s = _since(start_s, moments_s[-1])
    else:
        ttft_s = None
        e2e_s = _since(start_s, request.number("end_time"))
    prompt = info.number("input_tokens", "request_metrics.text.input_tokens")
    tokens = answer.number("server_usage.completion_tokens", "output_tokens")
    if request.raw("error"):
        return Row(start_s, prompt, tokens, ttft_s, e2e_s, "failed"), []
    events_s = answer.numbers("chunk_times") or moments_s
    gaps_s = [later - earlier for earlier, later in itertools.pairwise(events_s)]
    return Row(start_s, prompt, tokens, ttft_s, e2e_s), gaps_s


def _requests(entries: list[Fields]) -> Result:
    rows = []
    gaps_s = []
    for entry in entries:
        row, its_gaps_s = _request(entry)
        rows.append(row)
        gaps_s += its_gaps_s
    return replace(from_rows(Origin(tool=TOOL), rows, gaps_s), pooled=True)


def read(entries: list[Fields]) -> list[Result]:
    if entries[0].has("info"):
        return [_requests(entries)]
    return [_stage(report) if report.has("successes") else _shared_report(report) for report in entries]
