"""The guard for paid endpoints: what is left of a user's limits."""

import math
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from tokenplan.scenarios.errors import InputError
from tokenplan.scenarios.records.requests import RequestRecord
from tokenplan.scenarios.study.candidate import Limits
from tokenplan.scenarios.units import write_duration


class WorkerShare(NamedTuple):
    """What one worker may send. None is no limit."""

    requests: int | None
    tokens: int | None


def _split(limit: int | None, spent: int, weights: Sequence[int]) -> list[int | None]:
    if not limit:
        return [limit] * len(weights)
    left = max(limit - spent, 0)
    return [left * weight // sum(weights) for weight in weights]


class Allowance:
    """What is left of the limits on requests, tokens and time.

    Workers get shares of it before they send, so no report has to arrive in time for a limit to hold.
    """

    def __init__(self, limits: Limits | None = None) -> None:
        self._limits = limits or Limits()
        self.requests = 0  # spent
        self.tokens = 0  # spent
        self.exhausted = False
        self._left_s = self._limits.time_s or math.inf
        self._since: float | None = None

    @contextmanager
    def sending(self) -> Iterator[None]:
        """Runs the clock, which stands still while an engine starts or workers are waited for."""
        self._since = time.monotonic()
        try:
            yield
        finally:
            self._left_s = self.time_left_s
            self._since = None

    @property
    def time_left_s(self) -> float:
        if self._since is None:
            return self._left_s
        return self._left_s - (time.monotonic() - self._since)

    @property
    def is_spent(self) -> bool:
        return self.exhausted or self.time_left_s <= 0

    def shares(self, requests: Sequence[int], tokens: Sequence[int]) -> list[WorkerShare]:
        """Divides what is left among the workers, in proportion to what each has to send."""
        request_shares = _split(self._limits.requests, self.requests, requests)
        token_shares = _split(self._limits.tokens, self.tokens, tokens)
        return list(map(WorkerShare, request_shares, token_shares))

    def spend(self, records: Iterable[RequestRecord]) -> None:
        for record in records:
            if record.unsent:
                continue
            self.requests += 1
            asked = record.asked_input_tokens + record.asked_output_tokens
            self.tokens += max(asked, record.prompt_tokens + record.output_tokens)

    def require(self, requests: float, tokens: float, what: str) -> None:
        """Raises InputError unless there is room for this much more. `what` names it in the message."""
        limits = self._limits
        if limits.time_s and self.time_left_s <= 0:
            raise InputError(f"{what} takes longer than the time limit of {write_duration(limits.time_s)}")
        for name, limit, needed in (
            ("requests", limits.requests, self.requests + requests),
            ("tokens", limits.tokens, self.tokens + tokens),
        ):
            if limit is not None and needed > limit:
                raise InputError(f"{what} would bring the {name} to {needed:,.0f}, over the limit of {limit:,}")

    def __str__(self) -> str:
        limits = self._limits
        parts = []
        if limits.requests:
            parts.append(f"{limits.requests:,} requests")
        if limits.tokens:
            parts.append(f"{limits.tokens:,} tokens")
        if limits.time_s:
            parts.append(write_duration(limits.time_s))
        return ", ".join(parts)

    @property
    def warnings(self) -> list[str]:
        if not self.is_spent:
            return []
        return [f"The load stopped at its limit ({self}), after {self.requests:,} requests and {self.tokens:,} tokens."]
