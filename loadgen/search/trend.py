"""The simplest model of a server: its measured latencies, carried a little way along a straight line.

It needs no fit, so it leads where a stage is quicker than a fit, or where the profile has been proven wrong. For each
rule the median latency is a line over the concurrency, and the tail is log-normal, as wide as it is around the
weightiest stage. Stages that do not lie near one line, as on either side of a batch limit, have no trend.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from tokenplan.loadgen.results.limit import Levels
from tokenplan.loadgen.results.prospect import Prospect, independent_samples_to_prove
from tokenplan.loadgen.results.recorded import OK, Floats, Recorded, defined, percentile
from tokenplan.loadgen.results.trial import Trial
from tokenplan.loadgen.results.verdict import MIN_ROUNDS, samples_to_prove
from tokenplan.scenarios.sla import Rule

_NEARBY = 4.5  # times below the highest level that held
_ALIKE = 1.35  # times the level of the weightiest stage, within which the tails are pooled
_OFF_THE_LINE = 0.25  # of a stage's median
_LEAST_SPREAD = 1e-3
_UNSEEN = 1.5  # of the spread, in one round
_LEAST_LATENCIES = 4
_LEAST_RISE = 0.02  # of the median, over the levels seen, below which the line says nothing of where it ends
_ROUNDS_IN_A_SPELL = 0.25  # of near misses, where no stage has been long enough to show
_NORMAL = NormalDist()

RecordsOf = Mapping[Trial, Recorded]


def latencies_of(recorded: Recorded, rule: Rule) -> Floats:
    rows = recorded.judged_of(recorded.kind_of(rule.scope))
    return defined(rows[f"{rule.metric}_s"][rows["outcome"] == OK])


def _spread(logs: Floats, rule: Rule, level: int) -> float:
    """Returns the deviation of these logarithms, as the highest percentile that they can speak for implies it."""
    rank = max(min(rule.percentile, 100 * (1 - 2 / len(logs))), 75)
    by_the_tail = (percentile(logs, rank) - percentile(logs, 50)) / _NORMAL.inv_cdf(rank / 100)
    seen = max(by_the_tail, float(logs.std()))
    if seen < _LEAST_SPREAD:
        return _LEAST_SPREAD
    # Where neighbours are alike, a few rounds show only a part of it.
    likeness = max(float(np.corrcoef(logs[1:], logs[:-1])[0, 1]), 0)
    return seen * (1 + likeness * _UNSEEN * level / len(logs))


@dataclass(frozen=True)
class _RuleTrend:
    rule: Rule
    median_line: Floats  # as np.polyfit gives it
    spread: float
    share: float  # of the requests that the rule judges

    def at(self, level: int, requests_per_s: float) -> Prospect:
        rule = self.rule
        median_s = max(float(np.polyval(self.median_line, level)), 1e-9)
        deviations = math.log(rule.limit_s / median_s) / self.spread
        miss_share = _NORMAL.cdf(-deviations)
        samples = independent_samples_to_prove(rule, miss_share)
        near_misses = samples_to_prove(rule, watched=True) * _NORMAL.cdf(-deviations / 2)
        if near_misses > 1:
            samples *= max(_ROUNDS_IN_A_SPELL * level * self.share, 1)
        return Prospect(miss_share, rule.tolerance, requests_per_s, max(samples / self.share, MIN_ROUNDS * level))


def _rule_trend(rule: Rule, trials: Sequence[Trial], anchor: Trial, records: RecordsOf) -> _RuleTrend | None:
    if rule.metric == "itl":
        return None  # its gaps are pooled, and far from log-normal
    samples = [latencies_of(records[trial], rule) for trial in trials]
    if min(map(len, samples)) < _LEAST_LATENCIES:
        return None
    levels = np.array([trial.level for trial in trials])
    medians_s = np.array([percentile(sample, 50) for sample in samples])
    rounds = np.array(list(map(len, samples))) / levels
    line = np.polyfit(levels, medians_s, 1, w=np.sqrt(rounds * levels) / medians_s)
    if np.abs(np.polyval(line, levels) / medians_s - 1).max() > _OFF_THE_LINE:
        return None
    alike = [
        np.log(np.maximum(sample, 1e-9) / np.polyval(line, trial.level))
        for trial, sample in zip(trials, samples, strict=True)
        if 1 / _ALIKE <= trial.level / anchor.level <= _ALIKE
    ]
    share = len(latencies_of(records[anchor], rule)) / len(records[anchor].judged)
    return _RuleTrend(rule, line, _spread(np.concatenate(alike), rule, anchor.level), share)


@dataclass(frozen=True)
class Trend:
    rules: list[_RuleTrend]
    levels: list[int]
    requests_per_s: list[float]  # at those

    @classmethod
    def of(cls, levels: Levels, rules: Sequence[Rule], records: RecordsOf) -> "Trend | None":
        highest = levels.bound or math.inf
        nearby = [
            trial
            for level, trial in sorted(levels.by_level.items())
            if levels.observed / _NEARBY <= level <= highest and trial.summary.requests_per_s
        ]
        least = 3 if levels.bound else 2  # any two lie on a line, even with a cliff between them
        if len(nearby) < least or not levels.observed or any(trial.summary.requests.failed for trial in nearby):
            return None
        anchor = max(nearby, key=lambda trial: trial.summary.requests.ok)
        by_rule = [_rule_trend(rule, nearby, anchor, records) for rule in rules]
        trends = [trend for trend in by_rule if trend]
        if len(trends) < len(rules):
            return None
        top = nearby[-1].level
        rises = [trend.median_line[0] * top / np.polyval(trend.median_line, top) for trend in trends]
        if max(rises) < _LEAST_RISE:
            return None
        rates = [trial.summary.requests_per_s or 0 for trial in nearby]
        return cls(trends, [trial.level for trial in nearby], rates)

    def at_concurrency(self, level: int) -> Prospect:
        requests_per_s = float(np.interp(level, [0, *self.levels], [0, *self.requests_per_s]))
        return Prospect.worst_of(trend.at(level, requests_per_s) for trend in self.rules)
