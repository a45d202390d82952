"""A stage's records, summarized and judged. docs/measuring.md defines each figure."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean

import numpy as np

from tokenplan.loadgen.results.verdict import judge, latencies_s, overall, percentile
from tokenplan.scenarios.records import RequestRecord
from tokenplan.scenarios.sla import Metric, Rule
from tokenplan.scenarios.stages import Evidence, Latency, Requests, RuleResult, Stage, StageSummary, TokenTotals

LENGTH_TOLERANCE = 0.05
_TOTALS_TOLERANCE = 0.01
_NOTABLE_LAG_S = 0.02


@dataclass(frozen=True, eq=False)
class Recorded:
    """A stage with all its records, warm-up and drain included."""

    stage: Stage
    records: Sequence[RequestRecord]

    @cached_property
    def judged(self) -> list[RequestRecord]:
        due = (record for record in self.records if self.stage.opens_s <= record.start_s < self.stage.closes_s)
        return sorted(due, key=lambda record: record.start_s)

    @cached_property
    def successful(self) -> list[RequestRecord]:
        return [record for record in self.judged if record.outcome == "ok"]

    @property
    def window_s(self) -> float:
        return max(self.stage.closes_s - self.stage.opens_s, 0)

    def time_inside_s(self, record: RequestRecord) -> float:
        return max(
            min(record.start_s + record.ended_s, self.stage.closes_s) - max(record.start_s, self.stage.opens_s), 0
        )

    @cached_property
    def mean_in_flight(self) -> float | None:
        return sum(map(self.time_inside_s, self.records)) / self.window_s if self.window_s else None

    def judge(self, rules: Sequence[Rule]) -> list[RuleResult]:
        round_size = self.stage.concurrency or round(self.mean_in_flight or 1)
        watched, warm = self.stage.purpose not in ("counted", "timed"), self.stage.purpose != "counted"
        return [judge(self.judged, rule, round_size=round_size, watched=watched, warm=warm) for rule in rules]


def _latency(records: Sequence[RequestRecord], metric: Metric) -> Latency:
    values = np.array([value for record in records for value in latencies_s(record, metric)]) * 1000
    if not len(values):
        return Latency()
    return Latency(float(values.mean()), *(percentile(values, rank) for rank in (50, 95, 99)))


def _rates(recorded: Recorded) -> tuple[float | None, float | None, float | None]:
    """Requests, input tokens and output tokens a second. What a failed request delivered does not count."""
    stage, requests, inputs, outputs = recorded.stage, 0.0, 0, 0.0
    if not recorded.window_s or not recorded.judged:
        return None, None, None
    for record in recorded.records:
        if record.outcome == "failed" or record.ttft_s is None:
            continue
        moments_s = record.start_s + record.ttft_s + np.cumsum((0, *record.gaps_us)) / 1e6
        inside = (moments_s >= stage.opens_s) & (moments_s <= stage.closes_s)
        outputs += record.output_tokens * float(inside.mean())
        inputs += record.prompt_tokens * bool(inside[0])
        # A request counts by the part of its life inside the window, so a short window is not lumpy.
        done = 1 if record.outcome == "ok" else min(record.output_tokens / record.asked_output_tokens, 1)
        requests += done * recorded.time_inside_s(record) / max(record.ended_s, 1e-6)
    return requests / recorded.window_s, inputs / recorded.window_s, outputs / recorded.window_s


def _length_shares(records: Sequence[RequestRecord]) -> dict[str, float]:
    if not records:
        return {}
    return {
        "Answers": sum(r.output_tokens for r in records) / sum(r.asked_output_tokens for r in records),
        "Prompts": sum(r.prompt_tokens for r in records) / sum(r.asked_input_tokens for r in records),
    }


def _warnings(recorded: Recorded, totals: TokenTotals) -> list[str]:
    stage, judged = recorded.stage, recorded.judged
    warnings = [f"Invalid: {stage.invalid}."] if stage.invalid else []
    for what, share in _length_shares(recorded.successful).items():
        if abs(share - 1) > LENGTH_TOLERANCE:
            warnings.append(f"{what} were {share:.0%} of the asked length. Figures use the real counts.")
    for cause, count in Counter(record.error for record in judged if record.error).most_common(3):
        warnings.append(f"{count:,} of {len(judged):,} requests failed: {cause}")
    if any(record.counted_events for record in recorded.successful):
        warnings.append("The server gave no token counts, so output tokens are counted events.")
    if judged and (lag_s := percentile(np.array([record.lag_s for record in judged]), 99)) > _NOTABLE_LAG_S:
        warnings.append(f"The client sent requests up to {lag_s * 1000:,.0f} ms late (P99); latencies include that.")
    server = stage.server_totals
    clean = all(record.outcome == "ok" for record in recorded.records)
    if server and clean and abs(server.output_tokens - totals.output_tokens) > _TOTALS_TOLERANCE * totals.output_tokens:
        warnings.append(
            f"The server counted {server.output_tokens:,} output tokens and we received {totals.output_tokens:,}. "
            "It may have had other traffic, or be one of several behind this URL."
        )
    return warnings


def summarize(recorded: Recorded, rules: Sequence[Rule], evidence: Evidence) -> StageSummary:
    stage, ok = recorded.stage, recorded.successful
    outcomes = Counter(record.outcome for record in recorded.judged)
    results = recorded.judge(rules)
    answered = [record for record in recorded.records if record.ttft_s is not None]
    totals = TokenTotals(sum(r.prompt_tokens for r in answered), sum(r.output_tokens for r in answered))
    requests_per_s, input_tokens_per_s, output_tokens_per_s = _rates(recorded)
    return StageSummary(
        purpose=stage.purpose,
        evidence=evidence,
        concurrency=stage.concurrency,
        rate=stage.rate,
        achieved_concurrency=recorded.mean_in_flight,
        engine_batch=stage.engine_batch,
        window_s=recorded.window_s,
        requests=Requests(len(recorded.judged), outcomes["ok"], outcomes["failed"], outcomes["unfinished"]),
        ttft_ms=_latency(ok, "ttft"),
        tpot_ms=_latency(ok, "tpot"),
        itl_ms=_latency(ok, "itl"),
        e2e_ms=_latency(ok, "e2e"),
        requests_per_s=requests_per_s,
        input_tokens_per_s=input_tokens_per_s,
        output_tokens_per_s=output_tokens_per_s,
        mean_input_tokens=fmean(record.prompt_tokens for record in ok) if ok else None,
        mean_output_tokens=fmean(record.output_tokens for record in ok) if ok else None,
        delivered_share=min(_length_shares(ok).values(), default=None),
        client_totals=totals,
        server_totals=stage.server_totals,
        verdict="unproven" if rules and stage.invalid else overall(results),
        rules=results,
        valid=stage.invalid is None,
        warnings=_warnings(recorded, totals),
    )
