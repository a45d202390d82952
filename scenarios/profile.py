"""A profile: the timing model of one replica. The emulator serves it and the simulator runs it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal, Self

import yaml
from pydantic import Field, model_validator

from tokenplan.scenarios.settings import Amount, Count, Document, Duration, Settings, format_version, refuse

FORMAT = 1
UNLIMITED = 2**40
POOR_FIT_ERROR = 0.25


class Step(Settings):
    """One engine step takes the sum of these."""

    base_s: Duration = Field(0, alias="base")
    per_prefill_token_s: Duration = Field(0, alias="per_prefill_token")
    per_decode_sequence_s: Duration = Field(0, alias="per_decode_sequence")
    per_kv_token_s: Duration = Field(0, alias="per_kv_token")

    @model_validator(mode="after")
    def _takes_time(self) -> Self:
        if self.base_s + self.per_decode_sequence_s < 1e-6:
            raise ValueError("base and per_decode_sequence must add up to at least 1us, or tokens would cost nothing")
        if max(self.base_s, self.per_prefill_token_s, self.per_decode_sequence_s, self.per_kv_token_s) > 60:
            raise ValueError("no cost of a step may be more than 60s")
        return self


class Fit(Settings):
    """Where a fitted profile came from, and how well it predicts."""

    evidence: Literal["measured", "emulated"]
    model: str
    engine: str | None = None
    measured_on: str
    max_concurrency: Count
    mean_input_tokens: Amount
    mean_output_tokens: Amount
    held_out_error: dict[str, Amount] = Field(default_factory=dict)  # relative, by names like ttft_p50
    tail_gap: dict[str, Duration] = Field(default_factory=dict)  # measured less simulated, by names like ttft_p99
    undetermined: tuple[str, ...] = ()

    @property
    def worst_median_error(self) -> float | None:
        return max((error for name, error in self.held_out_error.items() if name.endswith("_p50")), default=None)


@dataclass(frozen=True)
class Engine:
    """A profile in whole numbers, so that the emulator's scheduler and the kernel agree to the nanosecond.

    Costs are in picoseconds, since one KV token can cost a few nanoseconds; a step's sum is rounded down.
    """

    base_ps: int
    per_prefill_token_ps: int
    per_decode_sequence_ps: int
    per_kv_token_ps: int
    ingress_ns: int
    max_batch: int
    token_budget: int
    kv_tokens: int


class Profile(Settings):
    format: Annotated[int, format_version(FORMAT)] = FORMAT
    step: Step
    ingress_s: Annotated[Duration, Field(le=600)] = Field(0, alias="ingress")
    max_batch: Count | None = None
    token_budget: Count | None = None
    kv_tokens: Count | None = None
    fit: Fit | None = None

    @model_validator(mode="after")
    def _budget_covers_the_batch(self) -> Self:
        if self.max_batch and self.token_budget and self.token_budget < self.max_batch:
            raise refuse("must be at least max_batch, since each sequence takes a token a step", "token_budget")
        return self

    @property
    def engine(self) -> Engine:
        return Engine(
            base_ps=round(self.step.base_s * 1e12),
            per_prefill_token_ps=round(self.step.per_prefill_token_s * 1e12),
            per_decode_sequence_ps=round(self.step.per_decode_sequence_s * 1e12),
            per_kv_token_ps=round(self.step.per_kv_token_s * 1e12),
            ingress_ns=round(self.ingress_s * 1e9),
            max_batch=self.max_batch or UNLIMITED,
            token_budget=self.token_budget or UNLIMITED,
            kv_tokens=self.kv_tokens or UNLIMITED,
        )

    def to_yaml(self) -> str:
        return yaml.safe_dump(self.model_dump(mode="json", exclude_none=True), sort_keys=False, width=120)


def load_profile(path: Path) -> Profile:
    return Document(path).parse(Profile)
