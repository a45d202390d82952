"""Server-sent events, decoded the same way wherever the reads are split.

Follows the WHATWG rules for line endings, comments and fields, with two allowances for real servers:
an `error:` field is kept (older llama.cpp), and an event cut off by the end of the body is delivered.
"""

MAX_EVENT_BYTES = 4 * 2**20
_CR = ord("\r")
_BYTE_ORDER_MARK = b"\xef\xbb\xbf"
_DATA_FIELDS = (b"data", _BYTE_ORDER_MARK + b"data", b"error")


class OversizedEventError(ValueError):
    pass


def check_size(size: int) -> None:
    if size > MAX_EVENT_BYTES:
        raise OversizedEventError(f"an event is larger than the limit of {MAX_EVENT_BYTES // 2**20} MB")


class EventDecoder:
    def __init__(self) -> None:
        self._partial = b""  # a line whose end has not come yet
        self._data: list[bytes] = []  # the data lines of the event being read
        self._size = 0
        self._is_error = False
        self._after_cr = False  # so a "\n" at the start of the next read ends no further line
        self._idle = True  # between events

    def feed(self, chunk: bytes) -> list[tuple[bytes, bool]]:
        """Returns the events that `chunk` completes, each as (data, whether the server marked it an error)."""
        if self._idle and chunk.startswith(b"data: ") and len(chunk) <= MAX_EVENT_BYTES:
            data, _, rest = chunk[6:].partition(b"\n")
            if rest == b"\n" and _CR not in data:  # nearly every read: one whole, plain event
                return [(data, False)]
        if not chunk:
            return []
        was_after_cr = self._after_cr
        self._after_cr = chunk.endswith(b"\r")
        if was_after_cr:
            chunk = chunk.removeprefix(b"\n")
        if b"\r" in chunk:
            chunk = chunk.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        *lines, self._partial = (self._partial + chunk).split(b"\n")
        events = []
        for line in lines:
            if line:
                self._read_field(line)
                continue
            if self._data:
                events.append((b"\n".join(self._data), self._is_error))
            self._data = []
            self._size = 0
            self._is_error = False
        check_size(self._size + len(self._partial))
        self._idle = not (self._partial or self._data or self._is_error or self._after_cr)
        return events

    def finish(self) -> list[tuple[bytes, bool]]:
        return self.feed(b"\n\n\n")

    def _read_field(self, line: bytes) -> None:
        name, _, value = line.partition(b":")
        if name in _DATA_FIELDS:
            check_size(self._size + len(line))
            self._size += len(line)
            self._data.append(value.removeprefix(b" "))
        if name == b"error" or (name == b"event" and value.strip() == b"error"):
            self._is_error = True
