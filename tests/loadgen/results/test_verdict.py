import numpy as np
import pytest

from tests.synthetic import record, recorded
from tokenplan.loadgen.results.recorded import percentile
from tokenplan.loadgen.results.verdict import decide, judge
from tokenplan.scenarios.sla import parse_rule

RULE = parse_rule("ttft p99 <= 500ms")


def verdict(records, rule=RULE, round_size=1, warm=True):
    stage = recorded(records, rules=[rule], concurrency=round_size, purpose="timed" if warm else "counted")
    return judge(stage, rule).verdict


@pytest.mark.parametrize(("misses", "needed"), [(0, 299), (1, 473)])
def test_the_textbook_sample_sizes_prove_a_p99(misses, needed):
    records = [record(ttft_s=0.9)] * misses + [record()] * (needed - misses)
    assert (verdict(records[:-1]), verdict(records)) == ("unproven", "pass")


def test_no_percentile_lies_above_the_largest_sample():
    assert percentile(np.array([6067.0]), 99) == 6067
    assert percentile(np.arange(1.0, 201), 99) == 198


def test_failed_requests_miss_however_fast_the_rest_are():
    refused = record(ttft_s=None, tokens=1, outcome="failed", error="HTTP 429")
    assert verdict(([refused] * 22 + [record()] * 3) * 4) == "fail"


def test_an_unfinished_request_blocks_a_pass_and_misses_once_past_the_limit():
    def waiting(for_s):
        return record(ttft_s=None, tokens=1, outcome="unfinished", ended_s=for_s)

    assert verdict([record()] * 999 + [waiting(0.2)]) == "unproven"
    assert verdict([record()] * 999 + [waiting(0.6)]) == "pass"
    assert verdict([record(), waiting(0.6)] * 50) == "fail"


def test_an_undefined_metric_is_unproven():
    assert verdict([record(tokens=1)] * 1000, parse_rule("tpot p99 <= 1s")) == "unproven"


def test_a_stage_with_no_warm_up_proves_nothing():
    assert verdict([record()] * 1000, warm=False) == "unproven"


def test_the_gaps_of_one_answer_are_not_independent_samples():
    assert verdict([record(tokens=500)] * 20, parse_rule("itl p99 <= 50ms")) == "unproven"


def test_looking_after_every_request_keeps_false_passes_under_five_percent():
    rng = np.random.default_rng(0)
    passes = 0
    for _ in range(400):
        # Evidence for a pass peaks just before each miss.
        before_each_miss = np.cumsum(rng.geometric(0.0101, 15)) - 1
        passes += any(decide(n, count, 0.01, watched=True) == "pass" for n, count in enumerate(before_each_miss))
    assert passes <= 20


def test_batches_that_miss_together_rarely_pass_falsely():
    """The true share of misses is 2%. Taken as independent, about half of these samples would pass."""
    rng = np.random.default_rng(1)
    verdicts = []
    for _ in range(100):
        latencies_s = np.repeat(0.5 * np.exp(0.3 * (rng.normal(size=30) - 2.054)), 16)
        verdicts.append(verdict([record(ttft_s=float(value)) for value in latencies_s], round_size=16))
    assert verdicts.count("pass") <= 5


def test_a_sample_that_drifts_towards_the_limit_is_no_proof():
    def rising(to_s):
        return [record(ttft_s=float(value)) for value in np.linspace(0.3, to_s, 400)]

    assert (verdict(rising(0.31)), verdict(rising(0.42))) == ("pass", "unproven")


def test_a_mix_proves_nothing_in_a_window_shorter_than_ten_of_its_slowest_requests():
    def chat_verdict(seconds):
        rule = parse_rule("ttft p99 <= 500ms for chat")
        records = [
            record(start_s=n / 100, kind=n % 50 == 0, gap_s=0.01 if n % 50 else 1.5) for n in range(100 * seconds)
        ]
        return judge(
            recorded(records, closes_s=seconds, concurrency=None, rate=100, kinds=("chat", "batch")), rule
        ).verdict

    assert (chat_verdict(30), chat_verdict(65)) == ("unproven", "pass")
