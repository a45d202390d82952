"""One request from the controlling process, outside any load."""

import time
from typing import NamedTuple

from tokenplan.loadgen.client.allowance import Allowance
from tokenplan.loadgen.client.exchange import Exchange
from tokenplan.loadgen.client.portable import PortableTransport
from tokenplan.loadgen.client.prompts import Ask
from tokenplan.scenarios.errors import InputError
from tokenplan.scenarios.records.requests import RequestRecord
from tokenplan.servers.endpoint import Endpoint


class SentRequest(NamedTuple):
    record: RequestRecord
    exchange: Exchange  # for the HTTP status and the answer's text, which a record does not keep


def send_one(
    transport: PortableTransport,
    endpoint: Endpoint,
    body: bytes,
    ask: Ask,
    allowance: Allowance,
    *,
    keep_text: bool = False,
) -> SentRequest:
    """Sends the request, waits for its end, and charges it to the allowance. A failure is in the record's `error`."""
    exchange = Exchange(endpoint, time.perf_counter(), ask, keep_text=keep_text)
    try:
        with allowance.sending():
            transport.send(body, exchange)
    except InputError as error:  # a plug-in's, which may repeat the server's words
        raise InputError(endpoint.quote(str(error))) from None
    record = exchange.record(exchange.due, time.perf_counter())
    allowance.spend([record])
    return SentRequest(record, exchange)
