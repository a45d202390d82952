"""An imported result as an entry of `stages[]`. It has a measured stage's keys, and any of them may be unknown."""

import msgspec

from tokenplan.loadgen.importers.result import Origin
from tokenplan.scenarios.records.stages import EvidenceKind, Latency, RuleResult
from tokenplan.scenarios.sla import Verdict


class Counts(msgspec.Struct, frozen=True):
    sent: int | None
    ok: int | None
    failed: int | None
    unfinished: int | None


class ImportedStage(msgspec.Struct, frozen=True, kw_only=True):
    evidence: EvidenceKind = "imported"
    source: Origin
    concurrency: int | None
    rate: float | None
    all_at_once: bool
    saturated: bool | None
    requests: Counts
    ttft_ms: Latency
    tpot_ms: Latency
    itl_ms: Latency
    e2e_ms: Latency
    window_s: float | None
    requests_per_s: float | None
    input_tokens_per_s: float | None
    output_tokens_per_s: float | None
    mean_input_tokens: float | None
    mean_output_tokens: float | None
    verdict: Verdict | None
    rules: list[RuleResult]
    valid: bool
    warnings: list[str]
