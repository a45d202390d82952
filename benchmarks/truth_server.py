"""An OpenAI-compatible server with a fixed TTFT and ITL, which writes down when each token really left.

    python -m benchmarks.truth_server TTFT_MS ITL_MS LOG

It prints its port, serves on loopback until its standard input closes, and then writes LOG: for each answer,
the time from the request's arrival to each token. Its own lateness is thus part of the truth, and never a
client's error. Linux only.
"""

import heapq
import itertools
import json
import select
import socket
import struct
import sys
import time
from array import array
from dataclasses import dataclass, field
from pathlib import Path

import httptools

from tokenplan.servers.limits import allow_many_connections

_SO_TIMESTAMPNS = 35
_STREAM_HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
_MODELS = b'{"object":"list","data":[{"id":"mock","object":"model"}]}'


def _chunk(data: str) -> bytes:
    return f"{len(data) + 8:x}\r\ndata: {data}\n\n\r\n".encode()


def _event(choices: list[object], **more: object) -> bytes:
    """An event is as long as vLLM's, since parsing is part of a client's cost."""
    head = {"id": "chatcmpl-" + "0" * 32, "object": "chat.completion.chunk", "created": 1, "model": "mock"}
    return _chunk(json.dumps(head | {"choices": choices} | more, separators=(",", ":")))


def _token_event(finish_reason: str | None) -> bytes:
    delta = {"content": " the"}
    return _event([{"index": 0, "delta": delta, "logprobs": None, "finish_reason": finish_reason, "token_ids": None}])


_TOKEN = _token_event(None)
_LAST_TOKEN = _token_event("length")


@dataclass(eq=False)
class TimedAnswer:
    socket: socket.socket
    arrived: float  # by the kernel's stamp
    tokens: int
    ending: bytes
    sent: "array[float]" = field(default_factory=lambda: array("d"))


class TruthConnection:
    """The `on_` methods are httptools' callbacks."""

    def __init__(self, server: "TruthServer", connection: socket.socket) -> None:
        self._server = server
        self.socket = connection
        self._parser = httptools.HttpRequestParser(self)
        self._body = b""
        self._arrived = 0.0

    def read(self) -> bool:
        """Returns whether the connection is still open."""
        data, stamps, _, _ = self.socket.recvmsg(2**16, 32)
        seconds, nanoseconds = struct.unpack("@ll", stamps[0][2]) if stamps else (time.time(), 0)
        self._arrived = seconds + nanoseconds / 1e9
        self._parser.feed_data(data)
        return bool(data)

    def on_body(self, body: bytes) -> None:
        self._body += body

    def on_message_complete(self) -> None:
        body = self._body
        self._body = b""
        if not body:
            self.socket.send(b"HTTP/1.1 200 OK\r\ncontent-length: %d\r\n\r\n%s" % (len(_MODELS), _MODELS))
            return
        request = json.loads(body)
        tokens = request.get("max_completion_tokens") or request.get("max_tokens") or 256
        words = len(json.dumps(request["messages"][-1]["content"]).split())
        usage = {"prompt_tokens": words, "completion_tokens": tokens, "total_tokens": words + tokens}
        ending = _LAST_TOKEN + _event([], usage=usage) + _chunk("[DONE]") + b"0\r\n\r\n"
        self.socket.send(_STREAM_HEAD)
        self._server.begin(TimedAnswer(self.socket, self._arrived, tokens, ending))


class TruthServer:
    def __init__(self, ttft_s: float, itl_s: float) -> None:
        self._ttft_s = ttft_s
        self._itl_s = itl_s
        self.listener = socket.create_server(("127.0.0.1", 0), backlog=4096)
        self.listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.listener.setsockopt(socket.SOL_SOCKET, _SO_TIMESTAMPNS, 1)
        self.finished: list[TimedAnswer] = []
        self._due: list[tuple[float, int, TimedAnswer]] = []
        self._tie_break = itertools.count()
        self._connections: dict[int, TruthConnection] = {}
        self._poll = select.epoll()
        self._poll.register(self.listener, select.EPOLLIN)

    def begin(self, answer: TimedAnswer) -> None:
        heapq.heappush(self._due, (answer.arrived + self._ttft_s, next(self._tie_break), answer))

    def _send_due(self) -> None:
        for _ in range(64):  # then look at the sockets again
            if not self._due or self._due[0][0] > time.time():
                return
            due, order, answer = heapq.heappop(self._due)
            is_last = len(answer.sent) + 1 == answer.tokens
            answer.sent.append(time.time() - answer.arrived)
            try:
                answer.socket.send(answer.ending if is_last else _TOKEN)
            except OSError:
                continue
            if is_last:
                self.finished.append(answer)
            else:
                heapq.heappush(self._due, (due + self._itl_s, order, answer))

    def _read(self, descriptor: int) -> None:
        if descriptor == self.listener.fileno():
            connection, _ = self.listener.accept()
            self._connections[connection.fileno()] = TruthConnection(self, connection)
            self._poll.register(connection, select.EPOLLIN)
            return
        try:
            if self._connections[descriptor].read():
                return
        except OSError:
            pass
        self._connections.pop(descriptor).socket.close()

    def serve(self) -> None:
        while True:
            wait_s = max(self._due[0][0] - time.time(), 0) if self._due else None
            # `select` takes microseconds, where epoll's own timeout takes milliseconds.
            ready, _, _ = select.select([self._poll, sys.stdin], [], [], wait_s)
            if sys.stdin in ready:
                return
            if ready:
                for descriptor, _ in self._poll.poll(0, 64):
                    self._read(descriptor)
            self._send_due()


if __name__ == "__main__":
    allow_many_connections()
    server = TruthServer(float(sys.argv[1]) / 1000, float(sys.argv[2]) / 1000)
    print(server.listener.getsockname()[1], flush=True)
    server.serve()
    answers = sorted(server.finished, key=lambda answer: answer.arrived)
    Path(sys.argv[3]).write_text(json.dumps([list(answer.sent) for answer in answers]))
