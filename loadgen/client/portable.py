"""The portable transport: httpx. It serves the probe, and load that passes through a proxy or comes compressed."""

import time

import httpx

from tokenplan.loadgen.client.exchange import Exchange
from tokenplan.servers.control import http_client
from tokenplan.servers.endpoint import Endpoint

CONNECT_TIMEOUT_S = 5.0


def too_slow(timeout_s: float) -> str:
    return f"no end within the request timeout of {timeout_s:.3g} s"


class PortableTransport:
    def __init__(self, endpoint: Endpoint, timeout_s: float) -> None:
        self._url = endpoint.request_url
        self._signer = endpoint.signer()
        self._timeout_s = timeout_s
        self._client = http_client(endpoint, httpx.Timeout(timeout_s, connect=CONNECT_TIMEOUT_S))
        self.reply_headers = httpx.Headers()

    def prepare(self) -> None:
        """httpx connects on first use."""

    def send(self, body: bytes, exchange: Exchange) -> None:
        signed = self._signer.sign(body) if self._signer else None
        began = time.perf_counter()

        def trace(event: str, _: object) -> None:
            if event.endswith(("connect_tcp.complete", "start_tls.complete")):
                exchange.connect_s = time.perf_counter() - began

        try:
            with self._client.stream(
                "POST", self._url, content=body, headers=signed, extensions={"trace": trace}
            ) as reply:
                exchange.status = reply.status_code
                self.reply_headers = reply.headers
                for chunk in reply.iter_bytes():
                    now = time.perf_counter()
                    exchange.receive(chunk, now)
                    if exchange.error:
                        return
                    if now - began > self._timeout_s:
                        raise httpx.ReadTimeout("")
            exchange.finish(time.perf_counter())
        except httpx.ReadTimeout:
            exchange.fail(too_slow(self._timeout_s))
        except httpx.HTTPError as error:
            exchange.fail(f"connection failed: {str(error) or type(error).__name__}")

    def close(self) -> None:
        self._client.close()
