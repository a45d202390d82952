"""Locust users that speak to an LLM server."""

from time import perf_counter

import gevent
from locust import User

from tokenplan.loadgen.client.exchange import Exchange
from tokenplan.loadgen.client.portable import PortableTransport, too_slow
from tokenplan.loadgen.worker.clock import Clock
from tokenplan.loadgen.worker.transport import SocketTransport
from tokenplan.scenarios.records.requests import RequestRecord
from tokenplan.servers.control import proxy_for
from tokenplan.servers.endpoint import Endpoint

Transport = SocketTransport | PortableTransport

CLOCK = Clock()


def needs_portable(endpoint: Endpoint) -> bool:
    return endpoint.compresses or proxy_for(endpoint.base_url) is not None


def transport_for(endpoint: Endpoint, timeout_s: float, *, portable: bool) -> Transport:
    return PortableTransport(endpoint, timeout_s) if portable else SocketTransport(endpoint, CLOCK)


def send_within(transport: Transport, body: bytes, exchange: Exchange, timeout_s: float) -> None:
    exchange.lag_s = perf_counter() - exchange.due - exchange.queued_s
    with gevent.Timeout(timeout_s, False):  # type: ignore[arg-type]  # False means "just leave"
        transport.send(body, exchange)
        return
    exchange.fail(too_slow(timeout_s))


def tell_locust(user: User, name: str, record: RequestRecord) -> None:
    """Adds the request to Locust's own tables and web page, which round. A failure counts once, under E2E."""
    times_s: dict[str, float | None]
    if record.error:
        times_s = {"E2E": record.ended_s}
    else:
        times_s = {"TTFT": record.ttft_s, "TPOT": record.tpot_s, "E2E": record.e2e_s}
    for metric, time_s in times_s.items():
        if time_s is not None:
            user.environment.events.request.fire(
                request_type=metric,
                name=name,
                response_time=time_s * 1000,
                response_length=record.output_tokens,
                exception=record.error,
                context=user.context(),
            )
