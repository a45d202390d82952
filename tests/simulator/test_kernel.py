from collections import deque

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.synthetic import lengths_of
from tokenplan.scenarios.profile import Profile
from tokenplan.scenarios.trace import Lengths
from tokenplan.servers.emulator.scheduler import Scheduler, Sequence
from tokenplan.simulator.simulation import closed_loop, open_loop

STEP = {"base": "2ms", "per_prefill_token": "50us", "per_decode_sequence": "30us", "per_kv_token": "25.5ns"}
STALL_NS = 3_000_000


def plainly(engine, requests):
    """Every token's time, by the emulator's scheduler."""
    sequences = [Sequence(inputs, outputs) for _, inputs, outputs in requests]
    coming = deque((ms * 10**6 + engine.ingress_ns, s) for (ms, _, _), s in zip(requests, sequences, strict=True))
    scheduler, clock_ns, times = Scheduler(engine), 0, {sequence: [] for sequence in sequences}
    while coming or scheduler.running or scheduler.waiting:
        if not scheduler.running and not scheduler.waiting:
            clock_ns = max(clock_ns, coming[0][0])
        while coming and coming[0][0] <= clock_ns:
            scheduler.waiting.append(coming.popleft()[1])
        length_ns, yielding = scheduler.schedule()
        clock_ns += length_ns
        scheduler.complete(yielding)
        for sequence in yielding:
            times[sequence].append(clock_ns)
    return list(times.values())


@settings(derandomize=True, deadline=None, max_examples=300, database=None)
@given(
    requests=st.lists(st.tuples(st.integers(0, 300), st.integers(1, 60), st.integers(1, 40)), min_size=1, max_size=40),
    max_batch=st.integers(1, 12),
    token_budget=st.integers(12, 100),
    kv_tokens=st.integers(100, 400),
)
def test_the_kernel_equals_the_plain_scheduler(requests, **limits):
    requests, engine = sorted(requests), Profile(step=STEP, ingress="1ms", **limits).engine
    arrivals_ms, inputs, outputs = np.array(requests).T
    fast = open_loop(engine, arrivals_ms / 1000, Lengths(inputs, outputs), stall_s=STALL_NS / 1e9).requests
    expected = [(times[0], times[-1], (np.diff(times) > STALL_NS).sum()) for times in plainly(engine, requests)]
    assert fast[["first_ns", "last_ns", "stalls"]].tolist() == expected


def poisson(rate, count, seed=0):
    rng = np.random.default_rng(seed)
    return np.cumsum(rng.exponential(1 / rate, count)), rng


ONE_AT_A_TIME = Profile(step={"base": "10ms"}, max_batch=1).engine


@pytest.mark.parametrize("output_tokens", [10, {"median": 8, "p99": 30}])
def test_one_slot_waits_as_pollaczek_and_khinchine_say(output_tokens):
    arrivals_s, rng = poisson(7, 200_000)
    lengths = lengths_of(1, output_tokens).draw(len(arrivals_s), rng)
    service_s = lengths.output_tokens * 0.01
    expected_s = 7 * (service_s**2).mean() / (2 * (1 - 7 * service_s.mean()))
    waits_s = open_loop(ONE_AT_A_TIME, arrivals_s, lengths).latencies_s("e2e") - service_s
    assert waits_s.mean() == pytest.approx(expected_s, rel=0.04)


def test_an_overloaded_replica_queues_without_bound():
    arrivals_s, rng = poisson(2000, 20_000)
    ttft_s = open_loop(ONE_AT_A_TIME, arrivals_s, lengths_of(1, 2).draw(20_000, rng)).latencies_s("ttft")
    assert ttft_s[-1] == pytest.approx(20_000 / 50 - 10, rel=0.01)


def test_the_kv_limit_holds_below_the_batch_limit():
    engine = Profile(step={"base": "10ms"}, max_batch=96, kv_tokens=29 * 1010 + 500).engine
    run = closed_loop(engine, np.zeros(96), lengths_of(1000, 10).draw(2900, np.random.default_rng(0)))
    assert run.seconds("last_ns").max() == pytest.approx(2900 / 29 * 0.1)


def test_round_robin_is_each_replica_alone_and_least_outstanding_does_better():
    arrivals_s, rng = poisson(30, 20_000)
    lengths = lengths_of(1, {"median": 8, "p99": 30}).draw(len(arrivals_s), rng)
    in_turn = open_loop(ONE_AT_A_TIME, arrivals_s, lengths, replicas=4, routing="round-robin").latencies_s("ttft")
    alone = open_loop(ONE_AT_A_TIME, arrivals_s[1::4], Lengths(lengths.input_tokens[1::4], lengths.output_tokens[1::4]))
    assert in_turn[1::4].tolist() == alone.latencies_s("ttft").tolist()
    assert open_loop(ONE_AT_A_TIME, arrivals_s, lengths, replicas=4).latencies_s("ttft").mean() < 0.8 * in_turn.mean()
