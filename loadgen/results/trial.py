"""One stage as a search sees it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tokenplan.loadgen.results.recorded import FAILED, Recorded, defined, percentile
from tokenplan.loadgen.results.summary import summarize
from tokenplan.loadgen.results.verdict import MIN_ROUNDS, is_undefined, sample_of
from tokenplan.scenarios.records.stages import STEADY, EvidenceKind, Stage, StageSummary
from tokenplan.scenarios.sla import Rule, parse_rule

_LONGEST_SPELL = 0.25  # of a stage's requests


class Misses(NamedTuple):
    """What a stage's misses of one rule were like."""

    typical_s: float  # their median latency. An error's is endless
    outside_spell_s: float  # the rule's percentile in the rest of the stage. Endless unless they came in one spell


@dataclass(frozen=True, eq=False)
class Trial:
    """One stage, judged by the present rules."""

    stage: Stage
    summary: StageSummary
    complete: bool  # it ended when those rules said so, not by the clock or under other terms
    level: int  # a batch, or a step of arrival rate; 0 for a stage that is neither
    misses: tuple[Misses, ...]  # of each rule

    @property
    def holds(self) -> bool:
        return all(rule.holds for rule in self.summary.rules)

    @property
    def ended_invalid(self) -> bool:
        """Whether it ran to its end and still says nothing of the server, as when the client was the limit."""
        return self.complete and not self.summary.valid

    @property
    def is_bound(self) -> bool:
        """Whether it shows that its level is too high."""
        return self.summary.verdict == "fail" or (self.complete and not self.holds)

    @property
    def missed_as_expected(self) -> bool:
        """Whether it was too slow where a model, from other stages, had said that it would be. That is no blip."""
        return self.stage.expected_to_miss and self.is_bound and not self.summary.requests.failed

    @property
    def is_glimpse(self) -> bool:
        """Whether it is too short to be the last word, since its few misses may be chance."""
        return self.summary.purpose == "narrow" and self.summary.verdict == "unproven"

    @property
    def is_stray(self) -> bool:
        """Whether it is a bound that one passing stall could have made.

        That is one that never disproved a rule, or did so by a minority of a short sample.
        """
        summary = self.summary
        if summary.purpose == "bracket" and summary.verdict == "unproven":
            return self.is_bound
        short = summary.purpose in ("bracket", "narrow") and summary.requests.sent < MIN_ROUNDS * max(self.level, 4)
        return short and summary.verdict == "fail" and all(2 * rule.misses <= rule.samples for rule in summary.rules)

    @property
    def is_edge(self) -> bool:
        """Whether it was sampled at length and is within the SLA, but too near the limit to be proven."""
        summary = self.summary
        return self.complete and self.holds and summary.purpose == "confirm" and summary.verdict == "unproven"

    @property
    def pressure(self) -> float:
        """The tightest rule's observed latency, as a share of its limit."""
        return max((rule.observed_ms or 0) / 1000 / parse_rule(rule.rule).limit_s for rule in self.summary.rules)

    @property
    def undefined(self) -> bool:
        """Whether a rule's metric is undefined for this server's answers."""
        return any(map(is_undefined, self.summary.rules))


def _typical_miss_s(recorded: Recorded, rule: Rule) -> float:
    """Returns 0 where nothing missed the rule."""
    kind = recorded.kind_of(rule.scope)
    rows = recorded.judged_of(kind)
    sample = sample_of(recorded, rows, rule)
    missed = rows[sample.misses > 0]
    if not len(missed):
        return 0
    failed = missed["outcome"] == FAILED
    if 2 * failed.sum() >= len(missed):
        return math.inf
    if rule.metric == "itl":
        gaps = recorded.gaps_of(kind)
        share = min(sample.misses[rows["outcome"] != FAILED].sum() / max(len(gaps), 1), 1)
        return gaps.percentile_s(100 - 50 * share) if gaps else math.inf
    latencies_s = np.fmin(missed[f"{rule.metric}_s"], missed["ended_s"])
    return float(np.median(np.where(failed, math.inf, latencies_s)))


def _outside_spell_s(recorded: Recorded, rule: Rule) -> float:
    if rule.metric == "itl":
        return math.inf  # its gaps are pooled, so they no longer have a time
    rows = recorded.judged_of(recorded.kind_of(rule.scope))
    missed = np.flatnonzero(sample_of(recorded, rows, rule).misses)
    if len(missed) < 2 or missed[-1] - missed[0] >= _LONGEST_SPELL * len(rows):
        return math.inf
    others_s = defined(np.delete(rows[f"{rule.metric}_s"], slice(missed[0], missed[-1] + 1)))
    return percentile(others_s, rule.percentile) if len(others_s) else math.inf


def trial_of(recorded: Recorded, rules: Sequence[Rule], evidence: EvidenceKind) -> Trial:
    stage = recorded.stage
    summary = summarize(recorded, rules, evidence)
    complete = stage.sla == tuple(rule.rule for rule in summary.rules) and not stage.cut_short
    is_batch = stage.purpose in (*STEADY, "counted") and not stage.thinks
    level = stage.concurrency if is_batch else None
    judged_rules = rules if summary.rules else ()
    misses = tuple(Misses(_typical_miss_s(recorded, rule), _outside_spell_s(recorded, rule)) for rule in judged_rules)
    return Trial(stage, summary, complete, level or 0, misses)


def first_look(level: int) -> int:
    """Returns the fewest requests that say anything about a level."""
    return max(8, 2 * level)
