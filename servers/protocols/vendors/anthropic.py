"""Anthropic's Messages stream."""

from collections.abc import Collection, Sequence
from typing import Any

import msgspec

from tokenplan.scenarios.workload.scripts import Message
from tokenplan.servers.protocols.answer import Answer, error_message_in, valid_count
from tokenplan.servers.protocols.tools import for_anthropic
from tokenplan.servers.protocols.wire import Fields, Wire, as_chat, only_wanted, split_off_system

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
    _uncached_tokens: int | None = None  # of the prompt, neither read from the cache nor written to it
    _cache_write_tokens: int | None = None

    def _event(self, data: bytes) -> bool:
        event = _decode(data)
        delta = event.delta
        if delta and event.type == "content_block_delta":
            return self._add_output(delta.text or bool(delta.partial_json), delta.thinking)
        if event.error or event.type == "error":
            return self._fail(error_message_in(data))
        if isinstance(event.message, _AnthropicMessage) and event.message.usage:
            self._count_input(event.message.usage)  # its output count is only a first token or so
        if event.usage:
            self._count_input(event.usage)
            self.output_tokens = valid_count(event.usage.output_tokens) or self.output_tokens
        if delta and delta.stop_reason == "refusal":
            self._refuse("refusal")
        if event.type == "message_stop":
            self._ended = True
        return False

    def _count_input(self, usage: _AnthropicUsage) -> None:
        """The prompt is counted in three parts, and a later event may restate any of them."""
        if usage.input_tokens is not None:
            self._uncached_tokens = valid_count(usage.input_tokens)
        if usage.cache_creation_input_tokens is not None:
            self._cache_write_tokens = valid_count(usage.cache_creation_input_tokens)
        if usage.cache_read_input_tokens is not None:
            self.cached_tokens = valid_count(usage.cache_read_input_tokens)
        if self._uncached_tokens is not None:
            total = self._uncached_tokens + (self._cache_write_tokens or 0) + (self.cached_tokens or 0)
            self.input_tokens = valid_count(total) or self.input_tokens


class Anthropic(Wire):
    path = "/messages"
    base = "/v1"
    key_env = "ANTHROPIC_API_KEY"
    forcing = ("min_tokens",)  # vLLM's

    def headers(self, key: str) -> dict[str, str]:
        return {"Anthropic-Version": _VERSION} | super().headers(key)

    def fields(self, model: str, messages: Sequence[Message], output_tokens: int, wanted: Collection[str]) -> Fields:
        system, turns = split_off_system(messages)
        fields = {"model": model, "stream": True, "max_tokens": output_tokens, "messages": as_chat(turns)}
        fields |= only_wanted(wanted, min_tokens=output_tokens)
        if system:
            fields["system"] = "\n".join(system)
        return fields

    def tool_fields(self, messages: Sequence[Message]) -> Fields | None:
        return for_anthropic(messages)

    def answer(self, keep_text: bool = False) -> AnthropicAnswer:
        return AnthropicAnswer(keep_text)
