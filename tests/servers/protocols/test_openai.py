import http.client
import io
import json
from types import SimpleNamespace

import pytest

from tokenplan.servers.protocols.vendors.openai import OpenAI

CHAT = OpenAI(chat=True)
DONE = b"data: [DONE]\n\n"
CUT_SHORT = "the stream was cut short"


def event(document):
    return f"data: {json.dumps(document)}\n\n".encode()


def delta(finish_reason=None, **fields):
    return event({"choices": [{"delta": fields, "finish_reason": finish_reason}]})


def read(*reads):
    """Returns the answer, and the output events of each read and of the end."""
    answer = CHAT.answer()
    return answer, [*map(answer.feed, reads), answer.finish()]


def recorded(shared, name):
    raw = (shared / "data/wire" / f"{name}.raw").read_bytes()
    reply = http.client.HTTPResponse(SimpleNamespace(makefile=lambda _: io.BytesIO(raw)))
    reply.begin()
    try:
        return reply.read()
    except http.client.IncompleteRead as cut:
        return cut.partial


@pytest.mark.parametrize(
    ("name", "outputs", "usage", "error"),
    [
        ("vllm/chat_basic", 7, (42, 8), None),
        ("llamacpp/chat_basic", 7, (42, 8), None),
        ("ollama/chat_basic", 11, (21, 12), None),
        ("transformers/chat_basic", 7, (42, 8), None),  # never sends [DONE]
        ("llama-cpp-python/chat_basic", 7, (None, None), None),
        ("vllm/comp_basic", 5, (4, 5), None),
        ("ollama/comp_basic", 5, (13, 5), None),  # usage is zero until the last chunk
        ("vllm/chat_continuous_usage", 4, (42, 4), None),
        ("vllm/chat_ignore_eos", 35, (42, 40), None),  # five tokens have no text
        ("llamacpp/chat_utf8", 6, (60, 20), None),  # a character takes several tokens
        ("vllm/disconnect", 5, (None, None), CUT_SHORT),
        ("vllm/engine_crash_chat_basic", 0, (None, None), "error in the stream: EngineCore encountered an issue"),
        ("vllm/chat_nonstream", 0, (None, None), "the reply held no stream events"),
        ("llama-cpp-python/chat_too_long", 0, (None, None), "the reply held no stream events"),
    ],
)
def test_recorded_replies_of_real_engines(shared, name, outputs, usage, error):
    body = recorded(shared, name)
    for size in (len(body) + 1, 7):
        answer, counts = read(*(body[at : at + size] for at in range(0, len(body), size)))
        assert (sum(counts), (answer.usage.prompt, answer.usage.output)) == (outputs, usage)
        first_sentence = None if answer.error is None else answer.error.partition(".")[0]
        assert first_sentence == error


@pytest.mark.parametrize(
    ("name", "start"),
    [
        ("vllm/chat_too_long", "This model's maximum context length is 2048"),
        ("llamacpp/chat_too_long", "request (2631 tokens) exceeds"),
        ("ollama/unknown_model", "model 'nope' not found"),
        ("transformers/chat_ignore_eos", "Unexpected fields in the request: {'ignore_eos'}"),
        ("llama-cpp-python/bad_json", "Internal Server Error"),
    ],
)
def test_the_message_is_found_in_each_engines_refusal(shared, name, start):
    assert CHAT.complaint(recorded(shared, name)).startswith(start)


def test_roles_comments_and_usage_are_not_output():
    usage = event({"choices": [], "usage": {"prompt_tokens": 9, "completion_tokens": 512}})
    answer, counts = read(delta(role="assistant", content=""), b": ping\n\n", delta(content="a b c"), usage, DONE)
    assert counts == [0, 0, 1, 0, 0, 0]
    assert (answer.usage.output, answer.error) == (512, None)


@pytest.mark.parametrize("fields", [{"reasoning": "so"}, {"reasoning_content": "so"}, {"tool_calls": [{"index": 0}]}])
def test_reasoning_and_tool_calls_are_output(fields):
    assert read(delta(**fields))[1] == [1, 0]


@pytest.mark.parametrize(
    ("ending", "cause"),
    [
        (event({"error": {"message": "out of memory"}}) + DONE, "error in the stream: out of memory"),
        (event({"object": "error", "message": "out of memory"}) + DONE, "error in the stream: out of memory"),
        (b"event: error\ndata: overloaded\n\n" + DONE, "error in the stream: overloaded"),
        (delta("abort") + DONE, "the server ended the answer with abort"),
        (b"data: <html>\n\n" + DONE, "an event is not an OpenAI chunk"),
        (b"", CUT_SHORT),
        (delta(content="c")[:25], CUT_SHORT),
    ],
)
def test_a_stream_that_breaks_after_two_tokens_fails_with_the_cause(ending, cause):
    answer, counts = read(delta(content="a"), delta(content="b"), ending)
    assert sum(counts) == 2
    assert answer.error.startswith(cause)


def ladder(*complaints, force_length=True):
    """Returns the optional fields that are sent after these refusals, or None if nothing is left to try."""
    dialect = CHAT.first_dialect(force_length)
    for complaint in complaints:
        dialect = CHAT.plainer_dialect(dialect, complaint)
    if dialect is None:
        return None
    return set(json.loads(CHAT.request("m", "hi", 5, dialect))) - {"model", "stream", "messages"}


def test_a_request_forces_its_length_unless_told_not_to():
    completions = OpenAI(chat=False)
    assert json.loads(completions.request("m", "hi", 5, completions.first_dialect(True))) == {
        "model": "m",
        "prompt": "hi",
        "stream": True,
        "stream_options": {"include_usage": True},
        "max_tokens": 5,
        "min_tokens": 5,
        "ignore_eos": True,
    }
    assert ladder(force_length=False) == {"stream_options", "max_tokens"}


def test_only_the_fields_that_a_refusal_names_are_dropped():
    assert ladder("Unexpected fields: {'ignore_eos'}") == {"min_tokens", "stream_options", "max_tokens"}
    assert ladder("Unexpected fields: {'ignore_eos', 'min_tokens'}") == {"stream_options", "max_tokens"}


def test_the_cap_is_renamed_when_the_server_asks():
    complaint = "'max_tokens' is not supported. Use 'max_completion_tokens' instead."
    assert ladder(complaint, force_length=False) == {"stream_options", "max_completion_tokens"}


def test_vague_refusals_drop_usage_last_and_never_the_cap():
    assert ladder("no", "no") == {"stream_options", "max_tokens"}
    assert ladder("no", "no", "no") == {"max_tokens"}
    assert ladder("no", "no", "no", "no") is None
