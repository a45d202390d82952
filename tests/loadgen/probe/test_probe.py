"""What the probe finds out about a server."""

import json
from dataclasses import replace

import pytest

from tests.aws import TOKEN, made_up_keys  # noqa: F401
from tests.servers.protocols.test_openai import recorded
from tests.synthetic import record
from tests.vendors import VENDORS, VendorServer, openai_chat
from tokenplan.loadgen.client.allowance import Allowance
from tokenplan.loadgen.probe.held import held_s
from tokenplan.loadgen.probe.probe import probe
from tokenplan.scenarios.errors import InputError, ServerError
from tokenplan.scenarios.workload.workload import Workload
from tokenplan.servers.endpoint import endpoint_at

WORKLOAD = Workload.model_validate({"input_tokens": 100, "output_tokens": 20})
TGI_INFO = {"/info": {"model_id": "m", "max_total_tokens": 4096, "version": "3.3.4"}}
TRITON = {"/v2": {"name": "triton", "version": "2.59.0"}, "/v2/repository/index": [{"name": "m", "state": "READY"}]}
SGLANG_INFO = {"version": "0.5.2", "tp_size": 2, "dtype": "auto", "quantization": "fp8", "context_length": None}
SGLANG_INFO |= {"max_running_requests": 64, "model_path": "org/m", "api_key": "theirs"}


def probed(name, protocol=None, path="", model=None, force_length=True, api_key_env=None, **behaviour):
    with VendorServer(behaviour.pop("vendor", VENDORS[name]), **behaviour) as server:
        endpoint = endpoint_at(server.url + path, protocol=protocol, model=model, api_key_env=api_key_env)
        return probe(endpoint, WORKLOAD, force_length=force_length, timeout_s=20, allowance=Allowance()), server


def listing(owner, base="/v1", **more):
    return {f"{base}/models": {"data": [{"id": "m", "owned_by": owner, **more}]}}


def triton(*inputs):
    return TRITON | {"/v2/models/m": {"inputs": [{"name": name} for name in ("text_input", *inputs)]}}


@pytest.mark.parametrize(
    ("folder", "pages", "protocol", "engine", "told"),
    [
        ("vllm", {"/version": "version"}, "openai-chat", "vLLM 0.32.0", {"weights": "models/smol"}),
        (
            "llamacpp",
            {"/props": "props"},
            "llamacpp",
            "llama.cpp b1-3c585b3",
            {"max_batch": "16", "weights": "models/smol-q8_0.gguf"},
        ),
        (
            "ollama",
            {"/api/version": "api_version", "/api/ps": "api_ps"},
            "ollama-chat",
            "Ollama 0.24.0",
            {"precision": "Q8_0", "weights": "2ec9c677a2f949ca5b8e5a85ffae6a2bdc9a44cf3ac2d633562a43be744ef96d"},
        ),
    ],
)
def test_real_engines_are_known_by_their_recorded_pages(shared, folder, pages, protocol, engine, told):
    pages = {
        at: json.loads(recorded(shared, f"{folder}/{n}")) for at, n in (pages | {"/v1/models": "v1_models"}).items()
    }
    target, _ = probed(protocol, protocol, "/v1", "smol", pages=pages)
    assert (target.engine, target.told, target.warnings) == (engine, told | {"context_length": "2048"}, ())


@pytest.mark.parametrize(
    ("pages", "path", "protocol", "engine"),
    [
        (listing("sglang") | {"/get_server_info": SGLANG_INFO}, "/generate", "sglang", "SGLang 0.5.2"),
        (listing("sglang"), "", "openai-chat", "SGLang"),
        (TGI_INFO, "", "tgi", "TGI 3.3.4"),
        (TGI_INFO | listing("m"), "/generate", "tgi", "TGI 3.3.4"),
        (TGI_INFO | listing("m"), "", "openai-chat", "TGI 3.3.4"),
        (triton("max_tokens"), "", "triton", "Triton 2.59.0"),
        (triton("sampling_param_max_tokens"), "/v2/models/m/generate_stream", "triton-llmapi", "Triton 2.59.0"),
        (listing("tensorrt_llm") | {"/version": {"version": "1.0"}}, "", "openai-chat", "trtllm-serve 1.0"),
        (listing("vllm") | {"/v1/version": {"release": "1.8.5", "api": "3.1.0"}}, "", "openai-chat", "NIM 1.8.5"),
        (
            listing("OVMS", "/v3") | {"/v2": {"name": "OpenVINO Model Server", "version": "2026.0"}},
            "",
            "ovms",
            "OpenVINO Model Server 2026.0",
        ),
        (
            listing("me") | {at: {"version": "1", "name": []} for at in ("/v2", "/info", "/props")},
            "",
            "openai-chat",
            None,
        ),
    ],
)
def test_the_engine_is_detected_and_the_protocol_picked(pages, path, protocol, engine):
    target, _ = probed(protocol, path=path, pages=pages)
    assert (target.endpoint.protocol, target.endpoint.model, target.engine) == (protocol, "m", engine)


def test_only_what_a_server_tells_of_its_setup_is_kept():
    target, _ = probed("sglang", "sglang", pages=listing("sglang", max_model_len=8192) | {"/server_info": SGLANG_INFO})
    told = {"precision": "fp8", "context_length": "8192", "tensor_parallel": "2", "max_batch": "64", "weights": "org/m"}
    assert target.told == told


def test_a_workload_beyond_the_told_context_is_refused():
    with pytest.raises(InputError, match="beyond the context of 110 tokens"):
        probed("tgi", pages={"/info": TGI_INFO["/info"] | {"max_total_tokens": 110}})


def test_a_triton_model_with_other_inputs_needs_a_mapping():
    with pytest.raises(InputError, match=r"takes text_input, sampling_parameters, .* mapping"):
        probed("triton", pages=triton("sampling_parameters"))


@pytest.mark.parametrize(("variable", "sent"), [(None, None), ("OPENAI_API_KEY", "Bearer made-up")])
def test_a_picked_protocol_gets_a_key_only_if_it_was_named(monkeypatch, variable, sent):
    monkeypatch.setenv("OPENAI_API_KEY", "made-up")
    _, server = probed("tgi", api_key_env=variable, pages=TGI_INFO)
    assert {request.headers["Authorization"] for request in server.requests} == {sent}


@pytest.mark.parametrize(
    ("name", "length", "force_length", "expected"),
    [
        ("llamacpp", lambda cap, forced: cap if forced else 2, True, (True, True, True, True)),
        ("llamacpp", lambda cap, forced: 2, True, (None, False, True, True)),
        ("llamacpp", lambda cap, forced: cap, True, (True, None, True, True)),  # it may just be talkative
        ("llamacpp", lambda cap, forced: min(cap, 9), False, (True, None, True, True)),
        ("ollama-chat", lambda cap, forced: 50, True, (False, False, True, False)),
        ("triton-llmapi", lambda cap, forced: cap, True, (True, False, False, False)),
    ],
)
def test_what_the_server_honours(name, length, force_length, expected):
    target, _ = probed(name, name, model="m", force_length=force_length, length=length)
    assert target.honours == dict(zip(("cap", "forced_length", "token_counts", "cached_counts"), expected, strict=True))
    assert any("more tokens than were asked" in warning for warning in target.warnings) is (expected[0] is False)


def test_the_lowest_cap_of_responses_is_learnt():
    def refuse(request):
        if "ignore_eos" in request.body:
            return 400, "Unknown parameter: 'ignore_eos'."
        low = request.body["max_output_tokens"] < 16
        return low and (400, "Invalid 'max_output_tokens': integer below minimum value. Expected a value >= 16, but")

    target, _ = probed("openai-responses", "openai-responses", model="m", refuse=refuse)
    assert json.loads(target.endpoint.request("hi", 1))["max_output_tokens"] == 16
    assert (target.honours["cap"], target.honours["forced_length"]) == (True, False)
    assert any("no cap below 16" in warning for warning in target.warnings)


def test_aws_echo_of_the_session_token_is_hidden():
    with pytest.raises(ServerError, match=r"refused the AWS credentials .*token:\[hidden\]") as caught:
        probed("bedrock", "bedrock", model="m", refuse=lambda r: (403, f"token:{r.headers['X-Amz-Security-Token']}"))
    assert TOKEN not in str(caught.value)


@pytest.mark.parametrize(
    ("unset", "message"), [("AWS_ACCESS_KEY_ID", "found no AWS credentials"), ("AWS_DEFAULT_REGION", "no AWS region")]
)
def test_aws_without_credentials_or_a_region(monkeypatch, unset, message):
    monkeypatch.delenv(unset)
    with pytest.raises(InputError, match=message):
        probed("bedrock", "bedrock", model="m")


def test_a_bedrock_key_stands_in_for_the_signature(monkeypatch):
    monkeypatch.setenv("AWS_BEARER_TOKEN_BEDROCK", "made-up")
    assert probed("bedrock", "bedrock", model="m")[1].requests[0].headers["Authorization"] == "Bearer made-up"


def reasoning_first(hidden, *, counts=True):
    """OpenAI's chat, from a model that shows nothing of its first tokens."""

    def write(reply):
        shown = reply.texts[hidden:]
        stream = openai_chat(replace(reply, texts=shown, hidden=len(reply.texts) - len(shown)))
        if not counts:
            del stream.closing[1]
        return stream

    return replace(VENDORS["openai-chat"], write=write)


@pytest.mark.parametrize("counts", [True, False])
@pytest.mark.parametrize(("hidden", "room"), [(10, 32), (300, 512)])
def test_a_model_that_reasons_first_is_given_room(hidden, room, counts):
    target, server = probed("openai-chat", model="m", vendor=reasoning_first(hidden, counts=counts))
    assert "ignore_eos" in target.endpoint.dialect.fields
    assert max(request.body["max_tokens"] for request in server.requests) == room
    assert any(f"until it was allowed {room} tokens" in warning for warning in target.warnings)
    assert (target.scale.overhead, target.scale.per_word) == (2 if counts else 0, 1)


def test_a_refusal_of_a_cap_that_reasoning_uses_up_is_no_refusal_of_the_prompt():
    complaint = "Could not finish the message because max_tokens or model output limit was reached."
    target, _ = probed("openai-chat", model="m", refuse=lambda r: r.body["max_tokens"] < 16 and (400, complaint))
    assert any("allowed 32 tokens" in warning for warning in target.warnings)


def test_a_model_that_never_shows_anything_is_given_up_on():
    with pytest.raises(ServerError, match="hidden reasoning"):
        probed("openai-chat", model="m", vendor=reasoning_first(10**6))


@pytest.mark.parametrize(
    ("wait_s", "expected_s"),
    [
        (lambda prompt, answer: 0.1 + 0.03 * answer, 0.84),
        (lambda prompt, answer: 0.1 + 0.01 * prompt, 0),  # a slow prefill
        (lambda prompt, answer: 3 if prompt == 500 else 0.1, 0),  # one stall
    ],
)
def test_a_first_token_that_comes_later_for_a_longer_answer_was_held(wait_s, expected_s):
    asks = [(12, 4), (12, 4), (256, 32), (256, 32), (1000, 4), (500, 32)]
    records = [record(ttft_s=wait_s(*ask), tokens=ask[1], asked_input_tokens=ask[0]) for ask in asks]
    assert held_s(records) == pytest.approx(expected_s)
