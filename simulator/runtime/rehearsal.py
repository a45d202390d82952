"""The simulator's word on a drill: the same arrivals and lengths, on replicas that do what their profile says."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from tokenplan.loadgen.results.course import Course
from tokenplan.loadgen.results.recorded import OK, Recorded
from tokenplan.scenarios.records.rehearsals import Event
from tokenplan.scenarios.traces.trace import Lengths
from tokenplan.simulator.kernel.cluster import Cluster, nanoseconds
from tokenplan.simulator.kernel.simulation import Simulated, collect, in_batches, stream, stream_users
from tokenplan.simulator.kernel.state import NEVER
from tokenplan.simulator.replica.tally import Model, tail_name


class _Script:
    def __init__(self, events: Sequence[Event]) -> None:
        self._left = sorted(events, key=lambda event: event.at_s)

    @property
    def next_ns(self) -> int:
        return nanoseconds(self._left[0].at_s) if self._left else NEVER

    def act(self, cluster: Cluster) -> None:
        now_ns, event = self.next_ns, self._left.pop(0)
        if event.routes is not None:
            cluster.route_to(event.routes)
        if event.what == "killed":
            cluster.freeze(event.replicas)
        elif event.what == "detected":
            cluster.evacuate(event.replicas, now_ns)


def predicted(model: Model, recorded: Recorded, replicas: int, events: Sequence[Event], long_kind: int) -> Course:
    """Each kill in `events` must be followed by its detection."""
    rows, users = recorded.rows, recorded.stage.concurrency
    outputs = np.where(rows["outcome"] == OK, rows["output"], rows["asked_output"])
    columns = ((rows["input"], 1), (outputs, 1), (rows["kind"], 0), (rows["shared"], 0))
    lengths, starts_s = Lengths(*(np.maximum(one, least).astype(np.int64) for one, least in columns)), rows["start_s"]

    @cache
    def run(stall_s: float) -> Simulated:
        cluster = Cluster(model.profile.engine, replicas, seed=model.seed, stall_s=stall_s)
        if users:
            # The replicas may be faster than those measured, and must last as long.
            once = collect(stream_users(Cluster(model.profile.engine, replicas), starts_s[:users], [lengths]))
            rounds = math.ceil(1.2 * starts_s[-1] / once.seconds("last_ns").max())
            return collect(stream_users(cluster, starts_s[:users], [lengths] * rounds))
        return collect(stream(cluster, in_batches(np.maximum(starts_s, 0), lengths), _Script(events)))

    whole, gaps_s, counts = run(math.inf), model.profile.fit.tail_gap if model.profile.fit else {}, []
    is_long = whole.requests["kind"] == long_kind
    for rule in model.rules:
        tighter = replace(rule, limit_s=rule.limit_s - gaps_s.get(tail_name(rule), 0))
        own = ~is_long if rule.scope is None else whole.requests["kind"] == model.kinds.index(rule.scope)
        counts.append(np.array(run(tighter.limit_s if rule.metric == "itl" else math.inf).judged(tighter)) * own)
    misses, samples = np.array(counts, np.int64).swapaxes(0, 1)
    times_s = whole.seconds("arrival_ns"), whole.seconds("last_ns")
    tokens = whole.requests["output_tokens"] * whole.ok
    return Course(model.rules, *times_s, whole.ok, is_long, whole.each_s("ttft"), tokens, misses, samples)
