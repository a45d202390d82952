"""The emulator's plain scheduler in simulated time, as the kernel's oracle."""

import math
from collections import deque

import numpy as np
from hypothesis import settings

from tokenplan.servers.emulator.scheduler import Scheduler
from tokenplan.simulator.kernel.state import OK, REFUSED, TIMED_OUT

SEEDED = settings(derandomize=True, deadline=None, max_examples=300, database=None)
STEP = {
    "base": "2ms",
    "per_prefill_token": "50us",
    "per_decode_sequence": "30us",
    "per_kv_token": "25.5ns",
    "per_prompt": "0.1ms",
    "per_attention_pair": "70.1ns",
    "saturating": "1ms",
    "half_at_tokens": 7,
}
STALL_NS = 3_000_000


class Plain:
    """The emulator's scheduler, one step and one sequence at a time."""

    def __init__(self, engine, timeout_ns):
        self.scheduler, self.timeout_ns, self.coming, self.clock_ns = Scheduler(engine), timeout_ns, deque(), 0
        self.given = []

    def advance(self, until_ns):
        scheduler, ingress_ns = self.scheduler, self.scheduler.engine.ingress_ns
        while held := [*scheduler.running, *scheduler.waiting, *self.coming]:
            start_ns = max(self.clock_ns, 0 if scheduler.running else held[0].sent_ns + ingress_ns)
            if start_ns >= until_ns:
                return
            self.clock_ns = start_ns
            while self.coming and self.coming[0].sent_ns + ingress_ns <= start_ns:
                scheduler.waiting.append(self.coming.popleft())
            if held[0].sent_ns + self.timeout_ns <= start_ns:
                scheduler.cancel(held[0])
                held[0].left_ns = start_ns
                continue
            length_ns, yielding = scheduler.schedule()
            self.clock_ns += length_ns
            scheduler.complete(yielding)
            for sequence in yielding:
                sequence.times.append(self.clock_ns)
                sequence.left_ns = self.clock_ns if sequence.finished else math.inf

    def outstanding(self, now_ns):
        return sum(sequence.left_ns > now_ns for sequence in self.given)


def plain_result(sequence, timeout_ns):
    if sequence.refused:
        return REFUSED
    times = sequence.times
    if not sequence.finished or times[-1] > sequence.sent_ns + timeout_ns:
        return TIMED_OUT
    return times[0], times[-1], len(times) - 1, (np.diff(times) > STALL_NS).sum(), sequence.cached_tokens


def results(run):
    rows = run.requests[["outcome", "first_ns", "last_ns", "gaps", "stalls", "cached_tokens"]].tolist()
    return [row[1:] if row[0] == OK else row[0] for row in rows]
