"""Simulated prefix-cache hits against real vLLM on the CPU, with a cache too small for the sessions.

A profile is fitted to one replica under stated conversations. Then an unseen trace with block ids is played to that
replica, and to two behind SGLang's router, and the hits on their /metrics are set against `simulate`'s. It needs the
vLLM in TOKENPLAN_TEST_VLLM or on the PATH, and installs the router in an environment of its own.
"""

import json
import os
import shutil
import statistics
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import httpx
import numpy as np
import yaml

from benchmarks.peers import installed
from benchmarks.real_engine import MODEL, start, start_replica
from benchmarks.trial import tokenplan_json
from tokenplan.servers.launch.downloads import fetch_model
from tokenplan.servers.launch.process import LOOPBACK, free_port
from tokenplan.servers.telemetry.prometheus import parse_page

_BLOCK_TOKENS = 32  # the least that vLLM prefers on a CPU
_CACHE_BLOCKS = 64
# A CPU with no instructions for bfloat16 is far quicker in float32.
_ENGINE_FLAGS = (
    "--dtype",
    "float32",
    "--block-size",
    str(_BLOCK_TOKENS),
    "--num-gpu-blocks-override",
    str(_CACHE_BLOCKS),
)
_FITTED_ON = {
    "input_tokens": {"median": 96, "p99": 140},
    "output_tokens": 3,
    "shared_prefix": {"tokens": 64, "groups": 3},
    "turns": 3,
}
_SESSIONS = 40  # for each replica
_GROUPS = 6
_BUSY_SHARE = 0.6  # of a replica's throughput under the fitted load
_SEEDS = 20


class Trial(NamedTuple):
    name: str
    replicas: int
    open_sessions: int  # about so many for each replica, whose cache holds a dozen
    policy: str | None  # of the real router
    routing: str
    target_points: int

    @property
    def trace(self) -> str:
        return f"trace-{self.replicas}-{self.open_sessions}.jsonl"


_TRIALS = (
    Trial("one replica", 1, 12, None, "random", 3),
    Trial("two, cache-aware", 2, 12, "cache_aware", "cache-aware", 5),
    Trial("two, random", 2, 12, "random", "random", 5),
    Trial("one, crowded", 1, 28, None, "random", 3),
)


def _write_trace(path: Path, trial: Trial, rate: float) -> None:
    """Each session starts with its group's block and two of its own, and every later turn adds one."""
    replicas = trial.replicas
    rng = np.random.default_rng(replicas)
    turn_counts = rng.integers(2, 7, _SESSIONS * replicas)
    starts_s = np.cumsum(rng.exponential(turn_counts.mean() / rate, len(turn_counts)))
    mean_gap_s = trial.open_sessions * replicas / rate
    rows = []
    for session, turns in enumerate(turn_counts.tolist()):
        ids = [f"group-{rng.integers(_GROUPS)}", f"{session}-opening"]
        at_s = float(starts_s[session])
        for turn in range(turns):
            ids = [*ids, f"{session}-{turn}"]
            tokens = _BLOCK_TOKENS * len(ids) + int(rng.integers(4, 16))
            rows.append({"start_s": round(at_s, 3), "input_tokens": tokens, "output_tokens": 2, "hash_ids": ids})
            at_s += mean_gap_s * rng.uniform(0.2, 1.2)
    path.write_text("\n".join(json.dumps(row) for row in sorted(rows, key=lambda row: row["start_s"])))


def _bench(url: str, folder: Path, *flags: object) -> dict[str, Any]:
    return tokenplan_json(folder, "bench", "--protocol", "openai-completions", "--url", f"{url}/v1", *flags)


def _hits_and_queries(urls: list[str]) -> np.ndarray:
    states = [parse_page(httpx.get(f"{url}/metrics", trust_env=False).text) for url in urls]
    return np.sum([(state.cache_hits, state.cache_queries) for state in states], axis=0)


def _start_replicas(stack: ExitStack, executable: str, folder: Path) -> list[str]:
    def started(core: int) -> str:
        url = start_replica(stack, executable, core, folder, *_ENGINE_FLAGS, context=1024)
        _bench(url, folder, "--requests", 2, "--input-tokens", 40, "--output-tokens", 2)  # the first are slow
        return url

    with ThreadPoolExecutor() as pool:
        return list(pool.map(started, sorted(os.sched_getaffinity(0))[:2]))


def _start_router(stack: ExitStack, router: str, policy: str, urls: list[str], folder: Path) -> str:
    port = free_port()
    ports = [
        "--host",
        LOOPBACK,
        "--port",
        str(port),
        "--prometheus-host",
        LOOPBACK,
        "--prometheus-port",
        str(free_port()),
    ]
    command = [router, "launch", "--policy", policy, *ports, "--worker-urls", *urls]
    return start(stack, command, {"HF_HUB_OFFLINE": "1"}, port, folder)


def measure(urls: list[str], router: str, tokenizer: str, folder: Path) -> None:
    """Writes the profile, the traces, and each trial's measured hit share to the folder."""
    (folder / "workload.yaml").write_text(yaml.safe_dump(_FITTED_ON | {"tokenizer": tokenizer}))
    load = ("--workload", "workload.yaml", "--concurrency", "1,4", "--requests", 24, "-o", "run")
    rate = _BUSY_SHARE * _bench(urls[0], folder, *load)["stages"][-1]["requests_per_s"]
    measured = {}
    for trial in _TRIALS:
        trace = folder / trial.trace
        _write_trace(trace, trial, trial.replicas * rate)
        with ExitStack() as stack:
            url = _start_router(stack, router, trial.policy, urls, folder) if trial.policy else urls[0]
            before = _hits_and_queries(urls)
            [stage] = _bench(url, folder, "--trace", trace, "--model", "small", "--tokenizer", tokenizer)["stages"]
            hits, queries = _hits_and_queries(urls) - before
        measured[trial.name] = {"hits": hits, "queries": queries, "stage": stage}
        (folder / "measured.json").write_text(json.dumps(measured))


def judge(folder: Path) -> None:
    profile = tokenplan_json(folder, "fit", "run", "-o", "profile.yaml")["profile"]
    print({key: profile.get(key) for key in ("prefix_cache", "kv_tokens", "block_tokens", "prefix_hits")})
    print(f"{'':18}{'requests':>10}{'sent before':>13}{'hits':>10}{'simulated':>11}{'points':>8}{'target':>8}")
    measured = json.loads((folder / "measured.json").read_text())
    for trial in _TRIALS:
        load = ("--replicas", trial.replicas, "--routing", trial.routing, "--trace", trial.trace)
        runs = [
            tokenplan_json(folder, "simulate", "--profile", "profile.yaml", *load, "--seed", seed)
            for seed in range(_SEEDS if trial.policy == "random" else 1)
        ]
        simulated = statistics.fmean(run["stages"][0]["prefix_hit_share"] for run in runs)
        stage = measured[trial.name]["stage"]
        real = measured[trial.name]["hits"] / measured[trial.name]["queries"]
        print(
            f"{trial.name:18}{stage['requests']['ok']:10}{stage['intended_prefix_hit_share']:13.1%}{real:10.1%}"
            f"{simulated:11.1%}{100 * (simulated - real):+8.1f}{trial.target_points:8}"
        )


def main() -> None:
    executable = os.environ.get("TOKENPLAN_TEST_VLLM") or shutil.which("vllm")
    if not executable:
        print("not measured: put a CPU build of vLLM on the PATH, or name it in TOKENPLAN_TEST_VLLM")
        return
    router = installed("sglang-router", "0.3.2")
    tokenizer = str(fetch_model(MODEL, print) / "tokenizer.json")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        with ExitStack() as stack:
            measure(_start_replicas(stack, executable, folder), router, tokenizer, folder)
        judge(folder)
