"""Whole studies on simulated replicas: one that is like a 70B model's, and twelve variants. All are made up."""

import itertools
import math
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from benchmarks.searching.either_tree import IS_RELEASE
from benchmarks.searching.replica import SimulatedReplica
from tokenplan.scenarios.profile import Profile

_STEP_US = {"base": 16_000, "per_prefill_token": 45, "per_decode_sequence": 50, "per_kv_token": 0.02}
_START_S = 120  # of an engine, which is assumed
_VARIANTS = list(itertools.product((2, 4, 8), (24, 128), (1024, 8192)))  # devices, batch limit and token budget
_TRAFFIC = {"mean_rate": "40/s", "shape": "business-day", "bursts": {"height": 1.5, "length": "60s", "every": "1h"}}


def _profile(factors: dict[str, float], **limits: int) -> Profile:
    step = {name: f"{1000 * cost_us * factors.get(name, 1):.4f}ns" for name, cost_us in _STEP_US.items()}
    return Profile.model_validate({"step": step, **limits})


def _write_study(folder: str, devices: dict[str, int]) -> Path:
    price = {"rent": "3/h per device", "devices_per_node": 8}
    study = {
        "model": "made-up",
        "workload": {"input_tokens": {"median": 1800, "p99": 6000}, "output_tokens": {"median": 270, "p99": 900}},
        "sla": ["ttft p99 <= 1s", "tpot p99 <= 35ms"],
        "traffic": _TRAFFIC,
        "candidates": {
            name: {"url": "http://127.0.0.1:1/v1", "devices_per_replica": count, "price": price}
            for name, count in devices.items()
        },
    }
    path = Path(folder, "study.yaml")
    path.write_text(yaml.safe_dump(study))
    return path


def one_replica(seed: int) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        replica = SimulatedReplica(_write_study(folder, {"a": 4}), "a", _profile({}, max_batch=64), seed)
        replica.go_on()
    true_level, true_rate = replica.true_limits()
    rate = replica.history.rate_limit
    return {
        "proven": replica.is_proven,
        "proven_after_s": replica.proven_after_s or math.inf,
        "seconds": replica.seconds,
        "batch_share": (replica.history.limit.max_concurrency or 0) / true_level,
        "rate_share": (rate.rate or 0) / true_rate if rate else 0,
    }


@dataclass
class _Variant:
    """A runner in a race. Each visit starts its engine again."""

    name: str
    devices: int
    replica: SimulatedReplica
    is_dropped: bool = False

    def go_on(self, wants: Any) -> bool:
        stages = len(self.replica.history.stages)
        self.replica.go_on(wants)
        self.replica.seconds += _START_S * (len(self.replica.history.stages) > stages)
        return True

    def promise(self) -> Any:
        from tokenplan.inputs.case import case_of
        from tokenplan.measure.race import promise_of

        replica = self.replica
        return replica.think(
            lambda: promise_of(case_of(replica.search.file, self.name), replica.history, replica.facts)
        )

    def is_proven(self) -> bool:
        return self.replica.history.limit.verdict == "pass"

    def drop(self, reason: str) -> None:
        self.is_dropped = True

    @property
    def standing(self) -> tuple[bool, float]:
        """A plan puts the proven first, and in a large fleet the cost goes by the rate of each device."""
        history = self.replica.history
        rate = history.rate_limit.rate if history.rate_limit else history.closed_rate
        return self.is_proven(), (rate or 0) / self.devices


def twelve_variants(seed: int) -> dict[str, Any]:
    """Each trial has its own machine: how well it divides the work among devices, and each variant's own luck."""
    rng = np.random.default_rng(seed)
    exponent = rng.uniform(0.55, 0.9)
    devices = {f"v{number}": count for number, (count, _, _) in enumerate(_VARIANTS)}
    variants = []
    with tempfile.TemporaryDirectory() as folder:
        study = _write_study(folder, devices)
        for name, (count, max_batch, token_budget) in zip(devices, _VARIANTS, strict=True):
            factors = {cost: (4 / count) ** exponent * rng.lognormal(0, 0.04) for cost in _STEP_US}
            profile = _profile(factors, max_batch=max_batch, token_budget=token_budget)
            variants.append(_Variant(name, count, SimulatedReplica(study, name, profile, int(rng.integers(2**32)))))
        if IS_RELEASE:
            for variant in variants:
                variant.go_on(lambda _: True)
        else:
            from tokenplan.measure.race import race

            race(variants)
    truths = {variant.name: variant.replica.true_limits()[1] / variant.devices for variant in variants}
    winner = max((variant for variant in variants if not variant.is_dropped), key=lambda variant: variant.standing)
    return {
        "device_hours": sum(variant.replica.seconds * variant.devices for variant in variants) / 3600,
        "winner_share": truths[winner.name] / max(truths.values()),
        "finished": sum(not variant.is_dropped for variant in variants),
    }
