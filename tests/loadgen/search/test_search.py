"""The search's real decisions, against servers that are only a function from load to latency."""

import numpy as np
import pytest

from tests.synthetic import lengths_of, record, recorded
from tokenplan.loadgen.search.decisions import next_step, typical_requests
from tokenplan.loadgen.search.searcher import Searcher
from tokenplan.scenarios.sla import parse_rule
from tokenplan.scenarios.study.study import Search

RULES = [parse_rule("ttft p99 <= 500ms")]


def search(ttft_s, stages=None, rules=RULES, guide=None, alone_s=0, round_s=1, **settings):
    """`ttft_s(level, purpose, n)` is the latency of a stage's nth request. A round of requests takes `round_s`."""
    stages = [] if stages is None else stages
    gap_s = alone_s / 4 or 0.01
    plain = {"time_budget": "10h", "arrival_rate": False, "prefill_decode": False}
    history = Searcher(
        stages, rules, Search.model_validate(plain | settings), "emulated", lengths_of(10, 5), guide, alone_s
    )
    while load := history.next_load():
        level = load.concurrency or load.rate
        rate = load.rate or load.concurrency / round_s
        records = []
        while True:
            more = range(len(records), len(records) + max(len(records) // 10, 4))
            records += [record(n / rate, ttft_s(level, load.purpose, n), gap_s) for n in more]
            late = len(records) / rate > load.time_limit_s
            terms = {"purpose": load.purpose, "concurrency": load.concurrency, "rate": load.rate, "cut_short": late}
            terms |= {"rested_s": load.rest_s, "expected_to_miss": load.expected_to_miss}
            stage = recorded(records, closes_s=len(records) / rate, sla=tuple(map(str, rules)), **terms)
            if late or load.enough(stage):
                break
        stages.append(stage)
        history.add(stage)
        assert len(stages) < 60
    return history.limit, history


def knee_at(limit):
    return lambda level, *_: 0.1 if level <= limit else 2.0


@pytest.mark.parametrize("limit", [1, 2, 3, 7, 16, 17, 37, 100])
def test_a_known_limit_is_returned(limit):
    found, history = search(knee_at(limit))
    assert (found.verdict, found.max_concurrency, found.limit_found) == ("pass", limit, True)
    spent = sum(trial.summary.requests.sent for trial in history.trials)
    assert spent < 1.2 * typical_requests(RULES, limit)


def test_a_server_that_takes_the_top_level_has_no_limit_found():
    found, history = search(knee_at(1000), max_concurrency=24)
    assert (found.max_concurrency, found.limit_found) == (24, False)
    assert "at least 24" in found.reason
    assert "raise TOP" in history.warnings("BUDGET", "TOP")[0]


def test_an_sla_that_no_level_meets_names_its_rule():
    found, _ = search(knee_at(0), rules=[parse_rule("e2e p99 <= 9s"), *RULES])
    assert (found.verdict, found.max_concurrency) == ("fail", None)
    assert "ttft p99 <= 500ms" in found.reason
    assert "e2e" not in found.reason


@pytest.mark.parametrize(("unlucky", "when"), [(16, "bracket"), (24, "narrow"), (29, "narrow")])
def test_two_stray_misses_do_not_become_a_bound(unlucky, when):
    def ttft_s(level, purpose, n):
        return 2.0 if level > 29 or ((level, purpose) == (unlucky, when) and n in (3, 21)) else 0.1

    assert search(ttft_s)[0].max_concurrency == 29


@pytest.mark.parametrize("latencies_s", [[5.0] * 4, [5.0] * 4 + [0.1] * 2])
def test_one_stall_in_a_short_stage_does_not_become_a_bound(latencies_s):
    stalls = list(latencies_s)

    def ttft_s(level, *_):
        return stalls.pop() if level == 2 and stalls else knee_at(6)(level)

    assert search(ttft_s)[0].max_concurrency == 6


def test_a_gradual_limit_is_approached_from_below():
    """Latency is log-normal and grows with the load; its true P99 reaches the SLA at 40."""
    answers = []
    for seed in range(8):
        rng = np.random.default_rng(seed)
        found, _ = search(lambda level, *_, rng=rng: 0.5 * level / 40.5 * float(np.exp(0.1 * (rng.normal() - 2.326))))
        assert found.verdict == "pass"
        answers.append(found.max_concurrency)
    assert 35 <= min(answers) <= max(answers) <= 40


def test_a_search_out_of_time_is_unproven_and_goes_on_with_more():
    stages = []
    found, history = search(knee_at(4), stages, time_budget="40s")
    assert (found.verdict, found.max_concurrency, found.max_observed_concurrency) == ("unproven", None, 4)
    assert "raise BUDGET" in history.warnings("BUDGET", "TOP")[0]
    assert search(knee_at(4), stages)[0].max_concurrency == 4


def test_a_finished_search_needs_no_more_load_until_the_sla_changes():
    def ttft_s(level, *_):
        if level <= 6:
            return 0.1
        return 1.0 if level <= 11 else 5.0

    stages = []
    search(ttft_s, stages)
    assert search(None, stages)[0].max_concurrency == 6
    assert search(ttft_s, stages, rules=[parse_rule("ttft p99 <= 3s")])[0].max_concurrency == 11


def stored_stage(level, requests, slow_requests):
    """One that was run under a looser SLA. Its slow requests miss RULES."""
    records = [record(start_s=n / level, ttft_s=2.0 if n < slow_requests else 0.1) for n in range(requests)]
    return recorded(records, closes_s=requests / level, purpose="confirm", concurrency=level, sla=("ttft p99 <= 3s",))


@pytest.mark.parametrize("level_1", ["untried", "undecided"])
@pytest.mark.parametrize(("limit", "verdict", "proven"), [(0, "fail", None), (1, "pass", 1), (5, "pass", 5)])
def test_a_stricter_sla_that_no_stored_level_meets_sends_the_search_lower(level_1, limit, verdict, proven):
    stages = [stored_stage(8, requests=200, slow_requests=200)]
    if level_1 == "undecided":
        stages.append(stored_stage(1, requests=20, slow_requests=1))
    history = Searcher(stages, RULES, Search(), "emulated", lengths_of(10, 5))
    assert history.warnings("BUDGET", "TOP") == ["The search stopped before it was over."]
    assert history.next_load().concurrency == 4

    found, _ = search(knee_at(limit), stages)
    assert (found.verdict, found.max_concurrency) == (verdict, proven)


def test_with_no_time_left_to_narrow_a_search_that_saw_nothing_hold_confirms_a_lower_level():
    history = Searcher([stored_stage(8, 200, 200)], RULES, Search(), "emulated", lengths_of(10, 5))
    assert next_step(history.trials, top=64, time_used=0.9) == ("confirm", 4)


@pytest.mark.parametrize(("highest", "expected"), [(3.3, 3), (11.2, 11), (14.2, 14), (17.5, 17), (99, 19)])
def test_the_arrival_rate_is_found_to_a_twentieth_of_the_batchs_throughput(highest, expected):
    def ttft_s(level, *_):
        is_a_batch = isinstance(level, int)
        limit = 20 if is_a_batch else highest
        return 0.1 if level <= limit else 2.0

    found, history = search(ttft_s, arrival_rate=True)
    assert (found.max_concurrency, history.rate_limit.verdict) == (20, "pass")
    assert history.rate_limit.rate == pytest.approx(expected, rel=0.01)


def test_a_server_that_takes_no_random_arrivals_has_no_rate():
    _, history = search(lambda level, *_: 0.1 if level in range(5) and isinstance(level, int) else 2, arrival_rate=True)
    assert (history.rate_limit.verdict, history.rate_limit.rate) == ("fail", None)
