"""A full plan for three candidates and a week at 100 requests/s, and its cost against a replay of that whole week.

The profiles and prices are made up. Each plan also prices the other two ways of scaling and an availability target.
"""

import json
import tempfile
from pathlib import Path
from typing import Any

import yaml

from benchmarks.trial import TOKENPLAN, run_command

PROFILE = {
    "step": {"base": "12ms", "per_prefill_token": "50us", "per_decode_sequence": "30us", "per_kv_token": "25ns"},
    "ingress": "5ms",
    "max_batch": 256,
    "token_budget": 2048,
    "kv_tokens": 400_000,
}
# A step's base, its cost for each prompt token, and the price.
_CANDIDATES = {
    "middle": ("12ms", "50us", {"rent": "3.2/h"}),
    "fast": ("7ms", "25us", {"rent": "5/h per device", "devices_per_node": 4}),
    "slow": ("15ms", "65us", {"rent": "2.4/h"}),
}
_STUDY = """
model: made-up
workload: {input_tokens: {median: 1000, p99: 4000}, output_tokens: 250}
sla: [ttft p99 <= 1s, tpot p99 <= 50ms]
traffic:
  mean_rate: 100/s
  shape: business-day
  weekend: 40%
  peak_to_mean: 2.5
  bursts: {height: 1.5, length: 60s, every: 1h}
fleet:
  zones: 3
  survive: 1 zone
  compare: [fixed, scheduled, autoscaled]
  cold_start: 4min
  availability: 99.9%
  failures: {node: {every: 90d, repair: 4h}, zone: {every: 1y, repair: 2h}}
"""


def _write_study(folder: Path, scaling: str) -> None:
    study = yaml.safe_load(_STUDY) | {"candidates": {}}
    study["fleet"]["scaling"] = scaling
    for name, (base, prefill, price) in _CANDIDATES.items():
        step = PROFILE["step"] | {"base": base, "per_prefill_token": prefill}
        (folder / f"{name}.yaml").write_text(yaml.safe_dump(PROFILE | {"step": step}))
        study["candidates"][name] = {"profile": f"{name}.yaml", "price": price}
    (folder / "study.yaml").write_text(yaml.safe_dump(study))


def _print_against_replay(candidate: dict[str, Any]) -> None:
    replay = candidate["replay"]
    error = candidate["cost_per_m_output_tokens"] / replay["cost_per_m_output_tokens"] - 1
    print(
        f"  {candidate['name']:8}{candidate['replicas']:3} + {candidate['spares']:2} replicas; "
        f"cost {error:+.2%} against the replay (target 2%) of {replay['outcomes']['sent']:,} requests, in which "
        f"{replay['windows_missed']} of {replay['windows']} hours missed and "
        f"{len(replay['incidents'])} failures struck",
        flush=True,
    )


def main() -> None:
    command = [TOKENPLAN, "plan", "study.yaml", "-o", "out", "--jobs", "2"]
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for scaling in ("fixed", "scheduled", "autoscaled"):
            _write_study(folder, scaling)
            plan = run_command(command, folder)
            replayed = run_command([*command, "--replay"], folder)
            print(
                f"{scaling}: the plan took {plan.wall_s:.0f} s and {plan.peak_mb:,.0f} MB (targets 60 and 1,000), "
                f"and {replayed.wall_s / plan.wall_s:.1f} times as long with the replay"
            )
            for candidate in json.loads((folder / "out/plan.json").read_text())["candidates"]:
                _print_against_replay(candidate)
