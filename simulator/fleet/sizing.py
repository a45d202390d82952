"""The fewest serving replicas that meet the SLA in the busiest windows, and how sure that number is.

A window passes on its expected share of misses, pooled over replications whose seeds are the same for every
fleet size. The mean load on a replica never exceeds the limit that was found for it.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from statistics import NormalDist

import numpy as np

from tokenplan.scenarios.errors import InputError
from tokenplan.scenarios.records.projections import MissShare, Range
from tokenplan.scenarios.study.fleet import Fleet
from tokenplan.simulator.kernel.simulation import open_loop
from tokenplan.simulator.replica.bisection import smallest
from tokenplan.simulator.replica.tally import Model, Play, Slots
from tokenplan.simulator.runtime.operation import Operation, router_of
from tokenplan.simulator.runtime.policies import Fixed, Policy
from tokenplan.simulator.traffic.curve import Curve
from tokenplan.simulator.traffic.demand import Demand

_POOLED_REQUESTS = 200_000
_MOST_REPLICATIONS = 200
_CLOSE_CALL_TIMES = 4  # as many replications, for a share within two standard errors of its tolerance
_CLEAR_MISS = 3  # times the tolerance, over a tenth of the sample
# A larger fleet is simulated as a part of itself under the same load per replica. That pools less, so it errs safe.
_MOST_REPLICAS = 64
_MOST_REQUESTS = 1_000_000
_REFUSED_REQUESTS = 20_000_000
_LEAD_IN_S = 120.0
_MOST_OVER_FLOOR = 1024
_DRAWS = 9  # the least and the most of nine draws enclose 80% of all
_DRAW_REQUESTS = 2000
_DRAW_SEEDS = 10**6
_MOST_SPEED_ERROR = 0.5


def holds(attainment: list[MissShare]) -> bool:
    return all(share.holds for share in attainment)


def worst_of(each: list[list[MissShare]]) -> list[MissShare]:
    return [max(rule, key=lambda result: result.miss_share or 0) for rule in zip(*each, strict=True)]


def pooled_attainment(
    model: Model, play: Callable[[int], Play], window: Slots, requests: float, *, careful: bool, rough: bool = False
) -> list[MissShare]:
    """`play` gives each replication, with about so many `requests` in the window."""
    least = int(np.clip(math.ceil(_POOLED_REQUESTS / (4 if rough else 1) / max(requests, 1)), 2, _MOST_REPLICATIONS))
    tolerances = np.array([rule.tolerance for rule in model.rules])
    allowed = tolerances * model.samples_a_request() * requests
    misses, samples = np.zeros((2, 0, len(model.rules)), np.int64)
    for done in range(1, least * (_CLOSE_CALL_TIMES if careful else 1) + 1):
        hopeless = _CLEAR_MISS * (allowed * max(done, least / 10) + 10) - misses.sum(axis=0)
        tally = model.tally(play(done - 1), window, hopeless)
        misses, samples = np.vstack([misses, tally.misses.T]), np.vstack([samples, tally.samples.T])
        excess = misses - tolerances * samples
        if (misses[-1] > hopeless).any() and (excess.sum(axis=0) > 0).any():
            break
        if done >= least:
            margin = 2 * excess.std(axis=0, ddof=1) / math.sqrt(done)
            if (excess.mean(axis=0) > margin).any() or (excess.mean(axis=0) <= -margin).all():
                break
    return model.shares(misses.sum(axis=0), samples.sum(axis=0))


@dataclass(frozen=True)
class Sizing:
    replicas: int | None  # None when no number of replicas meets the SLA
    floor: int  # what the busiest window's mean load alone needs
    attainment: list[MissShare]


@dataclass(frozen=True)
class Service:
    """All that decides how many replicas are needed."""

    model: Model
    demand: Demand
    fleet: Fleet
    limit_rate: float  # the most requests a second that one replica was found to serve within the SLA
    rough: bool = False  # on a quarter of the requests

    @cached_property
    def windows(self) -> list[Curve]:
        return self.demand.busiest_windows(self.fleet.window_s)

    @property
    def mean_load(self) -> float:
        """Of the busiest window, in replicas at their limit."""
        return round(max(window.mean_rate for window in self.windows) / self.limit_rate, 9)

    @property
    def floor(self) -> int:
        return max(math.ceil(self.mean_load), 1)

    def operation(self, curve: Curve, policy: Policy, replication: int) -> Operation:
        model = self.model
        arrivals = partial(curve.arrivals, model.lengths, self.demand.traffic.gap_cv, model.seed, replication)
        return Operation(model, self.fleet, policy, arrivals, curve.duration_s, model.seed + replication)

    def mean_stay_s(self, rate_each: float, replicas: int) -> float:
        """Of a request, under a steady load."""
        model, replicas, count = self.model, min(replicas, 8), 20_000
        rng = np.random.default_rng(model.seed)
        arrivals_s, lengths = (
            np.cumsum(rng.exponential(1 / (rate_each * replicas), count)),
            model.lengths.draw(count, rng),
        )
        run = open_loop(model.profile.engine, arrivals_s, lengths, replicas=replicas, router=router_of(self.fleet))
        return float((run.seconds("last_ns") - run.seconds("arrival_ns"))[count // 4 :].mean())

    def simulated(self, window: Curve, replicas: int) -> int:
        """How many of the replicas to simulate."""
        if (each := window.requests / replicas) > _REFUSED_REQUESTS:
            raise InputError(f"fleet.window: one replica would get over {_REFUSED_REQUESTS:,} requests; shorten it")
        return min(replicas, _MOST_REPLICAS, max(int(_MOST_REQUESTS / (4 if self.rough else 1) / max(each, 1)), 1))

    def _replications(self, window: Curve, replicas: int) -> tuple[Callable[[int], Play], Slots, float]:
        simulated = self.simulated(window, replicas)
        part = window.times(simulated / replicas)
        curve = part.padded(_LEAD_IN_S, _LEAD_IN_S)
        return (
            lambda n: self.operation(curve, Fixed(simulated), n).play,
            Slots(_LEAD_IN_S, part.duration_s),
            part.requests,
        )

    def attainment(self, window: Curve, replicas: int, *, careful: bool = True) -> list[MissShare]:
        return pooled_attainment(
            self.model, *self._replications(window, replicas), careful=careful and not self.rough, rough=self.rough
        )

    def size(self, guess: int | None = None) -> Sizing:
        tried: dict[int, list[MissShare]] = {}

        def works(replicas: int) -> bool:
            tried[replicas] = worst_of([self.attainment(window, replicas) for window in self.windows])
            return holds(tried[replicas])

        replicas = smallest(works, self.floor, self.floor * _MOST_OVER_FLOOR, guess)
        return Sizing(replicas, self.floor, tried[replicas or max(tried)])

    def _works_once(self, draw: int, replicas: int) -> bool:
        """In one window of traffic, or in as many as it takes to hold enough requests for a percentile."""
        tolerances = np.array([rule.tolerance for rule in self.model.rules])
        for window in self.windows if replicas >= self.floor else ():
            play, slots, requests = self._replications(window, replicas)
            hopeless = 1.2 * tolerances * self.model.samples_a_request() * max(requests, _DRAW_REQUESTS) + 10
            count = min(math.ceil(_DRAW_REQUESTS / max(requests, 1)), _MOST_REPLICATIONS)
            tallies = (self.model.tally(play(_DRAW_SEEDS + draw + _DRAWS * n), slots, hopeless) for n in range(count))
            if (np.sum([tally.excess for tally in tallies], axis=0) > 0).any():
                return False
        return replicas >= self.floor

    def interval(self, replicas: int) -> Range:
        """Each draw has its own speed, as far off as the fit's error suggests, and its own traffic in the peak."""
        fit = self.model.profile.fit
        error = min((fit and fit.speed_error) or 0, _MOST_SPEED_ERROR)
        sigma = error * math.sqrt(math.pi / 2)  # the error is a mean of absolute values
        low, high = replicas, replicas
        for draw in sorted(range(1, _DRAWS + 1), key=lambda draw: -abs(2 * draw - _DRAWS - 1)):
            slower = math.exp(sigma * NormalDist().inv_cdf(draw / (_DRAWS + 1)))
            model = replace(self.model, profile=self.model.profile.slowed(slower))
            drawn = replace(self, model=model, limit_rate=self.limit_rate / slower)
            works = cache(partial(drawn._works_once, draw))
            if low > 1 and works(low - 1):
                low = smallest(works, 1, low - 1, low - 1) or 1
            elif high:
                # A draw may hold more requests than usual that miss on any fleet. That is no reason to buy more.
                needed = smallest(works, high, max(high, math.ceil(2 * replicas * slower) + 2), high)
                needed = needed or (drawn.size(high).replicas if slower > 1 else high)
                high = max(high, needed) if needed else 0
        return Range(low, high or None)
