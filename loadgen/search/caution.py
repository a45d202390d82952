"""Keeping a search for the arrival rate from the very edge, where no profile leads it.

A queue near saturation can keep the SLA for a whole stage by luck. So a step is not tried if the proven ones, carried
up to it, come near a rule's limit.
"""

import math
from collections.abc import Sequence

import numpy as np

from tokenplan.loadgen.results.rate_limit import STEPS
from tokenplan.loadgen.results.recorded import Recorded, percentile
from tokenplan.loadgen.search.trend import latencies_of
from tokenplan.scenarios.sla import Rule

_TOO_NEAR = 0.7  # of a rule's limit; a stage that passed was short or lucky, and so shows too little of the tail
_BUSY_STEP = 15  # above which one step can double the wait, so that none is skipped


def _pressure_at(rate: float, lower: Recorded, closed_rate: float, rules: Sequence[Rule]) -> float:
    """Returns the tightest rule's percentile at a higher arrival rate than a stage's, as a share of its limit.

    What lies above the quickest requests is taken for waiting, which in a queue grows as 1 ÷ the idle share. A short
    stage shows too little of the tail, so that is taken to be at least an exponential's of the same mean.
    """
    growth = (closed_rate - (lower.stage.rate or 0)) / (closed_rate - rate)
    pressures = [0.0]
    for rule in rules:
        latencies_s = latencies_of(lower, rule) if rule.metric in ("ttft", "e2e") else np.zeros(0)
        if len(latencies_s):
            quick_s = percentile(latencies_s, 10)
            by_the_mean_s = (float(latencies_s.mean()) - quick_s) * -math.log(rule.tolerance)
            waiting_s = max(percentile(latencies_s, rule.percentile) - quick_s, by_the_mean_s)
            pressures.append((quick_s + growth * waiting_s) / rule.limit_s)
    return max(pressures)


def highest_safe_step(
    wanted: int, proven: int, proofs: Sequence[Recorded], closed_rate: float, rules: Sequence[Rule]
) -> int | None:
    """Returns a step above the proven one and at most the wanted one, or None if each is too near a limit."""
    for step in range(min(wanted, max(proven + 1, _BUSY_STEP)), proven, -1):
        if all(_pressure_at(closed_rate * step / STEPS, proof, closed_rate, rules) <= _TOO_NEAR for proof in proofs):
            return step
    return None
