import json

import pytest

from tokenplan.loadgen.client.exchange import Exchange
from tokenplan.loadgen.client.prompts import Ask
from tokenplan.servers.endpoint import Endpoint

DONE = "[DONE]"


def delta(**fields):
    return {"choices": [{"delta": fields}]}


def usage(tokens):
    return {"choices": [], "usage": {"prompt_tokens": 9, "completion_tokens": tokens}}


def play(*timed_events, held_s=0):
    exchange = Exchange(Endpoint(base_url="http://127.0.0.1:1/v1", held_s=held_s), 100.0, Ask(9, 30))
    exchange.status = 200
    for after_s, event in timed_events:
        exchange.receive(f"data: {event if event == DONE else json.dumps(event)}\n\n".encode(), 100 + after_s)
    exchange.finish(100 + timed_events[-1][0])
    return exchange.record(100.0, 100 + timed_events[-1][0])


def test_a_role_chunk_is_not_output():
    assert play((0, delta(role="assistant", content="")), (0.2, delta(content="a")), (0.3, DONE)).ttft_s == 0.2


@pytest.mark.parametrize("field", ["reasoning", "reasoning_content"])
def test_reasoning_is_output(field):
    record = play((0.1, delta(**{field: "hm"})), (2, delta(**{field: "so"})), (5, delta(content="a")), (5, DONE))
    assert (record.ttft_s, record.first_answer_s) == (0.1, 5)
    assert play((0.1, delta(**{field: "hm"})), (1, DONE)).first_answer_s is None


def test_three_tokens_a_chunk_part_itl_from_tpot():
    record = play(*((0.03 * n, delta(content="a b c")) for n in range(1, 101)), (3.5, usage(300)), (4, DONE))
    assert set(record.gaps_us) == {30_000}
    assert record.tpot_s == pytest.approx(0.01, rel=0.01)
    assert record.e2e_s == pytest.approx(3)


def test_an_answer_in_one_chunk_has_no_tpot_and_the_servers_count():
    record = play((1, delta(content="short text")), (1, usage(512)), (1, DONE))
    assert (record.ttft_s, record.tpot_s, record.output_tokens, record.counted_events) == (1, None, 512, False)


def test_without_usage_events_are_counted_and_marked():
    record = play((1, delta(content="a")), (2, delta(content="b")), (2, DONE))
    assert (record.output_tokens, record.counted_events, record.input_tokens) == (2, True, None)


@pytest.mark.parametrize(
    ("events", "cause"),
    [
        ([delta(content="a"), delta(content="b"), {"error": {"message": "boom"}}, DONE], "boom"),
        ([delta(content="a"), delta(content="b")], "cut short"),
        ([delta(role="assistant"), DONE], "empty"),
    ],
)
def test_a_200_can_still_be_a_failure(events, cause):
    record = play(*enumerate(events))
    assert record.outcome == "failed"
    assert cause in record.error
