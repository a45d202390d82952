"""The request record: everything known about one request. All statistics derive from these."""

from collections.abc import Sequence
from typing import Literal

import msgspec

Outcome = Literal["ok", "failed", "unfinished"]

BURST_GAP_US = 2000


def burst_gap_us(gaps_us: Sequence[int]) -> float:
    """Returns the longest gap at which two events of this answer count as having been let out together."""
    return min(BURST_GAP_US, sum(gaps_us) / max(len(gaps_us), 1) / 5)


class RequestRecord(msgspec.Struct, frozen=True, omit_defaults=True, gc=False, kw_only=True):
    """`start_s` counts from the start of the stage, and every other time from `start_s`."""

    start_s: float  # when the request was due, so waiting inside the client counts
    queued_s: float = 0  # of its latency, the wait for a place under the cap on requests in flight
    lag_s: float = 0  # the rest of its wait inside the client
    connect_s: float = 0  # the part spent opening a connection
    ended_s: float  # until the stream ended, failed or was abandoned
    outcome: Outcome
    unsent: bool = False  # still waiting in the client when the stage was cut short
    error: str | None = None
    ttft_s: float | None = None
    gaps_us: tuple[int, ...] = ()  # between output events; 0 where two came in one read
    reasoning_events: int = 0  # how many came before the first of the answer itself
    kind: int = 0  # its class in the stage's mix
    own_prompt: bool = False  # the user's text, so `asked_input_tokens` is only an estimate
    asked_input_tokens: int
    asked_output_tokens: int
    shared_tokens: int = 0  # of the prompt, those meant to have been seen before
    # The text that it starts with and others may have too: a key for each piece, and the token that it holds it up to.
    pieces: tuple[tuple[int, int], ...] = ()
    input_tokens: int | None = None  # the server's count
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None
    output_tokens: int = 0  # as billed, so with any reasoning
    stated_output_tokens: int | None = None  # the server's main count, where its total, details or stream disagree
    reasoning_tokens: int | None = None  # the server's count
    hidden_tokens: int = 0  # of the output, those that were not streamed
    timed_from: int = 0  # the output event from which TPOT is timed
    timed_tokens: int | None = None  # that came after it; None is all but one, and 0 leaves TPOT undefined
    timed_share: float | None = None  # of the text, where the server gave no count
    slowest_tpot_s: float | None = None  # that the stream allows, where that is above its TPOT
    counted_events: bool = False  # the server gave no count, so `output_tokens` is the number of events
    counted_locally: bool = False  # the server gave no count, so `output_tokens` is a tokenizer's

    @property
    def e2e_s(self) -> float | None:
        return None if self.ttft_s is None else self.ttft_s + sum(self.gaps_us) / 1e6

    @property
    def tokens_in_tpot(self) -> int:
        return max(self.output_tokens - 1, 0) if self.timed_tokens is None else self.timed_tokens

    @property
    def tpot_s(self) -> float | None:
        timed_us = sum(self.gaps_us[self.timed_from :])
        tokens = self.tokens_in_tpot
        return timed_us / 1e6 / tokens if timed_us and tokens else None

    @property
    def first_answer_s(self) -> float | None:
        if self.ttft_s is None or self.reasoning_events > len(self.gaps_us):
            return None
        return self.ttft_s + sum(self.gaps_us[: self.reasoning_events]) / 1e6

    @property
    def prompt_tokens(self) -> int:
        """The server's count, or the asked length where it gave none."""
        return self.asked_input_tokens if self.input_tokens is None else self.input_tokens
