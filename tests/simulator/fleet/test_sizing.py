import math
from dataclasses import replace

import pytest

from tests.synthetic import BURSTS, demand, lengths_of, slots
from tokenplan.scenarios.profile import Fit, Profile
from tokenplan.scenarios.sla import parse_rule
from tokenplan.scenarios.study.fleet import Fleet
from tokenplan.simulator.fleet.sizing import Service
from tokenplan.simulator.replica.levels import simulate_limit
from tokenplan.simulator.replica.tally import Model


def size_fleet(model, demand, fleet, limit_rate):
    return Service(model, demand, fleet, limit_rate).size()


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


def test_the_interval_follows_the_fits_error():
    """Here the fleet is the load over a replica's speed, whose P10 and P90 lie 1.28 deviations out."""
    fit = Fit(evidence="measured", max_concurrency=9, mean_input_tokens=1, mean_output_tokens=20)
    model, ranges = slots(1000, "ttft p99 <= 1s"), []
    for error in (0, 0.1):
        profile = model.profile.model_copy(
            update={"fit": fit.model_copy(update={"held_out_error": {"e2e_p50": error}})}
        )
        service = Service(replace(model, profile=profile), demand(mean_rate="40/s"), Fleet(window="5min"), 1)
        ranges.append(service.interval(service.size().replicas))
    factor = math.exp(1.2816 * 0.1 * math.sqrt(math.pi / 2))
    assert [(r.low, r.high) for r in ranges] == [(40, 40), (math.ceil(40 / factor), math.ceil(40 * factor))]


def test_the_interval_widens_with_the_traffics_randomness():
    model, fleet = slots(1, "ttft p99 <= 51ms"), Fleet(window="1min")
    steady, erratic = (Service(model, demand(mean_rate="10/s", gap_cv=cv), fleet, 1) for cv in (0, 2))
    narrow, wide = (service.interval(service.size().replicas) for service in (steady, erratic))
    assert narrow.high - narrow.low == 0
    assert wide.high - wide.low >= 4


def test_a_timeout_or_refusal_is_a_miss():
    model, traffic = slots(1, "ttft p99 <= 1h"), demand(mean_rate="9/s")
    patient, strict = (size_fleet(model, traffic, Fleet(**keys), 1) for keys in ({}, {"timeout": "1.2s"}))
    assert patient.replicas == 9
    assert strict.replicas > 12


def test_prompts_that_miss_on_any_fleet_do_not_blow_up_the_interval():
    profile = Profile(step={"base": "10ms", "per_prefill_token": "100us"})
    model = Model(profile, lengths_of({"median": 1000, "p99": 8000}, 20), [parse_rule("ttft p99 <= 900ms")], 0)
    service = Service(model, demand(mean_rate="0.02/s"), Fleet(), 1)
    assert service.interval(service.size().replicas).high <= 4
