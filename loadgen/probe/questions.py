"""Asking a server the parity questions, one at a time and at temperature 0."""

import time
from collections.abc import Iterator, Sequence
from contextlib import closing

from tokenplan.loadgen.client.allowance import Allowance
from tokenplan.loadgen.client.exchange import EMPTY_ANSWER, Exchange
from tokenplan.loadgen.client.portable import PortableTransport
from tokenplan.loadgen.client.prompts import Ask
from tokenplan.scenarios.study.parity import Question
from tokenplan.servers.endpoint import Endpoint

_BYTES_PER_TOKEN = 3


def ask_all(
    endpoint: Endpoint, questions: Sequence[Question], timeout_s: float, allowance: Allowance
) -> Iterator[tuple[Question, str | None, str | None]]:
    """Each with its answer, or else why there is none. An empty answer is still the model's answer."""
    asks = [Ask(len(one.prompt.encode()) // _BYTES_PER_TOKEN + 1, one.max_tokens) for one in questions]
    allowance.require(len(asks), sum(ask.input_tokens + ask.output_tokens for ask in asks), "the parity check")
    with closing(PortableTransport(endpoint, timeout_s)) as transport:
        for question, ask in zip(questions, asks, strict=True):
            exchange = Exchange(endpoint, time.perf_counter(), ask, keep_text=True)
            with allowance.sending():
                transport.send(endpoint.request(question.prompt, question.max_tokens, greedy=True), exchange)
            allowance.spend([exchange.record(exchange.due, time.perf_counter())])
            if exchange.error in (None, EMPTY_ANSWER):
                yield question, exchange.text(with_reasoning=question.expected is None), None
            else:
                yield question, None, exchange.error
