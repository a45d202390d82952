"""llama.cpp's own route."""

from collections.abc import Collection, Sequence
from typing import Any

import msgspec

from tokenplan.scenarios.workload.scripts import Message
from tokenplan.servers.protocols.answer import Answer
from tokenplan.servers.protocols.usage import valid_count
from tokenplan.servers.protocols.wire import Fields, Wire, as_text, only_wanted


class _LlamaCppTimings(msgspec.Struct, gc=False):
    cache_n: int | None = None


class _LlamaCppEvent(msgspec.Struct, gc=False):
    content: str | None = None
    stop: bool = False
    tokens_evaluated: int | None = None
    tokens_predicted: int | None = None
    truncated: bool = False
    timings: _LlamaCppTimings | None = None
    error: Any = None


_decode = msgspec.json.Decoder(_LlamaCppEvent).decode


class LlamaCppAnswer(Answer):
    unreadable = "an event is not of llama.cpp"

    def _event(self, data: bytes) -> bool:
        event = _decode(data)
        if event.error:
            return self._fail(event.error)
        self._usage.prompt = valid_count(event.tokens_evaluated) or self._usage.prompt
        self._usage.output = valid_count(event.tokens_predicted) or self._usage.output
        if event.timings:
            # Not tokens_cached, which is what the slot holds afterwards, the answer included.
            self._usage.cached = valid_count(event.timings.cache_n)
        if event.truncated:
            self.error = "the server cut the request to fit its context"
        if event.stop:
            self._ended = True
        return self._add_output(event.content)


class LlamaCpp(Wire):
    path = "/completion"
    needs_model = False
    forcing = ("ignore_eos",)

    def fields(self, model: str, messages: Sequence[Message], output_tokens: int, wanted: Collection[str]) -> Fields:
        # Only a server that routes between models reads the name.
        fields = {"model": model, "prompt": as_text(messages), "n_predict": output_tokens, "stream": True}
        return fields | only_wanted(wanted, ignore_eos=True)

    def answer(self, keep_text: bool = False) -> LlamaCppAnswer:
        return LlamaCppAnswer(keep_text)
