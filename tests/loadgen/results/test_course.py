"""A drill's time to recover. A replica is lost at 10 s, that is noticed at 12 s, and its replacement serves at 70 s."""

import re

import numpy as np
import pytest

from tests.synthetic import record, recorded
from tokenplan.loadgen.results.course import Course, Terms
from tokenplan.scenarios.sla import parse_rule

LOSS = {"begins_s": 10, "ends_s": 70, "over_s": 100, "asks": "recovers", "counted_from_s": 10, "excused_s": 12.5}


def account(*bad, rule="ttft p99 <= 500ms", usual_share=0.0, **terms):
    """Ten requests come a second. Each of `bad` is a start, an end, and the share of requests that miss in between."""
    rng = np.random.default_rng(0)
    records = []
    for at_s in np.arange(1000) / 10:
        share = max([usual_share, *(share for from_s, to_s, share in bad if from_s <= at_s < to_s)])
        records.append(record(start_s=at_s, ttft_s=0.6 if rng.random() < share else 0.1))
    course = Course.from_stage(recorded(records), [parse_rule(rule)], long_kind=1)
    return course.account(Terms(**LOSS | {"harmful_until_s": 12} | terms))


@pytest.mark.parametrize("blip_s", [15, 40, 75, 95])
def test_a_later_blip_is_named_and_not_counted(blip_s):
    result = account((10, 12, 1), (blip_s, blip_s + 1.2, 1))
    assert result.recovery_s == pytest.approx(2, abs=0.11)
    assert int(re.search(r"a separate blip near (\d+) s", result.reason)[1]) == pytest.approx(blip_s, abs=1)


def test_a_later_blip_does_not_break_the_limit_on_recovery():
    assert account((10, 12, 1), (30, 30.4, 1), recover_within_s=5).verdict == "pass"


def test_a_blip_alone_is_no_trouble_to_recover_from():
    assert account((40, 41, 1)).recovery_s == 0


def test_a_blip_is_told_from_misses_that_the_rule_allows():
    result = account((10, 12, 1), (20, 23, 1), rule="ttft p90 <= 500ms", usual_share=0.03)
    assert result.recovery_s == pytest.approx(2, abs=0.5)


def test_scattered_misses_are_one_spell():
    assert account((10, 40, 0.25), harmful_until_s=10).recovery_s == pytest.approx(30, abs=1.5)


@pytest.mark.parametrize(("behind", "recovery_s"), [((20, 50, 1), 40), ((55, 72, 1), 62)])
def test_replicas_that_fall_behind_later_have_not_recovered(behind, recovery_s):
    assert account((10, 12, 1), behind).recovery_s == pytest.approx(recovery_s, abs=0.11)


def test_misses_to_the_end_are_no_recovery():
    assert account((10, 12, 1), (30, 100, 0.5)).recovery_s is None


def test_every_miss_during_a_burst_counts():
    result = account((50, 51, 1), (90, 91, 1), asks="unharmed", harmful_until_s=None)
    assert result.recovery_s == pytest.approx(41, abs=0.11)
