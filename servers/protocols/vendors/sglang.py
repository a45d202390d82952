"""SGLang's own route. Each event holds all the text so far, unless the server was started to send only what is new."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import msgspec

from tokenplan.scenarios.workload.scripts import Message
from tokenplan.servers.protocols.answer import Answer
from tokenplan.servers.protocols.usage import valid_count
from tokenplan.servers.protocols.wire import Fields, Wire, as_text, only_wanted


class _Finish(msgspec.Struct, gc=False):
    type: str = ""
    message: str | None = None


class _Meta(msgspec.Struct, gc=False):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    cached_tokens: int | None = None
    finish_reason: _Finish | None = None


class _SglangEvent(msgspec.Struct, gc=False):
    text: str | None = None
    output_ids: msgspec.Raw = msgspec.Raw()  # left undecoded, since it grows with every event
    meta_info: _Meta | None = None
    error: Any = None


_decode = msgspec.json.Decoder(_SglangEvent).decode


class SGLangAnswer(Answer):
    unreadable = "an event is not of SGLang"
    _cumulative: bool | None = None  # whether events hold all the text so far; unknown until the second text

    def _event(self, data: bytes) -> bool:
        event = _decode(data)
        if event.error:
            return self._fail(event.error)
        if meta := event.meta_info:
            self._usage.prompt = valid_count(meta.prompt_tokens) or self._usage.prompt
            self._usage.output = valid_count(meta.completion_tokens) or self._usage.output
            self._usage.cached = valid_count(meta.cached_tokens)
            if finish := meta.finish_reason:
                self._ended = True
                if finish.type == "abort":
                    self._refuse(f"abort: {finish.message}" if finish.message else "abort")
        if self._cumulative is None and event.text and self._output_so_far:
            self._cumulative = self._is_cumulative(event.text, bytes(event.output_ids))
        if self._cumulative is False:
            return self._add_output(event.text)
        return self._add_cumulative_output(event.text)

    def _is_cumulative(self, text: str, ids: bytes) -> bool:
        """Returns whether the second event that has text also repeats the first."""
        # The text alone cannot tell a model that repeats its first word. Without all the ids, it has to.
        has_every_id = ids.startswith(b"[") and ids.count(b",") + 1 == self._usage.output
        if has_every_id:
            return True
        if ids and text == self._output_so_far:
            return False
        return text.startswith(self._output_so_far)


class SGLang(Wire):
    path = "/generate"
    needs_model = False
    forcing = ("ignore_eos",)
    greedy: Mapping[str, Any] = {"sampling_params": {"temperature": 0}}

    def fields(self, model: str, messages: Sequence[Message], output_tokens: int, wanted: Collection[str]) -> Fields:
        sampling = {"max_new_tokens": output_tokens, **only_wanted(wanted, ignore_eos=True)}
        return {"text": as_text(messages), "stream": True, "sampling_params": sampling}

    def answer(self, keep_text: bool = False) -> SGLangAnswer:
        return SGLangAnswer(keep_text)
