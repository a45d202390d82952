"""Searches of a simulated server that has a bad moment. The clock runs on from stage to stage."""

import math
import random

import pytest

from tests.synthetic import lengths_of, record, recorded
from tokenplan.loadgen.search.history import without_blips
from tokenplan.loadgen.search.peak import PeakHistory
from tokenplan.loadgen.search.searcher import Searcher
from tokenplan.scenarios.sla import parse_rule
from tokenplan.scenarios.study.study import Search

RULES = [parse_rule("ttft p95 <= 500ms")]
ROUND_S = 0.125  # so a batch of six serves 48 requests a second, and a step of arrival rate is 2.4
LIMIT = 6
HIGHEST_RATE = 37
ERRORS = {"outcome": "failed", "error": "HTTP 503: overloaded", "ttft_s": None, "tokens": 1}
QUOTA = ERRORS | {"error": "HTTP 429: slow down"}
STALL = {"ttft_s": 1.5}


class Server:
    """Takes a batch of LIMIT, or HIGHEST_RATE. Requests that start between the two moments of `bad` get `fault`."""

    def __init__(self, fault=ERRORS, bad=(math.inf, math.inf)):
        self.fault = fault
        self.bad = bad
        self.now_s = 0.0
        self.stages = []

    def fields(self, load, at_s):
        if self.bad[0] <= at_s < self.bad[1]:
            return self.fault
        too_much = load.concurrency > LIMIT if load.concurrency else load.rate > HIGHEST_RATE
        return {"ttft_s": 2.0 if too_much else 0.085}

    def hold(self, load):
        self.now_s += load.rest_s
        rate = load.rate or load.concurrency / ROUND_S
        terms = {"purpose": load.purpose, "concurrency": load.concurrency, "rate": load.rate, "rested_s": load.rest_s}
        records = []
        while True:
            starts_s = [n / rate for n in range(len(records), len(records) + max(len(records) // 4, 4))]
            records += [record(start_s=at_s, **self.fields(load, self.now_s + at_s)) for at_s in starts_s]
            length_s = len(records) / rate
            late = length_s > load.time_limit_s
            stage = recorded(records, closes_s=length_s, sla=(str(RULES[0]),), cut_short=late, **terms)
            if late or load.enough(stage):
                self.now_s += length_s
                self.stages.append(stage)
                return stage

    def history(self, peak=None, **settings):
        search = Search.model_validate({"arrival_rate": False, "prefill_decode": False} | settings)
        terms = (self.stages, RULES, search, "emulated", lengths_of(10, 5))
        return PeakHistory(*terms, peak) if peak else Searcher(*terms)

    def searched(self, **settings):
        history = self.history(**settings)
        while load := history.next_load():
            history.add(self.hold(load))
            assert len(self.stages) < 60
        return history


def starts_s(server):
    """When each stage's load began."""
    now_s = 0
    for stage in (one.stage for one in server.stages):
        yield now_s + stage.rested_s
        now_s += stage.rested_s + stage.duration_s


def test_the_level_that_bounds_the_answer_fails_twice_and_apart():
    server = Server()
    history = server.searched()
    at_7 = [at_s for at_s, one in zip(starts_s(server), server.stages, strict=True) if one.stage.concurrency == 7]
    assert len(at_7) == 2
    assert at_7[1] - at_7[0] > 2
    assert (history.limit.max_concurrency, history.blip_warnings) == (LIMIT, [])


@pytest.mark.parametrize("fault", [ERRORS, STALL], ids=["errors", "stall"])
@pytest.mark.parametrize("length_s", [0.4, 8])
def test_a_blip_at_any_moment_leaves_the_batch_limit(fault, length_s):
    clean = Server()
    clean.searched()
    told = 0
    for begins_s in [at_s + later_s for at_s in starts_s(clean) for later_s in (0, 0.2)]:
        history = Server(fault, (begins_s, begins_s + length_s)).searched()
        assert (history.limit.verdict, history.limit.max_concurrency) == ("pass", LIMIT), begins_s
        told += any("had a blip" in warning for warning in history.blip_warnings)
    assert told >= 6


@pytest.mark.parametrize("fault", [ERRORS, STALL], ids=["errors", "stall"])
def test_a_blip_at_any_moment_leaves_the_arrival_rate(fault):
    clean = Server()
    rate = clean.searched(arrival_rate=True).rate_limit.rate
    assert HIGHEST_RATE - 2.4 < rate <= HIGHEST_RATE
    for begins_s, stage in zip(starts_s(clean), clean.stages, strict=True):
        if stage.stage.rate:
            history = Server(fault, (begins_s + 0.2, begins_s + 1.2)).searched(arrival_rate=True)
            assert history.rate_limit.rate == rate, begins_s


def with_a_blip_at_4():
    """A search that ended as it did before a level had to fail twice: at 3, with a proof."""
    server = Server(ERRORS, (1.5, 1.75))
    history = server.history()
    while not history.limit.max_concurrency:
        history.add(server.hold(history.next_load()))
    assert history.limit.max_concurrency == 3
    return server


def test_a_stored_blip_is_doubted_until_a_rerun_sets_it_aside():
    server = with_a_blip_at_4()
    [doubt] = server.history().blip_warnings
    assert "concurrency 4 at one moment only" in doubt
    assert "raise BUDGET" in server.history(time_budget=f"{server.now_s:.3f}s").warnings("BUDGET", "TOP")[0]

    history = server.searched()
    [notice] = history.blip_warnings
    assert history.limit.max_concurrency == LIMIT
    assert "a blip at concurrency 4: 8 of 8 requests failed: HTTP 503: overloaded" in notice
    assert ["a blip" in "".join(stage.warnings) for stage in history.summaries].count(True) == 1
    assert without_blips(server.stages) == server.stages[:2] + server.stages[3:]


def test_a_blip_does_not_use_up_the_batchs_half_of_the_time():
    server = with_a_blip_at_4()
    history = server.searched(arrival_rate=True, time_budget=f"{2 * server.now_s + 2:.3f}s")
    assert history.limit.max_concurrency == LIMIT


def test_errors_that_come_back_are_a_limit():
    server = Server()
    server.fields = lambda load, _: ERRORS if load.concurrency > 3 else {}
    history = server.searched()
    assert (history.limit.max_concurrency, history.blip_warnings) == (3, [])


def test_a_level_at_the_edge_gets_no_second_chance_of_a_proof():
    """At 6 the latency is 2% over the limit, and later 2% under it."""
    server = Server()

    def fields(load, _):
        was_tried = any(one.stage.concurrency == 6 and one.stage.purpose == "confirm" for one in server.stages)
        is_over = load.concurrency == 6 and load.purpose == "confirm" and not was_tried
        return {"ttft_s": 0.51 if is_over else 0.49 * load.concurrency / 6}

    server.fields = fields
    history = server.searched()
    assert (history.limit.max_concurrency, history.blip_warnings) == (5, [])


@pytest.mark.parametrize("fault", [ERRORS, STALL, QUOTA], ids=["errors", "stall", "429"])
@pytest.mark.parametrize("begins_s", [0, 2, 3.5])
def test_a_blip_does_not_fail_an_api(fault, begins_s):
    history = Server(fault, (begins_s, begins_s + 1)).searched(peak=20)
    assert history.conclusion[0] == "pass"


def test_an_api_that_cannot_take_the_peak_fails_twice():
    server = Server()
    assert server.searched(peak=50).conclusion[0] == "fail"
    assert [one.stage.rate for one in server.stages] == [12.5, 25, 50, 50]


def test_a_quota_that_refills_while_the_test_waits_is_no_blip():
    server = Server()
    server.fields = lambda load, at_s: QUOTA if (at_s - server.now_s) * load.rate > 500 - used(load) else {}

    def used(load):
        return 0 if load.rest_s else 30 * sum(len(one.rows) for one in server.stages)

    verdict, reason = server.searched(peak=20).conclusion
    assert (verdict, "your quota" in reason) == ("unproven", True)


def test_closed_loop_stages_say_nothing_of_an_apis_peak():
    server = Server()
    server.searched()
    assert server.history(peak=20).conclusion[0] == "unproven"
    assert server.searched(peak=20).conclusion[0] == "pass"


class NoisyServer(Server):
    """Its TTFT varies from 100 to 330 ms, and its fault is a slowdown by so many seconds."""

    def __init__(self, fault=0, bad=(math.inf, math.inf)):
        super().__init__(fault, bad)
        self.random = random.Random(1)

    def fields(self, load, at_s):
        too_much = load.concurrency > LIMIT if load.concurrency else load.rate > HIGHEST_RATE
        ttft_s = 2.0 if too_much else self.random.uniform(0.1, 0.33)
        return {"ttft_s": ttft_s + self.fault if self.bad[0] <= at_s < self.bad[1] else ttft_s}


@pytest.mark.parametrize("length_s", [0.4, 1.5])
def test_a_slowdown_that_only_just_misses_leaves_the_limits(length_s):
    clean = NoisyServer()
    rate = clean.searched(arrival_rate=True).rate_limit.rate
    for begins_s, stage in zip(starts_s(clean), clean.stages, strict=True):
        history = NoisyServer(0.35, (begins_s, begins_s + length_s)).searched(arrival_rate=bool(stage.stage.rate))
        assert (history.limit.verdict, history.limit.max_concurrency) == ("pass", LIMIT), begins_s
        if stage.stage.rate:
            assert history.rate_limit.rate == rate, begins_s


def test_a_slowdown_that_only_just_misses_does_not_fail_an_api():
    assert NoisyServer(0.35, (0.5, 2)).searched(peak=30).conclusion[0] == "pass"
