"""What open-loop stages say about the highest arrival rate within the SLA.

Users who wait for their answers can never pile up, and real arrivals can, so a batch limit is not a safe rate.
Rates are tried in steps of a twentieth of the throughput at the batch limit.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from tokenplan.loadgen.results.limit import Levels, shortfall
from tokenplan.loadgen.results.trial import Trial
from tokenplan.scenarios.records.stages import STEADY, Stage, StageSummary
from tokenplan.scenarios.sla import Verdict

STEPS = 20
_LEAST_REQUESTS = 100  # fewer have not let a queue form


def is_rate_trial(stage: Stage) -> bool:
    """Returns whether the stage had Poisson arrivals or burstier ones, with nothing holding them back."""
    return bool(stage.rate) and stage.purpose in STEADY and stage.gap_cv >= 1 and stage.max_in_flight is None


def rate_trials(trials: Sequence[Trial], closed_rate: float) -> list[Trial]:
    """Returns the trials, each with its step of arrival rate as its level."""

    def step_of(trial: Trial) -> int:
        return max(round((trial.summary.rate or 0) / closed_rate * STEPS), 1)

    return [replace(trial, level=step_of(trial)) for trial in trials]


@dataclass(frozen=True)
class RateLimit:
    verdict: Verdict
    rate: float | None  # to plan on; None if no rate that was tried is within the SLA
    stage: StageSummary | None
    reason: str


def _is_telling(trial: Trial) -> bool:
    return trial.summary.verdict != "unproven" or trial.summary.requests.sent >= _LEAST_REQUESTS


def conclude_rate(trials: Sequence[Trial], closed_rate: float) -> RateLimit | None:
    """Returns the rate to plan on, or None when no open-loop stage says anything."""
    telling = [trial for trial in trials if _is_telling(trial)]
    levels = Levels(rate_trials(telling, closed_rate))
    above = ""
    if levels.bound is not None:
        bound = levels.by_level[levels.bound]
        above = f"; {bound.summary.rate:.3g} misses {shortfall(bound)}"

    best_level = levels.proven or levels.observed
    if best_level:
        best = levels.by_level[best_level]
        rate = min(best.summary.rate or 0, closed_rate)
        if levels.proven:
            return RateLimit("pass", rate, best.summary, f"{rate:.3g} requests/s is proven open-loop{above}")
        reason = f"{rate:.3g} requests/s was within the SLA open-loop, but that does not prove {shortfall(best)}{above}"
        return RateLimit("unproven", rate, best.summary, reason)
    if levels.bound is None:
        return None
    reason = f"no arrival rate is known to be within the SLA{above}"
    if levels.bound == 1:
        return RateLimit("fail", None, None, reason)
    one_step_less = closed_rate * min(levels.bound - 1, STEPS) / STEPS
    return RateLimit("unproven", one_step_less, None, f"{reason}, so the plan assumes one step less")
