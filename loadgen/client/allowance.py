"""The guard for paid endpoints: what is left of a user's limits."""

import math
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from tokenplan.scenarios.errors import InputError
from tokenplan.scenarios.records.requests import RequestRecord
from tokenplan.scenarios.study.candidate import Limits
from tokenplan.scenarios.units import write_duration


class Allowance:
    """Workers get shares of it before they send, so no report has to arrive in time for a limit to hold."""

    def __init__(self, limits: Limits | None = None) -> None:
        self._limits = limits or Limits()
        self.requests = self.tokens = 0  # spent
        self.exhausted = False
        self._left_s = self._limits.time_s or math.inf
        self._since: float | None = None

    @contextmanager
    def sending(self) -> Iterator[None]:
        """The clock runs only inside this: not while an engine starts, or workers are waited for."""
        self._since = time.monotonic()
        try:
            yield
        finally:
            self._left_s, self._since = self.time_left_s, None

    @property
    def time_left_s(self) -> float:
        return self._left_s - (0 if self._since is None else time.monotonic() - self._since)

    @property
    def is_spent(self) -> bool:
        return self.exhausted or self.time_left_s <= 0

    def shares(self, requests: Sequence[int], tokens: Sequence[int]) -> tuple[list[int | None], list[int | None]]:
        """What is left of each, in proportion to what each worker has to send."""

        def split(limit: int | None, spent: int, weights: Sequence[int]) -> list[int | None]:
            return [limit and max(limit - spent, 0) * weight // sum(weights) for weight in weights]

        return split(self._limits.requests, self.requests, requests), split(self._limits.tokens, self.tokens, tokens)

    def spend(self, records: Iterable[RequestRecord]) -> None:
        for record in (record for record in records if not record.unsent):
            self.requests += 1
            asked = record.asked_input_tokens + record.asked_output_tokens
            self.tokens += max(asked, record.prompt_tokens + record.output_tokens)

    def require(self, requests: float, tokens: float, what: str) -> None:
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
        parts = [
            f"{limit:,} {name}" for name, limit in (("requests", limits.requests), ("tokens", limits.tokens)) if limit
        ]
        return ", ".join([*parts, *([write_duration(limits.time_s)] if limits.time_s else [])])

    @property
    def warnings(self) -> list[str]:
        spent = f"{self.requests:,} requests and {self.tokens:,} tokens"
        return [f"The load stopped at its limit ({self}), after {spent}."] if self.is_spent else []
