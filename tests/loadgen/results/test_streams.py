"""Verdicts and warnings for streams that hide tokens or hold them back."""

import pytest
from msgspec.structs import replace

from tests.loadgen.client.test_exchange import DONE, delta, play, usage
from tests.loadgen.client.test_pace import made_s
from tests.synthetic import recorded
from tokenplan.loadgen.results.summary import summarize
from tokenplan.loadgen.results.verdict import is_undefined
from tokenplan.scenarios.sla import parse_rule


def answer(times_s, text=" x", tokens=40, held_s=0):
    events = [(time_s, delta(content=text)) for time_s in times_s]
    return play(*events, (times_s[-1], usage(tokens)), (times_s[-1], DONE), held_s=held_s)


def summary(rule, *answers):
    rules = [parse_rule(rule)]
    records = [replace(answers[at % len(answers)], start_s=at, asked_output_tokens=40) for at in range(400)]
    return summarize(recorded(records, closes_s=400, rules=rules), rules, "measured")


QUICK_S = [0.1 + 0.01 * token for token in range(40)]
SLOW = {
    "hidden": (answer([made_s(token) for token in range(30, 40)]), "75% of the output tokens were not streamed"),
    "bundles": (answer([made_s(19), made_s(39)], " x" * 20), "about 20 tokens at once"),
    "buffered": (answer([made_s(19)] * 20 + [made_s(39)] * 20), "about 20 tokens at once"),
    "left out": (replace(answer([made_s(token) for token in range(40)]), stated_output_tokens=10), "states 10.0"),
}


@pytest.mark.parametrize("name", SLOW)
def test_a_slow_server_fails_with_the_cause_and_passes_a_rule_that_it_meets(name):
    record, warning = SLOW[name]
    stage = summary("tpot p99 <= 20ms", record)
    assert (stage.verdict, stage.tpot_ms.p99, stage.mean_output_tokens) == ("fail", pytest.approx(30), 40)
    assert warning in " ".join(stage.warnings)
    assert summary("tpot p99 <= 33ms", record).verdict == "pass"


@pytest.mark.parametrize("rule", ["tpot p99 <= 20ms", "itl p99 <= 20ms"])
@pytest.mark.parametrize(
    "answers",
    [
        [answer([made_s(39)], " x" * 40)],
        [answer([made_s(39) + 0.0001 * token for token in range(40)])],
        [answer([made_s(39) + 0.005 * token for token in range(40)], held_s=0.84)],
        [answer([made_s(39)] * 40), answer(QUICK_S), answer(QUICK_S)],
    ],
    ids=["one event", "one burst", "let out gradually", "one replica of three"],
)
def test_answers_that_were_held_whole_prove_nothing(rule, answers):
    [result] = summary(rule, *answers).rules
    assert (result.verdict, result.holds, is_undefined(result)) == ("unproven", False, True)


def test_the_gaps_inside_bursts_do_not_outvote_those_between_them():
    [result] = summary("itl p95 <= 20ms", SLOW["buffered"][0]).rules
    assert result.verdict == "unproven"
    assert "97% of events came in bursts" in result.reason


@pytest.mark.parametrize("rule", ["tpot p99 <= 11ms", "itl p95 <= 15ms"])
def test_a_busy_client_neither_stops_a_pass_nor_blames_the_server(rule):
    late_start = answer([QUICK_S[7]] * 8 + QUICK_S[8:])
    late_middle = answer(QUICK_S[:10] + [QUICK_S[13]] * 4 + QUICK_S[14:])
    all_late = answer([QUICK_S[-1]] * 40)
    stage = summary(rule, *[late_start, late_middle, answer(QUICK_S)] * 8, all_late)
    assert (stage.verdict, stage.tpot_ms.p99) == ("pass", pytest.approx(10))
    assert not any("proxy" in warning for warning in stage.warnings)


def test_a_long_queue_before_a_quick_model_is_no_doubt():
    assert summary("tpot p99 <= 5ms", answer([3 + 0.001 * token for token in range(40)])).verdict == "pass"
