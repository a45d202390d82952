"""The request record: everything known about one request. All statistics derive from these."""

from typing import Literal

import msgspec

Outcome = Literal["ok", "failed", "unfinished"]


class RequestRecord(msgspec.Struct, frozen=True, omit_defaults=True, gc=False, kw_only=True):
    """`start_s` counts from the start of the stage, and every other time from `start_s`."""

    start_s: float  # when the request was due, so waiting inside the client counts
    lag_s: float = 0  # until it was handed to the transport
    connect_s: float = 0  # of its latency, the part spent opening a connection
    ended_s: float  # until the stream ended, failed or was abandoned
    outcome: Outcome
    error: str | None = None
    ttft_s: float | None = None
    gaps_us: tuple[int, ...] = ()  # between output events
    asked_input_tokens: int
    asked_output_tokens: int
    input_tokens: int | None = None  # the server's count
    output_tokens: int = 0
    counted_events: bool = False  # the server gave no count, so `output_tokens` is the number of events

    @property
    def e2e_s(self) -> float | None:
        return None if self.ttft_s is None else self.ttft_s + sum(self.gaps_us) / 1e6

    @property
    def tpot_s(self) -> float | None:
        if not any(self.gaps_us) or self.output_tokens < 2:
            return None
        return sum(self.gaps_us) / 1e6 / (self.output_tokens - 1)

    @property
    def prompt_tokens(self) -> int:
        """The server's count, or the asked length where it gave none."""
        return self.asked_input_tokens if self.input_tokens is None else self.input_tokens
