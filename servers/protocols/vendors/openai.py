"""OpenAI's chat and completions streams, as the compatible servers really speak them."""

from collections.abc import Collection, Sequence
from typing import Any

import msgspec

from tokenplan.scenarios.workload.scripts import Message
from tokenplan.servers.protocols.answer import Answer, error_message_in, valid_count
from tokenplan.servers.protocols.tools import for_openai_chat
from tokenplan.servers.protocols.wire import Dialect, Fields, Wire, as_chat, as_text, only_wanted


class _OpenAiDelta(msgspec.Struct, gc=False):
    content: Any = None
    reasoning: Any = None
    reasoning_content: Any = None
    refusal: Any = None
    tool_calls: Any = None
    function_call: Any = None


class _Choice(msgspec.Struct, gc=False):
    delta: _OpenAiDelta | None = None
    text: str | None = None
    finish_reason: str | None = None


class _PromptDetails(msgspec.Struct, gc=False):
    cached_tokens: int | None = None


class _OpenAiUsage(msgspec.Struct, gc=False):
    prompt_tokens_details: _PromptDetails | None = None
    prompt_tokens: int | None = None
    completion_tokens: int | None = None


class _Chunk(msgspec.Struct, gc=False):
    choices: list[_Choice] | None = None
    usage: _OpenAiUsage | None = None
    error: Any = None
    object: str | None = None


_NO_DELTA = _OpenAiDelta()
_decode_chunk = msgspec.json.Decoder(_Chunk).decode


class OpenAIAnswer(Answer):
    unreadable = "an event is not an OpenAI chunk"

    def _event(self, data: bytes) -> bool:
        chunk = _decode_chunk(data)
        if chunk.error or chunk.object == "error":
            return self._fail(error_message_in(data))
        if chunk.usage:
            # Ollama sends zeros until the last chunk.
            self.input_tokens = valid_count(chunk.usage.prompt_tokens) or self.input_tokens
            self.output_tokens = valid_count(chunk.usage.completion_tokens) or self.output_tokens
            if chunk.usage.prompt_tokens_details:
                self.cached_tokens = valid_count(chunk.usage.prompt_tokens_details.cached_tokens)
        if not chunk.choices:
            return False
        choice = chunk.choices[0]
        if choice.finish_reason:
            self._ended = True  # some servers never send [DONE]
            if choice.finish_reason in ("abort", "error", "content_filter"):
                self._refuse(choice.finish_reason)
        delta = choice.delta or _NO_DELTA
        output = delta.content or choice.text or delta.refusal or delta.tool_calls or delta.function_call
        if output and not self._keep_text:  # nearly every event, so it is spared a call
            self._answering = True
            return True
        return self._add_output(output, delta.reasoning or delta.reasoning_content)


class OpenAI(Wire):
    key_env = "OPENAI_API_KEY"
    # Not max_completion_tokens: several servers accept it and then ignore it.
    optional = ("stream_options", "max_tokens")

    def __init__(self, chat: bool, base: str = "/v1", forcing: tuple[str, ...] = ("min_tokens", "ignore_eos")) -> None:
        self.chat = chat
        self.base = base
        self.forcing = forcing
        self.path = "/chat/completions" if chat else "/completions"

    def plainer_dialect(self, refused: Dialect, complaint: str) -> Dialect | None:
        if "max_tokens" in refused.fields and "max_completion_tokens" in complaint:
            renamed = ["max_completion_tokens" if name == "max_tokens" else name for name in refused.fields]
            return Dialect(tuple(renamed))
        return super().plainer_dialect(refused, complaint)

    def fields(self, model: str, messages: Sequence[Message], output_tokens: int, wanted: Collection[str]) -> Fields:
        optional = only_wanted(
            wanted,
            max_tokens=output_tokens,
            max_completion_tokens=output_tokens,
            min_tokens=output_tokens,
            ignore_eos=True,
            stream_options={"include_usage": True},
        )
        prompt: Fields = {"messages": as_chat(messages)} if self.chat else {"prompt": as_text(messages)}
        return {"model": model, "stream": True, **optional, **prompt}

    def tool_fields(self, messages: Sequence[Message]) -> Fields | None:
        return for_openai_chat(messages) if self.chat else None

    def answer(self, keep_text: bool = False) -> OpenAIAnswer:
        return OpenAIAnswer(keep_text)
