"""Turns that wait for the last answer, the routers that keep them together, and caches that start cold."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.simulator.kernel.patterns import conversations, prompts, random_sessions, starts_of
from tests.simulator.kernel.plain import SEEDED, STEP, results
from tests.synthetic import lengths_of
from tokenplan.scenarios.profile import Profile
from tokenplan.scenarios.traces.sessions import single_turns
from tokenplan.scenarios.traces.starts import Starts
from tokenplan.simulator.kernel.cluster import Cluster, Router
from tokenplan.simulator.kernel.simulation import closed_loop, collect, in_batches, open_loop, stream, stream_users
from tokenplan.simulator.kernel.state import LOST, OK
from tokenplan.simulator.replica.levels import simulate_level
from tokenplan.simulator.replica.tally import Model

CACHED = Profile(step={"base": "10ms", "per_prefill_token": "10us"}, prefix_cache=True, kv_tokens=10**6).engine


@settings(SEEDED, max_examples=100)
@given(
    seed=st.integers(0, 10**6),
    replicas=st.integers(1, 5),
    routing=st.sampled_from(["least-outstanding", "random", "power-of-two", "session", "cache-aware"]),
    prefix_cache=st.booleans(),
    least_think_s=st.sampled_from([0, 0.03]),
)
def test_every_turn_comes_when_the_last_has_ended_and_its_user_has_thought(
    seed, replicas, routing, prefix_cache, least_think_s
):
    sessions = random_sessions(np.random.default_rng(seed))
    sessions.think_s[:] = np.maximum(sessions.think_s, least_think_s)
    engine = Profile(step=STEP, kv_tokens=400, prefix_cache=prefix_cache).engine
    starts = starts_of(sessions, 30, seed)
    batches = [(np.arange(first, first + 6) / 200, starts[first : first + 6]) for first in range(0, 30, 6)]
    requests = collect(stream(Cluster(engine, replicas, Router(routing, max_queue=4)), batches)).requests
    assert (np.diff(requests["arrival_ns"]) >= 0).all()
    by_turn = np.sort(requests, order=["copy", "row"])
    assert by_turn["row"].tolist() == starts.every_turn()[0].tolist()
    earlier = np.flatnonzero(sessions.goes_on[by_turn["row"]])
    rows = by_turn["row"][earlier]
    thought_ns = by_turn["last_ns"][earlier] + 1 + np.rint(sessions.think_s[rows] * 1e9)
    due_ns = np.maximum(thought_ns, by_turn["arrival_ns"][earlier] + np.rint(sessions.gap_s[rows] * 1e9))
    assert by_turn["arrival_ns"][earlier + 1].tolist() == due_ns.tolist()


def test_the_two_kernels_agree_on_a_closed_loop_that_shares_nothing():
    lengths = lengths_of({"median": 30, "p99": 90}, {"median": 20, "p99": 60}).draw(500, np.random.default_rng(0))
    starts = Starts(single_turns(lengths), np.arange(500), np.zeros(500, np.int64))
    engine = Profile(step=STEP, kv_tokens=400).engine
    runs = [collect(stream_users(Cluster(engine, 3), np.arange(20) / 1000, [load])) for load in (lengths, starts)]
    assert results(runs[0]) == results(runs[1])


def test_users_who_think_send_as_the_response_time_law_says():
    run = closed_loop(CACHED, np.zeros(10), starts_of(conversations(5, 16, 50, think_s=2), 2000))
    rate = len(run) / run.seconds("last_ns").max()
    assert rate == pytest.approx(10 / (run.latencies_s("e2e").mean() + 2), rel=0.01)


def test_a_replicas_level_is_judged_on_a_warm_cache_with_no_pauses():
    # Each request takes 100 steps, and prefills its 160 new tokens whatever its history.
    sessions = conversations(10, 160, 100, think_s=60)
    profile = Profile(step={"base": "1ms", "per_prefill_token": "1ms"}, prefix_cache=True, block_tokens=4)
    level = simulate_level(Model(profile, sessions.lengths, [], 0, sessions=sessions), 1)
    assert level.requests_per_s == pytest.approx(1 / 0.26)


def test_sessions_can_be_cut_at_a_time_or_a_count():
    arrivals = [(np.arange(20.0), starts_of(conversations(50, 16, 10, think_s=1), 20))]
    cluster = Cluster(CACHED, 2)
    cluster.cut_sessions(last_turn_s=30)
    assert 29 < collect(stream(cluster, arrivals)).seconds("arrival_ns").max() <= 30
    cluster = Cluster(CACHED, 2)
    cluster.cut_sessions(most_requests=77)
    assert len(collect(stream(cluster, arrivals * 3))) == 77


def history_found(run, new_tokens):
    """Returns the share of later turns that found their whole history."""
    later = run[run.column("row") > 0]
    return np.mean(later.column("input_tokens") - later.column("cached_tokens") == new_tokens)


@pytest.mark.parametrize(("routing", "share"), [("random", 1 / 8), ("session", 1), ("cache-aware", 1)])
def test_a_turn_finds_its_history_only_if_the_router_sends_it_there(routing, share):
    starts = starts_of(conversations(2, 160, 640, think_s=5), 4000)
    run = open_loop(CACHED, np.arange(4000) / 20, starts, replicas=8, router=Router(routing))
    assert history_found(run, 160) == pytest.approx(share, abs=0.02)


def test_the_session_router_spreads_sessions_and_moves_only_those_of_a_replica_that_leaves():
    cluster = Cluster(CACHED, 8, Router("session"))
    cluster.offer(np.zeros(4000), starts_of(conversations(2, 16, 16, think_s=100), 4000))
    cluster.run_until(1)
    loads = cluster.loads.copy()
    assert abs(loads - 500).max() < 4 * np.sqrt(500)
    cluster.run_until(50 * 10**9)
    cluster.route_to([0, 1, 2, 4, 5, 6, 7])
    assert history_found(collect(stream(cluster, [])), 16) == pytest.approx(1 - loads[3] / 4000)


def test_without_conversations_the_session_router_goes_by_load():
    arrivals_s = np.cumsum(np.random.default_rng(0).exponential(0.05, 300))
    starts = starts_of(prompts([100, 200], output_tokens=30), 300)
    runs = [
        open_loop(CACHED, arrivals_s, starts, replicas=3, router=Router(routing))
        for routing in ("session", "least-outstanding")
    ]
    assert results(runs[0]) == results(runs[1])


def test_a_router_with_old_metrics_sends_a_whole_burst_to_the_replica_that_was_idle():
    lengths = lengths_of(1, 1000).draw(21, np.random.default_rng(0))
    for interval_s, loads in (0, [11, 10]), (1, [1, 20]):
        cluster = Cluster(CACHED, 2, Router(metrics_interval_s=interval_s))
        cluster.offer(np.append(0.1, np.full(20, 1.6)), lengths)
        cluster.run_until(1_700_000_000)
        assert sorted(cluster.loads.tolist()) == sorted(loads)


@pytest.mark.parametrize("retries", [0, 1])
def test_a_failed_replica_comes_back_empty_and_its_sessions_go_on(retries):
    host_cache = {"tokens": 10**6, "load_rate": "1000000/s"}
    engine = Profile(step={"base": "10ms"}, prefix_cache=True, host_cache=host_cache).engine
    cluster = Cluster(engine, 2, Router("cache-aware", retries=retries))
    cluster.route_to([0])
    [(arrivals_s, starts)] = in_batches(np.zeros(1), starts_of(conversations(4, 64, 96, think_s=1), 1))
    cluster.offer(arrivals_s, starts)
    cluster.run_until(2_500_000_000)  # in the second answer
    cluster.freeze([0])
    cluster.route_to([1])
    cluster.evacuate([0], 2_500_000_000)
    cluster.route_to([0])
    run = collect(stream(cluster, []))
    assert run.column("outcome").tolist() == [OK, OK if retries else LOST, OK, OK]
    assert run.if_ok("cached_tokens").tolist() == [0, 0, 0, 480]
