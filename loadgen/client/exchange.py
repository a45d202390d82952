"""One request's life, from bytes and their arrival times to a record. No I/O: every transport feeds this."""

import itertools
import operator
from array import array

from tokenplan.loadgen.client.prompts import Ask
from tokenplan.scenarios.records.requests import Outcome, RequestRecord
from tokenplan.servers.endpoint import Endpoint

EMPTY_ANSWER = "the answer was empty"
_MAX_COMPLAINT_BYTES = 2**16
_SPARE_EVENTS = 2**16  # beyond the asked tokens, for reasoning that the server does not count against them
_SPARE_BYTES = 64 * 2**20
_BYTES_PER_TOKEN = 2**12


class Exchange:
    """One request and its reply.

    All times are readings of one clock, in seconds. Once `error` is set, the transport hangs up.
    """

    def __init__(self, endpoint: Endpoint, due: float, ask: Ask, *, keep_text: bool = False) -> None:
        self.due = due
        self.status: int | None = None
        self.connect_s = 0.0
        self.lag_s = 0.0
        self.queued_s = 0.0
        self.ended: float | None = None
        self.error: str | None = None
        self._endpoint = endpoint
        self._ask = ask
        self._answer = endpoint.wire.answer(keep_text)
        self._outputs = array("d")  # when each output event came
        self._complaint = b""  # the body of a reply that is not a 200
        self._bytes = 0
        self._max_bytes = _SPARE_BYTES + _BYTES_PER_TOKEN * ask.output_tokens
        self._max_events = _SPARE_EVENTS + ask.output_tokens

    def receive(self, chunk: bytes, now: float) -> None:
        if self.status != 200:
            self._complaint += chunk
            if len(self._complaint) > _MAX_COMPLAINT_BYTES:
                self.finish(now)
            return
        events = self._answer.feed(chunk)
        if events == 1:
            self._outputs.append(now)
        else:
            self._outputs.extend([now] * events)
        self._bytes += len(chunk)
        if self._bytes > self._max_bytes:
            self.fail(f"the reply went past the limit of {self._max_bytes // 2**20:,} MB")
        elif len(self._outputs) > self._max_events:
            self.fail(f"the answer went past the limit of {_SPARE_EVENTS:,} events more than the tokens asked for")
        elif self._answer.error:
            self.fail(self._answer.error)

    def finish(self, now: float) -> None:
        """Takes note that the body has ended."""
        self.ended = now
        if self.status != 200:
            self.fail(f"HTTP {self.status}: {self._endpoint.wire.complaint(self._complaint)}".strip(": "))
            return
        self._outputs.extend([now] * self._answer.finish())
        if self._answer.error or not self._outputs:
            self.fail(EMPTY_ANSWER)

    def fail(self, cause: str) -> None:
        """Sets `error`. The first cause stands, and an error in the stream itself comes before this one."""
        if not self.error:
            self.error = self._endpoint.quote(self._answer.error or cause)

    def text(self, *, with_reasoning: bool) -> str:
        return "".join(text for text, is_reasoning in self._answer.said if with_reasoning or not is_reasoning)

    def record(self, epoch: float, now: float, *, abandoned: bool = False) -> RequestRecord:
        outcome: Outcome
        if self.error:
            outcome = "failed"
        elif abandoned:
            outcome = "unfinished"
        else:
            outcome = "ok"
        due = self.due
        answer = self._answer
        ask = self._ask
        # Rounding each time, not each gap, keeps the gaps' sum exact.
        moments_us = [round((moment - due) * 1e6) for moment in self._outputs]
        # A record's file leaves out a field that is at its default, which for the two `or 0` is 0 and not 0.0.
        return RequestRecord(
            start_s=round(due - epoch, 6),
            queued_s=round(self.queued_s, 6) or 0,
            lag_s=round(self.lag_s, 6),
            connect_s=round(self.connect_s, 6) or 0,
            ended_s=round((self.ended or now) - due, 6),
            outcome=outcome,
            error=self.error,
            ttft_s=moments_us[0] / 1e6 if moments_us else None,
            gaps_us=tuple(map(operator.sub, itertools.islice(moments_us, 1, None), moments_us)),
            reasoning_events=answer.reasoning_events,
            kind=ask.kind,
            own_prompt=ask.own_prompt,
            asked_input_tokens=ask.input_tokens,
            asked_output_tokens=ask.output_tokens,
            shared_tokens=ask.shared_tokens,
            input_tokens=answer.input_tokens,
            cached_tokens=answer.cached_tokens,
            output_tokens=answer.output_tokens or len(moments_us),
            counted_events=answer.output_tokens is None,
        )
