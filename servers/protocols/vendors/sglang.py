"""SGLang's own route. Each event holds all the text so far, unless the server was started to send only what is new."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import msgspec

from tokenplan.scenarios.workload.scripts import Message
from tokenplan.servers.protocols.answer import Answer, count
from tokenplan.servers.protocols.wire import Fields, Wire, as_text, only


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
    _repeats: bool | None = None  # the second text tells

    def _event(self, data: bytes) -> bool:
        event = _decode(data)
        if event.error:
            return self._fail(event.error)
        if meta := event.meta_info:
            self.input_tokens = count(meta.prompt_tokens) or self.input_tokens
            self.output_tokens = count(meta.completion_tokens) or self.output_tokens
            self.cached_tokens = count(meta.cached_tokens)
            if finish := meta.finish_reason:
                self._ended = True
                if finish.type == "abort":
                    self._refuse(f"abort: {finish.message}" if finish.message else "abort")
        if self._repeats is None and event.text and self._so_far[0]:
            self._repeats = self._is_repeating(event.text, bytes(event.output_ids))
        return self._say(event.text) if self._repeats is False else self._say_again(event.text)

    def _is_repeating(self, text: str, ids: bytes) -> bool:
        # The text alone cannot tell a model that repeats its first word. Without all the ids, it has to.
        if ids.startswith(b"[") and ids.count(b",") + 1 == self.output_tokens:
            return True
        return text.startswith(self._so_far[0]) and (not ids or text != self._so_far[0])


class SGLang(Wire):
    path = "/generate"
    needs_model = False
    forcing = ("ignore_eos",)
    greedy: Mapping[str, Any] = {"sampling_params": {"temperature": 0}}

    def fields(self, model: str, messages: Sequence[Message], output_tokens: int, wanted: Collection[str]) -> Fields:
        sampling = {"max_new_tokens": output_tokens, **only(wanted, ignore_eos=True)}
        return {"text": as_text(messages), "stream": True, "sampling_params": sampling}

    def answer(self, keep_text: bool = False) -> SGLangAnswer:
        return SGLangAnswer(keep_text)
