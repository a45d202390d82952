"""The simulator's speed and memory with prefix caches, on 64 replicas.

Requests per CPU-second are from the difference between two sizes of run, so start-up and reading the trace drop out.
"""

import tempfile
from pathlib import Path

import yaml

from benchmarks.fits import DATA
from benchmarks.trial import TOKENPLAN, Cost, run_command
from benchmarks.week import PROFILE

_MOONCAKE = {"trace": str(DATA / "traces" / "conversation_trace.jsonl")}
_MOONCAKE_RATE = 54  # 16 times the trace's own, which keeps the fleet busy and not overloaded
# A prompt grows from 20,000 tokens to 178,000, and is 99,000 on average.
_AGENTS = {
    "shared_prefix": {"tokens": 18_700, "groups": 20},
    "input_tokens": 20_000,
    "output_tokens": 300,
    "turns": 100,
    "think_time": {"median": "5s", "p99": "60s"},
}
_AGENTS_RATE = 10
_SHORT_RUN = 1_000_000  # requests
_LONG_RUN = 2_000_000


def _simulate(folder: Path, rate: float, routing: str, requests: int) -> Cost:
    load = f"--replicas 64 --rate {rate}/s --routing {routing} --requests {requests}"
    return run_command([TOKENPLAN, "simulate", "--profile=p.yaml", "--workload=w.yaml", *load.split()], folder)


def _measure(folder: Path, workload: dict[str, object], rate: float, routing: str, *, cache: bool) -> str:
    (folder / "p.yaml").write_text(yaml.safe_dump(PROFILE | {"prefix_cache": cache}))
    (folder / "w.yaml").write_text(yaml.safe_dump(workload))
    _simulate(folder, rate, routing, 1)  # compiles the kernel if need be
    short = _simulate(folder, rate, routing, _SHORT_RUN)
    long = _simulate(folder, rate, routing, _LONG_RUN)
    speed = (_LONG_RUN - _SHORT_RUN) / (long.cpu_s - short.cpu_s)
    return f"{speed:9,.0f} requests per CPU-second; {short.peak_mb:.0f} MB, and {long.peak_mb:.0f} for the longer run"


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        print("Sessions of 100,000 tokens (target under 1,000 MB)")
        for routing in ("session", "cache-aware"):
            print(f"  {routing:30}{_measure(folder, _AGENTS, _AGENTS_RATE, routing, cache=True)}", flush=True)
        if not DATA.exists():
            print("Mooncake: not measured: the public data are not beside the checkout, in shared/data")
            return
        print("Mooncake's trace (target 200,000 with the cache)")
        for routing in ("least-outstanding", "session", "cache-aware"):
            print(f"  {routing:30}{_measure(folder, _MOONCAKE, _MOONCAKE_RATE, routing, cache=True)}", flush=True)
        uncached = _measure(folder, _MOONCAKE, _MOONCAKE_RATE, "least-outstanding", cache=False)
        print(f"  {'least-outstanding, no cache':30}{uncached}")


if __name__ == "__main__":
    main()
