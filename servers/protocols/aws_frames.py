"""AWS's binary event stream, decoded by botocore."""

import struct

from tokenplan.servers.protocols.answer import Events, message_in


class FrameDecoder:
    def __init__(self) -> None:
        from botocore import eventstream  # type: ignore[import-untyped, unused-ignore]

        self._frames = eventstream.EventStreamBuffer()
        self._faults = (eventstream.ParserError, struct.error, KeyError, ValueError)
        self._unread_bytes = 0

    def feed(self, chunk: bytes) -> Events:
        self._frames.add_data(chunk)
        self._unread_bytes += len(chunk)
        events: Events = []
        try:
            for frame in self._frames:
                self._unread_bytes -= frame.prelude.total_length
                headers = frame.headers
                if headers.get(":message-type") not in ("exception", "error"):
                    events.append((frame.payload, False))
                    continue
                kind = headers.get(":exception-type") or headers.get(":error-code")
                events.append((f"{kind}: {headers.get(':error-message') or message_in(frame.payload)}".encode(), True))
        except self._faults as error:
            events.append((f"it is not a sound AWS event stream ({type(error).__name__})".encode(), True))
        return events

    def finish(self) -> Events:
        return [(b"it was cut short inside a frame", True)] if self._unread_bytes else []
