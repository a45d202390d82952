"""Running requests through the kernel, and reading latencies off the result."""

import math
from dataclasses import asdict, dataclass

import numpy as np
from numpy.typing import NDArray

from tokenplan.scenarios.errors import InputError
from tokenplan.scenarios.fleet import Routing
from tokenplan.scenarios.profile import Engine
from tokenplan.scenarios.sla import Metric, Rule
from tokenplan.scenarios.trace import Lengths
from tokenplan.simulator import kernel

Floats = NDArray[np.float64]


@dataclass(frozen=True)
class Simulated:
    requests: kernel.Records

    def __getitem__(self, rows: slice | NDArray[np.bool_] | NDArray[np.int64]) -> "Simulated":
        return Simulated(self.requests[rows])

    def of_kind(self, kind: int | None) -> "Simulated":
        return self if kind is None else self[self.requests["kind"] == kind]

    def seconds(self, field: str) -> Floats:
        return np.asarray(self.requests[field] / 1e9, dtype=np.float64)

    def latencies_s(self, metric: Metric) -> Floats:
        """For every metric but ITL, of which the kernel keeps only a count of stalls."""
        requests = self.requests
        if metric == "tpot":
            requests = requests[requests["output_tokens"] > 1]
            latencies_ns = (requests["last_ns"] - requests["first_ns"]) / (requests["output_tokens"] - 1)
        else:
            latencies_ns = requests[{"ttft": "first_ns", "e2e": "last_ns"}[metric]] - requests["arrival_ns"]
        return np.asarray(latencies_ns / 1e9, dtype=np.float64)

    def misses(self, rule: Rule) -> tuple[int, int]:
        """Misses and samples. For an ITL rule, the run's `stall_s` must have been the rule's limit."""
        if rule.metric == "itl":
            return int(self.requests["stalls"].sum()), int((self.requests["output_tokens"] - 1).sum())
        latencies_s = self.latencies_s(rule.metric)
        return int((latencies_s > rule.limit_s).sum()), len(latencies_s)


def _prepare(
    engine: Engine, replicas: int, arrivals_s: Floats, lengths: Lengths, stall_s: float
) -> tuple[kernel.Records, kernel.Records, kernel.Records]:
    longest = int((lengths.input_tokens + lengths.output_tokens).max(initial=0))
    if longest > engine.kv_tokens:
        raise InputError(
            f"a request of {longest:,} tokens does not fit the profile's kv_tokens of {engine.kv_tokens:,}"
        )
    engines = np.zeros(1, kernel.ENGINE)
    for name, value in asdict(engine).items():
        engines[name] = value
    engines["stall_ns"] = kernel.NEVER if math.isinf(stall_s) else round(stall_s * 1e9)
    fleet = np.zeros(replicas, kernel.REPLICA)
    fleet["oldest"] = fleet["newest"] = fleet["waiting"] = kernel.NONE
    fleet["next_finish_step"] = kernel.NEVER
    requests = np.zeros(len(lengths), kernel.REQUEST)
    requests["arrival_ns"][: len(arrivals_s)] = np.rint(arrivals_s * 1e9)
    requests["input_tokens"], requests["output_tokens"] = lengths.input_tokens, lengths.output_tokens
    requests["kind"] = 0 if lengths.kinds is None else lengths.kinds
    return engines, fleet, requests


def open_loop(
    engine: Engine,
    arrivals_s: Floats,
    lengths: Lengths,
    *,
    replicas: int = 1,
    routing: Routing = "least-outstanding",
    stall_s: float = math.inf,
) -> Simulated:
    """Requests that arrive at the given sorted times, from zero on."""
    engines, fleet, requests = _prepare(engine, replicas, arrivals_s, lengths, stall_s)
    kernel.run_open_loop(engines, fleet, requests, routing == "round-robin")
    return Simulated(requests)


def closed_loop(engine: Engine, starts_s: Floats, lengths: Lengths, *, stall_s: float = math.inf) -> Simulated:
    """One replica, and a user for each start who sends the next request when the last has ended."""
    engines, fleet, requests = _prepare(engine, 1, starts_s[: len(lengths)], lengths, stall_s)
    kernel.run_closed_loop(engines, fleet, requests, len(starts_s))
    return Simulated(requests)
