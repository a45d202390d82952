"""The kernel against the emulator's plain scheduler, and against queueing theory."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.simulator.kernel.plain import SEEDED, STALL_NS, STEP, Plain, plain_result, results
from tests.synthetic import lengths_of
from tokenplan.scenarios.errors import InputError
from tokenplan.scenarios.profile import Profile
from tokenplan.scenarios.traces.trace import Lengths
from tokenplan.servers.emulator.sequence import Sequence
from tokenplan.simulator.kernel.cluster import Cluster, Router
from tokenplan.simulator.kernel.simulation import closed_loop, collect, open_loop, stream, stream_users


def plainly(engine, requests, replicas, router):
    timeout_ns = round(router.timeout_s * 1e9) if router.timeout_s else math.inf
    fleet = [[Plain(engine, timeout_ns) for _ in range(engine.engines)] for _ in range(replicas)]
    sequences = []
    for turn, (now_ns, inputs, outputs, shared) in enumerate(requests):
        sequences.append(sequence := Sequence(inputs, outputs, min(int(shared * engine.prefix_hits), inputs - 1)))
        sequence.sent_ns, sequence.left_ns, sequence.times = now_ns, math.inf, []
        for plain in (plain for replica in fleet for plain in replica):
            plain.advance(now_ns)
        in_turn = fleet[turn % replicas :] + fleet[: turn % replicas]
        least = min(in_turn, key=lambda replica: sum(plain.outstanding(now_ns) for plain in replica))
        plain = min(in_turn[0] if router.routing == "round-robin" else least, key=lambda one: one.outstanding(now_ns))
        sequence.refused = len(plain.coming) + len(plain.scheduler.waiting) >= (router.max_queue or math.inf)
        if not sequence.refused:
            plain.coming.append(sequence)
            plain.given.append(sequence)
    for plain in (plain for replica in fleet for plain in replica):
        plain.advance(math.inf)
    return [plain_result(sequence, timeout_ns) for sequence in sequences]


REQUESTS = st.lists(
    st.tuples(st.integers(0, 300), st.integers(1, 60), st.integers(1, 40), st.integers(0, 30)), min_size=1, max_size=40
)
LIMITS = {
    "max_batch": st.integers(1, 12),
    "token_budget": st.integers(12, 100),
    "kv_tokens": st.integers(104, 400),
    "tokens_per_step": st.sampled_from([1, 1, 2, 2.6]),
    "prefix_hits": st.sampled_from([0, 0.7, 1]),
}


def both_ways(requests, profile, replicas, router, batch):
    requests = np.array(sorted(requests)) * [10**6, 1, 1, 1]
    arrivals_s, lengths = requests[:, 0] / 1e9, Lengths(requests[:, 1], requests[:, 2], None, requests[:, 3])
    batches = [(arrivals_s[n : n + batch], lengths[n : n + batch]) for n in range(0, len(lengths), batch)]
    fast = collect(stream(Cluster(profile.engine, replicas, router, stall_s=STALL_NS / 1e9), batches))
    return results(fast), plainly(profile.engine, requests.tolist(), replicas, router)


@SEEDED
@given(requests=REQUESTS, batch=st.integers(1, 40), step_noise=st.sampled_from([0, 0.3]), **LIMITS)
def test_one_engine_equals_the_plain_scheduler(requests, batch, **limits):
    fast, plain = both_ways(requests, Profile(step=STEP, ingress="1ms", **limits), 1, Router(), batch)
    assert fast == plain


@SEEDED
@given(
    requests=REQUESTS,
    replicas=st.integers(1, 4),
    router=st.builds(
        Router,
        routing=st.sampled_from(["least-outstanding", "round-robin"]),
        max_queue=st.sampled_from([None, 1, 3]),
        timeout_s=st.sampled_from([None, 0.03, 0.1]),
    ),
    engines=st.integers(1, 2),
    **LIMITS,
)
def test_a_fleet_equals_plain_schedulers_behind_a_plain_router(requests, replicas, router, **limits):
    fast, plain = both_ways(requests, Profile(step=STEP, ingress="1ms", **limits), replicas, router, 7)
    assert fast == plain


def test_answers_longer_than_the_timing_wheel_end_on_time():
    requests = [(n * 40, 5, 500 + 256 * (n % 5), 0) for n in range(12)]
    fast, plain = both_ways(requests, Profile(step=STEP, kv_tokens=4000, tokens_per_step=1.5), 2, Router(), 5)
    assert fast == plain


@settings(SEEDED, max_examples=100)
@given(requests=REQUESTS, users=st.integers(1, 9), replicas=st.integers(1, 3), **LIMITS)
def test_a_closed_loop_is_an_open_one_whose_arrivals_are_its_own_ends(requests, users, replicas, **limits):
    engine, lengths = Profile(step=STEP, **limits).engine, Lengths(*np.array(requests).T[1:3])
    batches = [lengths[n : n + 6] for n in range(0, len(lengths), 6)]
    closed = collect(stream_users(Cluster(engine, replicas), np.zeros(users), batches))
    arrivals_ns, ends_ns = closed.requests["arrival_ns"], np.sort(closed.requests["last_ns"])
    assert (arrivals_ns[users:] - 1).tolist() == ends_ns[: max(len(lengths) - users, 0)].tolist()
    assert results(open_loop(engine, arrivals_ns / 1e9, lengths, replicas=replicas)) == results(closed)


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
    in_turn = open_loop(ONE_AT_A_TIME, arrivals_s, lengths, replicas=4, router=Router("round-robin")).latencies_s(
        "ttft"
    )
    alone = open_loop(ONE_AT_A_TIME, arrivals_s[1::4], Lengths(lengths.input_tokens[1::4], lengths.output_tokens[1::4]))
    assert in_turn[1::4].tolist() == alone.latencies_s("ttft").tolist()
    assert open_loop(ONE_AT_A_TIME, arrivals_s, lengths, replicas=4).latencies_s("ttft").mean() < 0.8 * in_turn.mean()


def test_littles_law_holds_for_the_loads_that_the_router_sees():
    arrivals_s, rng = poisson(200, 100_000)
    cluster, seen = Cluster(Profile(step=STEP, max_batch=16).engine, 4), []
    cluster.offer(arrivals_s, lengths_of(30, {"median": 30, "p99": 90}).draw(len(arrivals_s), rng))
    for now_s in np.arange(0, arrivals_s[-1], 0.05):
        cluster.run_until(round(now_s * 1e9))
        seen.append(cluster.loads.sum())
    cluster.drain()
    done = cluster.take()
    assert np.mean(seen) == pytest.approx(200 * (done["last_ns"] - done["arrival_ns"]).mean() / 1e9, rel=0.01)


def exponential_service(count, rng):
    """A second on average, in steps of 10 ms."""
    return Lengths(np.ones(count, np.int64), rng.geometric(0.01, count))


@pytest.mark.parametrize(
    ("routing", "expected_s"),
    [("random", 1 / (1 - 0.7)), ("power-of-two", sum(0.7 ** (2**i - 2) for i in range(1, 9)))],
)
def test_random_routing_makes_mm1_queues_and_two_choices_the_supermarket_model(routing, expected_s):
    """The second formula is Mitzenmacher's, for many servers."""
    arrivals_s, rng = poisson(0.7 * 200, 400_000)
    run = open_loop(ONE_AT_A_TIME, arrivals_s, exponential_service(400_000, rng), replicas=200, router=Router(routing))
    assert run[20_000:].latencies_s("e2e").mean() == pytest.approx(expected_s, rel=0.03)


def test_a_queue_limit_refuses_as_mm1k_says():
    arrivals_s, rng = poisson(0.9, 200_000)
    run = open_loop(ONE_AT_A_TIME, arrivals_s, exponential_service(200_000, rng), router=Router(max_queue=3))
    assert 1 - run.ok.mean() == pytest.approx(0.1 * 0.9**4 / (1 - 0.9**5), rel=0.03)


def test_step_noise_has_the_asked_spread_and_keeps_the_mean():
    engine, count = Profile(step={"base": "10ms"}, step_noise=0.2).engine, 4096
    steps_s = closed_loop(engine, np.zeros(1), Lengths(*np.ones((2, count), np.int64))).latencies_s("e2e")
    assert (steps_s.mean(), steps_s.std() / steps_s.mean()) == pytest.approx((0.01, 0.2), rel=0.005)


@pytest.mark.parametrize(
    ("step", "lengths", "message"),
    [({"base": "60s"}, (1, 10**7), "70 years"), ({"base": "1s", "per_prefill_token": "50s"}, (10**6, 1), "40 hours")],
)
def test_absurd_costs_are_refused_rather_than_overflowing(step, lengths, message):
    with pytest.raises(InputError, match=message):
        closed_loop(Profile(step=step).engine, np.zeros(1), Lengths(*np.array([lengths] * 9).T))
