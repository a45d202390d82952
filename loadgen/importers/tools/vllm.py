"""`vllm bench serve`, the benchmark_serving.py before it, and `vllm bench throughput`. Its definitions are ours."""

import itertools
import math

from msgspec.structs import replace

from tokenplan.loadgen.importers.fields import Fields, Unreadable, as_numbers, ratio
from tokenplan.loadgen.importers.result import Origin, Result, Row, with_rows

TOOL = "vllm bench"
METRICS = {"ttft": "ttft", "tpot": "tpot", "itl": "itl", "e2el": "e2e"}
_DETAIL = ("input_lens", "output_lens", "ttfts")


def matches(first: Fields) -> bool:
    return first.has("completed", "duration") or first.has("elapsed_time", "num_requests", "total_num_tokens")


def _detailed(run: Fields, summary: Result) -> Result:
    """Adds the requests that --save-detailed keeps. The texts beside these lists are never looked at."""
    if not run.raw("ttfts") or not run.has(*_DETAIL, "itls"):
        return summary
    inputs, outputs, ttfts_s = map(run.numbers, _DETAIL)
    gaps_s = [as_numbers(gaps, "itls") for gaps in run.raw("itls") or ()]
    starts_s = run.numbers("start_times") or [math.nan] * len(inputs)
    errors = run.raw("errors") or [""] * len(inputs)
    columns = (starts_s, inputs, outputs, ttfts_s, gaps_s, errors)
    if len({len(column) for column in columns}) > 1:
        raise Unreadable("its lists of requests differ in length")
    rows = [
        Row(start_s, prompt, answer, ttft_s, ttft_s + sum(gaps), "failed" if error or not answer else "ok")
        for start_s, prompt, answer, ttft_s, gaps, error in zip(*columns, strict=True)
    ]
    kept = (gaps for gaps, row in zip(gaps_s, rows, strict=True) if row.outcome == "ok")
    return with_rows(summary, rows, itertools.chain.from_iterable(kept))


def _gap_cv(run: Fields) -> float:
    """Its burstiness is the shape of gamma gaps. An infinite one, which is not read as an amount, makes them even."""
    burstiness = run.amount("burstiness")
    if burstiness is None:
        burstiness = math.inf if run.raw("burstiness") else 1
    return math.pow(burstiness, -0.5)


def serving(run: Fields, origin: Origin, latencies_ms: dict[str, float]) -> Result:
    """Reads the layout of `vllm bench serve`, which SGLang and InferenceX took over too."""
    ok = run.count("completed")
    asked = run.count("num_prompts")
    failed = run.count("failed")
    if ok is not None and asked is not None:
        failed = max(asked - ok, failed or 0)
    ramped = bool(run.raw("ramp_up_strategy")) or run.raw("request_rate") == "trace"
    rate = None if ramped else run.amount("request_rate")
    users = run.count("max_concurrency") or None
    unlimited = str(run.raw("request_rate")).lower() in ("inf", "infinity")

    summary = Result(
        origin=origin,
        concurrency=None if ramped else users,
        rate=rate,
        gap_cv=_gap_cv(run),
        flat_out=unlimited and not users and not ramped,
        pooled=ramped,
        ok=ok,
        failed=failed,
        unfinished=0,
        duration_s=run.amount("duration"),
        input_tokens=ratio(run.amount("total_input_tokens", "total_input"), ok),
        output_tokens=ratio(run.amount("total_output_tokens", "total_output"), ok),
        requests_per_s=run.amount("request_throughput"),
        output_tokens_per_s=run.amount("output_throughput"),
        latencies_ms=latencies_ms,
    )
    return _detailed(run, summary)


def _result(run: Fields) -> Result:
    origin = Origin(
        tool=TOOL,
        version=run.text("vllm_version"),
        date=run.day("date"),
        model=run.text("model_id", "model"),
        hardware=run.text("gpu_name", "gpu_type", "hardware"),  # users add these with --metadata
        devices=run.count("gpu_count", "num_gpus") or None,
    )
    if run.has("elapsed_time"):
        return Result(
            origin=origin,
            flat_out=True,
            ok=run.count("num_requests"),
            duration_s=run.amount("elapsed_time"),
            requests_per_s=run.amount("requests_per_second"),
        )
    if run.has("total_input"):
        result = serving(run, origin, run.flat_latencies({"ttft": "ttft"}, "_ms", 1))
        return replace(result, notes=("This early version's TPOT includes TTFT, and is left out.",))
    return serving(run, origin, run.flat_latencies(METRICS, "_ms", 1))


def read(entries: list[Fields]) -> list[Result]:
    return list(map(_result, entries))
