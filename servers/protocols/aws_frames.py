"""AWS's binary event stream, decoded by botocore."""

import struct

from tokenplan.servers.protocols.answer import Events, error_message_in


class FrameDecoder:
    def __init__(self) -> None:
        from botocore import eventstream  # type: ignore[import-untyped, unused-ignore]

        self._frames = eventstream.EventStreamBuffer()
        self._parse_errors = (eventstream.ParserError, struct.error, KeyError, ValueError)
        self._unread_bytes = 0

    def feed(self, chunk: bytes) -> Events:
        self._frames.add_data(chunk)
        self._unread_bytes += len(chunk)
        events: Events = []
        try:
            for frame in self._frames:
                self._unread_bytes -= frame.prelude.total_length
                headers = frame.headers
                if headers.get(":message-type") in ("exception", "error"):
                    kind = headers.get(":exception-type") or headers.get(":error-code")
                    message = headers.get(":error-message") or error_message_in(frame.payload)
                    events.append((f"{kind}: {message}".encode(), True))
                else:
                    events.append((frame.payload, False))
        except self._parse_errors as error:
            events.append((f"it is not a sound AWS event stream ({type(error).__name__})".encode(), True))
        return events

    def finish(self) -> Events:
        return [(b"it was cut short inside a frame", True)] if self._unread_bytes else []
