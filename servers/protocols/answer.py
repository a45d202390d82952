"""Reading one streamed reply. A decoder cuts the bytes into events, and each protocol says what one event means."""

from abc import ABC, abstractmethod
from typing import Any, Protocol

import msgspec

from tokenplan.servers.protocols.sse import EventDecoder, OversizedEventError

CUT_SHORT = "the stream was cut short"
_MAX_COUNT = 2**31

Events = list[tuple[bytes, bool]]  # each event's data, and whether the server marked it an error


class Decoder(Protocol):
    """Cuts the body of a reply into events, wherever the reads are split."""

    def feed(self, chunk: bytes) -> Events: ...

    def finish(self) -> Events: ...


def valid_count(tokens: int | None) -> int | None:
    """Returns a server's count of tokens, or None if it is missing, negative or absurdly large."""
    return tokens if tokens is not None and 0 <= tokens < _MAX_COUNT else None


def _error_message_of(error: Any) -> str:
    """Returns the text of a decoded error, out of the objects that vendors wrap it in."""
    for key in ("error", "detail", "message", "Message"):
        if isinstance(error, dict) and error.get(key):
            error = error[key]
    return str(error)


def error_message_in(body: bytes) -> str:
    """Returns the message of a JSON error, or the body itself if it is not JSON."""
    try:
        return _error_message_of(msgspec.json.decode(body))
    except (ValueError, RecursionError):
        return body.decode(errors="replace")


class Answer(ABC):
    """One streamed reply, read as it arrives.

    A subclass implements `_event`, which runs once for every token of a load test, and so must stay cheap.
    """

    unreadable: str  # how to say that an event is not of this protocol
    marks_its_end = True  # otherwise the end of the body is the only one

    def __init__(self, keep_text: bool = False, decoder: Decoder | None = None) -> None:
        self.error: str | None = None
        self.input_tokens: int | None = None  # the cached ones included
        self.cached_tokens: int | None = None
        self.output_tokens: int | None = None
        self.reasoning_events = 0  # before the first event of the answer itself
        self.said: list[tuple[str, bool]] = []  # each text, and whether it was reasoning; only if asked to keep it
        self.decoder = decoder or EventDecoder()
        self._keep_text = keep_text
        self._answering = False  # the answer itself has begun, after any reasoning
        self._ended = False
        self._has_events = False
        # These two serve streams whose every event repeats all the text so far.
        self._output_so_far = ""
        self._reasoning_so_far = ""

    def feed(self, chunk: bytes) -> int:
        """Take body bytes, and return how many output events they completed."""
        try:
            return self._read(self.decoder.feed(chunk))
        except OversizedEventError as error:
            self.error = self.error or str(error)
            return 0

    def finish(self) -> int:
        """The body has ended. Return any last output events, and set `error` unless the end was clean."""
        if self.error:
            return 0
        try:
            outputs = self._read(self.decoder.finish())
        except OversizedEventError as error:
            self.error = str(error)
            return 0
        if self.error and self.error.startswith(self.unreadable):
            self.error = CUT_SHORT  # the body ended inside an event
        elif self.error is None and not self._has_events:
            self.error = "the reply held no stream events"
        elif self.error is None and self.marks_its_end and not self._ended:
            self.error = CUT_SHORT
        return outputs

    def _read(self, events: Events) -> int:
        """Take decoded events, and return how many of them held output."""
        outputs = 0
        for data, is_error in events:
            self._has_events = True
            if self.error is not None:
                break
            if is_error:
                self._fail(error_message_in(data))
                continue
            data = data.strip()
            if data == b"[DONE]":
                self._ended = True
            elif data:
                try:
                    if self._event(data):
                        outputs += 1
                except (ValueError, RecursionError) as error:
                    self.error = f"{self.unreadable}: {error}"
        return outputs

    @abstractmethod
    def _event(self, data: bytes) -> bool:
        """Take one event, and return whether it held output. Raises ValueError if it is not of this protocol."""

    def _add_output(self, output: object, reasoning: object = None) -> bool:
        """Take what one event adds, and return whether it added anything.

        Any true value counts, but only strings are kept: a tool call is output too, though it is not text.
        """
        if output:
            self._answering = True
        elif not reasoning:
            return False
        elif not self._answering:
            self.reasoning_events += 1
        if self._keep_text:
            if isinstance(reasoning, str):
                self.said.append((reasoning, True))
            if isinstance(output, str):
                self.said.append((output, False))
        return True

    def _add_cumulative_output(self, output: str | None, reasoning: str | None = None) -> bool:
        """Take an event that holds all the text so far, and return whether the text changed.

        The text is replaced and not extended, since its end is rewritten when a character takes several tokens.
        """
        output = output or self._output_so_far
        reasoning = reasoning or self._reasoning_so_far
        has_changed = self._add_output(output != self._output_so_far, reasoning != self._reasoning_so_far)
        self._output_so_far = output
        self._reasoning_so_far = reasoning
        if self._keep_text:
            self.said = [(reasoning, True), (output, False)]
        return has_changed

    def _fail(self, error: object) -> bool:
        """Note an error that the server sent. Returns False, as `_event` does for an event with no output."""
        self.error = f"error in the stream: {_error_message_of(error)}"
        return False

    def _refuse(self, reason: object) -> None:
        """Note that the server chose to stop the answer, as a content filter does."""
        self.error = f"the server ended the answer with {reason}"
