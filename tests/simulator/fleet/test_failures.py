"""Failures, request by request and in the long run."""

import math
from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.synthetic import slots
from tokenplan.scenarios.study.failures import parse_loss
from tokenplan.scenarios.study.fleet import ROUTINGS, Autoscaler, Fleet
from tokenplan.simulator.fleet.availability import Need, availability, live_chances
from tokenplan.simulator.kernel.simulation import collect
from tokenplan.simulator.replica.tally import Slots
from tokenplan.simulator.runtime import outages
from tokenplan.simulator.runtime.layout import Layout
from tokenplan.simulator.runtime.operation import Operation
from tokenplan.simulator.runtime.outages import Outage
from tokenplan.simulator.runtime.policies import Fixed, HorizontalScaler
from tokenplan.simulator.traffic.curve import Curve

MODEL = slots(10, "e2e p99 <= 2s")


def operation(fleet, policy, rate, duration_s, failures, gap_cv=1, seed=0):
    arrivals = partial(Curve.flat(rate, duration_s).arrivals, MODEL.lengths, gap_cv, seed)
    return Operation(MODEL, Fleet.model_validate(fleet), policy, arrivals, duration_s, seed, failures)


def losing(replicas, start_s, repair_s, planned=False):
    return Outage(parse_loss(f"{len(replicas)} replicas"), replicas, start_s, repair_s, planned)


def outcome(run):
    tally = MODEL.tally(run.play, Slots(0, 1, math.ceil(run.duration_s)))
    return tally.outcomes, run.recoveries(tally)


@settings(derandomize=True, deadline=None, max_examples=150, database=None)
@given(
    failures=st.lists(
        st.builds(
            losing,
            st.lists(st.integers(0, 3), min_size=1, unique=True),
            st.floats(0, 130),
            st.floats(0, 60),
            st.booleans(),
        ),
        max_size=6,
    ),
    fleet=st.fixed_dictionaries(
        {
            "routing": st.sampled_from(ROUTINGS),
            "cold_start": st.sampled_from(["0s", "20s"]),
            "failures": st.fixed_dictionaries(
                {"detection": st.sampled_from(["0s", "9s", "5min"]), "retries": st.integers(0, 2)}
            ),
        },
        optional={"timeout": st.just("3s"), "max_queue": st.just(5)},
    ),
    scales=st.booleans(),
)
def test_every_request_ends_once_and_the_same_seed_gives_the_same_run(failures, fleet, scales):
    policy = HorizontalScaler(Autoscaler(target_concurrency=7, max=4, metric_delay="0s"), 3) if scales else Fixed(4)
    run = operation(fleet, policy, 20, 120, failures)
    first, second = (collect(run.play(math.inf)).requests for _ in range(2))
    assert first["number"].tolist() == list(range(sum(len(lengths) for _, lengths in run.arrivals())))
    assert (first["last_ns"] >= first["arrival_ns"]).all()
    fields = ["outcome", "retries", "last_ns"]
    assert first[fields].tolist() == second[fields].tolist()


def test_round_robin_feeds_a_dead_replica_until_it_is_noticed():
    fleet = {"routing": "round-robin", "failures": {"detection": "30s"}, "cold_start": "1min"}
    counts, [recovery] = outcome(operation(fleet, Fixed(4), 20, 1200, [losing([2], 100, 300)], gap_cv=0))
    # A quarter of 20 requests a second, for the second in flight and the 30 until it is noticed.
    assert counts.lost == pytest.approx(5 * 31, abs=1)
    assert counts.availability == counts.sla_attainment == 1 - counts.lost / counts.sent
    assert recovery.recovery_s == 30


def test_a_retry_saves_the_request_but_not_its_latency():
    fleet = {"routing": "round-robin", "failures": {"detection": "30s", "retries": 1}}
    counts, _ = outcome(operation(fleet, Fixed(40), 20, 1200, [losing(list(range(10)), 100, 300)], gap_cv=0))
    assert (counts.availability, counts.retried) == (1, pytest.approx(5 * 31, abs=10))
    assert (1 - counts.sla_attainment) * counts.sent == pytest.approx(counts.retried, abs=12)


def test_without_headroom_the_sla_is_back_when_the_backlog_is_gone():
    fleet = {"failures": {"detection": "0s"}, "cold_start": "40s"}
    _, [recovery] = outcome(operation(fleet, Fixed(4), 35, 1500, [losing([0], 100, 60)], gap_cv=0))
    # For 100 s, 5 requests a second are left over. The whole fleet then gains 5 a second, until they wait one.
    assert recovery.recovery_s == pytest.approx(100 + (500 - 40) / 5, abs=8)


def test_a_fleet_that_stays_short_never_recovers():
    _, [recovery] = outcome(operation({}, Fixed(4), 35, 600, [losing([0], 100, 3600)]))
    assert recovery.recovery_s is None


def test_with_no_replica_left_requests_are_refused():
    fleet = {"failures": {"detection": "10s"}, "cold_start": "50s"}
    counts, _ = outcome(operation(fleet, Fixed(2), 10, 600, [losing([0, 1], 100, 60)], gap_cv=0))
    assert (counts.lost, counts.refused) == pytest.approx((110, 1000), abs=2)


def test_maintenance_loses_nothing():
    counts, recoveries = outcome(operation({}, Fixed(4), 20, 600, [losing([1], 100, 60, planned=True)]))
    assert (counts.availability, recoveries) == (1, [])


def test_replicas_alone_fail_binomially():
    fleet = Fleet.model_validate({"cold_start": "1h", "failures": {"replica": {"every": "18h", "repair": "1h"}}})
    expected = [math.comb(5, live) * 0.9**live * 0.1 ** (5 - live) for live in range(6)]
    assert live_chances(fleet, layout := Layout(4, 1, 1, 1, 1)) == pytest.approx(expected, abs=1e-12)
    assert availability(fleet, [Need(4, layout, 1, 1)], 1).of_time == pytest.approx(sum(expected[4:]))


def test_the_exact_chances_agree_with_years_of_random_failures():
    hazards = {
        unit: {"every": f"{days}d", "repair": "1d"}
        for unit, days in (("replica", 30), ("node", 20), ("zone", 25), ("region", 40))
    }
    fleet = Fleet.model_validate({"failures": hazards, "maintenance": {"length": "1d", "every": "9d"}})
    layout, moments_s = Layout(7, 7, 4, 1, 2, regions=2), np.arange(0, 300 * 365) * 86400.0 + 777
    up = np.ones((layout.size, len(moments_s)), bool)
    for one in outages.all_of(fleet, layout, layout.places(), moments_s[-1], 0, seed=0):
        first, end = np.searchsorted(moments_s, [one.start_s, one.start_s + one.repair_s + fleet.cold_start_s])
        up[one.replicas, first:end] = False
    assert np.bincount(up.sum(axis=0)) / len(moments_s) == pytest.approx(live_chances(fleet, layout), abs=0.006)


def test_the_long_run_loss_is_what_a_simulation_loses():
    fleet = {"routing": "random", "cold_start": "0s", "failures": {"replica": {"every": "20min", "repair": "1min"}}}
    run, layout = operation(fleet, Fixed(12), 4, 200_000, []), Layout(1, 11, 1, 1, 1)
    run.outages = outages.all_of(run.fleet, layout, layout.places(), run.duration_s, 0, seed=0)
    expected = availability(run.fleet, [Need(1, layout, 1, 1)], 1).of_requests
    assert 1 - outcome(run)[0].availability == pytest.approx(1 - expected, rel=0.08)
