"""Whether a sample of requests proves an SLA rule, disproves it, or does neither, at 95% confidence.

"ttft p99 <= 500ms" claims that at most 1% of requests miss 500 ms, so this is a test of a proportion.

Requests of one batch miss together, so the sample is first shrunk to the independent requests it is worth.
The shrinkage is the variance of misses between rounds of consecutive requests, over the variance that
independent ones would have. Misses are rare, so near misses are looked at too, and the larger ratio is taken.

A stage of fixed length is looked at once, and gets the exact binomial bound (Clopper-Pearson). A search
looks again and again, so its stages need a likelihood ratio of 20, which by Ville's inequality a false
claim reaches at most 5% of the time however often one looks.
"""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import betaincinv

from tokenplan.scenarios.records import RequestRecord
from tokenplan.scenarios.sla import Metric, Rule, Verdict
from tokenplan.scenarios.stages import RuleResult

RISK = 0.05
MIN_ROUNDS = 10  # fewer cannot show how much requests depend on each other
_MIN_ROUND = 4
# The alternatives to a miss share equal to the tolerance, with their weights. Those below it are
# multiples of it; those above it lie this part of the way from it to every request missing.
_BELOW = ((0.1, 0.7), (0.5, 0.2), (0.8, 0.1))
_ABOVE = ((0.01, 0.25), (0.05, 0.25), (0.3, 0.25), (0.9, 0.25))


def latencies_s(record: RequestRecord, metric: Metric) -> Sequence[float]:
    """One request's samples of a metric: none where it is undefined, many for ITL."""
    if metric == "itl":
        return [gap / 1e6 for gap in record.gaps_us]
    value = record.ttft_s if metric == "ttft" else record.tpot_s if metric == "tpot" else record.e2e_s
    return () if value is None else (value,)


def percentile(values: NDArray[np.float64], rank: float) -> float:
    """Nearest rank: always a value that was seen, and within a limit exactly when the rule holds."""
    return float(np.sort(values)[max(math.ceil(round(len(values) * rank / 100, 9)), 1) - 1])


def _least_latencies_s(record: RequestRecord, metric: Metric) -> Sequence[float]:
    """What an unfinished request would have had, at best."""
    if metric == "e2e" or (metric == "ttft" and record.ttft_s is None):
        return (record.ended_s,)
    if record.ttft_s is None or record.e2e_s is None:
        return ()
    if metric == "tpot":
        return ((record.ended_s - record.ttft_s) / max(record.asked_output_tokens - 1, 1),)
    return (*latencies_s(record, metric), *((record.ended_s - record.e2e_s,) if metric == "itl" else ()))


@dataclass(frozen=True)
class _Sample:
    values: NDArray[np.float64]  # infinite for a failed request
    owners: NDArray[np.int64]  # the index of each value's request
    successful: NDArray[np.float64]
    pending: int  # unfinished, and not yet past the limit


def _sample(records: Sequence[RequestRecord], rule: Rule) -> _Sample:
    values: list[float] = []
    successful: list[float] = []
    counts, pending = [], 0
    for record in records:
        if record.outcome == "ok":
            own = latencies_s(record, rule.metric)
            successful += own
        elif record.outcome == "failed":
            own = [math.inf] * (max(record.asked_output_tokens - 1, 1) if rule.metric == "itl" else 1)
        else:
            own = _least_latencies_s(record, rule.metric)
            if max(own, default=0) <= rule.limit_s:
                own, pending = (), pending + 1
        values += own
        counts.append(len(own))
    return _Sample(np.array(values), np.repeat(np.arange(len(counts)), counts), np.array(successful), pending)


def _clustering(marked: NDArray[np.bool_], rounds: NDArray[np.int64]) -> float:
    """How many samples are worth one independent sample."""
    sizes, hits, share = np.bincount(rounds), np.bincount(rounds, marked), marked.mean()
    if share == 0:
        return 1
    if share == 1:
        return float(sizes.max())
    return float(np.clip(((hits - share * sizes) ** 2).sum() / (len(marked) * share * (1 - share)), 1, sizes.max()))


def _effective_samples(sample: _Sample, rule: Rule, round_size: int) -> float:
    rounds = sample.owners // max(round_size, _MIN_ROUND)
    near_s = max(percentile(sample.values, 95), (percentile(sample.values, 50) + rule.limit_s) / 2)
    worth = max(_clustering(sample.values > limit_s, rounds) for limit_s in (rule.limit_s, min(near_s, rule.limit_s)))
    return min(len(sample.values) / worth, len(np.unique(sample.owners)))


def _ratio_is_decisive(misses: float, samples: float, tolerance: float, shares: list[tuple[float, float]]) -> bool:
    logs = [
        math.log(weight)
        + misses * math.log(share / tolerance)
        + (samples - misses) * math.log((1 - share) / (1 - tolerance))
        for share, weight in shares
    ]
    return bool(np.logaddexp.reduce(logs) >= -math.log(RISK))


def decide(misses: float, samples: float, tolerance: float, *, watched: bool) -> Verdict:
    """The verdict on independent samples."""
    if watched:
        below = [(tolerance * part, weight) for part, weight in _BELOW]
        above = [(tolerance + (1 - tolerance) * part, weight) for part, weight in _ABOVE]
        passes, fails = (_ratio_is_decisive(misses, samples, tolerance, shares) for shares in (below, above))
    else:
        passes = misses < samples and float(betaincinv(misses + 1, samples - misses, 1 - RISK)) <= tolerance
        fails = misses > 0 and float(betaincinv(misses, samples - misses + 1, RISK)) > tolerance
    return "pass" if passes else "fail" if fails else "unproven"


@functools.cache
def samples_to_prove(rule: Rule, *, watched: bool) -> int:
    """How many independent requests prove the rule if none misses."""
    count = math.floor(math.log(RISK) / math.log(1 - rule.tolerance))
    while decide(0, count, rule.tolerance, watched=watched) != "pass":
        count += max(1, count // 1000)
    return count


def judge(records: Sequence[RequestRecord], rule: Rule, *, round_size: int, watched: bool, warm: bool) -> RuleResult:
    """`records` are the requests due in the window, in order. `round_size` is how many run at once."""
    sample = _sample(records, rule)
    samples, misses = len(sample.values), int((sample.values > rule.limit_s).sum())
    effective = _effective_samples(sample, rule, round_size) if samples else 0
    verdict = (
        decide(effective * misses / samples, effective, rule.tolerance, watched=watched) if samples else "unproven"
    )
    reason = f"{misses:,} of {samples:,} missed"
    if not samples:
        undefined = any(record.outcome == "ok" for record in records)
        reason = f"{rule.metric} is undefined for answers that come in one piece" if undefined else "no request ended"
    elif verdict == "unproven":
        reason += f", worth {effective:,.0f} independent samples"
        reason += f"; a proof takes {samples_to_prove(rule, watched=watched):,} with no miss"
    elif verdict == "pass":
        obstacles = (
            (not warm, "a counted stage has no warm-up"),
            (sample.pending > 0, f"{sample.pending:,} are unfinished"),
            (len(records) < MIN_ROUNDS * round_size, f"a proof takes {MIN_ROUNDS} rounds of requests"),
        )
        if obstacle := next((text for applies, text in obstacles if applies), None):
            verdict, reason = "unproven", f"{reason}, but {obstacle}"
    return RuleResult(
        rule=str(rule),
        verdict=verdict,
        holds=samples > 0 and misses <= rule.tolerance * samples + 1e-9,
        observed_ms=percentile(sample.successful, rule.percentile) * 1000 if len(sample.successful) else None,
        samples=samples,
        misses=misses,
        effective_samples=int(effective),
        reason=reason,
    )


def overall(results: Sequence[RuleResult]) -> Verdict | None:
    worst_first: tuple[Verdict, ...] = ("fail", "unproven", "pass")
    return min((result.verdict for result in results), key=worst_first.index, default=None)
