"""What a load test would find at a load that has not been tried, and how long a proof would take."""

import functools
import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from tokenplan.loadgen.results.recorded import Floats
from tokenplan.loadgen.results.verdict import MIN_ROUNDS, decide, samples_to_prove, would_pass
from tokenplan.scenarios.records.stages import StageSummary
from tokenplan.scenarios.sla import Rule, parse_rule

_PLAIN_MISS = 0.2  # of the requests that should have kept the rule; a short look then seldom holds by luck
_MOST_PROOFS = 40  # times the requests of a clean proof, beyond which one counts as out of reach
_GROWTH = 1.15  # between the sizes of a sample that are tried
_REHEARSALS = 30


@dataclass(frozen=True)
class Prospect:
    """One load, predicted. The misses are those of the rule that is nearest to being broken."""

    miss_share: float
    tolerance: float
    requests_per_s: float
    proof_requests: float  # endless where no proof is in reach

    @classmethod
    def worst_of(cls, by_rule: Iterable["Prospect"]) -> "Prospect":
        prospects = list(by_rule)
        worst = max(prospects, key=lambda prospect: prospect.allowance_used)
        requests = max(prospect.proof_requests for prospect in prospects)
        return cls(worst.miss_share, worst.tolerance, worst.requests_per_s, requests)

    @property
    def allowance_used(self) -> float:
        """The misses, as a multiple of those that the rule allows."""
        return self.miss_share / self.tolerance

    @property
    def holds(self) -> bool:
        return self.miss_share <= self.tolerance

    @property
    def plainly_misses(self) -> bool:
        return self.miss_share >= self.tolerance + _PLAIN_MISS * (1 - self.tolerance)

    @property
    def proof_s(self) -> float:
        return self.proof_requests / self.requests_per_s


@functools.cache
def _sizes(rule: Rule) -> list[int]:
    clean = samples_to_prove(rule, watched=True)
    return [math.ceil(clean * _GROWTH**step) for step in range(math.ceil(math.log(_MOST_PROOFS, _GROWTH)))]


def independent_samples_to_prove(rule: Rule, miss_share: float) -> float:
    """Returns how many it takes if this share of them misses."""
    passing = (size for size in _sizes(rule) if decide(miss_share * size, size, rule.tolerance, watched=True) == "pass")
    return next(passing, math.inf)


def rehearsed_samples_to_prove(latencies_s: Floats, rule: Rule, round_size: int, *, open_loop: bool) -> float:
    """Runs the search's own test from several places in a long simulation. Five tries in six took at most this."""
    if (latencies_s > rule.limit_s).mean() > rule.tolerance:
        return math.inf
    least = MIN_ROUNDS * round_size
    sizes = sorted({max(size, least) for size in _sizes(rule)})
    unproven = np.linspace(0, len(latencies_s), _REHEARSALS, endpoint=False).astype(int).tolist()
    twice = np.tile(latencies_s, 2)
    for size in sizes:
        if size > len(latencies_s):
            break
        unproven = [
            at for at in unproven if not would_pass(twice[at : at + size], rule, round_size, open_loop=open_loop)
        ]
        if 6 * len(unproven) <= _REHEARSALS:
            return size
    return math.inf


def time_to_prove_s(summary: StageSummary) -> float | None:
    """Returns how long a stage at the same load would take to pass, if it went as this one did."""
    if not (summary.requests_per_s and summary.requests.ok):
        return None
    requests = float(MIN_ROUNDS * (summary.concurrency or 1))
    for result in summary.rules:
        if not result.effective_samples:
            return None
        independent = independent_samples_to_prove(parse_rule(result.rule), result.misses / result.samples)
        requests = max(requests, independent * summary.requests.sent / result.effective_samples)
    if math.isinf(requests) or requests <= summary.requests.sent:
        return None  # it is too near the limit, or something other than its length is in the way
    return requests / summary.requests_per_s
