"""What a set of stages says about the largest concurrency within the SLA."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum

from tokenplan.loadgen.results.verdict import MIN_ROUNDS, is_undefined
from tokenplan.scenarios.records.stages import STEADY, Stage, StageSummary
from tokenplan.scenarios.sla import Verdict, parse_rule

CLOSE_ENOUGH = 0.10


@dataclass(frozen=True)
class Trial:
    """One stage, judged by the present rules."""

    summary: StageSummary
    complete: bool  # it ended when those rules said so, not by the clock or under other terms
    level: int  # a batch, or a step of arrival rate; 0 for a stage that is neither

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


def trial_of(stage: Stage, summary: StageSummary) -> Trial:
    complete = stage.sla == tuple(rule.rule for rule in summary.rules) and not stage.cut_short
    is_batch = stage.purpose in (*STEADY, "counted") and not stage.thinks
    level = stage.concurrency if is_batch else None
    return Trial(summary, complete, level or 0)


def first_look(level: int) -> int:
    """Returns the fewest requests that say anything about a level."""
    return max(8, 2 * level)


class _Authority(IntEnum):
    """How much a trial's word counts, least first."""

    LOOK = 0
    FULL_STAGE = 1
    DECIDED = 2


def _weight(trial: Trial) -> tuple[_Authority, int]:
    """Ranks the trials of a level: by their authority, and then by their requests."""
    summary = trial.summary
    if trial.is_stray:
        return _Authority.LOOK, first_look(trial.level)  # any later look outweighs it
    if summary.verdict in ("pass", "fail"):
        return _Authority.DECIDED, 0  # the latest of these wins, since the sort is stable
    ended = summary.requests.ok + summary.requests.failed
    if trial.complete and summary.purpose == "confirm":
        return _Authority.FULL_STAGE, ended
    return _Authority.LOOK, ended


class Levels:
    """The weightiest trial of each level, and three levels that follow from those.

    `bound` is the lowest level that is too high, or None. Below it, `proven` is the highest that passed, and
    `observed` the highest that was within the SLA in its sample. These two are 0 where there is no such level.
    """

    def __init__(self, trials: Sequence[Trial]) -> None:
        self.by_level: dict[int, Trial] = {}
        for trial in sorted(trials, key=_weight):
            says_anything = _weight(trial) >= (_Authority.LOOK, first_look(trial.level))
            if trial.level and trial.summary.valid and says_anything:
                self.by_level[trial.level] = trial
        self.bound = min((level for level, trial in self.by_level.items() if trial.is_bound), default=None)
        below = [trial for level, trial in self.by_level.items() if self.bound is None or level < self.bound]
        self.proven = max((trial.level for trial in below if trial.summary.verdict == "pass"), default=0)
        # A long sample at the edge of the SLA outweighs a lucky short one above it.
        edges = [trial.level for trial in below if trial.is_edge and trial.level > self.proven]
        held = [trial.level for trial in below if trial.holds]
        self.observed = max(edges or held, default=0)


@dataclass(frozen=True)
class Limit:
    verdict: Verdict
    max_concurrency: int | None  # proven
    max_observed_concurrency: int | None
    limit_found: bool
    operating: StageSummary | None  # the stage to plan on
    reason: str


def shortfall(trial: Trial) -> str:
    """Names the rules that the trial missed, with their figures, or else the first that it did not prove."""
    rules = trial.summary.rules
    disproven = [rule for rule in rules if rule.verdict == "fail"]
    missed = disproven or [rule for rule in rules if not rule.holds]
    not_proven = [rule for rule in rules if rule.verdict != "pass"]
    texts = []
    for rule in missed or not_proven[:1]:
        observed = "" if rule.observed_ms is None else f"observed {rule.observed_ms:,.1f} ms; "
        is_counted = missed and rule.samples and not is_undefined(rule)
        why = f"{rule.misses:,} of {rule.samples:,} missed" if is_counted else rule.reason
        texts.append(f'"{rule.rule}" ({observed}{why})')
    text = " and ".join(texts)
    if failed := trial.summary.requests.failed:
        text += f", with {failed:,} failed requests"
    return text


def _when_no_level_held(levels: Levels) -> Limit:
    verdict: Verdict = "unproven"
    if not levels.by_level:
        reason = "no valid stage had enough requests to judge"
    else:
        lowest = levels.by_level[levels.bound or min(levels.by_level)]
        if lowest.summary.verdict == "fail" and lowest.level == 1:
            verdict = "fail"
            reason = f"even one request at a time fails {shortfall(lowest)}"
        else:
            reason = f"concurrency {lowest.level} does not show {shortfall(lowest)}"
    return Limit(
        verdict=verdict,
        max_concurrency=None,
        max_observed_concurrency=None,
        limit_found=verdict == "fail",
        operating=None,
        reason=reason,
    )


def conclude(trials: Sequence[Trial]) -> Limit:
    levels = Levels(trials)
    proven = levels.proven
    observed = levels.observed
    if not observed:
        return _when_no_level_held(levels)
    if levels.bound is None:
        above = f"no level tried misses it, so the limit is at least {observed}"
    else:
        above = f"{levels.bound} misses {shortfall(levels.by_level[levels.bound])}"

    verdict: Verdict
    if proven and observed - proven <= max(1, CLOSE_ENOUGH * observed):
        verdict = "pass"
        operating = levels.by_level[proven]
        reason = f"concurrency {proven} is proven within the SLA; {above}"
    else:
        verdict = "unproven"
        operating = levels.by_level[observed]
        reason = f"concurrency {observed} was within the SLA, but that does not prove {shortfall(operating)}; {above}"
    return Limit(
        verdict=verdict,
        max_concurrency=proven or None,
        max_observed_concurrency=observed,
        limit_found=levels.bound is not None,
        operating=operating.summary,
        reason=reason,
    )
