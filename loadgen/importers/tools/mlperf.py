"""MLPerf LoadGen's mlperf_log_summary.txt. Latencies count from when a query was due, as ours do."""

import re

from tokenplan.loadgen.importers.fields import Fields, Unreadable, ratio
from tokenplan.loadgen.importers.result import Origin, Result

TOOL = "MLPerf LoadGen"
TITLE = "MLPerf Results Summary"
_METRICS = {"first token latency": "ttft", "time to output token": "tpot", "latency": "e2e"}
_FIGURE = re.compile(rf"(?:(mean|max)|([\d.]+) percentile) ({'|'.join(_METRICS)}) \(ns\)")


def _one(text: str) -> Result:
    pairs = (line.partition(":") for line in reversed(text.split("\n")))
    log = Fields({" ".join(name.lower().split()): value.strip() for name, _, value in pairs})
    scenario = (log.text("scenario") or "").replace(" ", "").lower()
    if scenario not in ("server", "offline", "singlestream"):
        raise Unreadable("its scenario is not Server, Offline or SingleStream")
    latencies_ms: dict[str, float] = {}
    for name in log.data:
        if found := _FIGURE.fullmatch(name):
            latencies_ms |= Fields({found[1] or f"p{found[2]}": log.number(name)}).latencies(_METRICS[found[3]], 1e-6)
    per_s = log.amount("completed samples per second", "samples per second", "qps w/ loadgen overhead")
    tokens_per_s = log.amount("completed tokens per second", "tokens per second")
    return Result(
        origin=Origin(tool=TOOL),
        concurrency=1 if scenario == "singlestream" else None,
        rate=log.amount("scheduled samples per second", "target_qps") if scenario == "server" else None,
        flat_out=scenario == "offline",
        ok=log.count("samples_per_query") if scenario == "offline" else None,
        output_tokens=ratio(tokens_per_s, per_s),
        requests_per_s=per_s,
        output_tokens_per_s=tokens_per_s,
        latencies_ms=latencies_ms,
        notes=("LoadGen found the run invalid by MLPerf's rules.",) if log.text("result is") == "INVALID" else (),
    )


def read(text: str) -> list[Result]:
    return list(map(_one, text.split(TITLE)[1:]))
