import math

import numpy as np
import pytest

from tests.synthetic import lengths_of
from tokenplan.scenarios.fleet import Fleet
from tokenplan.scenarios.profile import Profile
from tokenplan.scenarios.sla import parse_rule
from tokenplan.scenarios.traffic import Traffic
from tokenplan.simulator.demand import Demand
from tokenplan.simulator.sizing import Model, simulate_limit, size_fleet

BURSTS = {"height": 2, "length": "60s", "every": "10min"}


def demand(**traffic):
    return Demand.of(Traffic.model_validate(traffic))


def slots(count, rule):
    """Each request holds one slot for a second."""
    return Model(Profile(step={"base": "50ms"}, max_batch=count), lengths_of(1, 20), [parse_rule(rule)], 0)


def test_the_mean_rate_includes_the_bursts_and_the_peak_is_as_asked():
    day = demand(mean_rate="40/s", shape="business-day", peak_to_mean=2.5, bursts=BURSTS)
    assert day.shape.with_bursts(day.traffic.bursts).mean_rate == pytest.approx(40)
    assert day.busiest_rate(3600, 3600) == pytest.approx(100)
    assert day.busiest_rate(60, 3600) == pytest.approx(100 / 1.1 * 2)


@pytest.mark.parametrize("window_s", [3600, 86400])
def test_a_burst_falls_on_the_peak_however_long_the_window(window_s):
    bursts = {"height": 4, "length": "30min", "every": "24h"}
    day = demand(mean_rate="2/s", shape="evening-peak", peak_to_mean=2, bursts=bursts)
    assert day.busiest_rate(60, window_s) == pytest.approx(2 / (1 + 3 / 48) * 2 * 4)


@pytest.mark.parametrize("gap_cv", [0.5, 1, 2])
def test_arrivals_have_the_asked_rate_and_variation(gap_cv):
    gaps_s = np.diff(demand(mean_rate="5/s").shape.arrivals_s(1, gap_cv, np.random.default_rng(0)))
    assert (1 / gaps_s.mean(), gaps_s.std() / gaps_s.mean()) == pytest.approx((5, gap_cv), rel=0.02)


def test_a_real_trace_keeps_its_busiest_minute(shared):
    trace = demand(mean_rate="10/s", shape=str(shared / "data/traces/AzureLLMInferenceTrace_conv.csv"))
    assert trace.busiest_rate(60, 3600) == pytest.approx(15.3, rel=0.01)


def test_with_no_room_to_wait_the_fleet_is_erlangs():
    """Erlang's C formula gives the chance that every slot is busy; it barely depends on the service time's shape."""

    def chance_of_waiting(servers, load=10):
        last = load**servers / math.factorial(servers) * servers / (servers - load)
        return last / (last + sum(load**n / math.factorial(n) for n in range(servers)))

    expected = next(servers for servers in range(11, 40) if chance_of_waiting(servers) <= 0.01)
    sizing = size_fleet(slots(1, "ttft p99 <= 51ms"), demand(mean_rate="10/s"), Fleet(), 1)
    assert (sizing.floor, sizing.replicas) == (10, expected)


def test_bursts_size_the_fleet():
    model = slots(10, "ttft p99 <= 1s")
    smooth = size_fleet(model, demand(mean_rate="55/s"), Fleet(), 10)
    bursty = size_fleet(model, demand(mean_rate="57.75/s", bursts=BURSTS), Fleet(), 10)
    # A burst brings 105 requests a second, and a replica takes ten.
    assert (smooth.replicas, bursty.floor, bursty.replicas) == (6, 6, 11)


def test_the_mean_load_never_exceeds_the_measured_limit():
    assert size_fleet(slots(1000, "ttft p99 <= 1s"), demand(mean_rate="30/s"), Fleet(), 4).replicas == 8


def test_an_impossible_rule_ends_the_search_and_is_named():
    sizing = size_fleet(slots(1, "ttft p99 <= 10ms"), demand(mean_rate="1/s"), Fleet(), 1)
    assert (sizing.replicas, sizing.attainment[0].rule, sizing.attainment[0].miss_share) == (
        None,
        "ttft p99 <= 10ms",
        1,
    )


@pytest.mark.parametrize("rule", ["tpot p99 <= 30.5ms", "itl p99 <= 30.5ms"])
def test_a_profiles_limit_is_where_its_step_meets_the_rule(rule):
    profile = Profile(step={"base": "10ms", "per_decode_sequence": "1ms"})
    best, _ = simulate_limit(Model(profile, lengths_of(1, 200), [parse_rule(rule)], 0), 512)
    assert best.concurrency == 20
    assert best.requests_per_s == pytest.approx(20 / (200 * 0.030), rel=0.02)
