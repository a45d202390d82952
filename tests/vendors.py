"""Each vendor's stream and a server for it, written from their docs and source. It shares no code with the product."""

import json
import struct
import threading
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import accumulate
from socketserver import TCPServer
from types import SimpleNamespace
from urllib.parse import urlsplit

import jmespath

DONE = b"data: [DONE]\n\n"
FAULT = "out of memory"


@dataclass(frozen=True)
class Reply:
    """`prompt` counts the cached tokens too. The answer has `hidden` more tokens than texts."""

    texts: tuple = ("Hé", "Hé", ' "😀}', "\\\n\ndata: ")
    thoughts: tuple = ("so", " then")
    prompt: int = 21
    cached: int = 8
    hidden: int = 3

    @property
    def tokens(self):
        return len(self.texts) + len(self.thoughts) + self.hidden


@dataclass
class Stream:
    """Each output is one event. `failure` takes the place of `closing` when the server fails."""

    opening: list
    outputs: list
    closing: list
    failure: list

    @property
    def whole(self):
        return b"".join(self.opening + self.outputs + self.closing)

    @property
    def failed(self):
        return b"".join(self.opening + self.outputs + self.failure)


def dumps(document):
    return json.dumps(document, ensure_ascii=False).encode()


def sse(document):
    return b"data: %s\n\n" % dumps(document)


def named(kind, **fields):
    return b"event: %s\n%s" % (kind.encode(), sse({"type": kind, **fields}))


def frame(kind, payload, message_type="event"):
    fields = {":message-type": message_type, f":{message_type}-type": kind, ":content-type": "application/json"}
    headers = b"".join(
        bytes([len(name)]) + name.encode() + struct.pack("!BH", 7, len(value)) + value.encode()
        for name, value in fields.items()
    )
    payload = payload if isinstance(payload, bytes) else dumps(payload)
    prelude = struct.pack("!II", 16 + len(headers) + len(payload), len(headers))
    message = prelude + struct.pack("!I", zlib.crc32(prelude)) + headers + payload
    return message + struct.pack("!I", zlib.crc32(message))


def openai_chat(reply, chat=True):
    head = {"id": "1", "object": "chat.completion.chunk" if chat else "text_completion", "created": 1, "model": "m"}

    def chunk(finish=None, **delta):
        said = {"delta": delta} if chat else {"text": delta.get("content", "")}
        return sse(head | {"choices": [{"index": 0, "finish_reason": finish, **said}]})

    usage = {"prompt_tokens": reply.prompt, "completion_tokens": reply.tokens}
    usage |= {"total_tokens": reply.prompt + reply.tokens, "prompt_tokens_details": {"cached_tokens": reply.cached}}
    return Stream(
        [chunk(role="assistant", content=""), b": ping\n\n"],
        [*(chunk(reasoning_content=text) for text in reply.thoughts), *(chunk(content=text) for text in reply.texts)],
        [chunk("length"), sse(head | {"choices": [], "usage": usage}), DONE],
        [sse({"error": {"message": FAULT, "type": "server_error"}}), DONE],
    )


def azure(reply, chat=True):
    stream = openai_chat(reply, chat)
    filtered = [{"prompt_index": 0, "content_filter_results": {"hate": {"filtered": False, "severity": "safe"}}}]
    stream.opening.insert(0, sse({"id": "", "object": "", "choices": [], "prompt_filter_results": filtered}))
    return stream


def responses(reply):
    at = {"item_id": "i", "output_index": 0, "content_index": 0, "sequence_number": 1}
    usage = {"input_tokens": reply.prompt, "output_tokens": reply.tokens}
    usage |= {"input_tokens_details": {"cached_tokens": reply.cached}}
    ended = {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}, "usage": usage}
    return Stream(
        [named(f"response.{kind}", response={"id": "r", "usage": None}) for kind in ("created", "in_progress")],
        [named("response.reasoning_text.delta", delta=text, **at) for text in reply.thoughts]
        + [named("response.output_text.delta", delta=text, logprobs=[], **at) for text in reply.texts],
        [
            named("response.output_text.done", text="".join(reply.texts), **at),
            named("response.incomplete", response=ended),
        ],
        [named("response.failed", response={"status": "failed", "error": {"code": "server_error", "message": FAULT}})],
    )


def anthropic(reply):
    def delta(index, kind, **fields):
        return named("content_block_delta", index=index, delta={"type": f"{kind}_delta", **fields})

    usage = {"input_tokens": reply.prompt - reply.cached - 1, "output_tokens": 1}
    usage |= {"cache_read_input_tokens": reply.cached, "cache_creation_input_tokens": 1}
    message = {"id": "1", "type": "message", "role": "assistant", "model": "m", "content": [], "usage": usage}
    return Stream(
        [
            named("message_start", message=message),
            named("ping"),
            named("content_block_start", index=0, content_block={"type": "thinking", "thinking": "", "signature": ""}),
            named("content_block_start", index=1, content_block={"type": "text", "text": ""}),
        ],
        [delta(0, "thinking", thinking=text) for text in reply.thoughts]
        + [delta(1, "text", text=text) for text in reply.texts],
        [
            delta(0, "signature", signature="c2ln"),
            *(named("content_block_stop", index=index) for index in (0, 1)),
            named("message_delta", delta={"stop_reason": None}, usage={"output_tokens": reply.tokens - 1}),
            named("message_delta", delta={"stop_reason": "max_tokens"}, usage={"output_tokens": reply.tokens}),
            named("message_stop"),
        ],
        [named("error", error={"type": "overloaded_error", "message": FAULT})],
    )


def gemini(reply):
    """Its thoughts are counted apart, and only the last event has the whole count."""

    def event(usage, *parts, **last):
        candidate = {"content": {"role": "model", "parts": list(parts)}, "index": 0, **last}
        return b"data: %s\r\n\r\n" % dumps({"candidates": [candidate], "usageMetadata": usage, "modelVersion": "m"})

    early = {"promptTokenCount": reply.prompt, "totalTokenCount": reply.prompt}
    usage = {"promptTokenCount": reply.prompt, "totalTokenCount": reply.prompt + reply.tokens}
    usage |= {"candidatesTokenCount": len(reply.texts), "thoughtsTokenCount": len(reply.thoughts) + reply.hidden}
    usage |= {"cachedContentTokenCount": reply.cached}
    return Stream(
        [],
        [event(early, {"text": text, "thought": True}) for text in reply.thoughts]
        + [event(early, {"text": text}) for text in reply.texts],
        [event(usage, {"text": "", "thoughtSignature": "c2ln"}, finishReason="MAX_TOKENS")],
        [sse({"error": {"code": 500, "message": FAULT, "status": "INTERNAL"}})],
    )


def sglang(reply, cumulative=True):
    def event(text, before, tokens, finish=None):
        meta = {"prompt_tokens": reply.prompt, "completion_tokens": tokens, "cached_tokens": reply.cached}
        ids = list(range(0 if cumulative else before, tokens))
        return sse({"text": text, "output_ids": ids, "meta_info": meta | {"finish_reason": finish}})

    texts = list(accumulate(reply.texts)) if cumulative else reply.texts
    last = event(texts[-1] * cumulative, len(texts), reply.tokens, {"type": "length", "length": reply.tokens})
    outputs = [event(text, at, at + 1) for at, text in enumerate(texts)]
    return Stream([], outputs, [last, DONE], [sse({"error": {"message": FAULT}}), DONE])


def tgi(reply):
    def event(text, special=False, **last):
        token = {"id": 1, "text": text, "logprob": -0.1, "special": special}
        return b"data:%s\n\n" % dumps({"index": 1, "token": token, "generated_text": None, "details": None} | last)

    details = {"finish_reason": "eos_token", "generated_tokens": reply.tokens, "input_length": reply.prompt}
    last = event("</s>", True, generated_text="".join(reply.texts), details=details)
    failure = sse({"error": FAULT, "error_type": "generation"})
    return Stream([b":\n\n"], list(map(event, reply.texts)), [last], [failure])


def triton(reply):
    def event(text, tokens=1):
        return sse({"text_output": text, "num_input_tokens": reply.prompt, "num_output_tokens": tokens})

    return Stream([], list(map(event, reply.texts)), [event("", reply.hidden)], [sse({"error": FAULT})])


def triton_llmapi(reply):
    outputs = [sse({"model_name": "m", "text_output": text}) for text in accumulate(reply.texts)]
    return Stream([], outputs, outputs[-1:], [sse({"error": FAULT})])


def llamacpp(reply):
    def event(text, tokens, **last):
        return sse(
            {"content": text, "stop": False, "tokens_predicted": tokens, "tokens_evaluated": reply.prompt} | last
        )

    last = event("", reply.tokens, stop=True, tokens_cached=99, timings={"cache_n": reply.cached})
    outputs = [event(text, at + 1) for at, text in enumerate(reply.texts)]
    return Stream([b":\n\n"], outputs, [last], [b"error: %s\n\n" % dumps({"code": 500, "message": FAULT})])


def ollama(reply, chat=True):
    def line(text="", thought=None, **last):
        thinking = {"thinking": thought} if thought else {}
        said = (
            {"message": {"role": "assistant", "content": text, **thinking}} if chat else {"response": text, **thinking}
        )
        return dumps({"model": "m", "done": False} | said | last) + b"\n"

    return Stream(
        [line()],
        [*(line(thought=text) for text in reply.thoughts), *map(line, reply.texts)],
        [line(done=True, done_reason="length", prompt_eval_count=reply.prompt, eval_count=reply.tokens)],
        [dumps({"error": FAULT}) + b"\n"],
    )


def bedrock(reply):
    def delta(**fields):
        return frame("contentBlockDelta", {"contentBlockIndex": 0, "delta": fields, "p": "abc"})

    usage = {"inputTokens": reply.prompt - reply.cached - 1, "outputTokens": reply.tokens}
    usage |= {"cacheReadInputTokens": reply.cached, "cacheWriteInputTokens": 1}
    return Stream(
        [frame("messageStart", {"role": "assistant"})],
        [*(delta(reasoningContent={"text": text}) for text in reply.thoughts), *(delta(text=t) for t in reply.texts)],
        [
            delta(reasoningContent={"signature": "c2ln"}),
            frame("contentBlockStop", {"contentBlockIndex": 0}),
            frame("messageStop", {"stopReason": "max_tokens"}),
            frame("metadata", {"usage": usage, "metrics": {"latencyMs": 5}}),
        ],
        [frame("modelStreamErrorException", {"message": FAULT}, "exception")],
    )


def sagemaker(inner):
    def parts(events):
        return [frame("PayloadPart", event[:9]) + frame("PayloadPart", event[9:]) for event in events]

    failure = frame("ModelStreamError", {"Message": FAULT, "ErrorCode": "StreamBroken"}, "exception")
    return Stream(parts(inner.opening), parts(inner.outputs), parts(inner.closing), [failure])


def board(reply, write, cumulative=False):
    """A made-up server, for the mapping and for plug-ins."""
    thoughts, texts = (accumulate(each) if cumulative else each for each in (reply.thoughts, reply.texts))
    return Stream(
        [write({"state": "queued"})],
        [*(write({"out": {"why": text}}) for text in thoughts), *(write({"out": {"piece": text}}) for text in texts)],
        [write({"state": "over", "n": [reply.prompt, reply.cached, reply.tokens]})],
        [write({"oops": FAULT})],
    )


BOARD = {
    "path": "/llm/run",
    "request": {"q": "$prompt", "limits": {"most": "$max_tokens"}},
    "force_length": {"limits": {"least": "$max_tokens"}},
    "greedy": {"limits": {"heat": 0}},
    "text": "out.piece",
    "reasoning": "out.why",
    "input_tokens": "n[0]",
    "cached_tokens": "n[1]",
    "output_tokens": "n[2]",
    "end": "state == 'over'",
    "error": "oops",
}


@dataclass(frozen=True)
class Vendor:
    """`prompt`, `cap`, `forced` and `greedy` are JMESPath on a request."""

    write: Callable
    route: str
    prompt: str
    cap: str
    forced: str | None = None
    greedy: str = "temperature == `0`"
    tells: str = "reasoning counts cached end"
    protocol: object = None  # if not its own name
    refusal: dict = field(default_factory=lambda: {"error": {"message": FAULT}})


def _openai(write=openai_chat, route="/v1/chat/completions", forced="ignore_eos", **more):
    return Vendor(write, route, "messages[-1].content", "max_tokens", forced, **more)


def _board(write, cumulative=False, **mapping):
    protocol, asks = BOARD | mapping | {"cumulative": cumulative}, ("q", "limits.most", "limits.least")
    wrap = sagemaker if mapping.get("sagemaker") else lambda stream: stream
    return Vendor(
        lambda r: wrap(board(r, write, cumulative)), "/llm/run", *asks, "limits.heat == `0`", protocol=protocol
    )


def line(document):
    return dumps(document) + b"\n"


_PLAIN = "counts cached end"
_FLAT = {"error": FAULT}
_AWS = {"message": FAULT}
_SAGEMAKER = "/endpoints/m/invocations-response-stream"
_RESPONSES = ("input[-1].content", "max_output_tokens")
_SGLANG = ("/generate", "text", "sampling_params.max_new_tokens", "sampling_params.ignore_eos")
_SGLANG += ("sampling_params.temperature == `0`", _PLAIN)
_TGI = ("inputs", "parameters.max_new_tokens", None, "parameters.do_sample == `false`", "counts end")
_OLLAMA = ("options.num_predict", None, "options.temperature == `0`", "reasoning counts end", None, _FLAT)
_TRITON = ("/v2/models/m/generate_stream", "text_input")
VENDORS = {
    "openai-chat": _openai(),
    "openai-completions": Vendor(
        lambda r: openai_chat(r, False), "/v1/completions", "prompt", "max_tokens", "ignore_eos", tells=_PLAIN
    ),
    "openai-responses": Vendor(responses, "/v1/responses", *_RESPONSES, "ignore_eos"),
    "azure-chat": _openai(azure, "/openai/deployments/m/chat/completions", None),
    "azure-completions": Vendor(
        lambda r: azure(r, False), "/openai/deployments/m/completions", "prompt", "max_tokens", tells=_PLAIN
    ),
    "azure-responses": Vendor(responses, "/openai/v1/responses", *_RESPONSES),
    "trtllm-serve": _openai(refusal={"object": "error", "message": FAULT}),
    "nim": _openai(),
    "ovms": _openai(route="/v3/chat/completions", refusal=_FLAT),
    "anthropic": _openai(anthropic, "/v1/messages", "min_tokens"),
    "gemini": Vendor(
        gemini,
        "/v1beta/models/m:streamGenerateContent",
        "contents[-1].parts[0].text",
        "generationConfig.maxOutputTokens",
        greedy="generationConfig.temperature == `0`",
        refusal=[{"error": {"code": 429, "message": FAULT}}],
    ),
    "sglang": Vendor(sglang, *_SGLANG),
    "sglang incremental": Vendor(lambda r: sglang(r, False), *_SGLANG, "sglang"),
    "tgi": Vendor(tgi, "/generate_stream", *_TGI, refusal=_FLAT),
    "triton": Vendor(triton, *_TRITON, "max_tokens", "min_tokens", "top_k == `1`", "counts", refusal=_FLAT),
    "triton-llmapi": Vendor(
        triton_llmapi, *_TRITON, "sampling_param_max_tokens", None, "sampling_param_temperature == `0`", ""
    ),
    "llamacpp": Vendor(llamacpp, "/completion", "prompt", "n_predict", "ignore_eos", tells=_PLAIN),
    "ollama-chat": Vendor(ollama, "/api/chat", "messages[-1].content", *_OLLAMA),
    "ollama-generate": Vendor(lambda r: ollama(r, False), "/api/generate", "prompt", *_OLLAMA),
    "bedrock": Vendor(
        bedrock,
        "/model/m/converse-stream",
        "messages[-1].content[0].text",
        "inferenceConfig.maxTokens",
        greedy="inferenceConfig.temperature == `0`",
        refusal=_AWS,
    ),
    "sagemaker": _openai(lambda r: sagemaker(openai_chat(r)), _SAGEMAKER, refusal={"Message": FAULT}),
    "sagemaker-tgi": Vendor(lambda r: sagemaker(tgi(r)), _SAGEMAKER, *_TGI, refusal={"Message": FAULT}),
    "mapped sse": _board(sse),
    "mapped ndjson": _board(line, framing="ndjson"),
    "mapped json": _board(lambda document: json.dumps(document, indent=1).encode(), framing="json"),
    "mapped cumulative": _board(dumps, True, framing="json"),
    "mapped sagemaker": _board(line, framing="ndjson", sagemaker=True),
}


def reply_for(vendor, reply=None):
    reply = reply or Reply()
    return reply if "reasoning" in vendor.tells else Reply(**vars(reply) | {"thoughts": ()})


class VendorServer(ThreadingHTTPServer):
    """Answers its vendor's route with a token for each word, or with `body`; and GETs with `pages`."""

    daemon_threads = True

    def __init__(self, vendor, **behaviour):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.vendor, self.route, self.pages, self.body, self.requests = vendor, vendor.route, {}, None, []
        self.length = lambda cap, forced: cap
        self.refuse = lambda request: None  # or a status and a message
        vars(self).update(behaviour)

    def server_bind(self):
        TCPServer.server_bind(self)  # without the name lookup
        self.server_port = self.server_address[1]

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.005,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        pass


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def reply(self, status, body):
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Content-Type", "text/event-stream" if self.command == "POST" else "application/json")
        self.end_headers()
        self.wfile.write(body)

    def do_GET(self):
        page = self.server.pages.get(urlsplit(self.path).path)
        self.reply(404 if page is None else 200, dumps(page))

    def do_POST(self):
        server, vendor, raw = self.server, self.server.vendor, self.rfile.read(int(self.headers["Content-Length"]))
        if urlsplit(self.path).path != server.route:
            return self.do_GET()
        request = SimpleNamespace(target=self.path, headers=self.headers, raw=raw, body=json.loads(raw))
        server.requests.append(request)
        if refusal := server.refuse(request):
            return self.reply(refusal[0], dumps({"message": refusal[1]}))
        if server.body:
            return self.reply(200, server.body)
        prompt, cap, forced = (
            jmespath.search(at or "no", request.body) for at in (vendor.prompt, vendor.cap, vendor.forced)
        )
        reply = Reply((" x",) * server.length(cap, forced), (), len(prompt.split()) + 2, 0, 0)
        return self.reply(200, vendor.write(reply).whole)
