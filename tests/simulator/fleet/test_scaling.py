"""The autoscaler against the examples in Kubernetes' documentation, and fleets that scale against sums by hand."""

from functools import partial

import numpy as np
import pytest

from tests.synthetic import demand, slots
from tokenplan.scenarios.study.fleet import Autoscaler, Fleet
from tokenplan.simulator.fleet.provision import Provider
from tokenplan.simulator.fleet.resilience import Resilience
from tokenplan.simulator.fleet.sizing import Service
from tokenplan.simulator.replica.tally import Slots
from tokenplan.simulator.runtime.layout import Siting
from tokenplan.simulator.runtime.operation import Operation
from tokenplan.simulator.runtime.policies import HorizontalScaler, Schedule
from tokenplan.simulator.traffic.curve import Curve

MODEL = slots(10, "e2e p99 <= 2s")
AT_ONCE = {"metric_delay": "0s", "average_over": "15s", "max": 1000}


def decisions(start, in_flight, **settings):
    scaler = HorizontalScaler(Autoscaler.model_validate(AT_ONCE | settings), start)
    return [scaler(0, count, 0).serving for count in in_flight]


def test_it_scales_by_the_ratio_unless_that_is_within_the_tolerance():
    assert decisions(50, [50 * 82, 50 * 90], target_concurrency=75) == [50, 60]


def test_it_at_most_doubles_or_adds_four_and_keeps_its_bounds():
    assert decisions(1, [900] * 5, target_concurrency=10, max=30) == [5, 10, 20, 30, 30]
    assert decisions(9, [0], target_concurrency=10, min=2, down_stabilization="0s") == [2]


def test_it_comes_down_only_to_the_highest_wish_of_five_minutes():
    assert decisions(10, [100, 60, *[20] * 21], target_concurrency=10) == [10] * 20 + [6, 2, 2]


def test_it_sees_the_metric_late_and_may_wait_before_going_up():
    assert decisions(2, [20, 20, 40, 40, 40, 40], target_concurrency=10, metric_delay="30s") == [2, 2, 2, 2, 4, 4]
    assert decisions(2, [40, 40, 40], target_concurrency=10, up_stabilization="45s") == [2, 2, 4]


def doubling(policy):
    """From 16 to 32 requests a second after ten minutes. A replica takes ten."""
    arrivals = partial(Curve(np.array([0.0, 600, 1800]), np.array([16.0, 32])).arrivals, MODEL.lengths, 0, 0)
    run = Operation(MODEL, Fleet(cold_start="2min"), policy, arrivals, 1800, 0)
    return MODEL.tally(run.play, Slots(0, 1, 1800)), run.control.timeline.tenure(0, 1800).seconds


def test_a_cold_start_is_paid_for_and_waited_for_and_a_standby_is_not_waited_for():
    settings = AT_ONCE | {"target_rate": "8/s"}
    cold, cold_s = doubling(HorizontalScaler(Autoscaler.model_validate(settings), 2))
    warm, warm_s = doubling(HorizontalScaler(Autoscaler.model_validate(settings | {"warm_standbys": 2}), 2))
    assert cold_s.tolist() == warm_s.tolist() == [0, 0, 615, 0, 1185]
    # A backlog grows by 12 a second until the new replicas serve. It then falls by 8, and 40 wait one second.
    waited_s = [np.flatnonzero(tally.misses[0])[[0, -1]] for tally in (cold, warm)]
    assert (waited_s[0][1] - 600, waited_s[1][1] - 600) == pytest.approx(
        [s + (12 * s - 40) / 8 for s in (135, 15)], abs=3
    )


def test_a_schedule_starts_replicas_early_enough():
    tally, held_s = doubling(Schedule([0, 600], [2, 4], 3600, 120))
    assert (tally.misses.sum(), held_s.tolist()) == (0, [0, 0, 480, 0, 1320])


def provider(traffic, **fleet):
    service = Service(MODEL, traffic, Fleet.model_validate({"window": "20min", "cold_start": "1min"} | fleet), 9)
    sizing = service.size()
    return Provider(service, sizing.replicas, sizing.attainment)


def mean_replicas(tenure):
    return np.average(np.arange(len(tenure.seconds)), weights=tenure.seconds)


def test_a_schedule_follows_the_rates(tmp_path):
    (path := tmp_path / "rates.csv").write_text("t_s,requests_per_s\n0,12\n1200,80\n2400,40\n3600,12\n")
    provision = provider(demand(shape=str(path), gap_cv=0)).provide("scheduled")
    assert (provision.schedule.starts_s, provision.schedule.replicas) == ([0, 1200, 2400, 3600], [2, 9, 5, 2])
    assert mean_replicas(provision.tenure) == pytest.approx((2 + 9 + 5 + 2) / 4 + 7 * 60 / 4800)


@pytest.mark.parametrize(
    ("stated", "replicas"),
    [({"forecast_error": "0%"}, [2, 9, 5]), ({}, [3, 9, 6]), ({"forecast_error": "60%"}, [4, 9, 8])],
)
def test_a_schedule_allows_for_the_forecasts_error_up_to_the_fixed_fleet(tmp_path, stated, replicas):
    """A replica's limit is nine requests a second, and the error is 10% by default."""
    (path := tmp_path / "rates.csv").write_text("t_s,requests_per_s\n0,17\n1200,80\n2400,43\n")
    fleet = provider(demand(shape=str(path), gap_cv=0), **stated)
    assert fleet.provide("scheduled").schedule.replicas == replicas
    assert fleet.schedule.replicas == [2, 9, 5]  # what a fixed fleet's availability is judged by


def test_representative_hours_price_a_day_as_its_replay_does(monkeypatch):
    monkeypatch.setattr(Service, "priced_requests", 600_000)
    day = provider(
        demand(mean_rate="25/s", shape="evening-peak", bursts={"height": 1.2, "length": "1min", "every": "1h"})
    )
    provision = day.provide("autoscaled")
    run, tally = Resilience(day, provision).replay(Siting())
    replayed = mean_replicas(run.control.timeline.tenure(0, 86400))
    assert mean_replicas(provision.tenure) == pytest.approx(replayed, rel=0.02)
    assert 25 / 9 < replayed < 0.8 * day.replicas
    assert (tally.every(1200).excess > 0).mean() < 0.1


def test_an_autoscaler_that_cannot_keep_up_names_the_rule():
    capped = provider(demand(mean_rate="40/s"), autoscaler={"max": 3}).provide("autoscaled")
    greedy = provider(demand(mean_rate="40/s"), autoscaler={"target_rate": "15/s"}).provide("autoscaled")
    assert 'fails "e2e p99 <= 2s"' in capped.problem
    assert "raise autoscaler.max" in capped.problem
    assert greedy.problem.startswith("the autoscaler's target, 15, fails")


def test_a_spike_that_the_peak_fleet_absorbs_is_not_taken_for_its_capacity(tmp_path):
    rates = [30] * 60 + [200] + [30] * 59 + [29] * 120 + [3] * 120
    (path := tmp_path / "rates.csv").write_text(
        "t_s,rps\n" + "".join(f"{10 * n},{rate}\n" for n, rate in enumerate(rates))
    )
    service = Service(slots(10, "e2e p50 <= 2s"), demand(shape=str(path), gap_cv=0), Fleet(window="20min"), 9)
    sizing = service.size()
    schedule = Provider(service, sizing.replicas, sizing.attainment).schedule
    assert schedule(1500, 0, 0).serving == 4


def test_an_autoscaler_never_loads_a_replica_beyond_its_limit():
    """The simulated replica takes ten requests a second, and its limit is nine."""
    traffic = demand(mean_rate="38/s", gap_cv=0)
    assert "needs at least 5 replicas" in provider(traffic, autoscaler={"max": 4}).provide("autoscaled").problem
    assert (
        "above a replica's limit of 9"
        in provider(traffic, autoscaler={"target_rate": "9.8/s"}).provide("autoscaled").problem
    )
