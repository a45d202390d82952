"""SGLang's bench_serving, which adds a line to its file for each run."""

from msgspec.structs import replace

from tokenplan.loadgen.importers.fields import Fields
from tokenplan.loadgen.importers.result import Origin, Result
from tokenplan.loadgen.importers.tools.vllm import serving

TOOL = "SGLang"
_METRICS = {"ttft": "ttft", "tpot": "tpot", "itl": "itl", "e2e_latency": "e2e"}


def matches(first: Fields) -> bool:
    return first.has("completed") and first.has_any("total_output_tokens_retokenized", "mean_e2e_latency_ms")


def _result(run: Fields) -> Result:
    server = run.part("server_info")
    version = server.text("version")
    origin = Origin(tool=TOOL, model=server.text("model_path"), engine=f"SGLang {version}" if version else None)
    result = serving(run, origin, run.flat_latencies(_METRICS, "_ms", 1))
    if (run.amount("accept_length") or 1) > 1:
        kept = {name: ms for name, ms in result.latencies_ms.items() if not name.startswith("itl")}
        note = "With speculative decoding its ITL is spread over a chunk's tokens, and is left out."
        result = replace(result, latencies_ms=kept, notes=(*result.notes, note))
    return replace(result, in_flight=run.amount("concurrency"))


def read(entries: list[Fields]) -> list[Result]:
    return list(map(_result, entries))
