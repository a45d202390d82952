"""A stream that its user describes, by a mapping or a plug-in. Both turn each JSON event into the same few keys."""

from collections.abc import Callable
from typing import Any

import msgspec

from tokenplan.servers.protocols.answer import Answer, count
from tokenplan.servers.protocols.framing import FRAMINGS


class EventContent(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    """What one event says."""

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
        self._reading_of, self._cumulative, self.marks_its_end = read, cumulative, marks_its_end

    def _event(self, data: bytes) -> bool:
        event = self._reading_of(msgspec.json.decode(data))
        if event.error:
            return self._fail(event.error)
        self.input_tokens = count(event.input_tokens) or self.input_tokens
        if event.cached_tokens is not None:
            self.cached_tokens = count(event.cached_tokens)
        if more := count(event.new_tokens):
            self.output_tokens = count((self.output_tokens or 0) + more)
        self.output_tokens = count(event.output_tokens) or self.output_tokens
        self._ended |= bool(event.end)
        return (self._say_again if self._cumulative else self._say)(event.text, event.reasoning)
