"""The simulator's word on a drill: the same arrivals and lengths, on replicas that do what their profile says."""

import math
from collections.abc import Sequence
from functools import cache

import numpy as np

from tokenplan.loadgen.results.course import Course
from tokenplan.loadgen.results.recorded import OK, Recorded
from tokenplan.scenarios.records.rehearsals import Event
from tokenplan.scenarios.traces.trace import Lengths
from tokenplan.simulator.kernel.cluster import Cluster, nanoseconds
from tokenplan.simulator.kernel.simulation import Simulated, collect, in_batches, stream, stream_users
from tokenplan.simulator.kernel.state import NEVER
from tokenplan.simulator.replica.tally import Model


class _Script:
    """Does to the simulated fleet what the drill did to the real one."""

    def __init__(self, events: Sequence[Event]) -> None:
        self._left = sorted(events, key=lambda event: event.at_s)

    @property
    def next_ns(self) -> int:
        return nanoseconds(self._left[0].at_s) if self._left else NEVER

    def act(self, cluster: Cluster) -> None:
        now_ns = self.next_ns
        event = self._left.pop(0)
        if event.routes is not None:
            cluster.route_to(event.routes)
        if event.what == "killed":
            cluster.freeze(event.replicas)
        elif event.what == "detected":
            cluster.evacuate(event.replicas, now_ns)


def _lengths_sent(recorded: Recorded) -> Lengths:
    """A request that failed is given the answer that it asked for."""
    rows = recorded.rows
    outputs = np.where(rows["outcome"] == OK, rows["output"], rows["asked_output"])
    return Lengths(
        input_tokens=np.maximum(rows["input"], 1).astype(np.int64),
        output_tokens=np.maximum(outputs, 1).astype(np.int64),
        kinds=np.maximum(rows["kind"], 0).astype(np.int64),
        shared_tokens=np.maximum(rows["shared"], 0).astype(np.int64),
    )


def predicted(model: Model, recorded: Recorded, replicas: int, events: Sequence[Event], long_kind: int) -> Course:
    """Simulates a recorded drill. Each kill in `events` must be followed by its detection."""
    users = recorded.stage.concurrency
    lengths = _lengths_sent(recorded)
    starts_s = recorded.rows["start_s"]

    @cache
    def run(stall_s: float) -> Simulated:
        cluster = Cluster(model.profile.engine, replicas, seed=model.seed, stall_s=stall_s)
        if users:
            # The replicas may be faster than those measured, and must last as long.
            once = collect(stream_users(Cluster(model.profile.engine, replicas), starts_s[:users], [lengths]))
            rounds = math.ceil(1.2 * starts_s[-1] / once.seconds("last_ns").max())
            return collect(stream_users(cluster, starts_s[:users], [lengths] * rounds))
        return collect(stream(cluster, in_batches(np.maximum(starts_s, 0), lengths), _Script(events)))

    simulated = run(math.inf)
    kinds = simulated.requests["kind"]
    is_long = kinds == long_kind
    misses_by_rule = []
    samples_by_rule = []
    for rule in model.tightened_rules():
        in_scope = ~is_long if rule.scope is None else kinds == model.kinds.index(rule.scope)
        stall_s = rule.limit_s if rule.metric == "itl" else math.inf
        misses, samples = run(stall_s).judged(rule)
        misses_by_rule.append(misses * in_scope)
        samples_by_rule.append(samples * in_scope)
    return Course(
        model.rules,
        simulated.seconds("arrival_ns"),
        simulated.seconds("last_ns"),
        simulated.ok,
        is_long,
        simulated.each_s("ttft"),
        simulated.requests["output_tokens"] * simulated.ok,
        np.array(misses_by_rule, np.int64),
        np.array(samples_by_rule, np.int64),
    )
