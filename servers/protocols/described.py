"""A stream that its user describes, by a mapping or a plug-in. Both turn each JSON event into the same few keys."""

from collections.abc import Callable
from typing import Any

import msgspec

from tokenplan.servers.protocols.answer import Answer, valid_count
from tokenplan.servers.protocols.framing import FRAMINGS


class EventContent(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    """The text, counts and marks that one event holds."""

    text: str | None = None
    reasoning: str | None = None
    input_tokens: int | None = None
    cached_tokens: int | None = None
    output_tokens: int | None = None  # so far
    new_tokens: int | None = None  # in this event alone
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
        self.input_tokens = valid_count(event.input_tokens) or self.input_tokens
        if event.cached_tokens is not None:
            self.cached_tokens = valid_count(event.cached_tokens)
        if new_tokens := valid_count(event.new_tokens):
            self.output_tokens = valid_count((self.output_tokens or 0) + new_tokens)
        self.output_tokens = valid_count(event.output_tokens) or self.output_tokens
        if event.end:
            self._ended = True
        if self._cumulative:
            return self._add_cumulative_output(event.text, event.reasoning)
        return self._add_output(event.text, event.reasoning)
