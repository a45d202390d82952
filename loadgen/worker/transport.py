"""The fast transport: one kept-alive socket for each user, read and parsed inside the event loop.

A token costs one `recvmsg`, which also gives the kernel's time for it, and no switch of greenlet: the user
sleeps until the whole reply is in. TLS runs through memory buffers, so that the raw socket still gives those
times. Locust's own HTTP clients buffer the stream, which falsifies every timing.
"""

import _socket
import contextlib
import errno
import socket
import ssl
from time import perf_counter
from typing import Any
from urllib.parse import urlsplit

import gevent
import httptools
from gevent.event import Event
from gevent.socket import wait_read, wait_write

from tokenplan.loadgen.client.exchange import Exchange
from tokenplan.loadgen.client.portable import CONNECT_TIMEOUT_S
from tokenplan.loadgen.worker.clock import HAS_STAMPS, SO_TIMESTAMPNS, STAMP_BYTES, Clock, unpack_stamp
from tokenplan.servers.control import tls_context
from tokenplan.servers.endpoint import Endpoint

# Servers commonly close an idle connection after 5 s. Nothing is retried, so we leave before they do.
_MAX_IDLE_S = 4.0
_CLIENT_ERRORS = (errno.EMFILE, errno.ENFILE, errno.EADDRNOTAVAIL, errno.ENOBUFS)
_READ_BYTES = 2**16
_MAX_FRAMING_BYTES = 2**18  # of headers, trailers and the like, with no body between them


class _Connection:
    """One socket, and the reply that is awaited on it. The `on_` methods are httptools' callbacks."""

    def __init__(self, address: tuple[str, int], context: ssl.SSLContext | None, clock: Clock) -> None:
        self._socket = _socket.socket(fileno=socket.create_connection(address, CONNECT_TIMEOUT_S).detach())
        self._watcher: Any = gevent.get_hub().loop.io(self._socket.fileno(), 1)
        self._parser: Any = httptools.HttpResponseParser(self)  # type: ignore[arg-type, unused-ignore]
        self._clock = clock
        self._now = 0.0
        self._exchange: Exchange | None = None
        self._ended = Event()
        self._framed = False  # whether the headers say where the body ends; otherwise hanging up ends it
        self._reusable = False
        self._framing_bytes = 0
        self._crash: BaseException | None = None
        self._tls: ssl.SSLObject | None = None
        self.is_open = True
        try:
            self._socket.setblocking(False)
            self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if HAS_STAMPS:
                self._socket.setsockopt(socket.SOL_SOCKET, SO_TIMESTAMPNS, 1)
            if context:
                self._shake_hands(context, address[0])
        except BaseException:
            self.close()
            raise
        self._watcher.start(self._read)
        self.idle_since = perf_counter()

    def _shake_hands(self, context: ssl.SSLContext, host: str) -> None:
        self._incoming = ssl.MemoryBIO()
        self._outgoing = ssl.MemoryBIO()
        self._tls = context.wrap_bio(self._incoming, self._outgoing, server_hostname=host)
        while True:
            try:
                self._tls.do_handshake()
                self._write(self._outgoing.read())
                return
            except ssl.SSLWantReadError:
                self._write(self._outgoing.read())
            wait_read(self._socket.fileno(), CONNECT_TIMEOUT_S)
            with contextlib.suppress(BlockingIOError):
                data = self._socket.recv(_READ_BYTES)
                if not data:
                    raise ConnectionError("the server hung up during the TLS handshake")
                self._incoming.write(data)

    def _write(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest and not self._ended.is_set():  # a server may refuse a request before it has read it all
            try:
                rest = rest[self._socket.send(rest) :]
            except BlockingIOError:
                with contextlib.suppress(TimeoutError):
                    wait_write(self._socket.fileno(), 0.1)
        if rest:
            self._reusable = False

    def _decrypt(self, tls: ssl.SSLObject, data: bytes) -> bytes | None:
        """Returns the plain bytes, which are empty if the server has closed, or None until a whole record has come."""
        self._incoming.write(data)
        pieces: list[bytes] = []
        try:
            while self._incoming.pending or tls.pending():
                piece = tls.read(_READ_BYTES)
                if not piece:
                    return b"".join(pieces)
                pieces.append(piece)
        except ssl.SSLWantReadError:
            pass
        return b"".join(pieces) or None

    def _read(self) -> None:
        """Runs for every token, so it is not split into smaller calls."""
        data: bytes | None
        try:
            data, stamps, _, _ = self._socket.recvmsg(_READ_BYTES, STAMP_BYTES)
            now = perf_counter()
            if stamps:
                seconds, nanoseconds = unpack_stamp(stamps[0][2])
                stamp = seconds - self._clock.offset + nanoseconds * 1e-9
                # A stamp out of order means that the time of day was set just now.
                if self._now <= stamp < now:
                    now = stamp
                    self._clock.stamped = True
            self._now = now
            if self._tls and data:
                data = self._decrypt(self._tls, data)
                if data is None:
                    return
            exchange = self._exchange
            if data and exchange:
                self._framing_bytes += len(data)
                self._parser.feed_data(data)
                if self._framing_bytes > _MAX_FRAMING_BYTES:
                    exchange.fail(f"the reply's headers went past the limit of {_MAX_FRAMING_BYTES // 2**10} kB")
                if exchange.error and self._exchange:
                    self._hang_up("")
            else:
                self._closed_by_server()
        except BlockingIOError:
            pass
        except httptools.HttpParserCallbackError as error:
            self._crash = error.__context__ or error
            self._hang_up("")
        except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
            self._hang_up(f"the reply is not valid HTTP: {error}")
        except OSError as error:
            self._hang_up(f"connection failed: {error}")

    def _closed_by_server(self) -> None:
        exchange = self._exchange
        if exchange is None or not exchange.status:
            self._hang_up("the server closed the connection unanswered")
            return
        if not self._framed:
            exchange.finish(self._now)
            self._exchange = None
        self._hang_up("the server closed the connection mid-reply")

    def _hang_up(self, cause: str) -> None:
        """Stops reading, and fails the awaited reply with this cause unless it has failed already."""
        if self._exchange:
            self._exchange.fail(cause)
        self._exchange = None
        self.is_open = False
        self._watcher.stop()
        self._ended.set()

    def on_header(self, name: bytes, _: bytes) -> None:
        if not self._framed:
            self._framed = name.lower() in (b"content-length", b"transfer-encoding")

    def on_headers_complete(self) -> None:
        if self._exchange:
            self._exchange.status = self._parser.get_status_code()
            self._reusable = self._parser.should_keep_alive()

    def on_body(self, body: bytes) -> None:
        self._framing_bytes = 0
        if self._exchange:
            self._exchange.receive(body, self._now)

    def on_message_complete(self) -> None:
        if self._exchange and self._parser.get_status_code() >= 200:
            self._exchange.finish(self._now)
            self._exchange = None
            self._ended.set()

    def ask(self, request: bytes, exchange: Exchange) -> bool:
        """Returns, when the reply has ended, whether the connection can be used again."""
        self._exchange = exchange
        self._framed = False
        self._reusable = False
        self._framing_bytes = 0
        self._ended.clear()
        self._now = perf_counter()
        if self._tls:
            self._tls.write(request)
            request = self._outgoing.read()
        self._write(request)
        self._ended.wait()
        if self._crash:
            raise self._crash
        self.idle_since = perf_counter()
        return self.is_open and self._reusable

    def close(self) -> None:
        self.is_open = False
        self._exchange = None
        self._parser = None  # it refers back to us
        self._watcher.stop()
        self._watcher.close()
        self._socket.close()


class SocketTransport:
    def __init__(self, endpoint: Endpoint, clock: Clock) -> None:
        url = urlsplit(endpoint.request_url)
        self._context = tls_context(endpoint.ca_pem) if url.scheme == "https" else None
        usual_port = 443 if self._context else 80
        self._address = (url.hostname or "", url.port or usual_port)
        target = f"{url.path}?{url.query}" if url.query else url.path
        self._opening = f"POST {target} HTTP/1.1\r\n"
        self._headers = {"Host": url.netloc, **endpoint.headers()}
        self._head = self._head_with({})
        self._signer = endpoint.signer()
        self._clock = clock
        self._hangs_up = endpoint.hangs_up
        self._connection: _Connection | None = None

    def _head_with(self, more: dict[str, str]) -> bytes:
        headers = "".join(f"{name}: {value}\r\n" for name, value in (self._headers | more).items())
        return f"{self._opening}{headers}Content-Length: ".encode()

    def _connected(self, within_s: float = 0) -> tuple[_Connection, bool]:
        """Returns a connection that will be good for a while yet, and whether it is new."""
        old = self._connection
        if old and old.is_open and perf_counter() + within_s - old.idle_since < _MAX_IDLE_S:
            return old, False
        self.close()
        self._connection = _Connection(self._address, self._context, self._clock)
        return self._connection, True

    def prepare(self) -> None:
        """Connects up to a second ahead of a request. If that fails, the request itself will say why."""
        with contextlib.suppress(OSError):
            self._connected(within_s=1)

    def send(self, body: bytes, exchange: Exchange) -> None:
        head = self._head_with(self._signer.sign(body)) if self._signer else self._head
        reusable = False
        began = perf_counter()
        try:
            connection, is_new = self._connected()
            exchange.connect_s = perf_counter() - began if is_new else 0
            reusable = connection.ask(b"%s%d\r\n\r\n%s" % (head, len(body), body), exchange)
        except OSError as error:
            if error.errno in _CLIENT_ERRORS:
                raise
            exchange.fail(f"connection failed: {error}")
        finally:
            if self._hangs_up or not reusable:
                self.close()

    def close(self) -> None:
        if self._connection:
            self._connection.close()
            self._connection = None
