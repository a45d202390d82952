"""What a set of stages says about the largest concurrency within the SLA."""

from collections.abc import Sequence
from dataclasses import dataclass

from tokenplan.loadgen.results.verdict import MIN_ROUNDS, is_undefined
from tokenplan.scenarios.records.stages import STEADY, Stage, StageSummary
from tokenplan.scenarios.sla import Verdict, parse_rule

CLOSE_ENOUGH = 0.10


@dataclass(frozen=True)
class Trial:
    """One stage, judged by today's rules."""

    summary: StageSummary
    complete: bool  # it ended when those rules said so, not by the clock or under other terms
    level: int  # a batch, or a step of arrival rate; 0 for a stage that is neither

    @property
    def holds(self) -> bool:
        return all(rule.holds for rule in self.summary.rules)

    @property
    def is_bound(self) -> bool:
        return self.summary.verdict == "fail" or (self.complete and not self.holds)

    @property
    def is_glimpse(self) -> bool:
        """Too short to be the last word: its few misses may be chance."""
        return self.summary.purpose == "narrow" and self.summary.verdict == "unproven"

    @property
    def is_stray(self) -> bool:
        """A bound that one passing stall could have made: never disproven, or on a minority of a short sample."""
        summary = self.summary
        if (summary.purpose, summary.verdict) == ("bracket", "unproven"):
            return self.is_bound
        short = summary.purpose in ("bracket", "narrow") and summary.requests.sent < MIN_ROUNDS * max(self.level, 4)
        return short and summary.verdict == "fail" and all(2 * rule.misses <= rule.samples for rule in summary.rules)

    @property
    def is_edge(self) -> bool:
        """Sampled at length, and within the SLA, but too near it to be proven."""
        return self.complete and self.holds and (self.summary.purpose, self.summary.verdict) == ("confirm", "unproven")

    @property
    def pressure(self) -> float:
        """The tightest rule's observed latency, as a share of its limit."""
        return max((rule.observed_ms or 0) / 1000 / parse_rule(rule.rule).limit_s for rule in self.summary.rules)

    @property
    def undefined(self) -> bool:
        return any(map(is_undefined, self.summary.rules))


def trial_of(stage: Stage, summary: StageSummary) -> Trial:
    complete = stage.sla == tuple(rule.rule for rule in summary.rules) and not stage.cut_short
    is_batch = stage.purpose in (*STEADY, "counted") and not stage.thinks
    return Trial(summary, complete, (stage.concurrency or 0) if is_batch else 0)


def first_look(level: int) -> int:
    """The fewest requests that say anything about a level."""
    return max(8, 2 * level)


class Levels:
    """The weightiest trial of each level."""

    def __init__(self, trials: Sequence[Trial]) -> None:
        self.by_level: dict[int, Trial] = {}
        for trial in sorted(trials, key=self._weight):
            if trial.level and trial.summary.valid and self._weight(trial) >= (0, first_look(trial.level)):
                self.by_level[trial.level] = trial
        self.bound = min((level for level, trial in self.by_level.items() if trial.is_bound), default=None)
        below = [trial for level, trial in self.by_level.items() if self.bound is None or level < self.bound]
        self.proven = max((trial.level for trial in below if trial.summary.verdict == "pass"), default=0)
        # A long sample at the edge of the SLA outweighs a lucky short one above it.
        edges = [trial.level for trial in below if trial.is_edge and trial.level > self.proven]
        self.observed = max(edges or [trial.level for trial in below if trial.holds], default=0)

    @staticmethod
    def _weight(trial: Trial) -> tuple[int, int]:
        summary = trial.summary
        if trial.is_stray:
            return 0, first_look(trial.level)  # any later look outweighs it
        if summary.verdict in ("pass", "fail"):
            return 2, 0  # the latest of these wins, since the sort is stable
        return trial.complete and summary.purpose == "confirm", summary.requests.ok + summary.requests.failed


@dataclass(frozen=True)
class Limit:
    verdict: Verdict
    max_concurrency: int | None  # proven
    max_observed_concurrency: int | None
    limit_found: bool
    operating: StageSummary | None  # the stage to plan on
    reason: str


def shortfall(trial: Trial) -> str:
    rules = trial.summary.rules
    missed = [rule for rule in rules if rule.verdict == "fail"] or [rule for rule in rules if not rule.holds]
    texts = []
    for rule in missed or [rule for rule in rules if rule.verdict != "pass"][:1]:
        observed = "" if rule.observed_ms is None else f"observed {rule.observed_ms:,.1f} ms; "
        why = f"{rule.misses:,} of {rule.samples:,} missed" if missed and rule.samples else rule.reason
        texts.append(f'"{rule.rule}" ({observed}{why})')
    failed = trial.summary.requests.failed
    return " and ".join(texts) + (f", with {failed:,} failed requests" if failed else "")


def conclude(trials: Sequence[Trial]) -> Limit:
    levels = Levels(trials)
    proven, observed, bound = levels.proven, levels.observed, levels.bound
    if not observed:
        if not levels.by_level:
            return Limit("unproven", None, None, False, None, "no valid stage had enough requests to judge")
        lowest = levels.by_level[bound or min(levels.by_level)]
        if lowest.summary.verdict == "fail" and lowest.level == 1:
            return Limit("fail", None, None, True, None, f"even one request at a time fails {shortfall(lowest)}")
        return Limit(
            "unproven", None, None, False, None, f"concurrency {lowest.level} does not show {shortfall(lowest)}"
        )
    if bound is None:
        above = f"no level tried misses it, so the limit is at least {observed}"
    else:
        above = f"{bound} misses {shortfall(levels.by_level[bound])}"
    if proven and observed - proven <= max(1, CLOSE_ENOUGH * observed):
        reason = f"concurrency {proven} is proven within the SLA; {above}"
        return Limit("pass", proven, observed, bound is not None, levels.by_level[proven].summary, reason)
    best = levels.by_level[observed]
    reason = f"concurrency {observed} was within the SLA, but that does not prove {shortfall(best)}; {above}"
    return Limit("unproven", proven or None, observed, bound is not None, best.summary, reason)
