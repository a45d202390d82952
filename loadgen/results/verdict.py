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
import scipy  # which loads scipy.special on first use
from numpy.typing import NDArray

from tokenplan.loadgen.results.recorded import FAILED, OK, UNFINISHED, Floats, Recorded, Rows, defined, percentile
from tokenplan.loadgen.results.streams import doubt_about, too_quick_to_time
from tokenplan.scenarios.records.stages import STEADY, WATCHED, RuleResult
from tokenplan.scenarios.sla import Metric, Rule, Verdict

RISK = 0.05
UNDEFINED = "is undefined for answers that come in one piece"
UNSEEN = "cannot be told from these streams"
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
    """A rule's counts for each request.

    A request has one sample of most metrics, none where the metric is undefined, and many of ITL.
    """

    samples: NDArray[np.int64]
    misses: NDArray[np.int64]
    near_misses: NDArray[np.int64]
    pending: int  # unfinished, and not yet past the limit


def _least_latencies_s(rows: Rows, metric: Metric) -> Floats:
    """Returns what unfinished requests would have had, at best."""
    if metric == "tpot":
        return np.asarray((rows["ended_s"] - rows["ttft_s"]) / np.maximum(rows["asked_output"] - 1, 1))
    if metric == "ttft":
        return np.asarray(np.fmin(rows["ttft_s"], rows["ended_s"]))
    return np.asarray(rows["ended_s"])


def _near_s(values_s: Floats, rule: Rule, *, open_loop: bool) -> float:
    """Returns the latency above which a request is a near miss."""
    limit_s = rule.limit_s
    if not len(values_s):
        return limit_s
    halfway_s = (percentile(values_s, 50) + limit_s) / 2
    if open_loop and rule.metric != "tpot" and values_s.max() > halfway_s:
        # A queue stays about as long above any high mark, and the many visits to a lower one show how long.
        # TPOT holds no wait. It follows the size of the batch, which leaves a high mark sooner than a low one.
        return min(percentile(values_s, 90), limit_s)
    return min(max(percentile(values_s, 95), halfway_s), limit_s)


def sample_of(recorded: Recorded, rows: Rows, rule: Rule) -> Sample:
    """Counts these rows' samples and misses under the rule. A failed request misses with every sample it was due."""
    failed = rows["outcome"] == FAILED
    unfinished = rows["outcome"] == UNFINISHED
    if rule.metric == "itl":
        stalls = rows["stalls"][:, list(recorded.stall_limits_s).index(rule.limit_s)]
        samples = np.where(failed, np.maximum(rows["asked_output"] - 1, 1), rows["gaps"] + unfinished)
        # Events that all came in one read or burst were never seen apart, so they show no gap.
        seen_apart = np.maximum(rows["merged"], rows["in_bursts"]) < rows["gaps"]
        samples = samples * ((rows["outcome"] != OK) | seen_apart | (stalls[:, 0] > 0))
        misses = np.where(failed, samples, stalls[:, 0])
        near_misses = np.where(failed, samples, stalls[:, 1])
    else:
        values_s = np.where(unfinished, _least_latencies_s(rows, rule.metric), rows[f"{rule.metric}_s"])
        values_s[failed] = math.inf
        if rule.metric == "tpot":
            values_s = np.where(too_quick_to_time(rows, rule), rows["slowest_tpot_s"], values_s)
        samples = ~np.isnan(values_s)
        misses = values_s > rule.limit_s
        near_s = _near_s(defined(values_s), rule, open_loop=recorded.stage.concurrency is None)
        near_misses = values_s > near_s
    # An unfinished request counts once it has missed, or once the metric is past changing.
    pending = unfinished & (misses == 0)
    if rule.metric == "ttft":
        pending &= np.isnan(rows["ttft_s"])
    return Sample(
        samples=np.where(pending, 0, samples).astype(np.int64),
        misses=np.where(pending, 0, misses).astype(np.int64),
        near_misses=np.where(pending, 0, near_misses).astype(np.int64),
        pending=int(pending.sum()),
    )


def _clustering(marked: NDArray[np.int64], samples: NDArray[np.int64], block: int) -> float:
    """Returns how many samples are worth one independent sample, going by blocks of this many requests."""
    starts = np.arange(0, len(samples), block)
    sizes = np.add.reduceat(samples, starts)
    hits = np.add.reduceat(marked, starts)
    share = marked.sum() / samples.sum()
    if share == 0:
        return 1
    if share == 1:
        return float(sizes.max())
    variance = ((hits - share * sizes) ** 2).sum()
    variance_if_independent = sizes.sum() * share * (1 - share)
    return float(np.clip(variance / variance_if_independent, 1, sizes.max()))


def _effective_samples(sample: Sample, round_size: int) -> float:
    blocks = [max(round_size, _MIN_ROUND)]
    while blocks[-1] * _BLOCK_GROWTH * MIN_ROUNDS <= len(sample.samples):
        blocks.append(blocks[-1] * _BLOCK_GROWTH)
    marks = (sample.misses, sample.near_misses)
    shrinkage = max(_clustering(marked, sample.samples, block) for marked in marks for block in blocks)
    return min(float(sample.samples.sum()) / shrinkage, int(np.count_nonzero(sample.samples)))


def _independent_spells(means_s: Floats, spread_s: float) -> float:
    """Returns how many independent rounds these are worth, given how much each round remembers of the last."""
    count = len(means_s)
    scores = (means_s - means_s.mean()) / spread_s
    memory = float(scores[1:] @ scores[:-1]) / (count - 1)
    memory = min(max(memory + (1 + 3 * memory) / count, 0), 1)  # a short series understates it
    return max(count * (1 - memory) / (1 + memory), _LEAST_SPELLS)


def _drift_s(latencies_s: Floats, rule: Rule, round_size: int, *, watched: bool) -> float:
    """Returns how much higher the rule's percentile could be in a long run, for all that these rounds show."""
    values_s = np.minimum(latencies_s, rule.limit_s)
    size = max(round_size, _MIN_ROUND)
    rounds = len(values_s) // size
    if rounds < _LEAST_SPELLS:
        return 0
    means_s = values_s[: rounds * size].reshape(rounds, size).mean(axis=1)
    spread_s = float(means_s.std(ddof=1))
    if spread_s < 1e-9:
        return 0
    spells = _independent_spells(means_s, spread_s)
    score = float(scipy.special.ndtri(1 - rule.tolerance))
    confidence = 1 - (_WATCHED_DRIFT_RISK if watched else RISK)
    quantile = float(scipy.special.nctdtrit(spells - 1, score * math.sqrt(spells), confidence))
    tolerance_factor = quantile / math.sqrt(spells)
    return (tolerance_factor - score) * spread_s


def _ratio_is_decisive(misses: float, samples: float, tolerance: float, shares: list[tuple[float, float]]) -> bool:
    """Returns whether these shares of misses, each with its weight, are far likelier than the tolerance."""
    logs = [
        math.log(weight)
        + misses * math.log(share / tolerance)
        + (samples - misses) * math.log((1 - share) / (1 - tolerance))
        for share, weight in shares
    ]
    return bool(np.logaddexp.reduce(logs) >= -math.log(RISK))


def decide(misses: float, samples: float, tolerance: float, *, watched: bool) -> Verdict:
    """Returns the verdict on independent samples. `watched` is for a stage that is looked at again and again."""
    if watched:
        below = [(tolerance * part, weight) for part, weight in _BELOW]
        above = [(tolerance + (1 - tolerance) * part, weight) for part, weight in _ABOVE]
        passes = _ratio_is_decisive(misses, samples, tolerance, below)
        fails = _ratio_is_decisive(misses, samples, tolerance, above)
    else:
        passes = (
            misses < samples and float(scipy.special.betaincinv(misses + 1, samples - misses, 1 - RISK)) <= tolerance
        )
        fails = misses > 0 and float(scipy.special.betaincinv(misses, samples - misses + 1, RISK)) > tolerance
    if passes:
        return "pass"
    return "fail" if fails else "unproven"


@functools.cache
def samples_to_prove(rule: Rule, *, watched: bool) -> int:
    """Returns how many independent requests prove the rule if none misses."""
    count = math.floor(math.log(RISK) / math.log(1 - rule.tolerance))
    while decide(0, count, rule.tolerance, watched=watched) != "pass":
        count += max(1, count // 1000)
    return count


def requests_in_a_swell(rate: float, in_flight: int, batch: int, closed_rate: float) -> int:
    """Returns how many requests arrive while a queue swells up to the batch limit, which serves `closed_rate`."""
    idle_share = max(1 - rate / closed_rate, 0.01)
    return round((batch - in_flight) / idle_share)


def least_requests(recorded: Recorded) -> int:
    """Returns the fewest requests for a proof, which is ten rounds.

    In a mix, a round lasts as long as a request of the slowest class. Near saturation it lasts as long as one
    swell of the queue up to the batch limit.
    """
    stage = recorded.stage
    rows = recorded.rows
    round_sizes = [recorded.round_size]
    if stage.kinds and recorded.window_s:
        counts = np.bincount(rows["kind"], minlength=1)
        totals_s = np.bincount(rows["kind"], weights=rows["ended_s"], minlength=1)
        slowest_s = float((totals_s / np.maximum(counts, 1)).max())
        round_sizes.append(round(slowest_s * len(recorded.judged) / recorded.window_s))
    if stage.beside and stage.rate:
        round_sizes.append(requests_in_a_swell(stage.rate, recorded.round_size, *stage.beside))
    return MIN_ROUNDS * max(round_sizes)


def observed_s(recorded: Recorded, rule: Rule) -> float | None:
    """Returns the rule's percentile among the successful requests."""
    kind = recorded.kind_of(rule.scope)
    if rule.metric == "itl":
        gaps = recorded.gaps_of(kind)
        return gaps.percentile_s(rule.percentile) if gaps else None
    rows = recorded.judged_of(kind)
    values_s = defined(rows[f"{rule.metric}_s"][rows["outcome"] == OK])
    return percentile(values_s, rule.percentile) if len(values_s) else None


def _obstacle(recorded: Recorded, rule: Rule, sample: Sample, seen_s: float | None, drift_s: float) -> str | None:
    """Returns why a count of misses that passes is still no proof, if it is not."""
    if recorded.stage.purpose not in STEADY:
        return f"a {recorded.stage.purpose} stage is not a warm, steady load"
    if sample.pending > 0:
        return f"{sample.pending:,} had not ended"
    least = least_requests(recorded)
    if len(recorded.judged) < least:
        return f"a proof at this load takes {least:,} requests"
    if (seen_s or 0) + drift_s > rule.limit_s:
        return f"latency drifts, and could be {drift_s * 1000:,.1f} ms higher"
    return None


def judge(recorded: Recorded, rule: Rule) -> RuleResult:
    rows = recorded.judged_of(recorded.kind_of(rule.scope))
    watched = recorded.stage.purpose in WATCHED
    sample = sample_of(recorded, rows, rule)
    samples = int(sample.samples.sum())
    misses = int(sample.misses.sum())
    seen_s = observed_s(recorded, rule)

    verdict: Verdict = "unproven"
    effective = 0.0
    if not samples:
        any_succeeded = (rows["outcome"] == OK).any()
        reason = f"{rule.metric} {UNDEFINED}" if any_succeeded else "no request ended"
    else:
        # A rule for one class sees only that class's part of each round.
        round_size = math.ceil(recorded.round_size * len(rows) / max(len(recorded.judged), 1))
        effective = _effective_samples(sample, round_size)
        verdict = decide(effective * misses / samples, effective, rule.tolerance, watched=watched)
        reason = f"{misses:,} of {samples:,} missed"
        if verdict == "unproven":
            reason += f", worth {effective:,.0f} independent samples"
            reason += f"; a proof takes {samples_to_prove(rule, watched=watched):,} with no miss"
        elif verdict == "pass":
            drift_s = 0.0
            if rule.metric != "itl":  # whose gaps are pooled only once a stage has ended
                drift_s = _drift_s(defined(rows[f"{rule.metric}_s"]), rule, round_size, watched=watched)
            if obstacle := _obstacle(recorded, rule, sample, seen_s, drift_s):
                verdict = "unproven"
                reason += f", but {obstacle}"
    holds = samples > 0 and misses <= rule.tolerance * samples + 1e-9
    if holds and (doubt := doubt_about(rows, rule, misses)):
        verdict = "unproven"
        holds = False
        reason = f"{rule.metric} {UNSEEN}: {doubt}"
    return RuleResult(
        rule=str(rule),
        verdict=verdict,
        holds=holds,
        observed_ms=None if seen_s is None else seen_s * 1000,
        samples=samples,
        misses=misses,
        effective_samples=int(effective),
        reason=reason,
    )


def would_pass(latencies_s: Floats, rule: Rule, round_size: int, *, open_loop: bool) -> bool:
    """Returns whether a search would take these latencies, in the order of their requests, for a proof."""
    if len(latencies_s) < MIN_ROUNDS * round_size:
        return False
    missed = latencies_s > rule.limit_s
    nearly_missed = latencies_s > _near_s(latencies_s, rule, open_loop=open_loop)
    sample = Sample(np.ones(len(missed), np.int64), missed.astype(np.int64), nearly_missed.astype(np.int64), 0)
    effective = _effective_samples(sample, round_size)
    if decide(effective * missed.mean(), effective, rule.tolerance, watched=True) != "pass":
        return False
    drift_s = _drift_s(latencies_s, rule, round_size, watched=True)
    return percentile(latencies_s, rule.percentile) + drift_s <= rule.limit_s


def is_undefined(result: RuleResult) -> bool:
    """Returns whether the streams do not show the rule's metric, so that no number of them could prove it."""
    return result.reason.endswith(UNDEFINED) or UNSEEN in result.reason


def overall(results: Sequence[RuleResult]) -> Verdict | None:
    worst_first: tuple[Verdict, ...] = ("fail", "unproven", "pass")
    return min((result.verdict for result in results), key=worst_first.index, default=None)
