"""One request's life, from bytes and their arrival times to a record. No I/O: every transport feeds this."""

import itertools
import operator
from array import array
from math import floor

from msgspec.structs import asdict

from tokenplan.loadgen.client.counts import billed_tokens
from tokenplan.loadgen.client.pace import pace_of
from tokenplan.loadgen.client.prompts import Ask
from tokenplan.scenarios.records.requests import Outcome, RequestRecord
from tokenplan.servers.endpoint import Endpoint

EMPTY_ANSWER = "the answer was empty"
ALL_HIDDEN = f"{EMPTY_ANSWER}: all its tokens went to hidden reasoning; allow it more output tokens"
_MAX_COMPLAINT_BYTES = 2**16
_FRAMING_EVENTS = 2  # with no text, which open and close an answer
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
            self.fail(self._why_empty())

    def _why_empty(self) -> str:
        """Tokens that came as events with no text were not hidden: they were special tokens, or were misread."""
        usage = self._answer.usage
        blank_tokens = len(self._answer.blanks) - _FRAMING_EVENTS
        is_hidden = usage.reasoning or (usage.output and blank_tokens < usage.output / 2)
        return ALL_HIDDEN if is_hidden else EMPTY_ANSWER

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
        # Rounding each time, not each gap, keeps the gaps' sum exact. `round` would take twice as long.
        moments_us = [floor((moment - due) * 1e6 + 0.5) for moment in self._outputs]
        gaps_us = tuple(map(operator.sub, itertools.islice(moments_us, 1, None), moments_us))
        usage = answer.usage
        billed = billed_tokens(usage, ask.input_tokens, answer.texts, answer.reasoning_events)
        pace = pace_of(answer, billed.output, moments_us, gaps_us, self._endpoint.held_s)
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
            gaps_us=gaps_us,
            reasoning_events=answer.reasoning_events,
            kind=ask.kind,
            own_prompt=ask.own_prompt,
            asked_input_tokens=ask.input_tokens,
            asked_output_tokens=ask.output_tokens,
            shared_tokens=ask.shared_tokens,
            pieces=ask.pieces,
            input_tokens=billed.input,
            cached_tokens=usage.cached,
            cache_write_tokens=usage.cache_writes or None,
            output_tokens=billed.output or len(moments_us),
            stated_output_tokens=billed.stated_output,
            reasoning_tokens=usage.reasoning or None,
            counted_events=billed.output is None,
            **asdict(pace),
        )
