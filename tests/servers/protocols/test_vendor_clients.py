"""The conformance suite's streams, read by each vendor's own client. So is the route that it asks at."""

import json

import pytest

from tests.aws import made_up_keys, signed_for  # noqa: F401
from tests.vendors import FAULT, VENDORS, VendorServer, openai_chat, reply_for, tgi
from tokenplan.servers.endpoint import endpoint_at

CHAT = [{"role": "user", "content": "hi"}]


def _openai(url, azure=False):
    import openai

    if azure:
        return openai.AzureOpenAI(azure_endpoint=url, api_key="made-up", api_version="2024-10-21", max_retries=0)
    return openai.OpenAI(base_url=f"{url}/v1", api_key="made-up", max_retries=0)


def chat(url, azure=False):
    chunks = list(_openai(url, azure).chat.completions.create(model="m", messages=CHAT, max_tokens=9, stream=True))
    text = "".join(chunk.choices[0].delta.content or "" for chunk in chunks if chunk.choices)
    usage = chunks[-1].usage
    return text, usage.prompt_tokens, usage.completion_tokens


def completions(url, azure=False):
    chunks = list(_openai(url, azure).completions.create(model="m", prompt="hi", max_tokens=9, stream=True))
    usage = chunks[-1].usage
    return "".join(c.choices[0].text for c in chunks if c.choices), usage.prompt_tokens, usage.completion_tokens


def responses(url):
    events = list(_openai(url).responses.create(model="m", input=CHAT, max_output_tokens=9, stream=True))
    if error := events[-1].response.error:
        raise RuntimeError(error.message)
    text = "".join(event.delta for event in events if event.type == "response.output_text.delta")
    usage = events[-1].response.usage
    return text, usage.input_tokens, usage.output_tokens


def messages(url):
    import anthropic

    client = anthropic.Anthropic(base_url=url, api_key="made-up", max_retries=0)
    with client.messages.stream(model="m", max_tokens=9, messages=CHAT) as stream:
        message = stream.get_final_message()
    usage = message.usage
    prompt = usage.input_tokens + usage.cache_read_input_tokens + usage.cache_creation_input_tokens
    return message.content[1].text, prompt, usage.output_tokens


def ollama(url, is_chat):
    from ollama import Client

    asked = {"model": "m", "stream": True, "options": {"num_predict": 9}}
    client = Client(url)
    lines = list(client.chat(messages=CHAT, **asked) if is_chat else client.generate(prompt="hi", raw=True, **asked))
    text = "".join(line.message.content if is_chat else line.response for line in lines)
    return text, lines[-1].prompt_eval_count, lines[-1].eval_count


def text_generation(url):
    from huggingface_hub import InferenceClient

    client = InferenceClient(f"{url}/generate_stream", token="made-up")
    events = list(client.text_generation("hi", max_new_tokens=9, details=True, stream=True))
    details = events[-1].details
    return "".join(e.token.text for e in events if not e.token.special), details.input_length, details.generated_tokens


def _aws(service, url):
    from botocore.session import Session

    return Session().create_client(service, endpoint_url=url)


def converse(url):
    asked = {"messages": [{"role": "user", "content": [{"text": "hi"}]}], "inferenceConfig": {"maxTokens": 9}}
    events = list(_aws("bedrock-runtime", url).converse_stream(modelId="m", **asked)["stream"])
    usage = events[-1]["metadata"]["usage"]
    text = "".join(e["contentBlockDelta"]["delta"].get("text", "") for e in events if "contentBlockDelta" in e)
    return (
        text,
        usage["inputTokens"] + usage["cacheReadInputTokens"] + usage["cacheWriteInputTokens"],
        usage["outputTokens"],
    )


CLIENTS = {
    "openai-chat": chat,
    "openai-completions": completions,
    "openai-responses": responses,
    "azure-chat": lambda url: chat(url, azure=True),
    "azure-completions": lambda url: completions(url, azure=True),
    "azure-responses": lambda url: responses(f"{url}/openai"),
    "anthropic": messages,
    "ollama-chat": lambda url: ollama(url, True),
    "ollama-generate": lambda url: ollama(url, False),
    "tgi": text_generation,
    "bedrock": converse,
}


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("name", CLIENTS)
def test_the_vendors_client_reads_the_same_stream_and_sends_the_same_request(name, monkeypatch):
    vendor = VENDORS[name]
    reply = reply_for(vendor)
    stream = vendor.write(reply)
    with VendorServer(vendor, body=stream.whole) as server:
        assert CLIENTS[name](server.url) == ("".join(reply.texts), reply.prompt, reply.tokens)
        server.body = stream.failed
        with pytest.raises(Exception, match=FAULT):
            CLIENTS[name](server.url)

    monkeypatch.setenv("MY_KEY", "made-up")
    endpoint = endpoint_at(server.url, protocol=name, model="m", api_key_env="MY_KEY")
    theirs = server.requests[0]
    ours = json.loads(endpoint.wire.request("m", "hi", 9, endpoint.wire.first_dialect(False)))
    assert endpoint.request_url == server.url + theirs.target
    assert set(ours) - set(theirs.body) <= {"stream_options", "store", "truncate"}
    for key in set(ours) & set(theirs.body):
        given = theirs.body[key]
        assert ours[key] == ({inner: given[inner] for inner in ours[key]} if isinstance(given, dict) else given)
    if name == "bedrock":
        assert signed_for(theirs) == ("eu-west-3", "bedrock")  # which vouches for the check itself
    elif name != "azure-responses" and not name.startswith("ollama"):  # there the client was given no key of its own
        [(header, value)] = [item for item in endpoint.headers().items() if "made-up" in item[1]]
        assert theirs.headers[header] == value


@pytest.mark.parametrize(("name", "container"), [("sagemaker", openai_chat), ("sagemaker-tgi", tgi)])
def test_botocore_finds_the_containers_stream_in_sagemakers_frames(name, container):
    vendor = VENDORS[name]
    reply = reply_for(vendor)
    with VendorServer(vendor, body=vendor.write(reply).whole) as server:
        client = _aws("sagemaker-runtime", server.url)

        def invoke():
            parts = client.invoke_endpoint_with_response_stream(EndpointName="m", Body=b"{}")["Body"]
            return b"".join(part["PayloadPart"]["Bytes"] for part in parts)

        assert invoke() == container(reply).whole
        server.body = vendor.write(reply).failed
        with pytest.raises(Exception, match=FAULT):
            invoke()
    assert signed_for(server.requests[0]) == ("eu-west-3", "sagemaker")
