"""The lean transport: one kept-alive gevent socket for each user, parsed by httptools.

Each read is stamped as it returns. Locust's own HTTP clients buffer the stream, which falsifies every timing.
"""

import contextlib
import errno
import socket
import ssl
import time
from urllib.parse import urlsplit

import httptools

from tokenplan.loadgen.exchange import Exchange
from tokenplan.loadgen.portable import CONNECT_TIMEOUT_S
from tokenplan.servers.control import tls_context
from tokenplan.servers.endpoint import Endpoint

# Servers commonly close an idle connection after 5 s. Nothing is retried, so we leave before they do.
_MAX_IDLE_S = 4.0
_CLIENT_ERRORS = (errno.EMFILE, errno.ENFILE, errno.EADDRNOTAVAIL, errno.ENOBUFS)


class _Reply:
    """httptools' callbacks for one reply."""

    def __init__(self, exchange: Exchange) -> None:
        self.parser = httptools.HttpResponseParser(self)  # type: ignore[arg-type, unused-ignore]
        self.now = 0.0
        self.complete = self.reusable = self.framed = False
        self._exchange = exchange

    def on_header(self, name: bytes, _: bytes) -> None:
        self.framed = self.framed or name.lower() in (b"content-length", b"transfer-encoding")

    def on_headers_complete(self) -> None:
        self._exchange.status = self.parser.get_status_code()
        self.reusable = self.parser.should_keep_alive()

    def on_body(self, body: bytes) -> None:
        self._exchange.receive(body, self.now)

    def on_message_complete(self) -> None:
        self.complete = self.parser.get_status_code() >= 200


class SocketTransport:
    def __init__(self, endpoint: Endpoint) -> None:
        url = urlsplit(endpoint.url(endpoint.wire.path))
        self._tls = url.scheme == "https"
        self._address = (url.hostname or "", url.port or (443 if self._tls else 80))
        target = url.path + (f"?{url.query}" if url.query else "")
        headers = "".join(f"{name}: {value}\r\n" for name, value in {"Host": url.netloc, **endpoint.headers()}.items())
        self._head = f"POST {target} HTTP/1.1\r\n{headers}Content-Length: ".encode()
        self._socket: socket.socket | None = None
        self._idle_since = 0.0

    def prepare(self) -> None:
        """Connect ahead of the first request. If that fails, the request itself will say why."""
        with contextlib.suppress(OSError):
            self._connect()

    def _connect(self) -> socket.socket:
        self.close()
        connection = socket.create_connection(self._address, CONNECT_TIMEOUT_S)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if self._tls:
            connection = tls_context().wrap_socket(connection, server_hostname=self._address[0])
        connection.settimeout(None)
        self._socket, self._idle_since = connection, time.perf_counter()
        return connection

    def _still_open(self) -> socket.socket | None:
        if self._socket is None or time.perf_counter() - self._idle_since > _MAX_IDLE_S:
            return None
        # An idle connection has nothing to read, unless the server has hung up.
        self._socket.settimeout(0)
        try:
            self._socket.recv(1)
        except (BlockingIOError, ssl.SSLWantReadError):
            self._socket.settimeout(None)
            return self._socket
        except OSError:
            pass
        return None

    def send(self, body: bytes, exchange: Exchange) -> None:
        reply = _Reply(exchange)
        try:
            began = time.perf_counter()
            if (connection := self._still_open()) is None:
                connection = self._connect()
                exchange.connect_s = time.perf_counter() - began
            connection.sendall(b"%s%d\r\n\r\n%s" % (self._head, len(body), body))
            while not reply.complete and (data := connection.recv(65536)):
                reply.now = time.perf_counter()
                reply.parser.feed_data(data)
            if reply.complete or (exchange.status and not reply.framed):
                exchange.finish(reply.now)
            else:
                exchange.fail("the server closed the connection " + ("mid-reply" if exchange.status else "unanswered"))
        except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
            exchange.fail(f"the reply is not valid HTTP: {error}")
        except OSError as error:
            if error.errno in _CLIENT_ERRORS:
                raise
            exchange.fail(f"connection failed: {error}")
        finally:
            self._idle_since = time.perf_counter()
            if not (reply.complete and reply.reusable):
                self.close()
            del reply.parser  # breaks the cycle, so that replies are freed without the collector

    def close(self) -> None:
        if self._socket is not None:
            self._socket.close()
            self._socket = None
