"""MLPerf LoadGen's mlperf_log_summary.txt. Latencies count from when a query was due, as ours do."""

import re

from tokenplan.loadgen.importers.fields import Fields, Unreadable, ratio
from tokenplan.loadgen.importers.result import Origin, Result

TOOL = "MLPerf LoadGen"
TITLE = "MLPerf Results Summary"
_METRICS = {"first token latency": "ttft", "time to output token": "tpot", "latency": "e2e"}
_FIGURE = re.compile(rf"(?:(mean|max)|([\d.]+) percentile) ({'|'.join(_METRICS)}) \(ns\)")


def _log(text: str) -> Fields:
    """Returns the "name : value" lines. Of several with one name, the first counts."""
    values = {}
    for line in reversed(text.split("\n")):
        name, _, value = line.partition(":")
        values[" ".join(name.lower().split())] = value.strip()
    return Fields(values)


def _latencies_ms(log: Fields) -> dict[str, float]:
    latencies_ms: dict[str, float] = {}
    for name in log.data:
        if match := _FIGURE.fullmatch(name):
            mean_or_max, rank, metric = match.groups()
            figure = Fields({mean_or_max or f"p{rank}": log.number(name)})
            latencies_ms |= figure.latencies(_METRICS[metric], 1e-6)
    return latencies_ms


def _result(text: str) -> Result:
    log = _log(text)
    scenario = (log.text("scenario") or "").replace(" ", "").lower()
    if scenario not in ("server", "offline", "singlestream"):
        raise Unreadable("its scenario is not Server, Offline or SingleStream")
    latencies_ms = _latencies_ms(log)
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
    return list(map(_result, text.split(TITLE)[1:]))
