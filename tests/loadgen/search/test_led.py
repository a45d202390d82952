"""Searches that a model leads, against servers whose limits are known."""

import math
from statistics import NormalDist

import numpy as np
import pytest

from tests.loadgen.search.test_search import knee_at, search
from tokenplan.loadgen.results.prospect import Prospect
from tokenplan.loadgen.search.guide import Guide
from tokenplan.loadgen.search.running import end_of
from tokenplan.scenarios.sla import parse_rule

NORMAL = NormalDist()
SPREAD = 0.1


def gradual(seed, limit=40):
    """Latency is log-normal and grows with the load; its true P99 reaches the SLA just above `limit`."""
    rng = np.random.default_rng(seed)
    return lambda level, *_: 0.5 * level / (limit + 0.5) * math.exp(SPREAD * (rng.normal() - 2.326))


class Believer(Guide):
    """Believes in a limit, for the batch and for the rate, and knows what a fleet needs."""

    def __init__(self, limit, fleet=lambda rate: None):
        self.limit = limit
        self.fleet = fleet

    def prospect(self, load):
        share = load / self.limit
        proof = 363 if share <= 0.7 else 363 * 3 if share <= 1 else math.inf
        return Prospect(0 if share <= 1 else 1, 0.01, load, proof)

    def at_concurrency(self, history):
        return self.prospect

    def at_rate(self, history):
        return self.prospect

    def fleet_size(self, history, rate):
        return self.fleet(rate)


@pytest.mark.parametrize("seed", range(4))
def test_the_trend_proves_a_gradual_limit_to_its_precision(seed):
    found, history = search(gradual(seed))
    tightest, _ = search(gradual(seed), tightest=True)
    assert (found.verdict, found.limit_found) == ("pass", True)
    assert 36 <= found.max_concurrency <= tightest.max_concurrency <= 40
    assert end_of(history).predicted_concurrency == pytest.approx(40, abs=2)


def test_a_coarser_precision_stops_at_the_first_proof():
    _, history = search(gradual(0), precision="40%")
    assert [stage.purpose for stage in history.summaries].count("confirm") == 1
    assert end_of(history).reason == "what is proven is within 40% of the predicted limit"


def test_a_model_that_is_right_needs_one_look_and_no_second():
    found, history = search(knee_at(50), guide=Believer(50), alone_s=5, round_s=5)
    looks = [stage.concurrency for stage in history.summaries if stage.purpose != "confirm"]
    assert (looks, history.blip_warnings) == ([51], [])
    assert 47 <= found.max_concurrency <= 50


@pytest.mark.parametrize("believed", [5, 20, 100, 400])
def test_a_model_that_is_wrong_gives_way_to_bracketing(believed):
    found, _ = search(knee_at(37), guide=Believer(believed), alone_s=5, round_s=5)
    assert found.verdict == "pass"
    assert 36 <= found.max_concurrency <= 37


def test_a_model_alone_proves_nothing():
    found, _ = search(knee_at(0), guide=Believer(50), alone_s=5, round_s=5)
    assert (found.verdict, found.max_concurrency) == ("fail", None)


def rates_tried(fleet, **settings):
    """A batch of 14 is proven first, so the steps of rate are 0.7 apart. The guide believes in a rate of 10."""
    guide = Believer(20, fleet)
    guide.at_rate = lambda history: Believer(10.2).prospect
    settings = {"arrival_rate": True, "time_budget": "400s"} | settings
    _, history = search(knee_at(20), guide=guide, alone_s=1, **settings)
    return [stage.rate for stage in history.summaries if stage.rate], end_of(history)


def test_the_rate_climbs_only_as_far_as_shrinks_the_fleet():
    assert rates_tried(lambda rate: math.ceil(16 / rate))[0] == pytest.approx([7, 8.4], rel=0.02)
    tried, end = rates_tried(lambda rate: 3)
    assert (len(tried), end.reason) == (1, "more load could change neither its fleet nor the rank")
    assert len(rates_tried(lambda rate: 3, tightest=True)[0]) > 1


def test_a_climb_that_does_not_fit_in_the_time_is_offered():
    tried, end = rates_tried(lambda rate: 100 / rate, time_budget="150s")
    assert len(tried) == 1
    assert "would shrink the serving fleet by about 29%" in end.advice  # from 7 to 9.8 requests/s


def test_two_stages_on_either_side_of_a_cliff_are_no_trend():
    assert search(knee_at(20), guide=Believer(20))[0].max_concurrency == 20


def test_the_rate_does_not_wait_for_a_batch_that_cannot_be_proven():
    def ttft_s(level, purpose, n):
        is_stray = isinstance(level, int) and purpose == "confirm" and n % 120 == 119
        return 2.0 if level > 20 or is_stray else 0.1

    found, history = search(ttft_s, arrival_rate=True, time_budget="300s")
    assert (found.verdict, history.rate_limit.verdict) == ("unproven", "pass")


def test_a_rule_on_another_percentile_is_led_too():
    found, _ = search(gradual(1), rules=[parse_rule("ttft p90 <= 500ms")])
    true_limit = 40.5 * math.exp(SPREAD * (2.326 - NORMAL.inv_cdf(0.9)))
    assert 0.9 * true_limit <= found.max_concurrency <= true_limit
