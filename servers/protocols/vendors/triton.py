"""Triton's generate route, with the field names of TensorRT-LLM's two model repositories. It marks no end."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import msgspec

from tokenplan.scenarios.workload.scripts import Message
from tokenplan.servers.protocols.answer import Answer
from tokenplan.servers.protocols.usage import valid_count
from tokenplan.servers.protocols.wire import Fields, Wire, as_text, only_wanted

_PATH = "/v2/models/{model}/generate_stream"


class _TritonEvent(msgspec.Struct, gc=False):
    text_output: str | None = None
    num_input_tokens: int | None = None
    num_output_tokens: int | None = None  # of this event alone
    error: Any = None


_decode = msgspec.json.Decoder(_TritonEvent).decode


class TritonAnswer(Answer):
    unreadable = "an event is not of Triton"
    marks_its_end = False

    def __init__(self, keep_text: bool, *, cumulative: bool) -> None:
        super().__init__(keep_text)
        self._cumulative = cumulative

    def _event(self, data: bytes) -> bool:
        event = _decode(data)
        if event.error:
            return self._fail(event.error)
        self._usage.prompt = valid_count(event.num_input_tokens) or self._usage.prompt
        if new_tokens := valid_count(event.num_output_tokens):
            self._usage.output = valid_count((self._usage.output or 0) + new_tokens)
        if self._cumulative:
            return self._add_cumulative_output(event.text_output)
        return self._add_output(event.text_output)


class Triton(Wire):
    """The protocol of the models `ensemble` and `tensorrt_llm_bls`."""

    path = _PATH
    forcing = ("min_tokens",)
    optional = ("return_num_input_tokens", "return_num_output_tokens")
    greedy: Mapping[str, Any] = {"top_k": 1, "temperature": None}  # only the likeliest token

    def fields(self, model: str, messages: Sequence[Message], output_tokens: int, wanted: Collection[str]) -> Fields:
        optional = only_wanted(
            wanted, min_tokens=output_tokens, return_num_input_tokens=True, return_num_output_tokens=True
        )
        return {
            "text_input": as_text(messages),
            "max_tokens": output_tokens,
            "stream": True,
            "exclude_input_in_output": True,
            **optional,
        }

    def answer(self, keep_text: bool = False) -> TritonAnswer:
        return TritonAnswer(keep_text, cumulative=False)


class TritonLLMAPI(Wire):
    """The protocol of the model that is built on TensorRT-LLM's LLM API."""

    path = _PATH
    greedy: Mapping[str, Any] = {"sampling_param_temperature": 0.0}

    def fields(self, model: str, messages: Sequence[Message], output_tokens: int, wanted: Collection[str]) -> Fields:
        return {
            "text_input": as_text(messages),
            "streaming": True,
            "sampling_param_max_tokens": output_tokens,
            "sampling_param_exclude_input_from_output": True,
        }

    def answer(self, keep_text: bool = False) -> TritonAnswer:
        return TritonAnswer(keep_text, cumulative=True)
