"""Tokens as they are billed, wherever and however a server states them."""

import pytest

from tests.loadgen.client.test_exchange import DONE, delta, play
from tests.servers.protocols.test_conformance import Case
from tests.vendors import Reply, dumps, frame, named, sse
from tokenplan.loadgen.client.exchange import ALL_HIDDEN, Exchange
from tokenplan.loadgen.client.prompts import Ask

PLAIN = {"prompt_tokens": 9, "completion_tokens": 40}


def answered(ending, thoughts=0, words=40, word=" word"):
    events = [delta(reasoning_content=word)] * thoughts + [delta(content=word)] * words
    return play(*enumerate([*events, ending, DONE]))


@pytest.mark.parametrize(("thoughts", "words"), [(30, 10), (15, 25), (2, 38)])
@pytest.mark.parametrize("word", [" word", "x"])
@pytest.mark.parametrize("total", [None, "with", "without"])
@pytest.mark.parametrize("has_details", [False, True])
def test_streamed_reasoning_that_the_count_leaves_out(thoughts, words, word, total, has_details):
    usage = {"prompt_tokens": 9, "completion_tokens": words}
    usage["total_tokens"] = {None: None, "with": 49, "without": 9 + words}[total]
    if has_details:
        usage["completion_tokens_details"] = {"reasoning_tokens": thoughts}
    record = answered({"usage": usage}, thoughts, words, word)
    assert (record.output_tokens, record.stated_output_tokens, record.tpot_s) == (40, words, 1)


@pytest.mark.parametrize(
    "more", [{"total_tokens": 49}, {"reasoning_tokens": 15}, {"total_tokens": 49, "reasoning_tokens": 15}]
)
def test_hidden_reasoning_that_the_count_leaves_out(more):
    record = answered({"usage": {"prompt_tokens": 9, "completion_tokens": 25} | more}, words=25)
    assert (record.output_tokens, record.stated_output_tokens) == (40, 25)


def test_a_count_below_the_words_is_raised_but_not_one_below_the_events():
    usage = {"usage": {"prompt_tokens": 9, "completion_tokens": 10}}
    assert answered(usage).output_tokens == 40
    letter_by_letter = [delta(**{field: letter}) for field in ("reasoning", "content") for letter in " word" * 5]
    record = play(*enumerate([*letter_by_letter, usage, DONE]))
    assert (record.output_tokens, record.stated_output_tokens) == (10, None)


def test_a_total_below_its_parts_is_reported_and_not_used():
    record = answered({"usage": PLAIN | {"total_tokens": 20}})
    assert (record.output_tokens, record.stated_output_tokens) == (40, 40)


@pytest.mark.parametrize(
    "ending",
    [
        {"choices": [{"delta": {}, "finish_reason": "stop", "usage": PLAIN}]},
        {"choices": [{"delta": {"usage": PLAIN}}]},
        {"choices": [{"delta": {}, "finish_reason": "stop"}], "x_groq": {"usage": PLAIN}},
        {"usage": {"input_tokens": 9, "output_tokens": 40}},
        {"usage": {"prompt_tokens": 0, "completion_tokens": 0, "input_tokens": 9, "output_tokens": 40}},
        {"usage": {"promptTokens": 9, "completionTokens": 40}},
        {"usage": {"prompt_tokens": "9", "completion_tokens": 40.0, "prompt_tokens_details": []}},
        {"usageMetadata": {"promptTokenCount": 9, "candidatesTokenCount": 38, "thoughtsTokenCount": 2}},
        {"amazon-bedrock-invocationMetrics": {"inputTokenCount": 9, "outputTokenCount": 40}},
    ],
)
def test_usage_is_found_where_gateways_put_it(ending):
    record = answered(ending, words=38)
    assert (record.error, record.input_tokens, record.output_tokens) == (None, 9, 40)
    assert record.stated_output_tokens is None


def test_usage_in_every_event_runs_on():
    events = [delta(content=" a") | {"usage": {"completion_tokens": count}} for count in range(1, 41)]
    record = play(*enumerate([{"usage": {"prompt_tokens": 9, "total_tokens": 9}}, *events, DONE]))
    assert (record.input_tokens, record.output_tokens, record.stated_output_tokens) == (9, 40, None)


READ_AND_WRITTEN = {"cache_read_input_tokens": 30, "cache_creation_input_tokens": 10}


@pytest.mark.parametrize(
    "usage",
    [
        {"input_tokens": 60, "output_tokens": 1} | READ_AND_WRITTEN,
        {"prompt_tokens": 60, "completion_tokens": 1, "total_tokens": 101} | READ_AND_WRITTEN,
        {"prompt_tokens": 60, "completion_tokens": 1, "total_tokens": 61} | READ_AND_WRITTEN,
        {"prompt_tokens": 100, "completion_tokens": 1, "total_tokens": 101} | READ_AND_WRITTEN,
        {"prompt_tokens": 100, "prompt_tokens_details": {"cached_tokens": 30, "cache_write_tokens": 10}},
        {"inputTokens": 60, "cacheReadInputTokens": 30, "cacheWriteInputTokens": 10, "outputTokens": 1},
    ],
)
def test_a_prompt_counts_what_the_cache_read_and_wrote_once(usage):
    exchange = Exchange(Case("openai-chat").endpoint, 0, Ask(100, 1))
    exchange.status = 200
    exchange.receive(sse(delta(content="a")) + sse({"usage": usage}), 1)
    record = exchange.record(0, 1)
    assert (record.input_tokens, record.cached_tokens, record.cache_write_tokens) == (100, 30, 10)
    assert (record.output_tokens, record.stated_output_tokens) == (1, None)


def ended_with(name, *ending):
    case = Case(name)
    stream = case.vendor.write(Reply((" a",) * 10, ()))
    return case.read([*stream.opening, *stream.outputs, *ending])[0]


@pytest.mark.parametrize("candidates", [10, 40])  # some of Google's routes have counted the thoughts in it
def test_geminis_thoughts_are_billed_as_output_once(candidates):
    usage = {"promptTokenCount": 21, "candidatesTokenCount": candidates, "thoughtsTokenCount": 30}
    usage |= {"toolUsePromptTokenCount": 4, "totalTokenCount": 65}
    record = ended_with("gemini", sse({"candidates": [{"finishReason": "STOP"}], "usageMetadata": usage}))
    assert (record.input_tokens, record.output_tokens, record.hidden_tokens) == (25, 40, 30)
    assert record.stated_output_tokens is None


def test_anthropics_thinking_is_in_its_output_and_a_later_zero_erases_no_prompt():
    usage = {"input_tokens": 0, "cache_read_input_tokens": 0, "output_tokens": 40}
    usage["output_tokens_details"] = {"thinking_tokens": 30}
    record = ended_with("anthropic", named("message_delta", usage=usage), named("message_stop"))
    assert (record.input_tokens, record.cached_tokens, record.cache_write_tokens) == (21, 8, 1)
    assert (record.output_tokens, record.reasoning_tokens) == (40, 30)


@pytest.mark.parametrize(
    ("name", "ending", "cause"),
    [
        ("gemini", sse({"candidates": [{"finishReason": "RECITATION"}]}), "RECITATION"),
        ("gemini", sse({"promptFeedback": {"blockReason": "SAFETY"}}), "SAFETY"),
        ("openai-chat", sse({"choices": [{"finish_reason": "stop"}], "x_groq": {"error": "over_capacity"}}), "over_c"),
        ("bedrock", frame("throttlingException", dumps({"message": "slow"}), "exception"), "throttlingException"),
    ],
    ids=["recitation", "blocked", "groq", "throttled"],
)
def test_an_answer_that_the_vendor_stopped_fails(name, ending, cause):
    assert cause in ended_with(name, ending).error


@pytest.mark.parametrize(
    "thought",
    [
        {"content": [{"type": "thinking", "thinking": [{"type": "text", "text": "hm"}]}]},
        {"content": [{"type": "thinking", "thinking": "hm"}]},
        {"content": [{"type": "reasoning", "summary": [{"type": "summary_text", "text": "hm"}]}]},
        {"content": None, "reasoning_details": [{"type": "reasoning.text", "text": "hm"}]},
        {"content": "", "reasoning_content": "hm", "thinking_blocks": [{"type": "thinking", "thinking": "hm"}]},
        {"reasoning": {"content": "hm"}},
    ],
)
@pytest.mark.parametrize("keep_text", [False, True])
def test_thinking_in_parts_is_reasoning(thought, keep_text):
    nothing = delta(content=[{"type": "text", "text": ""}], reasoning_details=[{"type": "reasoning.encrypted"}])
    events = [nothing, delta(**thought), delta(content=[{"type": "text", "text": "yes"}])]
    reads = [*map(sse, events), b"data: [DONE]\n\n"]
    record, *texts = Case("openai-chat").read(reads, times=[1, 2, 3, 4], keep_text=keep_text)
    assert (record.ttft_s, record.first_answer_s) == (2, 3)
    assert texts == (["yes", "hmyes"] if keep_text else ["", ""])


def test_an_answer_spent_on_hidden_reasoning_says_so_and_is_still_billed():
    record = answered({"usage": PLAIN}, words=0)
    assert (record.error, record.output_tokens) == (ALL_HIDDEN, 40)
