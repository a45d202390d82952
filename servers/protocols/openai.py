"""OpenAI's chat and completions streams, as the compatible servers really speak them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec

from tokenplan.scenarios.scripts import Message
from tokenplan.servers.protocols.sse import EventDecoder, OversizedEventError
from tokenplan.servers.protocols.wire import Dialect

_FORCING = ("min_tokens", "ignore_eos")
_MAX_COUNT = 2**31
_CUT_SHORT = "the stream was cut short"
_NOT_A_CHUNK = "an event is not an OpenAI chunk"


class _Delta(msgspec.Struct, gc=False):
    content: Any = None
    reasoning: Any = None
    reasoning_content: Any = None
    refusal: Any = None
    tool_calls: Any = None
    function_call: Any = None


class _Choice(msgspec.Struct, gc=False):
    delta: _Delta | None = None
    text: str | None = None
    finish_reason: str | None = None


class _PromptDetails(msgspec.Struct, gc=False):
    cached_tokens: int | None = None


class _Usage(msgspec.Struct, gc=False):
    prompt_tokens_details: _PromptDetails | None = None
    prompt_tokens: int | None = None
    completion_tokens: int | None = None


class _Chunk(msgspec.Struct, gc=False):
    choices: list[_Choice] | None = None
    usage: _Usage | None = None
    error: Any = None
    object: str | None = None


_NO_DELTA = _Delta()
_decode_chunk = msgspec.json.Decoder(_Chunk).decode


def _count(given: int | None) -> int | None:
    return given if given is not None and 0 <= given < _MAX_COUNT else None


def _message(body: bytes) -> str:
    try:
        found = msgspec.json.decode(body)
    except (ValueError, RecursionError):
        return body.decode(errors="replace")
    for key in ("error", "detail", "message"):
        if isinstance(found, dict) and found.get(key):
            found = found[key]
    return str(found)


class OpenAIAnswer:
    def __init__(self, keep_text: bool = False) -> None:
        self.cached_tokens: int | None = None
        self.reasoning_events = 0
        self.said: list[tuple[str, bool]] = []
        self._keep_text = keep_text
        self._answering = False
        self.error: str | None = None
        self.input_tokens: int | None = None
        self.output_tokens: int | None = None
        self._decoder = EventDecoder()
        self._ended = False
        self._is_stream = False

    def feed(self, chunk: bytes) -> int:
        try:
            return self._read(self._decoder.feed(chunk))
        except OversizedEventError as error:
            self.error = self.error or str(error)
            return 0

    def finish(self) -> int:
        if self.error:
            return 0
        outputs = self._read(self._decoder.finish())
        if self.error and self.error.startswith(_NOT_A_CHUNK):
            self.error = _CUT_SHORT  # the body ended inside an event
        # Some servers never send [DONE], so a finish reason is a clean end too.
        if self.error is None and not self._ended:
            self.error = _CUT_SHORT if self._is_stream else "the reply held no stream events"
        return outputs

    def _read(self, events: list[tuple[bytes, bool]]) -> int:
        outputs = 0
        for data, is_error in events:
            self._is_stream = True
            if self.error is not None:
                break
            if is_error:
                self.error = f"error in the stream: {_message(data)}"
            elif (data := data.strip()) == b"[DONE]":
                self._ended = True
            elif data:
                outputs += self._read_chunk(data)
        return outputs

    def _read_chunk(self, data: bytes) -> bool:
        try:
            chunk = _decode_chunk(data)
        except (ValueError, RecursionError) as error:
            self.error = f"{_NOT_A_CHUNK}: {error}"
            return False
        if chunk.error or chunk.object == "error":
            self.error = f"error in the stream: {_message(data)}"
            return False
        if chunk.usage:
            # Ollama sends zeros until the last chunk.
            self.input_tokens = _count(chunk.usage.prompt_tokens) or self.input_tokens
            self.output_tokens = _count(chunk.usage.completion_tokens) or self.output_tokens
            if chunk.usage.prompt_tokens_details:
                self.cached_tokens = _count(chunk.usage.prompt_tokens_details.cached_tokens)
        if not chunk.choices:
            return False
        choice = chunk.choices[0]
        if choice.finish_reason:
            self._ended = True
            if choice.finish_reason in ("abort", "error", "content_filter"):
                self.error = f"the server ended the answer with {choice.finish_reason}"
        delta = choice.delta or _NO_DELTA
        if output := delta.content or choice.text or delta.refusal or delta.tool_calls or delta.function_call:
            self._answering, is_reasoning = True, False
        elif output := delta.reasoning or delta.reasoning_content:
            self.reasoning_events += not self._answering
            is_reasoning = True
        else:
            return False
        if self._keep_text and isinstance(output, str):
            self.said.append((output, is_reasoning))
        return True


@dataclass(frozen=True)
class OpenAI:
    chat: bool

    @property
    def path(self) -> str:
        return "/chat/completions" if self.chat else "/completions"

    def first_dialect(self, force_length: bool) -> Dialect:
        # Not max_completion_tokens: several servers accept it and then ignore it.
        return Dialect((*(_FORCING if force_length else ()), "stream_options", "max_tokens"))

    def plainer_dialect(self, refused: Dialect, complaint: str) -> Dialect | None:
        if "max_tokens" in refused.fields and "max_completion_tokens" in complaint:
            return Dialect(tuple("max_completion_tokens" if name == "max_tokens" else name for name in refused.fields))
        optional = [name for name in refused.fields if not name.startswith("max_")]
        dropped = [name for name in optional if name in complaint] or optional[:1]
        return Dialect(tuple(name for name in refused.fields if name not in dropped)) if dropped else None

    def request(
        self,
        model: str,
        prompt: str | Sequence[Message],
        output_tokens: int,
        dialect: Dialect,
        extra: Mapping[str, Any] | None = None,
    ) -> bytes:
        messages = [("user", prompt)] if isinstance(prompt, str) else prompt
        optional = {
            "max_tokens": output_tokens,
            "max_completion_tokens": output_tokens,
            "min_tokens": output_tokens,
            "ignore_eos": True,
            "stream_options": {"include_usage": True},
        }
        fields = {"model": model, "stream": True, **{name: optional[name] for name in dialect.fields}, **(extra or {})}
        if self.chat:
            fields["messages"] = [{"role": role, "content": text} for role, text in messages]
        else:
            fields["prompt"] = "\n".join(text for _, text in messages)
        return msgspec.json.encode({name: value for name, value in fields.items() if value is not None})

    def answer(self, keep_text: bool = False) -> OpenAIAnswer:
        return OpenAIAnswer(keep_text)

    def complaint(self, body: bytes) -> str:
        return _message(body)
