"""llmperf. Its "inter token latency" is about E2E ÷ tokens, TTFT included, so it is neither our ITL nor our TPOT."""

from tokenplan.loadgen.importers.fields import Fields, ratio
from tokenplan.loadgen.importers.result import Origin, Result, Row, from_rows

TOOL = "llmperf"
_METRICS = {"ttft_s": "ttft", "end_to_end_latency_s": "e2e"}


def matches(first: Fields) -> bool:
    return first.has("results_num_requests_started") or first.has("error_code", "number_output_tokens")


def _summary(run: Fields) -> Result:
    latencies_ms: dict[str, float] = {}
    for theirs, ours in _METRICS.items():
        start = f"results_{theirs}_"
        keys = [key for key in run.data if start in key]
        statistics = {key.removeprefix(start).removeprefix("quantiles_"): run.raw(key) for key in keys}
        latencies_ms |= Fields(statistics).latencies(ours, 1000)
    ok = run.count("results_num_completed_requests")
    tokens = run.amount("results_number_output_tokens_mean")
    per_s = run.amount("results_num_completed_requests_per_min", times=1 / 60)
    # Means subtract, and percentiles do not. This mean weighs each request by its tokens.
    if {"ttft_mean", "e2e_mean"} <= latencies_ms.keys() and tokens:
        tpot_ms = ratio(latencies_ms["e2e_mean"] - latencies_ms["ttft_mean"], tokens - 1)
        if tpot_ms:
            latencies_ms["tpot_mean"] = tpot_ms
    return Result(
        origin=Origin(tool=TOOL, date=run.day("timestamp"), model=run.text("model"), engine=run.text("framework")),
        concurrency=run.count("num_concurrent_requests") or None,
        ok=ok,
        failed=run.count("results_number_errors"),
        unfinished=0,
        duration_s=ratio(ok, per_s),
        input_tokens=run.amount("results_number_input_tokens_mean"),
        output_tokens=tokens,
        requests_per_s=per_s,
        output_tokens_per_s=run.amount("results_mean_output_throughput_token_per_s"),
        latencies_ms=latencies_ms,
    )


def _row(request: Fields) -> Row:
    return Row(
        start_s=None,
        input_tokens=request.number("number_input_tokens"),
        output_tokens=request.number("number_output_tokens"),
        ttft_s=request.number("ttft_s"),
        e2e_s=request.number("end_to_end_latency_s"),
        outcome="ok" if request.raw("error_code") is None else "failed",
    )


def read(entries: list[Fields]) -> list[Result]:
    if entries[0].has("error_code"):
        return [from_rows(Origin(tool=TOOL), list(map(_row, entries)))]
    return list(map(_summary, entries))
