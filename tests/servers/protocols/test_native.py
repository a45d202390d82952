"""What sets each protocol apart, and the recordings of engines' own routes."""

import json

import pytest

from tests.aws import made_up_keys  # noqa: F401
from tests.servers.protocols.test_openai import recorded
from tests.vendors import BOARD, VENDORS, Reply, frame, named, sglang, sse
from tokenplan.scenarios.errors import InputError
from tokenplan.servers.endpoint import endpoint_at
from tokenplan.servers.protocols.routes import WIRES


def read(protocol, body, size=5):
    answer = at(protocol).wire.answer(True)
    outputs = sum(answer.feed(body[start : start + size]) for start in range(0, len(body), size)) + answer.finish()
    return answer, outputs, "".join(text for text, _ in answer.said)


def at(protocol, url="http://127.0.0.1:1", model="m", **more):
    return endpoint_at(url, protocol=protocol, model=model, **{"api_key_env": None} | more)


@pytest.mark.parametrize(
    ("name", "protocol", "outputs", "text", "counts"),
    [
        ("llamacpp/native_completion", "llamacpp", 4, ", a young woman", (4, 3, 4)),  # tokens_cached says 7
        ("ollama/native_generate", "ollama-generate", 4, ", the city was", (4, None, 4)),
        ("ollama/native_chat", "ollama-chat", 11, 'The answer to your question would be "twice."', (21, None, 12)),
        ("vllm/chat_cache_2", "openai-chat", 2, "The quick", (331, 256, 2)),
        ("llamacpp/chat_cache_2", "openai-chat", 2, "The quick", (331, 330, 2)),
    ],
)
def test_recorded_replies(shared, name, protocol, outputs, text, counts):
    for size in (1, 10**6):
        answer, *said = read(protocol, recorded(shared, name), size)
        assert (answer.error, *said) == (None, outputs, text)
        assert (answer.usage.prompt, answer.usage.cached, answer.usage.output) == counts


def test_ollama_is_asked_to_refuse_what_it_would_cut(shared):
    asked = json.loads((shared / "data/wire/ollama/native_too_long_notruncate.req").read_text().partition("\n\n")[2])
    assert json.loads(at("ollama-chat").request("hi", 1))["truncate"] is asked["truncate"] is False
    complaint = WIRES["ollama-chat"].complaint(recorded(shared, "ollama/native_too_long_notruncate"))
    assert complaint == "the input length exceeds the context length"


@pytest.mark.parametrize(
    ("protocol", "ending", "cause"),
    [
        ("sglang", sse({"meta_info": {"finish_reason": {"type": "abort", "message": "full"}}}), "abort: full"),
        ("llamacpp", sse({"stop": True, "truncated": True}), "cut the request"),
        ("anthropic", named("message_delta", delta={"stop_reason": "refusal"}), "refusal"),
        ("bedrock", frame("messageStop", {"stopReason": "guardrail_intervened"}), "guardrail_intervened"),
        ("bedrock", frame("messageStop", {"stopReason": "end_turn"})[:-1] + b"?", "ChecksumMismatch"),
        ("openai-responses", named("error", code="server_error", message="boom"), "boom"),
        (
            "openai-responses",
            named("response.incomplete", response={"incomplete_details": {"reason": "content_filter"}}),
            "content_filter",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_answer_that_the_server_broke_off_fails(protocol, ending, cause):
    assert cause in read(protocol, b"".join(VENDORS[protocol].write(Reply()).outputs) + ending)[0].error


@pytest.mark.parametrize("cumulative", [True, False])
@pytest.mark.parametrize("texts", [("a", "a", "a"), ("", "a", "", "b")])
def test_sglangs_two_modes_are_told_apart(cumulative, texts):
    assert read("sglang", sglang(Reply(texts), cumulative).whole)[1:] == (sum(map(bool, texts)), "".join(texts))


def test_a_cumulative_text_may_rewrite_a_half_made_character():
    body = b"".join(sse({"text_output": text}) for text in ("a", "a\ufffd", "aé", "aé"))
    assert read("triton-llmapi", body)[1:] == (3, "aé")


def test_a_mapping_reads_an_array_and_adds_up_tokens():
    mapping = {"path": "/", "request": {"p": "$prompt"}, "framing": "json", "text": "t", "new_tokens": "length(ids)"}
    answer, *said = read(mapping, b'[{"t": "a", "ids": [1, 2]},\r\n{"t": "b", "ids": [3]}]')
    assert (answer.error, answer.usage.output, *said) == (None, 3, 2, "ab")
    answer, *_ = read(mapping | {"text": "ids"}, b'{"ids": []}')
    assert "Expected `str | null`, got `array` - at `$.text`" in answer.error


@pytest.mark.parametrize(("framing", "start"), [("ndjson", b"{"), ("json", b'{"a": "'), ("sse", b"data: ")])
def test_an_endless_event_is_refused(framing, start):
    assert "limit of 4 MB" in read(BOARD | {"framing": framing}, start + b"x" * 5 * 2**20, 2**21)[0].error


def test_a_template_fills_in_text_and_keeps_types():
    request = {"in": ["<s>$prompt</s> $$5"], "chat": "$messages", "n": "$max_tokens", "of": "$model", "stop": None}
    assert json.loads(at(BOARD | {"request": request}).request("$model", 3)) == {
        "in": ["<s>$model</s> $5"],
        "chat": [{"role": "user", "content": "$model"}],
        "n": 3,
        "of": "m",
        "stop": None,
    }
    with pytest.raises(InputError, match='no "greedy"'):
        at(BOARD | {"greedy": None}).request("hi", 1, greedy=True)


def test_the_users_fields_join_a_block_and_give_way_to_greedy_unless_they_remove_it():
    endpoint = at("ollama-chat", extra_body={"options": {"num_ctx": 9, "temperature": 1}})
    assert json.loads(endpoint.request("hi", 2))["options"] == {"num_predict": 2, "num_ctx": 9, "temperature": 1}
    assert json.loads(endpoint.request("hi", 2, greedy=True))["options"]["temperature"] == 0
    assert b"temperature" not in at(None, extra_body={"temperature": None}).request("hi", 2, greedy=True)


AZURE = "https://team.openai.azure.com"
GOOGLE = "https://generativelanguage.googleapis.com"
VERTEX = "https://europe-west4-aiplatform.googleapis.com"
PUBLISHER = "/v1/projects/p/locations/europe-west4/publishers/google"
BEDROCK = "https://bedrock-runtime.us-east-1.amazonaws.com"
SAGEMAKER = "https://runtime.sagemaker.us-east-1.amazonaws.com"
HOST = "https://example.com"


@pytest.mark.parametrize(
    ("host", "path", "protocol", "route"),
    [
        (HOST, "/chat/completions", "openai-chat", None),
        (HOST, "/v1/generate", "sglang", None),
        (HOST, "/v1/responses", "openai-responses", None),
        (HOST, "/team/api/generate", "ollama-generate", None),
        (HOST, "/generate_stream", "tgi", None),
        (HOST, "/completion", "llamacpp", None),
        (HOST, "/v2/models/own/versions/2/generate_stream", "triton", None),
        (HOST, "/openai/deployments/own/chat/completions?api-version=1", "azure-chat", None),
        (AZURE, "", "azure-chat", "/openai/deployments/a%2Fb%3A0/chat/completions?api-version=2024-10-21"),
        (AZURE, "/openai/v1", "azure-chat", "/openai/v1/chat/completions"),
        (AZURE, "/openai/v1/responses", "azure-responses", None),
        ("https://api.anthropic.com", "", "anthropic", "/v1/messages"),
        (AZURE, "/openai/responses?api-version=2025-04-01-preview", "azure-responses", None),
        (AZURE, "/openai", "azure-chat", "/openai/deployments/a%2Fb%3A0/chat/completions?api-version=2024-10-21"),
        ("https://team.openai.azure.us", "/openai/v1", "azure-chat", "/openai/v1/chat/completions"),
        (GOOGLE, "", "gemini", "/v1beta/models/a%2Fb%3A0:streamGenerateContent?alt=sse"),
        (GOOGLE, "/v1/models/own:generateContent", "gemini", "/v1/models/own:streamGenerateContent?alt=sse"),
        (GOOGLE, "/v1beta/models/own:streamGenerateContent?alt=sse", "gemini", None),
        (GOOGLE, "/v1beta/openai/", "openai-chat", "/v1beta/openai/chat/completions"),
        (VERTEX, PUBLISHER, "gemini", f"{PUBLISHER}/models/a%2Fb%3A0:streamGenerateContent?alt=sse"),
        (BEDROCK, "/openai/v1", "openai-chat", "/openai/v1/chat/completions"),
        ("https://bedrock-runtime.us-east-1.api.aws", "/model/own/converse", "bedrock", "/model/own/converse-stream"),
        (BEDROCK, "", "bedrock", "/model/a%2Fb%3A0/converse-stream"),
        (SAGEMAKER, "/endpoints/own/invocations-response-stream", "sagemaker", None),
    ],
)
def test_a_url_can_make_the_protocol_plain(host, path, protocol, route):
    endpoint = at(None, host + path, "a/b:0")  # nothing is sent
    assert (endpoint.protocol, endpoint.request_url) == (protocol, host + (route or path))


@pytest.mark.parametrize("name", VENDORS)
def test_a_vendors_key_goes_only_with_its_own_protocol(name, monkeypatch):
    owners = {
        "OPENAI_API_KEY": ("openai-", "trtllm-serve", "nim", "ovms"),
        "ANTHROPIC_API_KEY": "anthropic",
        "AZURE_OPENAI_API_KEY": "azure-",
        "AWS_BEARER_TOKEN_BEDROCK": "bedrock",
    }
    for variable in owners:
        monkeypatch.setenv(variable, f"<{variable}>")
    sent = str(at(VENDORS[name].protocol or name).headers())
    assert [key for key in owners if f"<{key}>" in sent] == [key for key in owners if name.startswith(owners[key])]


def test_azure_takes_an_entra_token_as_a_bearer(monkeypatch):
    monkeypatch.setenv("TOKEN", "eyJmade.up.token")
    assert at("azure-chat", api_key_env="TOKEN").headers()["Authorization"] == "Bearer eyJmade.up.token"


@pytest.mark.parametrize(
    ("path", "protocol", "route"),
    [
        ("/v1/chat/completions", "openai-completions", "/v1/completions"),
        ("/chat/completions", "openai-completions", "/completions"),
        ("/v1/chat/completions", "ollama-chat", "/api/chat"),
        ("/api/chat", "openai-chat", "/v1/chat/completions"),
    ],
)
def test_a_named_protocol_replaces_anothers_route(path, protocol, route):
    assert at(protocol, HOST + path).request_url == HOST + route


@pytest.mark.parametrize(
    ("key", "header", "value"),
    [("made-up", "X-Goog-Api-Key", "made-up"), ("ya29.made-up", "Authorization", "Bearer ya29.made-up")],
)
def test_gemini_takes_a_key_or_an_access_token_and_a_model_as_google_lists_it(monkeypatch, key, header, value):
    monkeypatch.setenv("GEMINI_API_KEY", key)
    endpoint = at("gemini", model="models/flash")
    assert endpoint.headers()[header] == value
    assert "/v1beta/models/flash:stream" in endpoint.request_url


def test_a_mapping_may_point_at_a_whole_usage_object():
    mapping = {"path": "/", "request": {"p": "$prompt"}, "text": "t", "usage": "meta", "reasoning_tokens": "why"}
    usage = read(mapping, sse({"t": "a", "why": 3, "meta": {"inputTokens": 5, "outputTokens": 4}}))[0].usage
    assert (usage.prompt, usage.output, usage.reasoning) == (5, 4, 3)
