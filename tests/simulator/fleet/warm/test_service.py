"""Warm fleets against sums by hand. A replica serves one request at a time, at 1 ms for each token that it prefills."""

import math
from dataclasses import replace

import numpy as np
import pytest

from tests.synthetic import demand
from tokenplan.scenarios.profile import Profile
from tokenplan.scenarios.sla import parse_rule
from tokenplan.scenarios.study.failures import Loss
from tokenplan.scenarios.study.fleet import Fleet
from tokenplan.scenarios.workload.workload import Workload
from tokenplan.simulator.fleet.provision import Provider
from tokenplan.simulator.fleet.sizes import Sizes
from tokenplan.simulator.fleet.warm import service as warm
from tokenplan.simulator.fleet.warm.search import fewest_that_work
from tokenplan.simulator.fleet.warm.service import WarmService
from tokenplan.simulator.fleet.warm.trial import Condensed
from tokenplan.simulator.kernel.simulation import joined
from tokenplan.simulator.replica.tally import Model
from tokenplan.simulator.runtime.layout import Siting
from tokenplan.simulator.runtime.policies import Fixed
from tokenplan.simulator.traffic.curve import Curve

PROFILE = {"step": {"base": "1us", "per_prefill_token": "1ms"}, "max_batch": 1, "prefix_cache": True, "block_tokens": 1}
# A replica holds four of the twelve prefixes. A hit takes 0.1 s, and a miss 1.1 s.
GROUPS = {"input_tokens": 1100, "output_tokens": 2, "shared_prefix": {"tokens": 1000, "groups": 12}}
FOUR_GROUPS = 4600
# The turns have 100, 200 ... 2,000 tokens, of which 100 are new.
TALKS = {"input_tokens": 100, "output_tokens": 1, "turns": 20, "think_time": "20s"}


def service_of(workload, rule, rate, kv_tokens=None, traffic=None, **fleet):
    stated = Workload.model_validate(workload)
    profile = Profile.model_validate(PROFILE | {"kv_tokens": kv_tokens})
    model = Model(profile, stated.lengths, [parse_rule(rule)], 0, sessions=stated.population.sessions)
    forecast = demand(mean_rate=f"{rate}/s", **(traffic or {"shape": "flat"}))
    return WarmService(model, forecast, Fleet.model_validate(fleet), limit_rate=2, rough=True)


def test_a_random_router_gets_the_hits_of_one_cache_and_a_cache_aware_one_those_of_all():
    scattered = service_of(GROUPS, "ttft p99 <= 60s", 10, FOUR_GROUPS, routing="random")
    # A third hit, so a request takes 0.77 s, and ten a second keep 7.7 replicas busy.
    assert scattered.size().replicas in (8, 9)
    assert scattered.cache_use(9).hit_share == pytest.approx(1000 / 1100 / 3, abs=0.02)
    aware = replace(scattered, fleet=Fleet(routing="cache-aware"))
    assert aware.size().replicas in (3, 4)  # three hold every prefix, and two would miss a third
    assert aware.cache_use(4).hit_share > 0.8


def test_a_fleet_keeps_up_even_where_the_sla_would_forgive_a_queue():
    service = service_of(GROUPS, "tpot p99 <= 1s", 11, FOUR_GROUPS, routing="random")
    assert service.size().replicas == 9  # for a load of 8.4
    assert service.steady_limit(9, 1) == pytest.approx(1 / 0.767, rel=0.06)


def test_a_replica_that_showed_half_of_its_profiles_limit_is_given_half():
    service = service_of(GROUPS, "tpot p99 <= 1s", 11, FOUR_GROUPS, routing="random")
    assert replace(service, confirmed_share=0.5).size().replicas in (17, 18)  # for a load of 16.9


def test_the_load_and_its_histories_are_steady_from_time_zero():
    service = service_of(TALKS | {"turns": {"median": 4, "p99": 200}}, "ttft p99 <= 5s", 100, routing="session")
    run = joined(service.operation(Curve.flat(100, 200), Fixed(40), 0).play(math.inf))
    assert len(run) == pytest.approx(100 * 200, rel=0.05)
    assert run.column("input_tokens").mean() == pytest.approx(service.model.lengths.input_tokens.mean(), rel=0.1)


def test_a_part_of_a_fleet_has_the_hits_and_the_working_set_of_the_whole(monkeypatch):
    service = service_of(TALKS, "ttft p99 <= 5s", 20, routing="random")
    monkeypatch.setattr(warm, "_MOST_REPLICAS", 4)
    use = service.cache_use(40)
    # A turn finds the history up to the last turn that its replica served, which is any one with a chance of 1 in 40.
    found = sum(
        101 * (turn - back + 1) / 40 * (39 / 40) ** (back - 1) for turn in range(20) for back in range(1, turn + 1)
    )
    assert use.hit_share == pytest.approx(found / sum(100 + 101 * turn for turn in range(20)), abs=0.015)
    # A session starts each second, and holds 1,010 tokens on average for 19 waits of about 21 s. This is its peak.
    assert 1 <= use.working_set_tokens / (1010 * 19 * 21) < 1.6


def test_the_spares_cover_the_sessions_that_a_loss_moves():
    """A hit meets the limit, and most misses do not. A loss of one in n moves that share of the 190 open sessions."""
    service = service_of(TALKS, "ttft p99 <= 800ms", 10, routing="session", window="20min")
    replicas = service.size().replicas
    assert replicas <= 3
    siting = Provider(service, replicas, []).failover.covered(Siting(Loss(1, "replica")))
    assert siting.layout(replicas).spares > 1  # with one, a minute of prefill queues hundreds of the 12,000
    assert siting.layout(replicas).size >= 4


def test_a_schedule_is_raised_for_the_sessions_that_its_changes_move():
    service = service_of(TALKS, "ttft p99 <= 800ms", 10, routing="session", window="10min")
    assert not service.bears_change(0, 8, 3)  # five in eight sessions move
    assert service.bears_change(0, 20, 19)


def test_the_search_finds_a_range_of_sizes_that_ends():
    assert fewest_that_work(lambda size: 21 <= size <= 27, 3)[0] == 21
    assert fewest_that_work(lambda size: 5 <= size <= 7, 40)[0] == 5
    assert fewest_that_work(lambda size: size == 1 or size >= 9, 8)[0] == 1
    assert fewest_that_work(lambda size: False, 2) == (None, 200)


def test_a_condensed_window_keeps_its_burst_and_stands_for_all_its_requests():
    window = Curve(np.array([0, 1000, 1060, 3600.0]), np.array([100, 300, 100.0]))
    condensed = Condensed.of_window(window, (940, 1240), calm_requests=1000)
    start_s, end_s = condensed.eventful
    eventful = condensed.curve.part(start_s, end_s - start_s).requests
    assert (condensed.weight, condensed.curve.duration_s, eventful) == pytest.approx((11, 600, 42_000))
    assert eventful + 11 * (condensed.curve.requests - eventful) == pytest.approx(window.requests)


def test_the_quiet_hours_of_a_warm_fleet_grow_as_a_fixed_fleet_of_their_size_does():
    needs = {0.25: 4, 0.5: 5, 1: 10}
    sizes = Sizes(needs, np.array([4, np.inf]), np.array([1, 0]), np.zeros(2))
    assert sizes.replicas(np.array([[1.0, 2.0]])).tolist() == [[[4, 10], [5, 20]]]
