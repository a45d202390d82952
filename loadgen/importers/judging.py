"""An SLA rule against an imported result.

Where single requests were saved, their misses are counted. A summary gives only some percentiles, so the share above
a limit is read off a straight line through the nearest two, on logarithmic scales. That is a power-law tail, which
falls more slowly than most real ones. Means alone never pass. The count then gets the exact binomial bound.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from tokenplan.loadgen.importers.checks import Checked, is_late
from tokenplan.loadgen.importers.result import Result
from tokenplan.loadgen.importers.stages import Counts, ImportedStage
from tokenplan.loadgen.results.recorded import Floats, defined, percentile
from tokenplan.loadgen.results.verdict import MIN_ROUNDS, decide, overall, samples_to_prove
from tokenplan.scenarios.records.stages import Latency, RuleResult
from tokenplan.scenarios.sla import Rule


class _Misses(NamedTuple):
    """A count among the successful requests."""

    samples: int
    misses: int
    exact: bool  # counted from single requests, and not read off percentiles


def _share_above(percentiles_ms: dict[float, float], limit_ms: float, count: int) -> float | None:
    """Returns the share of requests above the limit, or None where the percentiles stop below it and show no slope."""
    shares = {value_ms: max(1 - rank / 100, 0.5 / count) for rank, value_ms in percentiles_ms.items()}
    below = [value_ms for value_ms in shares if value_ms <= limit_ms]
    above = [value_ms for value_ms in shares if value_ms > limit_ms]
    # Two ranks with one value mean that the sample has run out, so that value is its largest.
    shows_the_largest = 100 in percentiles_ms or len(shares) < len(percentiles_ms)
    if not above and shows_the_largest:
        return 0
    if not below:
        return shares[above[0]]
    near_ms = below[-1]
    far_ms = above[0] if above else below[0]
    if near_ms == far_ms:
        return None
    slope = math.log(shares[far_ms] / shares[near_ms]) / math.log(far_ms / near_ms)
    return shares[near_ms] * math.exp(slope * math.log(limit_ms / near_ms))


class _Percentiles:
    """What a result's percentiles say of one rule."""

    def __init__(self, result: Result, rule: Rule) -> None:
        self.limit_ms = 1000 * rule.limit_s
        self.by_rank_ms = result.percentiles_ms(rule.metric)
        at_or_above = [value_ms for rank, value_ms in self.by_rank_ms.items() if rank >= rule.percentile]
        at_or_below = [value_ms for rank, value_ms in self.by_rank_ms.items() if rank <= rule.percentile]
        self.reach_the_rank = bool(at_or_above)
        self.within_limit = self.reach_the_rank and at_or_above[0] <= self.limit_ms
        self.above_limit = any(value_ms > self.limit_ms for value_ms in at_or_below)

    def misses_among(self, samples: int) -> _Misses | None:
        if not samples or not (self.reach_the_rank or self.above_limit):
            return None
        share = _share_above(self.by_rank_ms, self.limit_ms, samples)
        if share is None:
            share = 1 - max(self.by_rank_ms) / 100
        return _Misses(samples, round(samples * share), exact=False)


def _single_latencies_s(result: Result, rule: Rule) -> Floats:
    """Returns the rule's metric for each successful request, or nothing if those were not saved."""
    if result.timings is None or rule.metric == "itl":
        return np.zeros(0)
    return defined(result.timings.each_s(rule.metric))


def _obstacle(checked: Checked, rule: Rule, *, holds: bool) -> str | None:
    """Returns why a count of misses that passes is still no proof, if it is not."""
    result = checked.result
    if not checked.valid:
        return "its figures are in doubt"
    if checked.saturated:
        return "the server was saturated"
    if checked.saturated is None:
        return "the file does not show a steady load"
    if is_late(result) and rule.metric in ("ttft", "e2e"):
        return "the client's own delay is left out"
    in_flight = result.concurrency or math.ceil((result.throughput or 0) * (result.stay_s or 0))
    if (result.ok or 0) < MIN_ROUNDS * in_flight:
        return f"a proof at this load takes {MIN_ROUNDS * in_flight:,} requests"
    if not holds:
        return "its percentiles do not show it"
    return None


def _by_count(unjudged: RuleResult, checked: Checked, rule: Rule, count: _Misses) -> RuleResult:
    failed = checked.result.failed or 0
    samples = count.samples + failed
    misses = count.misses + failed
    reason = f"{misses:,} of {samples:,} missed"
    if count.exact:
        holds = misses <= rule.tolerance * samples + 1e-9
    else:
        holds = unjudged.holds and misses <= rule.tolerance * samples + 0.5 + 1e-9  # the estimate was rounded
        reason = f"about {reason}"
    verdict = decide(misses, samples, rule.tolerance, watched=False)
    if verdict == "unproven":
        reason += f"; a proof takes {samples_to_prove(rule, watched=False):,} with no miss"
    elif verdict == "pass":
        obstacle = _obstacle(checked, rule, holds=holds)
        if obstacle:
            verdict = "unproven"
            reason += f", but {obstacle}"
    return replace(
        unjudged, verdict=verdict, holds=holds, samples=samples, misses=misses, effective_samples=samples, reason=reason
    )


def _without_a_count(unjudged: RuleResult, result: Result, rule: Rule, percentiles: _Percentiles) -> RuleResult:
    """Such a result may fail a rule, and never passes one."""
    name = rule.metric.upper()
    failed = result.failed or 0
    ended = (result.ok or 0) + failed
    if failed and decide(failed, ended, rule.tolerance, watched=False) == "fail":
        return replace(unjudged, verdict="fail", holds=False, reason=f"{failed:,} of {ended:,} requests failed")
    if percentiles.above_limit:
        return replace(unjudged, verdict="fail", reason=f"its {name} is above the limit")
    if percentiles.reach_the_rank:
        return replace(unjudged, reason="the file does not say how many requests there were")
    if result.latencies_ms.get(f"{rule.metric}_mean", 0) > percentiles.limit_ms:
        return replace(unjudged, verdict="fail", reason=f"even its mean {name} is above the limit")
    return replace(unjudged, reason=f"the file has no {name} P{rule.percentile:g}")


def judge(checked: Checked, rule: Rule) -> RuleResult:
    result = checked.result
    percentiles = _Percentiles(result, rule)
    observed_ms = percentiles.by_rank_ms.get(rule.percentile)
    latencies_s = _single_latencies_s(result, rule)
    count: _Misses | None
    if len(latencies_s):
        count = _Misses(len(latencies_s), int(np.sum(latencies_s > rule.limit_s + 1e-9)), exact=True)
        observed_ms = observed_ms or 1000 * percentile(latencies_s, rule.percentile)
    else:
        count = percentiles.misses_among(result.ok or 0)

    unjudged = RuleResult(
        rule=str(rule),
        verdict="unproven",
        holds=percentiles.within_limit,
        observed_ms=observed_ms,
        samples=result.ok or 0,
        misses=0,
        effective_samples=result.ok or 0,
        reason="",
    )
    if rule.scope:
        judged = replace(unjudged, holds=False, samples=0, effective_samples=0, reason="an imported run has no classes")
    elif count is None:
        judged = _without_a_count(unjudged, result, rule, percentiles)
    else:
        judged = _by_count(unjudged, checked, rule, count)
    if rule.metric in checked.doubted:
        return replace(judged, verdict="unproven", holds=False, reason=f"its {rule.metric.upper()} is in doubt")
    return judged


def _latency(result: Result, metric: str) -> Latency:
    return Latency(*(result.latencies_ms.get(f"{metric}_{name}") for name in Latency.__struct_fields__))


def _tokens_per_s(requests_per_s: float | None, tokens: float | None) -> float | None:
    if requests_per_s is None or tokens is None:
        return None
    return requests_per_s * tokens


def stage_of(checked: Checked, rules: Sequence[Rule]) -> ImportedStage:
    result = checked.result
    judged = [judge(checked, rule) for rule in rules]
    per_s = result.throughput
    inputs = result.input_tokens
    outputs = result.output_tokens
    return ImportedStage(
        source=result.origin,
        concurrency=result.concurrency,
        rate=result.rate,
        all_at_once=result.flat_out,
        saturated=checked.saturated,
        requests=Counts(result.sent, result.ok, result.failed, result.unfinished),
        ttft_ms=_latency(result, "ttft"),
        tpot_ms=_latency(result, "tpot"),
        itl_ms=_latency(result, "itl"),
        e2e_ms=_latency(result, "e2e"),
        window_s=result.duration_s,
        requests_per_s=per_s,
        input_tokens_per_s=_tokens_per_s(per_s, inputs),
        output_tokens_per_s=result.output_tokens_per_s or _tokens_per_s(per_s, outputs),
        mean_input_tokens=inputs,
        mean_output_tokens=outputs,
        verdict=overall(judged),
        rules=judged,
        valid=checked.valid,
        warnings=checked.warnings,
    )
