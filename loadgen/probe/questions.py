"""Asking a server the parity questions, one at a time and at temperature 0."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from typing import NamedTuple

from tokenplan.loadgen.client.allowance import Allowance
from tokenplan.loadgen.client.exchange import ALL_HIDDEN, EMPTY_ANSWER
from tokenplan.loadgen.client.one_request import send_one
from tokenplan.loadgen.client.portable import PortableTransport
from tokenplan.loadgen.client.prompts import Ask
from tokenplan.scenarios.study.parity import Question
from tokenplan.servers.endpoint import Endpoint

_BYTES_PER_TOKEN = 3


class AskedQuestion(NamedTuple):
    question: Question
    answer: str | None
    error: str | None  # why there is no answer


def _ask_for(question: Question) -> Ask:
    prompt_tokens = len(question.prompt.encode()) // _BYTES_PER_TOKEN + 1
    return Ask(prompt_tokens, question.max_tokens)


def ask_all(
    endpoint: Endpoint, questions: Sequence[Question], timeout_s: float, allowance: Allowance
) -> Iterator[AskedQuestion]:
    """Yields each question with its answer, or else why there is none. An empty answer is still the model's answer."""
    asks = [_ask_for(question) for question in questions]
    allowance.require(len(asks), sum(ask.input_tokens + ask.output_tokens for ask in asks), "the parity check")
    with closing(PortableTransport(endpoint, timeout_s)) as transport:
        for question, ask in zip(questions, asks, strict=True):
            body = endpoint.request(question.prompt, question.max_tokens, greedy=True)
            record, exchange = send_one(transport, endpoint, body, ask, allowance, keep_text=True)
            if record.error in (None, EMPTY_ANSWER, ALL_HIDDEN):
                yield AskedQuestion(question, exchange.text(with_reasoning=question.expected is None), None)
            else:
                yield AskedQuestion(question, None, record.error)
