"""Text Generation Inference's own route."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import msgspec

from tokenplan.scenarios.workload.scripts import Message
from tokenplan.servers.protocols.answer import Answer
from tokenplan.servers.protocols.usage import valid_count
from tokenplan.servers.protocols.wire import Fields, Wire, as_text


class _Token(msgspec.Struct, gc=False):
    text: str = ""
    special: bool = False


class _Details(msgspec.Struct, gc=False):
    generated_tokens: int | None = None
    input_length: int | None = None


class _TgiEvent(msgspec.Struct, gc=False):
    token: _Token | None = None
    generated_text: str | None = None
    details: _Details | None = None
    error: Any = None


_decode = msgspec.json.Decoder(_TgiEvent).decode


class TGIAnswer(Answer):
    unreadable = "an event is not of TGI"

    def _event(self, data: bytes) -> bool:
        event = _decode(data)
        if event.error:
            return self._fail(event.error)
        if event.details:
            self._usage.prompt = valid_count(event.details.input_length)
            self._usage.output = valid_count(event.details.generated_tokens) or None
        if event.generated_text is not None:
            self._ended = True
        if event.token is None:
            return False
        return self._add_output(None if event.token.special else event.token.text)


class TGI(Wire):
    path = "/generate_stream"
    needs_model = False
    # It refuses a temperature of 0, and samples as soon as any of these is given.
    greedy: Mapping[str, Any] = {
        "parameters": {"do_sample": False, "temperature": None, "top_k": None, "top_p": None, "typical_p": None}
    }

    def fields(self, model: str, messages: Sequence[Message], output_tokens: int, wanted: Collection[str]) -> Fields:
        parameters = {"max_new_tokens": output_tokens, "details": True}
        return {"inputs": as_text(messages), "stream": True, "parameters": parameters}

    def answer(self, keep_text: bool = False) -> TGIAnswer:
        return TGIAnswer(keep_text)
