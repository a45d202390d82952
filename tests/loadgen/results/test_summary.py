import pytest

from tests.synthetic import record, recorded
from tokenplan.loadgen.results.summary import summarize
from tokenplan.scenarios.records.stages import Latency, RequestCounts, TokenTotals
from tokenplan.scenarios.sla import parse_rule


def summary(*args, rules=(), **more):
    return summarize(recorded(*args, rules=rules, **more), rules, "measured")


def test_only_tokens_inside_the_window_count():
    spanning = record(start_s=5, ttft_s=0.05, gap_s=0.1, tokens=100)
    inside = record(start_s=12, tokens=10)
    result = summary([spanning, inside], opens_s=10, closes_s=20)
    assert result.output_tokens_per_s == pytest.approx((50 + 10) / 10)
    assert result.requests.sent == 1


def test_trimming_a_steady_run_leaves_its_throughput():
    records = [record(start_s=n / 4, ttft_s=0.11, gap_s=0.1, tokens=20) for n in range(-20, 420)]
    for window in ((0, 100), (25, 75)):
        result = summary(records, *window)
        assert (result.requests_per_s, result.output_tokens_per_s) == pytest.approx((4, 80), rel=0.002)
        assert result.achieved_concurrency == pytest.approx(4 * 2.01, rel=0.002)  # Little's law


def test_every_request_is_accounted_for_and_failures_deliver_nothing():
    records = [record(), record(outcome="failed", error="HTTP 500"), record(outcome="unfinished")]
    result = summary(records, closes_s=1)
    assert result.requests == RequestCounts(sent=3, ok=1, failed=1, unfinished=1)
    assert result.output_tokens_per_s == 10
    assert result.warnings == ["1 of 3 requests failed: HTTP 500"]


def test_an_empty_stage_is_unknown_not_zero():
    result = summary([], closes_s=1)
    assert (result.ttft_ms, result.output_tokens_per_s, result.verdict) == (Latency(), None, None)


def test_short_answers_lead_the_warnings():
    result = summary([record(tokens=300, asked_output_tokens=1000)])
    assert (result.mean_output_tokens, result.delivered_share) == (300, 0.3)
    assert result.warnings[0].startswith("Answers were 30% of the asked length")


def test_other_traffic_on_the_server_is_noticed():
    assert "other traffic" in summary([record()], server_totals=TokenTotals(10, 50)).warnings[0]


def test_an_invalid_stage_has_no_pass():
    result = summary([record()] * 500, rules=[parse_rule("ttft p99 <= 1s")], invalid="the client was the limit")
    assert (result.valid, result.verdict) == (False, "unproven")


def test_goodput_counts_requests_that_meet_every_rule():
    rules = [parse_rule("ttft p99 <= 1s"), parse_rule("tpot p99 <= 50ms")]
    result = summary([record(), record(), record(ttft_s=2), record(gap_s=0.1)], closes_s=10, rules=rules)
    assert (result.goodput_requests_per_s, result.goodput_output_tokens_per_s) == pytest.approx((0.2, 1))


def test_a_level_that_sheds_its_load_has_no_goodput():
    refused = record(ttft_s=None, tokens=1, outcome="failed", error="HTTP 429")
    result = summary([refused] * 88 + [record()] * 12, closes_s=10, rules=[parse_rule("ttft p99 <= 1s")])
    assert (result.verdict, result.goodput_requests_per_s) == ("fail", None)


def test_a_cache_that_hits_more_than_was_meant_is_warned_of():
    long = {"input_tokens": 1000, "asked_input_tokens": 1000}
    assert "90% of prompt tokens" in summary([record(cached_tokens=900, **long)]).warnings[0]
    assert "0% of prompt tokens" in summary([record(shared_tokens=900, **long)], server_cache_share=0).warnings[0]
    assert summary([record(shared_tokens=900, **long)]).prefix_hit_share is None
