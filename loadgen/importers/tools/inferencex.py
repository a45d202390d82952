"""InferenceX: vLLM's figures in seconds, as single runs or as published, for each GPU."""

from tokenplan.loadgen.importers.fields import Fields
from tokenplan.loadgen.importers.result import Origin, Result
from tokenplan.loadgen.importers.tools.vllm import METRICS, serving

TOOL = "InferenceX"


def matches(first: Fields) -> bool:
    return first.has("median_ttft") and first.has_any("completed", "conc")


def _result(run: Fields) -> Result:
    latencies_ms = run.flat_latencies(METRICS, "", 1000)
    if not run.has("conc"):
        return serving(run, Origin(tool=TOOL, date=run.day("date"), model=run.text("model_id")), latencies_ms)
    # Output is divided by the GPUs that decode, and the deployment also has those that prefill.
    decoding = run.count("num_decode_gpu") or run.count("tp") or run.count("num_prefill_gpu")
    prefilling = run.count("num_prefill_gpu") if run.count("num_decode_gpu") else None
    origin = Origin(
        tool=TOOL,
        date=run.day("date"),
        model=run.text("model"),
        engine=run.joined_text("framework", "precision", "spec_decoding"),
        hardware=run.text("hw"),
        devices=decoding + (prefilling or 0) if decoding else None,
    )
    return Result(
        origin=origin,
        concurrency=run.count("conc") or None,
        input_tokens=run.amount("isl"),
        output_tokens=run.amount("osl"),
        output_tokens_per_s=run.amount("output_tput_per_gpu", times=decoding) if decoding else None,
        latencies_ms=latencies_ms,
        notes=("Its lengths are the asked ones, and real requests may have been shorter.",),
    )


def read(entries: list[Fields]) -> list[Result]:
    return list(map(_result, entries))
