"""What a set of stages says about the largest concurrency within the SLA."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum

from tokenplan.loadgen.results.blips import blips_among
from tokenplan.loadgen.results.trial import Trial, first_look
from tokenplan.loadgen.results.verdict import is_undefined
from tokenplan.scenarios.records.stages import StageSummary
from tokenplan.scenarios.sla import Verdict

CLOSE_ENOUGH = 0.10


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
    `trials` holds all but the `blips`, which count for nothing.
    """

    def __init__(self, trials: Sequence[Trial]) -> None:
        self.blips = blips_among(trials)
        self.trials = [trial for trial in trials if trial not in self.blips]
        self.by_level: dict[int, Trial] = {}
        for trial in sorted(self.trials, key=_weight):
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
        self.lowest_given_up = min(edges, default=self.bound)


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
