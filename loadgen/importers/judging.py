"""An SLA rule against an imported result.

Where single requests were saved, their misses are counted. A summary gives only some percentiles, so the share above
a limit is read off a straight line through the nearest two, on logarithmic scales. That is a power-law tail, which
falls more slowly than most real ones. Means alone never pass. The count then gets the exact binomial bound.
"""

import math
from collections.abc import Sequence

import numpy as np

from tokenplan.loadgen.importers.checks import Checked, is_late
from tokenplan.loadgen.importers.result import Result
from tokenplan.loadgen.importers.stages import Counts, ImportedStage
from tokenplan.loadgen.results.recorded import defined, percentile
from tokenplan.loadgen.results.verdict import MIN_ROUNDS, decide, overall, samples_to_prove
from tokenplan.scenarios.records.stages import Latency, RuleResult
from tokenplan.scenarios.sla import Rule, Verdict


def _share_above(percentiles_ms: dict[float, float], limit_ms: float, count: int) -> float | None:
    """None where the percentiles stop below the limit and show no slope."""
    shares = {value_ms: max(1 - rank / 100, 0.5 / count) for rank, value_ms in percentiles_ms.items()}
    below, above = [ms for ms in shares if ms <= limit_ms], [ms for ms in shares if ms > limit_ms]
    if not above and (100 in percentiles_ms or len(shares) < len(percentiles_ms)):
        return 0
    if not below:
        return shares[above[0]]
    near_ms, far_ms = below[-1], above[0] if above else below[0]
    if near_ms == far_ms:
        return None
    slope = math.log(shares[far_ms] / shares[near_ms]) / math.log(far_ms / near_ms)
    return shares[near_ms] * math.exp(slope * math.log(limit_ms / near_ms))


def _counted(result: Result, rule: Rule) -> tuple[int, int, float] | None:
    """Samples, misses and the rule's percentile, from single requests."""
    if result.timings is None or rule.metric == "itl":
        return None
    each_s = defined(result.timings.each_s(rule.metric))
    if not len(each_s):
        return None
    return len(each_s), int(np.sum(each_s > rule.limit_s + 1e-9)), 1000 * percentile(each_s, rule.percentile)


def _obstacle(checked: Checked, rule: Rule) -> str | None:
    result = checked.result
    in_flight = result.concurrency or math.ceil((result.throughput or 0) * (result.stay_s or 0))
    obstacles = (
        (not checked.valid, "its figures are in doubt"),
        (bool(checked.saturated), "the server was saturated"),
        (checked.saturated is None, "the file does not show a steady load"),
        (is_late(result) and rule.metric in ("ttft", "e2e"), "the client's own delay is left out"),
        ((result.ok or 0) < MIN_ROUNDS * in_flight, f"a proof at this load takes {MIN_ROUNDS * in_flight:,} requests"),
    )
    return next((text for applies, text in obstacles if applies), None)


def judge(checked: Checked, rule: Rule) -> RuleResult:
    result, name, limit_ms = checked.result, rule.metric.upper(), 1000 * rule.limit_s
    ranked, failed = result.percentiles_ms(rule.metric), result.failed or 0
    observed_ms, samples, misses, about = ranked.get(rule.percentile), result.ok or 0, None, "about "
    covered = [value_ms for rank, value_ms in ranked.items() if rank >= rule.percentile]
    exceeded = any(value_ms > limit_ms for rank, value_ms in ranked.items() if rank <= rule.percentile)
    holds = bool(covered) and covered[0] <= limit_ms
    if counted := _counted(result, rule):
        (samples, misses, own_ms), about = counted, ""
        observed_ms, holds = observed_ms or own_ms, True
    elif samples and (covered or exceeded):
        share = _share_above(ranked, limit_ms, samples)
        misses = round(samples * (1 - max(ranked) / 100 if share is None else share))
    verdict: Verdict = "unproven"
    if rule.scope:
        samples, misses, holds, reason = 0, None, False, "an imported run has no classes"
    elif misses is not None:
        samples, misses = samples + failed, misses + failed
        holds = holds and misses <= rule.tolerance * samples + 0.5 * bool(about) + 1e-9
        verdict, reason = (
            decide(misses, samples, rule.tolerance, watched=False),
            f"{about}{misses:,} of {samples:,} missed",
        )
        if verdict == "unproven":
            reason += f"; a proof takes {samples_to_prove(rule, watched=False):,} with no miss"
        elif verdict == "pass" and (
            obstacle := _obstacle(checked, rule) or (not holds and "its percentiles do not show it")
        ):
            verdict, reason = "unproven", f"{reason}, but {obstacle}"
    elif failed and decide(failed, samples + failed, rule.tolerance, watched=False) == "fail":
        verdict, holds, reason = "fail", False, f"{failed:,} of {samples + failed:,} requests failed"
    elif exceeded or (not covered and result.latencies_ms.get(f"{rule.metric}_mean", 0) > limit_ms):
        verdict, reason = (
            "fail",
            f"its {name} is above the limit" if exceeded else f"even its mean {name} is above the limit",
        )
    elif covered:
        reason = "the file does not say how many requests there were"
    else:
        reason = f"the file has no {name} P{rule.percentile:g}"
    if rule.metric in checked.doubted:
        verdict, holds, reason = "unproven", False, f"its {name} is in doubt"
    return RuleResult(
        rule=str(rule),
        verdict=verdict,
        holds=holds,
        observed_ms=observed_ms,
        samples=samples,
        misses=misses or 0,
        effective_samples=samples,
        reason=reason,
    )


def _latency(result: Result, metric: str) -> Latency:
    return Latency(*(result.latencies_ms.get(f"{metric}_{name}") for name in Latency.__struct_fields__))


def stage_of(checked: Checked, rules: Sequence[Rule]) -> ImportedStage:
    result, judged = checked.result, [judge(checked, rule) for rule in rules]
    per_s, inputs, outputs = result.throughput, result.input_tokens, result.output_tokens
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
        input_tokens_per_s=per_s and inputs and per_s * inputs,
        output_tokens_per_s=result.output_tokens_per_s or (per_s and outputs and per_s * outputs),
        mean_input_tokens=inputs,
        mean_output_tokens=outputs,
        verdict=overall(judged),
        rules=judged,
        valid=checked.valid,
        warnings=checked.warnings,
    )
