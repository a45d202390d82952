"""Reading one streamed reply. A decoder cuts the bytes into events, and each protocol says what one event means."""

from abc import ABC, abstractmethod
from typing import Any, Protocol

import msgspec

from tokenplan.servers.protocols.sse import EventDecoder, OversizedEventError
from tokenplan.servers.protocols.usage import StatedUsage

CUT_SHORT = "the stream was cut short"
_KEPT_USAGES = 3

Events = list[tuple[bytes, bool]]  # each event's data, and whether the server marked it an error


class Decoder(Protocol):
    """Cuts the body of a reply into events, wherever the reads are split."""

    def feed(self, chunk: bytes) -> Events: ...

    def finish(self) -> Events: ...


def _error_message_of(error: Any) -> str:
    """Returns the text of a decoded error, out of the objects that vendors wrap it in."""
    if isinstance(error, list) and len(error) == 1:
        error = error[0]  # Google's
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
        self.texts: list[str] = []  # of each output event, whether reasoning, answer or tool call
        self.blanks: list[int] = []  # for each event whose text was empty, the number of output events before it
        self.reasoning_events = 0  # before the first event of the answer itself
        self.said: list[tuple[str, bool]] = []  # each text, and whether it was reasoning; only if asked to keep it
        self.decoder = decoder or EventDecoder()
        self._keep_text = keep_text
        self._usage = StatedUsage()
        self._unread_usages: list[object] = []
        self._ended = False
        self._has_events = False
        # These two serve streams whose every event repeats all the text so far.
        self._output_so_far = ""
        self._reasoning_so_far = ""

    @property
    def usage(self) -> StatedUsage:
        """What the server has said of the request's tokens."""
        for usage in self._unread_usages:
            self._usage.update(usage)
        self._unread_usages.clear()
        return self._usage

    def feed(self, chunk: bytes | None) -> int:
        """Take body bytes, or None for the end of them, and return how many output events they completed."""
        try:
            events = self.decoder.feed(chunk) if chunk is not None else self.decoder.finish()
        except OversizedEventError as error:
            self.error = self.error or str(error)
            return 0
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

    def finish(self) -> int:
        """The body has ended. Return any last output events, and set `error` unless the end was clean."""
        if self.error:
            return 0
        outputs = self.feed(None)
        if self.error and self.error.startswith(self.unreadable):
            self.error = CUT_SHORT  # the body ended inside an event
        elif self.error is None and not self._has_events:
            self.error = "the reply held no stream events"
        elif self.error is None and self.marks_its_end and not self._ended:
            self.error = CUT_SHORT
        return outputs

    @abstractmethod
    def _event(self, data: bytes) -> bool:
        """Take one event, and return whether it held output. Raises ValueError if it is not of this protocol."""

    def _add_usage(self, usage: object) -> None:
        """Take a usage object. Where every event has one, only the first and the last few are ever read."""
        self._unread_usages.append(usage)
        if len(self._unread_usages) > _KEPT_USAGES:
            del self._unread_usages[1]

    def _add_output(self, output: str | None, reasoning: str | None = None) -> bool:
        """Take the text that one event adds, and return whether it added any."""
        if output:
            self.texts.append(reasoning + output if reasoning else output)
        elif reasoning:
            if self.reasoning_events == len(self.texts):
                self.reasoning_events += 1
            self.texts.append(reasoning)
        else:
            self.blanks.append(len(self.texts))
            return False
        if self._keep_text:
            self.said += [(reasoning or "", True), (output or "", False)]
        return True

    def _add_tool_call(self, text: str | None) -> bool:
        """Take a piece of a tool call, which is output, though it is no part of what the model said."""
        if text:
            self.texts.append(text)
        return bool(text)

    def _add_cumulative_output(self, output: str | None, reasoning: str | None = None) -> bool:
        """Take an event that holds all the text so far, and return whether the text changed.

        The text is replaced and not extended, since its end is rewritten when a character takes several tokens.
        """
        new_output = new_reasoning = None
        if output and output != self._output_so_far:
            new_output = output[len(self._output_so_far) :] or output[-1]
            self._output_so_far = output
        if reasoning and reasoning != self._reasoning_so_far:
            new_reasoning = reasoning[len(self._reasoning_so_far) :] or reasoning[-1]
            self._reasoning_so_far = reasoning
        has_changed = self._add_output(new_output, new_reasoning)
        if self._keep_text:
            self.said = [(self._reasoning_so_far, True), (self._output_so_far, False)]
        return has_changed

    def _fail(self, error: object) -> bool:
        """Note an error that the server sent. Returns False, as `_event` does for an event with no output."""
        self.error = f"error in the stream: {_error_message_of(error)}"
        return False

    def _refuse(self, reason: object) -> None:
        """Note that the server chose to stop the answer, as a content filter does."""
        self.error = f"the server ended the answer with {reason}"
