"""Streams of JSON that are not server-sent events, decoded the same way wherever the reads are split."""

import re
from collections.abc import Callable

from tokenplan.servers.protocols.answer import Decoder, Events
from tokenplan.servers.protocols.sse import EventDecoder, check_size

_MARK = re.compile(rb'\\.?|["{}]', re.DOTALL)  # an escape, a quote or a brace
_BETWEEN_OBJECTS = b" \t\r\n,[]"


class LineDecoder:
    """Reads a stream with one event on each line."""

    def __init__(self) -> None:
        self._partial = b""

    def feed(self, chunk: bytes) -> Events:
        *lines, self._partial = (self._partial + chunk).split(b"\n")
        check_size(max(map(len, (*lines, self._partial))))
        return [(line, False) for line in lines if line.strip()]

    def finish(self) -> Events:
        return self.feed(b"\n")


class ObjectDecoder:
    """Reads JSON objects that come back to back, or as the items of one array, by matching their braces."""

    def __init__(self) -> None:
        self._held = b""  # bytes that are not yet part of a delivered event
        self._scanned = 0  # how many of them `_end_of_first_object` has been through
        self._depth = 0  # the braces that are open at that point
        self._in_string = False

    def feed(self, chunk: bytes) -> Events:
        self._held += chunk
        events: Events = []
        while True:
            held = self._held if self._depth else self._held.lstrip(_BETWEEN_OBJECTS)
            if not held:
                break
            if not held.startswith(b"{"):
                return [*events, (b"it holds text that is not a JSON object", True)]
            end = self._end_of_first_object(held)
            check_size(end or len(held))
            if end is None:
                break
            events.append((held[:end], False))
            self._held = held[end:]
            self._scanned = 0
        self._held = held
        return events

    def _end_of_first_object(self, held: bytes) -> int | None:
        """Returns the offset past the first object, or None if it is incomplete. The next call resumes the scan."""
        for match in _MARK.finditer(held, self._scanned):
            mark = match[0]
            if mark == b"\\":  # what it escapes has not come yet
                self._scanned = match.start()
                return None
            if mark == b'"':
                self._in_string = not self._in_string
            elif not self._in_string:
                if mark == b"{":
                    self._depth += 1
                elif mark == b"}":
                    self._depth -= 1
                if not self._depth:
                    return match.end()
        self._scanned = len(held)
        return None

    def finish(self) -> Events:
        return [(self._held, False)] if self._held else []


FRAMINGS: dict[str, Callable[[], Decoder]] = {"sse": EventDecoder, "ndjson": LineDecoder, "json": ObjectDecoder}
