"""Judging a window of traffic on its expected share of misses, pooled over replications.

The replications are a sequential test. It ends at once on a clear miss. Otherwise it runs until it has a fair sample,
and with care it goes on for as long as a rule's share lies within two standard errors of its tolerance. Without
care, one very large replication is enough unless it is near a tolerance.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tokenplan.scenarios.records.projections import MissShare
from tokenplan.simulator.kernel.arrays import Floats, Integers
from tokenplan.simulator.replica.tally import Model, Play, Slots

POOLED_REQUESTS = 200_000
MOST_REPLICATIONS = 200
_CLOSE_CALL_TIMES = 4  # as many replications
_CLEAR_MISS = 3  # times the tolerance, over a tenth of the sample
# One replication as large as the sample of a close call decides outside these multiples of the tolerance.
# They are lopsided, since a wrong pass costs the SLA and a wrong miss only some replicas.
_LONE_PASS = 0.25
_LONE_MISS = 1.25


def holds(attainment: list[MissShare]) -> bool:
    return all(share.holds for share in attainment)


@dataclass(frozen=True)
class Replications:
    """Runs that differ only in their seed."""

    play: Callable[[int], Play]  # given the number of one
    window: Slots  # the part of each that is judged
    requests: float  # expected in the window that they stand for
    simulated_share: float = 1  # of those requests; the others are taken to miss nothing


def _is_decided(excess: Floats) -> bool:
    """Returns whether some rule clearly fails or all clearly hold, from their excess misses in each replication."""
    mean = excess.mean(axis=0)
    margin = 2 * excess.std(axis=0, ddof=1) / math.sqrt(len(excess))
    return bool((mean > margin).any() or (mean <= -margin).all())


def _is_decided_by_one(misses: Integers, allowed: Floats) -> bool:
    return bool((misses <= _LONE_PASS * allowed).all() or (misses > _LONE_MISS * allowed).any())


def pooled_attainment(
    model: Model, replications: Replications, *, careful: bool, pooled_requests: float = POOLED_REQUESTS
) -> list[MissShare]:
    least = int(np.clip(math.ceil(pooled_requests / max(replications.requests, 1)), 2, MOST_REPLICATIONS))
    most = least * _CLOSE_CALL_TIMES if careful else least
    allowed = model.tolerances * model.samples_a_request() * replications.requests  # misses in one replication
    simulated_requests = replications.requests * replications.simulated_share
    one_may_do = not careful and simulated_requests >= POOLED_REQUESTS * _CLOSE_CALL_TIMES
    misses = np.zeros((0, len(model.rules)), np.int64)  # by replication and rule
    samples = np.zeros(misses.shape)
    for done in range(1, most + 1):
        hopeless = _CLEAR_MISS * (allowed * max(done, least / 10) + 10) - misses.sum(axis=0)
        tally = model.tally(replications.play(done - 1), replications.window, hopeless)
        misses = np.vstack([misses, tally.misses.T])
        samples = np.vstack([samples, tally.samples.T / replications.simulated_share])
        excess = misses - model.tolerances * samples
        if (misses[-1] > hopeless).any() and (excess.sum(axis=0) > 0).any():
            break
        if one_may_do and _is_decided_by_one(misses[0], model.tolerances * samples[0]):
            break
        if done >= least and _is_decided(excess):
            break
    return model.shares(misses.sum(axis=0), samples.sum(axis=0).astype(np.int64))
