"""Predictions against real vLLM on the CPU: fit from `run`, then an unseen bursty load on one replica and on two.

Each replica has a core to itself. It takes about 20 minutes, and the vLLM in TOKENPLAN_TEST_VLLM or on the PATH.
"""

import json
import os
import shutil
import statistics
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import httpx
import numpy as np
import yaml

from benchmarks.trial import tokenplan_json
from tokenplan.scenarios.workload.workload import Workload
from tokenplan.servers.launch.downloads import fetch_model
from tokenplan.servers.launch.process import EngineProcess, free_port
from tokenplan.servers.launch.recipe import Slot
from tokenplan.servers.launch.settings import Launch
from tokenplan.servers.launch.vendors import vllm

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
_WORKLOAD = {"input_tokens": {"median": 40, "p99": 160}, "output_tokens": {"median": 10, "p99": 30}}
_BATCH = 16
_REPEATS = 3
# Shares of one replica's throughput at its batch limit, for ten seconds each.
_LOADS = (0.35, 0.35, 0.9, 0.35) * 3


def _answers(url: str) -> bool:
    try:
        return httpx.get(f"{url}/v1/models", trust_env=False).is_success
    except httpx.HTTPError:
        return False


def start(stack: ExitStack, command: list[str], env: dict[str, str], port: int, folder: Path) -> str:
    process = stack.enter_context(EngineProcess(command[0], command, env, folder / f"{port}.log"))
    url = f"http://127.0.0.1:{port}"
    process.wait_until(lambda: _answers(url), 600)
    return url


def start_replica(stack: ExitStack, executable: str, core: int, folder: Path, *flags: str, context: int = 2048) -> str:
    settings = {"platform": "cpu", "executable": executable, "max_num_seqs": _BATCH, "max_model_len": context}
    env = {"VLLM_CPU_OMP_THREADS_BIND": "nobind", "OMP_NUM_THREADS": "1"}
    launch = Launch(engine="vllm", args=("--dtype", "bfloat16", "--enforce-eager", *flags), env=env, **settings)
    weights = fetch_model(MODEL, print)
    port = free_port()
    recipe = vllm.recipe(launch, Slot("small", str(weights), port))
    return start(stack, ["taskset", "-c", str(core), *recipe.command], recipe.env, port, folder)


def _write_trace(path: Path, rate: float) -> None:
    rng = np.random.default_rng(0)
    periods_s = []
    for number, load in enumerate(_LOADS):
        count = rng.poisson(10 * rate * load)
        periods_s.append(10 * (number + rng.random(count)))
    starts_s = np.sort(np.concatenate(periods_s))
    lengths = Workload.model_validate(_WORKLOAD).lengths.draw(len(starts_s), rng)
    rows = np.stack([starts_s, lengths.input_tokens, lengths.output_tokens], axis=1)
    np.savetxt(path, rows, "%.4f,%d,%d", header="start_s,input_tokens,output_tokens", comments="")


def _search(url: str, folder: Path) -> float:
    """Runs a study on one replica, and returns its requests a second at the limit that was found."""
    candidate = {"url": f"{url}/v1", "protocol": "openai-completions", "price": {"rent": "1/h"}}
    study = {
        "model": "small",
        "workload": _WORKLOAD,
        "sla": ["ttft p99 <= 2s", "tpot p99 <= 400ms"],
        "traffic": {"mean_rate": "10/s"},
        "search": {"max_concurrency": _BATCH, "time_budget": "5min"},
        "candidates": {"vllm": candidate},
    }
    (folder / "study.yaml").write_text(yaml.safe_dump(study))
    [plan] = tokenplan_json(folder, "run", "study.yaml", "-o", "run")["candidates"]
    limit = next(level for level in plan["levels"] if level["concurrency"] == plan["max_concurrency"])
    return limit["requests_per_s"]


def _bench(url: str, folder: Path, *flags: object) -> None:
    tokenplan_json(folder, "bench", "--protocol", "openai-completions", "--url", f"{url}/v1", *flags)


def measure(executable: str, folder: Path) -> None:
    with ExitStack() as stack:
        urls = [start_replica(stack, executable, core, folder) for core in sorted(os.sched_getaffinity(0))[:2]]
        port = free_port()
        router = start(stack, [sys.executable, "-m", "benchmarks.router", str(port), *urls], {}, port, folder)
        rate = _search(urls[0], folder)
        # The search has warmed up only the first replica.
        _bench(urls[1], folder, "--concurrency", 8, "--requests", 40, "--output-tokens", 8)
        for repeat in range(_REPEATS):
            for replicas, url in ((1, urls[0]), (2, router)):
                trace = folder / f"trace-{replicas}.csv"
                _write_trace(trace, replicas * rate)
                _bench(url, folder, "--trace", trace, "-o", f"bench-{replicas}-{repeat}")


def _figures(stage: dict[str, Any]) -> dict[str, float]:
    figures = {"output tokens/s": stage["output_tokens_per_s"]}
    for rank in ("p50", "p99"):
        for metric in ("ttft", "tpot", "e2e"):
            figures[f"{metric} {rank}"] = stage[f"{metric}_ms"][rank]
    return figures


def judge(folder: Path) -> None:
    tokenplan_json(folder, "fit", "run", "--max-batch", _BATCH, "-o", "profile.yaml")
    for replicas in (1, 2):
        load = ("--replicas", replicas, "--trace", f"trace-{replicas}.csv")
        [predicted] = tokenplan_json(folder, "simulate", "--profile", "profile.yaml", *load)["stages"]
        paths = sorted(folder.glob(f"bench-{replicas}-*/bench.json"))
        runs = [_figures(json.loads(path.read_text())["stages"][0]) for path in paths]
        print(f"{replicas} replica(s), {predicted['requests']['sent']} requests; latencies in ms")
        print(f"{'':18}{'predicted':>10}{'measured':>10}{'error':>8}{'target':>8}{'spread of runs':>16}")
        for name, value in _figures(predicted).items():
            measured = [run[name] for run in runs]
            median = statistics.median(measured)
            target = 0.2 if "p99" in name else 0.1
            spread = (max(measured) - min(measured)) / median
            print(f"{name:18}{value:10,.1f}{median:10,.1f}{value / median - 1:8.1%}{target:8.0%}{spread:16.1%}")


def main() -> None:
    executable = os.environ.get("TOKENPLAN_TEST_VLLM") or shutil.which("vllm")
    if not executable:
        print("not measured: put a CPU build of vLLM on the PATH, or name it in TOKENPLAN_TEST_VLLM")
        return
    with tempfile.TemporaryDirectory() as scratch:
        measure(executable, Path(scratch))
        judge(Path(scratch))
