"""The kernel's cache of runs against the emulator's cache of single blocks, and both against cases worked by hand."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.simulator.kernel.patterns import conversations, prompts, random_sessions, starts_of
from tests.simulator.kernel.plain import SEEDED, STALL_NS, STEP, Plain, plain_result, results
from tokenplan.scenarios.profile import Profile
from tokenplan.scenarios.study.fleet import RoutingWeights
from tokenplan.scenarios.traces.starts import Starts
from tokenplan.scenarios.traces.trace import Lengths
from tokenplan.servers.emulator.sequence import Sequence
from tokenplan.simulator.kernel.cluster import Cluster, Router
from tokenplan.simulator.kernel.rewinding import RewindingCluster
from tokenplan.simulator.kernel.simulation import closed_loop, collect, open_loop, stream


def sequence_of(sessions, row, copy, size):
    """Names every block on the request's path, by the run that holds its last token."""
    sequence = Sequence(*sessions.lengths.pair(row))
    runs = sessions.runs
    for run in runs.paths(sessions.last_runs[[row]])[1].tolist():
        end = runs.ends[run] // size
        names = [(run, None if runs.common[run] else copy, block) for block in range(end)]
        known = len(sequence.prompt_blocks) + len(sequence.answer_blocks)
        in_prompt = end * size <= sequence.input_tokens
        (sequence.prompt_blocks if in_prompt else sequence.answer_blocks).extend(names[known:])
    return sequence


class PlainFleet:
    """Plain engines behind a router that reads each replica's metrics at every one of its ticks."""

    def __init__(self, engine, replicas, router):
        self.engine = engine
        self.router = router
        self.timeout_ns = round(router.timeout_s * 1e9) if router.timeout_s else math.inf
        self.replicas = [[Plain(engine, self.timeout_ns) for _ in range(engine.engines)] for _ in range(replicas)]
        self.interval_ns = round(router.metrics_interval_s * 1e9)
        self.ticks_ns = [self.interval_ns * number // replicas for number in range(replicas)]
        self.seen = [(0, 0, 0)] * replicas

    def read(self, number, at_ns):
        plains = self.replicas[number]
        for plain in plains:
            plain.advance(at_ns)
        self.seen[number] = (
            sum(plain.outstanding(at_ns) for plain in plains),
            sum(len(plain.coming) + len(plain.scheduler.waiting) for plain in plains),
            sum(plain.scheduler.kv_used for plain in plains),
        )

    def advance(self, now_ns):
        for number, plains in enumerate(self.replicas):
            while self.interval_ns and self.ticks_ns[number] <= now_ns:
                self.read(number, self.ticks_ns[number])
                self.ticks_ns[number] += self.interval_ns
            if not self.interval_ns:
                self.read(number, now_ns)
            for plain in plains:
                plain.advance(now_ns)

    def score(self, number, sequence):
        load, waiting, kv_used = self.seen[number]
        if self.router.routing != "cache-aware":
            return -load * (self.router.routing == "least-outstanding")
        queues = [seen[1] for seen in self.seen]
        found = max(plain.scheduler.cache.device.found(sequence.prompt_blocks) for plain in self.replicas[number])
        weights = self.router.weights
        return (
            weights.prefix * found * self.engine.block_tokens / sequence.input_tokens
            + weights.queue * ((max(queues) - waiting) / np.ptp(queues) if np.ptp(queues) else 1)
            + weights.kv * (1 - kv_used / self.engine.kv_tokens / self.engine.engines)
        )

    def send(self, turn, sequence, now_ns):
        self.advance(now_ns)
        in_turn = [(turn + step) % len(self.replicas) for step in range(len(self.replicas))]
        best = max(in_turn, key=lambda number: self.score(number, sequence))
        plain = min(self.replicas[best], key=lambda plain: plain.outstanding(now_ns))
        sequence.sent_ns = now_ns
        sequence.left_ns = math.inf
        sequence.times = []
        sequence.refused = len(plain.coming) + len(plain.scheduler.waiting) >= (self.router.max_queue or math.inf)
        if not sequence.refused:
            plain.coming.append(sequence)
            plain.given.append(sequence)

    def serve(self, sessions, requests):
        sequences = []
        for turn, (now_ns, row, copy) in enumerate(requests[["arrival_ns", "row", "copy"]].tolist()):
            sequences.append(sequence_of(sessions, row, copy, self.engine.block_tokens))
            self.send(turn, sequences[-1], now_ns)
        for plains in self.replicas:
            for plain in plains:
                plain.advance(math.inf)
        return [plain_result(sequence, self.timeout_ns) for sequence in sequences]


CACHED = {
    "max_batch": st.integers(1, 12),
    "token_budget": st.integers(12, 100),
    "kv_tokens": st.integers(204, 600),
    "block_tokens": st.sampled_from([1, 4, 7, 16]),
    "tokens_per_step": st.sampled_from([1, 1, 2.6]),
    "prefix_hits": st.sampled_from([0, 0, 0.7]),
    "host_cache": st.sampled_from([None, None, *({"tokens": size, "load_rate": "90000/s"} for size in (150, 900))]),
}
# Weights with no common measure, so that two different sums never tie but for rounding.
WEIGHTS = RoutingWeights(prefix=2.031713, queue=0.977351, kv=1.100417)
ROUTERS = st.builds(
    Router,
    routing=st.sampled_from(["cache-aware", "cache-aware", "least-outstanding", "round-robin"]),
    weights=st.just(WEIGHTS),
    metrics_interval_s=st.sampled_from([0, 0.007, 0.05]),
    max_queue=st.sampled_from([None, None, 3]),
    timeout_s=st.sampled_from([None, None, 0.06, 0.2]),
)


def both_ways(seed, limits, replicas, router):
    rng = np.random.default_rng(seed)
    sessions = random_sessions(rng)
    count = rng.integers(1, 40)
    starts = Starts(sessions, rng.integers(len(sessions), size=count), rng.integers(3, size=count))
    arrivals_s = np.sort(rng.integers(rng.choice([50, 500, 3000]), size=count)) / 1000
    batches = [(arrivals_s[first : first + 7], starts[first : first + 7]) for first in range(0, count, 7)]
    engine = Profile(step=STEP, ingress="1ms", prefix_cache=True, **limits).engine
    run = collect(stream(Cluster(engine, replicas, router, stall_s=STALL_NS / 1e9), batches))
    assert len(run) == len(starts.every_turn()[0])
    return results(run), PlainFleet(engine, replicas, router).serve(sessions, run.requests)


@settings(SEEDED, max_examples=150)
@given(seed=st.integers(0, 10**6), timeout_s=st.sampled_from([None, None, 0.1]), **CACHED)
def test_one_engine_equals_the_plain_scheduler(seed, timeout_s, **limits):
    fast, plain = both_ways(seed, limits, 1, Router(timeout_s=timeout_s))
    assert fast == plain


@settings(SEEDED, max_examples=150)
@given(seed=st.integers(0, 10**6), replicas=st.integers(2, 4), router=ROUTERS, engines=st.integers(1, 2), **CACHED)
def test_a_fleet_equals_plain_schedulers_behind_a_plain_router(seed, replicas, router, **limits):
    fast, plain = both_ways(seed, limits, replicas, router)
    assert fast == plain


def cached(**limits):
    """A millisecond for each step, and one for each prompt token."""
    return Profile(step={"base": "1ms", "per_prefill_token": "1ms"}, prefix_cache=True, **limits).engine


def hits_in_turn(engine, sessions, rows):
    starts = Starts(sessions, np.array(rows), np.zeros(len(rows), np.int64))
    return closed_loop(engine, np.zeros(1), starts).column("cached_tokens").tolist()


def test_only_whole_blocks_hit_and_never_the_last_token():
    assert hits_in_turn(cached(), prompts([40, 64], own_tokens=0), [0, 0, 1, 1]) == [0, 32, 0, 48]


def test_the_least_recently_used_prefix_goes_first_and_from_its_tail():
    # Room for 25 blocks. The third prompt needs 10 of them and 2 tokens, so 6 of the 20 idle ones must go.
    engine = cached(kv_tokens=250, block_tokens=10)
    assert hits_in_turn(engine, prompts([100] * 3), [0, 1, 0, 2, 0, 1]) == [0, 0, 100, 0, 100, 40]


def test_a_shared_prefix_takes_memory_once():
    sessions = prompts([20_000], own_tokens=500, output_tokens=500)
    for profile, batch in ({"prefix_cache": True}, 32), ({"prefix_hits": 1}, 9):
        cluster = Cluster(Profile(step={"base": "10ms"}, kv_tokens=200_000, **profile).engine, 1)
        collect(stream(cluster, [(np.zeros(32), starts_of(sessions, 32))]))
        assert cluster.largest_batch == batch


def test_a_preempted_request_recomputes_only_what_was_evicted():
    # Two contexts of 50 fill the memory. The older grows by 10 more, which takes one block of the other's five.
    lengths = Lengths(np.array([40, 40]), np.array([20, 20]))
    ends_s = open_loop(cached(kv_tokens=100, block_tokens=10), np.zeros(2), lengths).seconds("last_ns")
    assert ends_s[1] - ends_s[0] == pytest.approx(0.010 + 0.010)  # its last block, and its last 10 steps


def test_host_memory_gives_back_what_the_device_evicted_at_its_load_rate():
    sessions = prompts([100] * 3)
    engine = cached(kv_tokens=110, block_tokens=10, host_cache={"tokens": 250, "load_rate": "10000/s"})
    run = closed_loop(engine, np.zeros(1), Starts(sessions, np.array([0, 1, 0, 2, 1]), np.zeros(5, np.int64)))
    assert run.column("loaded_tokens").tolist() == [0, 0, 100, 0, 50]
    assert (1000 * run.latencies_s("ttft")).tolist() == pytest.approx([102, 102, 2 + 10, 102, 2 + 5 + 50])


def test_random_prefixes_hit_as_often_as_the_cache_holds_them():
    """Under equal and independent draws, LRU hits its size over the number of items."""
    sessions = prompts([1000] * 200)
    run = closed_loop(cached(kv_tokens=50_008, block_tokens=10), np.zeros(1), starts_of(sessions, 20_000))
    assert run.column("cached_tokens").mean() / 1000 == pytest.approx(50 / 200, abs=0.01)


def test_a_cache_with_no_limit_keeps_every_history_while_its_tables_grow():
    sessions = conversations(turns=30, new_tokens=48, output_tokens=16, think_s=50)
    run = open_loop(cached(), np.arange(300.0), starts_of(sessions, 300))
    assert (run.column("input_tokens") - run.column("cached_tokens") == 48).all()


@pytest.mark.parametrize("is_closed_loop", [False, True])
def test_a_rewound_cluster_is_as_good_as_a_new_one(is_closed_loop):
    starts = starts_of(random_sessions(np.random.default_rng(1)), 60)
    starts_s = np.arange(3 if is_closed_loop else 60) / 20
    cluster = RewindingCluster(cached(kv_tokens=300), starts_s, starts, is_closed_loop)
    for kv_tokens in (300, 5000, 250):
        engine = cached(kv_tokens=kv_tokens)
        anew = (closed_loop if is_closed_loop else open_loop)(engine, starts_s, starts)
        assert sorted(cluster.serve(engine)["last_ns"]) == sorted(anew.column("last_ns"))
