"""A stream that its user describes, by a mapping or a plug-in. Both turn each JSON event into the same few keys."""

from collections.abc import Callable
from typing import Any

import msgspec

from tokenplan.servers.protocols.answer import Answer
from tokenplan.servers.protocols.framing import FRAMINGS
from tokenplan.servers.protocols.usage import valid_count


class EventContent(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    """The text, counts and marks that one event holds."""

    text: str | None = None
    reasoning: str | None = None
    input_tokens: int | None = None
    cached_tokens: int | None = None
    output_tokens: int | None = None  # so far
    new_tokens: int | None = None  # in this event alone
    reasoning_tokens: int | None = None
    total_tokens: int | None = None
    usage: Any = None  # an object with the counts under any vendor's names
    end: Any = None
    error: Any = None


class DescribedAnswer(Answer):
    unreadable = "an event does not fit the protocol as described"

    def __init__(
        self,
        keep_text: bool,
        read: Callable[[Any], EventContent],
        *,
        framing: str,
        cumulative: bool,
        marks_its_end: bool,
    ) -> None:
        super().__init__(keep_text, FRAMINGS[framing]())
        self._content_of = read
        self._cumulative = cumulative
        self.marks_its_end = marks_its_end

    def _event(self, data: bytes) -> bool:
        event = self._content_of(msgspec.json.decode(data))
        if event.error:
            return self._fail(event.error)
        self._usage.prompt = valid_count(event.input_tokens) or self._usage.prompt
        if event.cached_tokens is not None:
            self._usage.cached = valid_count(event.cached_tokens)
        if new_tokens := valid_count(event.new_tokens):
            self._usage.output = valid_count((self._usage.output or 0) + new_tokens)
        self._usage.output = valid_count(event.output_tokens) or self._usage.output
        if event.reasoning_tokens:
            self._usage.reasoning = valid_count(event.reasoning_tokens)
        if event.total_tokens:
            self._usage.total = valid_count(event.total_tokens)
        if event.usage:
            self._add_usage(event.usage)
        if event.end:
            self._ended = True
        if self._cumulative:
            return self._add_cumulative_output(event.text, event.reasoning)
        return self._add_output(event.text, event.reasoning)
