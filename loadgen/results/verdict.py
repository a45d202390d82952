"""Whether a sample of requests proves an SLA rule, disproves it, or does neither, at 95% confidence.

"ttft p99 <= 500ms" claims that at most 1% of requests miss 500 ms, so this is a test of a proportion.

Requests of one batch miss together, so the sample is first shrunk to the independent requests it is worth.
The shrinkage is the variance of misses between rounds of consecutive requests, over the variance that
independent ones would have. Misses are rare, so near misses are looked at too; a slow spell may outlast a
round, so longer blocks are too. The largest ratio is taken.

A sample may also lie wholly inside a fast spell, and show no near miss. So a pass needs headroom as well: the
observed percentile must stay within the limit if the rounds' mean latency rises to its upper tolerance bound,
which is the higher the fewer independent rounds there are.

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
from scipy.special import betaincinv, nctdtrit, ndtri

from tokenplan.loadgen.results.recorded import FAILED, OK, UNFINISHED, Floats, Recorded, Rows, defined, percentile
from tokenplan.scenarios.records.stages import STEADY, WATCHED, RuleResult
from tokenplan.scenarios.sla import Metric, Rule, Verdict

RISK = 0.05
UNDEFINED = "is undefined for answers that come in one piece"
MIN_ROUNDS = 10  # fewer cannot show how much requests depend on each other
_MIN_ROUND = 4
_BLOCK_GROWTH = 3
_LEAST_SPELLS = 3
_WATCHED_DRIFT_RISK = 0.01  # below RISK, for the many looks
# The alternatives to a miss share equal to the tolerance, with their weights. Those below it are
# multiples of it; those above it lie this part of the way from it to every request missing.
_BELOW = ((0.1, 0.7), (0.5, 0.2), (0.8, 0.1))
_ABOVE = ((0.01, 0.25), (0.05, 0.25), (0.3, 0.25), (0.9, 0.25))


@dataclass(frozen=True)
class Sample:
    """Counts for each request. It has one sample of most metrics, none where one is undefined, and many of ITL."""

    samples: NDArray[np.int64]
    misses: NDArray[np.int64]
    near_misses: NDArray[np.int64]
    pending: int  # unfinished, and not yet past the limit


def _least_latencies_s(rows: Rows, metric: Metric) -> Floats:
    """What unfinished requests would have had, at best."""
    if metric == "tpot":
        return np.asarray((rows["ended_s"] - rows["ttft_s"]) / np.maximum(rows["asked_output"] - 1, 1))
    return np.asarray(np.fmin(rows["ttft_s"], rows["ended_s"]) if metric == "ttft" else rows["ended_s"])


def _near_s(values_s: Floats, limit_s: float, *, open_loop: bool) -> float:
    """Above this, a request is a near miss."""
    if not len(values_s):
        return limit_s
    halfway_s = (percentile(values_s, 50) + limit_s) / 2
    if open_loop and values_s.max() > halfway_s:
        # A queue stays about as long above any high mark, and the many visits to a lower one show how long.
        return min(percentile(values_s, 90), limit_s)
    return min(max(percentile(values_s, 95), halfway_s), limit_s)


def sample_of(recorded: Recorded, rows: Rows, rule: Rule) -> Sample:
    failed, unfinished = rows["outcome"] == FAILED, rows["outcome"] == UNFINISHED
    if rule.metric == "itl":
        stalls = rows["stalls"][:, list(recorded.stall_limits_s).index(rule.limit_s)]
        samples = np.where(failed, np.maximum(rows["asked_output"] - 1, 1), rows["gaps"] + unfinished)
        # Events that all came in one read were never seen apart, so they show no gap.
        samples = samples * ((rows["outcome"] != OK) | (rows["merged"] < rows["gaps"]))
        misses, near = (np.where(failed, samples, stalls[:, column]) for column in (0, 1))
    else:
        values = np.where(unfinished, _least_latencies_s(rows, rule.metric), rows[f"{rule.metric}_s"])
        values[failed] = math.inf
        samples, misses, known = ~np.isnan(values), values > rule.limit_s, defined(values)
        near = values > _near_s(known, rule.limit_s, open_loop=recorded.stage.concurrency is None)
    # An unfinished request counts once it has missed, or once the metric is past changing.
    settled = ~np.isnan(rows["ttft_s"]) if rule.metric == "ttft" else False
    pending = unfinished & (misses == 0) & ~np.asarray(settled)
    known_counts = [np.where(pending, 0, counts).astype(np.int64) for counts in (samples, misses, near)]
    return Sample(known_counts[0], known_counts[1], known_counts[2], int(pending.sum()))


def _clustering(marked: NDArray[np.int64], samples: NDArray[np.int64], block: int) -> float:
    """How many samples are worth one independent sample."""
    starts = np.arange(0, len(samples), block)
    sizes, hits, share = np.add.reduceat(samples, starts), np.add.reduceat(marked, starts), marked.sum() / samples.sum()
    if share in (0, 1):
        return float(sizes.max()) if share else 1
    return float(np.clip(((hits - share * sizes) ** 2).sum() / (sizes.sum() * share * (1 - share)), 1, sizes.max()))


def _effective_samples(sample: Sample, round_size: int) -> float:
    blocks = [max(round_size, _MIN_ROUND)]
    while blocks[-1] * _BLOCK_GROWTH * MIN_ROUNDS <= len(sample.samples):
        blocks.append(blocks[-1] * _BLOCK_GROWTH)
    marks = (sample.misses, sample.near_misses)
    worth = max(_clustering(marked, sample.samples, block) for marked in marks for block in blocks)
    return min(float(sample.samples.sum()) / worth, int(np.count_nonzero(sample.samples)))


def _drift_s(rows: Rows, rule: Rule, round_size: int, *, watched: bool) -> float:
    """How much higher the rule's percentile could be in a long run, for all that these rounds show."""
    if rule.metric == "itl":
        return 0  # its gaps are pooled only once a stage has ended, and each answer is worth one sample at most
    values_s = np.minimum(defined(rows[f"{rule.metric}_s"]), rule.limit_s)
    size = max(round_size, _MIN_ROUND)
    if (count := len(values_s) // size) < _LEAST_SPELLS:
        return 0
    means_s = values_s[: count * size].reshape(count, size).mean(axis=1)
    if (spread_s := float(means_s.std(ddof=1))) < 1e-9:
        return 0
    apart = (means_s - means_s.mean()) / spread_s
    memory = float(apart[1:] @ apart[:-1]) / (count - 1)
    memory = min(max(memory + (1 + 3 * memory) / count, 0), 1)  # a short series understates it
    spells, score = max(count * (1 - memory) / (1 + memory), _LEAST_SPELLS), float(ndtri(1 - rule.tolerance))
    confidence = 1 - (_WATCHED_DRIFT_RISK if watched else RISK)
    return (float(nctdtrit(spells - 1, score * math.sqrt(spells), confidence)) / math.sqrt(spells) - score) * spread_s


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


def least_requests(recorded: Recorded) -> int:
    """For a proof: ten rounds.

    In a mix, a round lasts as long as a request of the slowest class. Near saturation it lasts as long as one
    swell of the queue up to the batch limit.
    """
    stage, rows, swell, slowest = recorded.stage, recorded.rows, 0.0, 0.0
    if stage.kinds and recorded.window_s:
        counts, totals_s = (np.bincount(rows["kind"], weights, 1) for weights in (None, rows["ended_s"]))
        slowest = float((totals_s / np.maximum(counts, 1)).max()) * len(recorded.judged) / recorded.window_s
    if stage.beside and stage.rate:
        batch, closed_rate = stage.beside
        swell = (batch - recorded.round_size) / max(1 - stage.rate / closed_rate, 0.01)
    return MIN_ROUNDS * max(recorded.round_size, round(swell), round(slowest))


def observed_s(recorded: Recorded, rule: Rule) -> float | None:
    kind = recorded.kind_of(rule.scope)
    if rule.metric == "itl":
        return gaps.percentile_s(rule.percentile) if (gaps := recorded.gaps_of(kind)) else None
    rows = recorded.judged_of(kind)
    values_s = defined(rows[f"{rule.metric}_s"][rows["outcome"] == OK])
    return percentile(values_s, rule.percentile) if len(values_s) else None


def judge(recorded: Recorded, rule: Rule) -> RuleResult:
    rows, watched = recorded.judged_of(recorded.kind_of(rule.scope)), recorded.stage.purpose in WATCHED
    sample = sample_of(recorded, rows, rule)
    samples, misses = int(sample.samples.sum()), int(sample.misses.sum())
    round_size, seen_s = (
        math.ceil(recorded.round_size * len(rows) / max(len(recorded.judged), 1)),
        observed_s(recorded, rule),
    )
    verdict: Verdict = "unproven"
    effective, reason = 0.0, f"{misses:,} of {samples:,} missed"
    if samples:
        effective = _effective_samples(sample, round_size)
        verdict = decide(effective * misses / samples, effective, rule.tolerance, watched=watched)
    if not samples:
        undefined = (rows["outcome"] == OK).any()
        reason = f"{rule.metric} {UNDEFINED}" if undefined else "no request ended"
    elif verdict == "unproven":
        reason += f", worth {effective:,.0f} independent samples"
        reason += f"; a proof takes {samples_to_prove(rule, watched=watched):,} with no miss"
    elif verdict == "pass":
        drift_s = _drift_s(rows, rule, round_size, watched=watched)
        obstacles = (
            (recorded.stage.purpose not in STEADY, f"a {recorded.stage.purpose} stage is not a warm, steady load"),
            (sample.pending > 0, f"{sample.pending:,} had not ended"),
            (
                len(recorded.judged) < (least := least_requests(recorded)),
                f"a proof at this load takes {least:,} requests",
            ),
            ((seen_s or 0) + drift_s > rule.limit_s, f"latency drifts, and could be {drift_s * 1000:,.1f} ms higher"),
        )
        if obstacle := next((text for applies, text in obstacles if applies), None):
            verdict, reason = "unproven", f"{reason}, but {obstacle}"
    return RuleResult(
        rule=str(rule),
        verdict=verdict,
        holds=samples > 0 and misses <= rule.tolerance * samples + 1e-9,
        observed_ms=None if seen_s is None else seen_s * 1000,
        samples=samples,
        misses=misses,
        effective_samples=int(effective),
        reason=reason,
    )


def is_undefined(result: RuleResult) -> bool:
    return result.reason.endswith(UNDEFINED)


def overall(results: Sequence[RuleResult]) -> Verdict | None:
    worst_first: tuple[Verdict, ...] = ("fail", "unproven", "pass")
    return min((result.verdict for result in results), key=worst_first.index, default=None)
