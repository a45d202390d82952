"""The made-up servers and loads on which `regressions.py` checks `compare`."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Setup:
    name: str
    profile: dict[str, Any]
    workload: dict[str, Any]
    loads: tuple[dict[str, Any], ...] = ()  # of a bench, each held for its default 30 s; none for a search
    sla: tuple[str, ...] = ()


def profile_settings(base_ms: float, prefill_us: float, decode_us: float, noise: float, batch: int) -> dict[str, Any]:
    step = {"base": f"{base_ms}ms", "per_prefill_token": f"{prefill_us}us", "per_decode_sequence": f"{decode_us}us"}
    limits = {"max_batch": batch, "token_budget": 2048}
    return {"step": step | {"per_kv_token": "30ns"}, "ingress": "4ms", "step_noise": noise, **limits}


def workload_settings(prompt: int, answer: int, spread: float) -> dict[str, Any]:
    return {
        "input_tokens": {"median": prompt, "p99": round(spread * prompt)},
        "output_tokens": {"median": answer, "p99": round(spread * answer)},
    }


DESIGN = (
    Setup(
        "bench at 1 and 16",
        profile_settings(15, 60, 200, 0.1, 64),
        workload_settings(400, 40, 3),
        ({"concurrency": 1}, {"concurrency": 16}),
    ),
    Setup("bench at 8/s", profile_settings(15, 60, 200, 0.1, 64), workload_settings(400, 40, 3), ({"rate": 8},)),
    Setup(
        "bench, queueing", profile_settings(20, 40, 100, 0.2, 8), workload_settings(300, 30, 3), ({"concurrency": 12},)
    ),
    Setup(
        "search",
        profile_settings(12, 50, 500, 0.1, 64),
        workload_settings(200, 20, 3),
        sla=("ttft p99 <= 300ms", "tpot p99 <= 35ms"),
    ),
    Setup(
        "bench at 2, 8 and 24",
        profile_settings(25, 90, 300, 0.15, 32),
        workload_settings(600, 50, 4),
        tuple({"concurrency": n} for n in (2, 8, 24)),
    ),
    Setup(
        "bench at 4/s and 10/s",
        profile_settings(10, 35, 150, 0.25, 128),
        workload_settings(800, 60, 3),
        ({"rate": 4}, {"rate": 10}),
    ),
    Setup(
        "bench at 32",
        profile_settings(30, 25, 80, 0.05, 48),
        workload_settings(1000, 64, 5),
        ({"concurrency": 32},),
        ("e2e p99 <= 20s",),
    ),
    Setup(
        "noisy search",
        profile_settings(18, 80, 700, 0.2, 24),
        workload_settings(150, 24, 4),
        sla=("ttft p99 <= 400ms", "tpot p95 <= 40ms"),
    ),
)

# The rule was worked out on the setups above. Keep these for checking it only.
HELD_OUT = (
    Setup(
        "bench at 4 and 20",
        profile_settings(20, 70, 250, 0.2, 40),
        workload_settings(500, 45, 4),
        ({"concurrency": 4}, {"concurrency": 20}),
    ),
    Setup("bench at 6/s", profile_settings(14, 45, 220, 0.15, 96), workload_settings(700, 50, 4), ({"rate": 6},)),
    Setup(
        "bench at 28",
        profile_settings(28, 30, 100, 0.1, 64),
        workload_settings(900, 56, 5),
        ({"concurrency": 28},),
        ("e2e p99 <= 20s",),
    ),
    Setup(
        "search",
        profile_settings(16, 60, 800, 0.15, 32),
        workload_settings(250, 22, 4),
        sla=("ttft p99 <= 450ms", "tpot p95 <= 38ms"),
    ),
)
