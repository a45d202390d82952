"""The guard for paid endpoints: what is left of a user's limits."""

import math
import time
from collections.abc import Iterable

from tokenplan.scenarios.errors import InputError
from tokenplan.scenarios.records import RequestRecord
from tokenplan.scenarios.study import Limits
from tokenplan.scenarios.units import write_duration


class Allowance:
    """Workers get shares of it before they send, so no report has to arrive in time for a limit to hold."""

    def __init__(self, limits: Limits | None = None) -> None:
        self._limits = limits or Limits()
        self.requests = self.tokens = 0  # spent
        self.exhausted = False
        self._deadline = math.inf
        self.restart_clock()

    def restart_clock(self) -> None:
        self._deadline = time.monotonic() + (self._limits.time_s or math.inf)

    @property
    def time_left_s(self) -> float:
        return self._deadline - time.monotonic()

    @property
    def is_spent(self) -> bool:
        return self.exhausted or self.time_left_s <= 0

    def shares(self, worker: int, workers: int) -> tuple[int | None, int | None]:
        """Requests and tokens."""
        limits = self._limits
        requests = limits.requests and len(range(worker, limits.requests - self.requests, workers))
        return requests, limits.tokens and len(range(worker, limits.tokens - self.tokens, workers))

    def spend(self, records: Iterable[RequestRecord]) -> None:
        for record in records:
            self.requests += 1
            asked = record.asked_input_tokens + record.asked_output_tokens
            self.tokens += max(asked, record.prompt_tokens + record.output_tokens)

    def require(self, requests: float, tokens: float, what: str) -> None:
        limits = self._limits
        for name, limit, needed in (
            ("requests", limits.requests, self.requests + requests),
            ("tokens", limits.tokens, self.tokens + tokens),
        ):
            if limit is not None and needed > limit:
                raise InputError(f"{what} would bring the {name} to {needed:,.0f}, over the limit of {limit:,}")

    def __str__(self) -> str:
        limits = self._limits
        parts = [
            f"{limit:,} {name}" for name, limit in (("requests", limits.requests), ("tokens", limits.tokens)) if limit
        ]
        return ", ".join([*parts, *([write_duration(limits.time_s)] if limits.time_s else [])])

    @property
    def warnings(self) -> list[str]:
        spent = f"{self.requests:,} requests and {self.tokens:,} tokens"
        return [f"The load stopped at its limit ({self}), after {spent}."] if self.is_spent else []
