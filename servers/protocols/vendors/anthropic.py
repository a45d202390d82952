"""Anthropic's Messages stream."""

from collections.abc import Collection, Sequence
from typing import Any

import msgspec

from tokenplan.scenarios.workload.scripts import Message
from tokenplan.servers.protocols.answer import Answer, count, message_in
from tokenplan.servers.protocols.wire import Fields, Wire, as_chat, only, system_apart

_VERSION = "2023-06-01"  # the next one refuses a temperature


class _AnthropicUsage(msgspec.Struct, gc=False):
    input_tokens: int | None = None
    cache_creation_input_tokens: int | None = None
    cache_read_input_tokens: int | None = None
    output_tokens: int | None = None


class _AnthropicMessage(msgspec.Struct, gc=False):
    usage: _AnthropicUsage | None = None


class _AnthropicDelta(msgspec.Struct, gc=False):
    text: str | None = None
    thinking: str | None = None
    partial_json: str | None = None
    stop_reason: str | None = None


class _AnthropicEvent(msgspec.Struct, gc=False):
    type: str = ""
    message: _AnthropicMessage | str | None = None
    delta: _AnthropicDelta | None = None
    usage: _AnthropicUsage | None = None
    error: Any = None


_decode = msgspec.json.Decoder(_AnthropicEvent).decode


class AnthropicAnswer(Answer):
    unreadable = "an event is not of Anthropic's Messages"
    _fresh: int | None = None
    _written: int | None = None

    def _event(self, data: bytes) -> bool:
        event = _decode(data)
        if event.type == "content_block_delta" and (delta := event.delta):
            return self._say(delta.text or bool(delta.partial_json), delta.thinking)
        if event.error or event.type == "error":
            return self._fail(message_in(data))
        if isinstance(event.message, _AnthropicMessage) and event.message.usage:
            self._count_input(event.message.usage)  # its output count is only a first token or so
        if event.usage:
            self._count_input(event.usage)
            self.output_tokens = count(event.usage.output_tokens) or self.output_tokens
        if event.delta and event.delta.stop_reason == "refusal":
            self._refuse("refusal")
        self._ended |= event.type == "message_stop"
        return False

    def _count_input(self, usage: _AnthropicUsage) -> None:
        """The prompt is counted in three parts, and a later event may restate any of them."""
        if usage.input_tokens is not None:
            self._fresh = count(usage.input_tokens)
        if usage.cache_creation_input_tokens is not None:
            self._written = count(usage.cache_creation_input_tokens)
        if usage.cache_read_input_tokens is not None:
            self.cached_tokens = count(usage.cache_read_input_tokens)
        if self._fresh is not None:
            total = self._fresh + (self._written or 0) + (self.cached_tokens or 0)
            self.input_tokens = count(total) or self.input_tokens


class Anthropic(Wire):
    path = "/messages"
    base = "/v1"
    key_env = "ANTHROPIC_API_KEY"
    forcing = ("min_tokens",)  # vLLM's

    def headers(self, key: str) -> dict[str, str]:
        return {"Anthropic-Version": _VERSION} | super().headers(key)

    def fields(self, model: str, messages: Sequence[Message], output_tokens: int, wanted: Collection[str]) -> Fields:
        system, turns = system_apart(messages)
        fields = {"model": model, "stream": True, "max_tokens": output_tokens, "messages": as_chat(turns)}
        return fields | only(wanted, min_tokens=output_tokens) | ({"system": "\n".join(system)} if system else {})

    def answer(self, keep_text: bool = False) -> AnthropicAnswer:
        return AnthropicAnswer(keep_text)
