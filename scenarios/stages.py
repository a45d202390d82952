"""A stage is one load level held for a while: what happened in it, and its summary."""

from typing import Literal

import msgspec

from tokenplan.scenarios.sla import Verdict

Evidence = Literal["measured", "emulated", "assumed"]

# `counted` has no warm-up. `timed` is judged once, at its end. The search's stages are watched as they run.
Purpose = Literal["counted", "timed", "bracket", "narrow", "confirm"]


class TokenTotals(msgspec.Struct, frozen=True):
    input_tokens: int
    output_tokens: int


class Stage(msgspec.Struct, frozen=True, kw_only=True):
    """The facts of a stage that its request records do not hold."""

    purpose: Purpose
    concurrency: int | None = None
    rate: float | None = None
    opens_s: float  # the steady window: requests due inside it are judged
    closes_s: float
    duration_s: float
    cut_short: bool = False  # by the time budget or an interrupt
    sla: tuple[str, ...] = ()  # the rules that decided when to end it
    workers: int = 1
    invalid: str | None = None  # why the stage says nothing about the server
    client_cpu_share: float | None = None  # of one core, in the busiest worker
    engine_batch: int | None = None  # the most sequences that the engine reported running
    server_totals: TokenTotals | None = None  # the rise in the engine's own counters


class Requests(msgspec.Struct, frozen=True):
    sent: int
    ok: int
    failed: int
    unfinished: int


class Latency(msgspec.Struct, frozen=True):
    mean: float | None = None
    p50: float | None = None
    p95: float | None = None
    p99: float | None = None


class RuleResult(msgspec.Struct, frozen=True, kw_only=True):
    rule: str
    verdict: Verdict
    holds: bool  # in this sample, which may be too small to prove it
    observed_ms: float | None  # the rule's percentile among successful requests
    samples: int
    misses: int
    effective_samples: int  # how many independent samples those are worth
    reason: str


class StageSummary(msgspec.Struct, frozen=True, kw_only=True):
    """One entry of `stages[]`. Unknown is None."""

    purpose: Purpose
    evidence: Evidence
    concurrency: int | None
    rate: float | None
    achieved_concurrency: float | None
    engine_batch: int | None
    window_s: float
    requests: Requests
    ttft_ms: Latency
    tpot_ms: Latency
    itl_ms: Latency
    e2e_ms: Latency
    requests_per_s: float | None
    input_tokens_per_s: float | None
    output_tokens_per_s: float | None
    mean_input_tokens: float | None
    mean_output_tokens: float | None
    delivered_share: float | None  # real over asked length, of prompts or answers, whichever is lower
    client_totals: TokenTotals  # over the whole stage, warm-up included, to compare with the server's
    server_totals: TokenTotals | None
    verdict: Verdict | None
    rules: list[RuleResult]
    valid: bool
    warnings: list[str]
