"""One request's life, from bytes and their arrival times to a record. No I/O: every transport feeds this."""

import itertools

from tokenplan.scenarios.records import Outcome, RequestRecord
from tokenplan.servers.endpoint import Endpoint

_MAX_COMPLAINT_BYTES = 2**16


class Exchange:
    """All times are readings of one clock, in seconds."""

    def __init__(self, endpoint: Endpoint, due: float, input_tokens: int, output_tokens: int) -> None:
        self.due = due
        self.status: int | None = None
        self.connect_s = 0.0
        self.lag_s = 0.0
        self.error: str | None = None
        self._endpoint = endpoint
        self._asked = input_tokens, output_tokens
        self._answer = endpoint.wire.answer()
        self._outputs: list[float] = []
        self._complaint = b""

    def receive(self, chunk: bytes, now: float) -> None:
        if self.status == 200:
            self._outputs += [now] * self._answer.feed(chunk)
        elif len(self._complaint) < _MAX_COMPLAINT_BYTES:
            self._complaint += chunk

    def finish(self, now: float) -> None:
        """The body has ended."""
        if self.status != 200:
            self.fail(f"HTTP {self.status}: {self._endpoint.wire.complaint(self._complaint)}".strip(": "))
            return
        self._outputs += [now] * self._answer.finish()
        if self._answer.error or not self._outputs:
            self.fail("the answer was empty")

    def fail(self, cause: str) -> None:
        self.error = self.error or self._endpoint.quote(self._answer.error or cause)

    def record(self, epoch: float, now: float, *, abandoned: bool = False) -> RequestRecord:
        outcome: Outcome = "failed" if self.error else "unfinished" if abandoned else "ok"
        # Rounding each time, not each gap, keeps the gaps' sum exact.
        moments_us = [round((moment - self.due) * 1e6) for moment in self._outputs]
        return RequestRecord(
            start_s=round(self.due - epoch, 6),
            lag_s=round(self.lag_s, 6),
            connect_s=round(self.connect_s, 6),
            ended_s=round(now - self.due, 6),
            outcome=outcome,
            error=self.error,
            ttft_s=moments_us[0] / 1e6 if moments_us else None,
            gaps_us=tuple(later - earlier for earlier, later in itertools.pairwise(moments_us)),
            asked_input_tokens=self._asked[0],
            asked_output_tokens=self._asked[1],
            input_tokens=self._answer.input_tokens,
            output_tokens=self._answer.output_tokens or len(moments_us),
            counted_events=self._answer.output_tokens is None,
        )
