"""What open-loop stages say about the highest arrival rate within the SLA.

Users who wait for their answers can never pile up, and real arrivals can, so a batch limit is not a safe rate.
Rates are tried in steps of a twentieth of the throughput at the batch limit.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from tokenplan.loadgen.results.limit import Levels, Trial, shortfall
from tokenplan.scenarios.records.stages import STEADY, Stage, StageSummary
from tokenplan.scenarios.sla import Verdict

STEPS = 20
_LEAST_REQUESTS = 100  # fewer have not let a queue form


def is_rate_trial(stage: Stage) -> bool:
    """Poisson arrivals or burstier ones, with nothing holding them back."""
    return bool(stage.rate) and stage.purpose in STEADY and stage.gap_cv >= 1 and stage.max_in_flight is None


def rate_trials(trials: Sequence[Trial], closed_rate: float) -> list[Trial]:
    return [replace(t, level=max(round((t.summary.rate or 0) / closed_rate * STEPS), 1)) for t in trials]


@dataclass(frozen=True)
class RateLimit:
    verdict: Verdict
    rate: float | None  # to plan on; None if no rate that was tried is within the SLA
    stage: StageSummary | None
    reason: str


def conclude_rate(trials: Sequence[Trial], closed_rate: float) -> RateLimit | None:
    """None when no open-loop stage says anything."""
    telling = [t for t in trials if t.summary.verdict != "unproven" or t.summary.requests.sent >= _LEAST_REQUESTS]
    levels = Levels(rate_trials(telling, closed_rate))
    bound = levels.by_level[levels.bound] if levels.bound else None
    above = f"; {bound.summary.rate:.3g} misses {shortfall(bound)}" if bound else ""
    if level := levels.proven or levels.observed:
        best = levels.by_level[level]
        rate = min(best.summary.rate or 0, closed_rate)
        if levels.proven:
            return RateLimit("pass", rate, best.summary, f"{rate:.3g} requests/s is proven open-loop{above}")
        reason = f"{rate:.3g} requests/s was within the SLA open-loop, but that does not prove {shortfall(best)}{above}"
        return RateLimit("unproven", rate, best.summary, reason)
    if bound is None or levels.bound is None:
        return None
    reason = f"no arrival rate is known to be within the SLA{above}"
    if levels.bound == 1:
        return RateLimit("fail", None, None, reason)
    return RateLimit(
        "unproven",
        closed_rate * min(levels.bound - 1, STEPS) / STEPS,
        None,
        f"{reason}, so the plan assumes one step less",
    )
