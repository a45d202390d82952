"""The fewest serving replicas that meet the SLA in the busiest windows.

A window passes on its expected share of misses, pooled over replications whose seeds are the same for every
fleet size. The mean load on a replica never exceeds the limit that was found for it.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np

from tokenplan.loadgen.results.recorded import percentile
from tokenplan.scenarios.errors import InputError
from tokenplan.scenarios.fleet import Fleet
from tokenplan.scenarios.profile import Profile
from tokenplan.scenarios.sla import Rule
from tokenplan.scenarios.trace import Lengths
from tokenplan.simulator.calibration import tail_name
from tokenplan.simulator.demand import Curve, Demand
from tokenplan.simulator.simulation import Simulated, closed_loop, open_loop

_POOLED_REQUESTS = 200_000
_MOST_REPLICATIONS = 200
# A larger fleet is simulated as a part of itself under the same load per replica. That pools less, so it errs safe.
_MOST_REPLICAS = 64
_MOST_REQUESTS = 1_000_000
_REFUSED_REQUESTS = 20_000_000
_LEVEL_TOKENS = 15_000_000
_CLEAR_MISS = 3  # times the tolerance, over a tenth of the sample
_SELDOM = 0.2  # of the tolerance; more would take too long to prove
_LEAST_GUESS = 5
_LEAD_IN_S = 120.0
_MOST_OVER_FLOOR = 1024


@dataclass(frozen=True)
class Attainment:
    """A rule in the simulated fleet's worst window."""

    rule: str
    miss_share: float | None  # None where the metric is undefined
    tolerance: float

    @property
    def holds(self) -> bool:
        return (self.miss_share or 0) <= self.tolerance


@dataclass(frozen=True)
class Model:
    """One replica under one workload and SLA."""

    profile: Profile
    lengths: Lengths
    rules: Sequence[Rule]
    seed: int
    kinds: tuple[str, ...] = ()  # the classes of a mix

    def judged_by(self, rule: Rule, run: Simulated) -> Simulated:
        return run.of_kind(None if rule.scope is None else self.kinds.index(rule.scope))

    def misses(self, run: Callable[[float], Simulated]) -> list[tuple[int, int]]:
        """Misses and samples for each rule, with its limit tightened by the tail that the kernel lacks."""
        gaps_s = self.profile.fit.tail_gap if self.profile.fit else {}
        rules = [replace(rule, limit_s=rule.limit_s - gaps_s.get(tail_name(rule), 0)) for rule in self.rules]
        stalls_s = {rule.limit_s for rule in rules if rule.metric == "itl"} or {math.inf}
        runs = {stall_s: run(stall_s) for stall_s in stalls_s}
        return [self.judged_by(r, runs[r.limit_s if r.metric == "itl" else min(stalls_s)]).misses(r) for r in rules]

    def attainment(self, counts: Sequence[Sequence[int]]) -> list[Attainment]:
        return [
            Attainment(str(rule), misses / samples if samples else None, rule.tolerance)
            for rule, (misses, samples) in zip(self.rules, counts, strict=True)
        ]


def _smallest(works: Callable[[int], bool], low: int, high: int) -> int | None:
    """The first number from `low` to `high` that works, given that all after it do."""
    failed, stride, trial = low - 1, max(low // 8, 1), low
    while not works(trial):
        if trial >= high:
            return None
        failed, trial, stride = trial, min(trial + stride, high), 2 * stride
    while trial - failed > 1:
        middle = (failed + trial) // 2
        failed, trial = (failed, middle) if works(middle) else (middle, trial)
    return trial


@dataclass(frozen=True)
class Level:
    """One simulated replica under a closed loop."""

    concurrency: int
    requests_per_s: float
    attainment: list[Attainment]
    observed_ms: list[float | None]  # each rule's percentile; None for ITL, which is only counted


def _level_requests(model: Model) -> int:
    """Enough that the seed barely moves a P99, unless long answers make that slow."""
    return int(np.clip(_LEVEL_TOKENS / model.lengths.output_tokens.mean(), 3000, 60_000))


def simulate_level(model: Model, concurrency: int) -> Level:
    """Many runs as short as a load test's stage: in one long run, users with equal lengths fall into lockstep."""
    engine, steady, rng = model.profile.engine, slice(3 * concurrency, -concurrency), np.random.default_rng(model.seed)
    size = max(400, 14 * concurrency)
    drawn = model.lengths.draw(math.ceil(_level_requests(model) / size) * size, rng)
    samples = [drawn[first : first + size] for first in range(0, len(drawn), size)]
    # As in a load test, users start evenly over the time of one request.
    round_s = closed_loop(engine, np.zeros(concurrency), samples[0])[steady].latencies_s("e2e").mean()
    starts_s = np.arange(concurrency) * round_s / concurrency

    @cache
    def pooled(stall_s: float) -> Simulated:
        runs = [closed_loop(engine, starts_s, lengths, stall_s=stall_s)[steady] for lengths in samples]
        return Simulated(np.concatenate([run.requests for run in runs]))

    run, counts = pooled(math.inf), model.misses(pooled)
    observed_s = [
        () if rule.metric == "itl" else model.judged_by(rule, run).latencies_s(rule.metric) for rule in model.rules
    ]
    return Level(
        concurrency,
        concurrency / float(run.latencies_s("e2e").mean()),  # Little's law
        model.attainment(counts),
        [
            percentile(np.asarray(values), rule.percentile) * 1000 if len(values) else None
            for rule, values in zip(model.rules, observed_s, strict=True)
        ],
    )


def simulate_limit(model: Model, top: int) -> tuple[Level | None, list[Level]]:
    """The largest concurrency within the SLA, and every level tried on the way."""
    tried: dict[int, Level] = {}

    def misses(concurrency: int) -> bool:
        tried[concurrency] = simulate_level(model, concurrency)
        return not all(rule.holds for rule in tried[concurrency].attainment)

    first_miss = _smallest(misses, 1, top)
    return tried.get(top if first_miss is None else first_miss - 1), [tried[level] for level in sorted(tried)]


def provable_rate_step(model: Model, step_rate: float, top: int) -> int:
    """A guess for the load test: the most steps of Poisson rate at which one replica seldom misses."""
    rng = np.random.default_rng(model.seed)
    lengths = model.lengths.draw(_level_requests(model) // 3, rng)
    points = np.cumsum(rng.exponential(size=len(lengths)))

    def misses_often(steps: int) -> bool:
        run = partial(open_loop, model.profile.engine, points / (steps * step_rate), lengths)
        attainment = model.attainment(model.misses(lambda stall_s: run(stall_s=stall_s)))
        return any((rule.miss_share or 0) > _SELDOM * rule.tolerance for rule in attainment)

    first = _smallest(misses_often, _LEAST_GUESS, top)
    return top if first is None else first - 1


@dataclass(frozen=True)
class Sizing:
    replicas: int | None  # None when no number of replicas meets the SLA
    floor: int  # what the busiest window's mean load alone needs
    attainment: list[Attainment]


def _window_attainment(model: Model, window: Curve, gap_cv: float, fleet: Fleet, replicas: int) -> list[Attainment]:
    per_replica = window.mean_rate * window.duration_s / replicas
    if per_replica > _REFUSED_REQUESTS:
        raise InputError(f"fleet.window: one replica would get over {_REFUSED_REQUESTS:,} requests in it; shorten it")
    simulated = min(replicas, _MOST_REPLICAS, max(int(_MOST_REQUESTS / per_replica), 1))
    curve, engine = window.padded(_LEAD_IN_S, _LEAD_IN_S), model.profile.engine

    def replicate(number: int) -> list[tuple[int, int]]:
        timing, sizes = np.random.default_rng([model.seed, number]).spawn(2)
        arrivals_s = curve.arrivals_s(simulated / replicas, gap_cv, timing)
        lengths = model.lengths.draw(len(arrivals_s), sizes)
        inside = slice(*np.searchsorted(arrivals_s, [_LEAD_IN_S, _LEAD_IN_S + window.duration_s]))
        run = partial(open_loop, engine, arrivals_s, lengths, replicas=simulated, routing=fleet.routing)
        return model.misses(lambda stall_s: run(stall_s=stall_s)[inside])

    replications = min(math.ceil(_POOLED_REQUESTS / (per_replica * simulated)), _MOST_REPLICATIONS)
    counts = np.zeros((len(model.rules), 2), np.int64)
    for number in range(max(replications, 2)):
        counts += replicate(number)
        attainment = model.attainment(counts.tolist())
        if number + 1 >= replications / 10 and any((r.miss_share or 0) > _CLEAR_MISS * r.tolerance for r in attainment):
            break
    return attainment


def size_fleet(model: Model, demand: Demand, fleet: Fleet, limit_rate: float) -> Sizing:
    """`limit_rate` is the most requests a second that one replica was found to serve within the SLA."""
    windows = demand.busiest_windows(fleet.window_s)
    floor = max(math.ceil(round(max(window.mean_rate for window in windows) / limit_rate, 9)), 1)
    tried: dict[int, list[Attainment]] = {}

    def works(replicas: int) -> bool:
        each = [_window_attainment(model, window, demand.traffic.gap_cv, fleet, replicas) for window in windows]
        tried[replicas] = [max(rule, key=lambda result: result.miss_share or 0) for rule in zip(*each, strict=True)]
        return all(rule.holds for rule in tried[replicas])

    replicas = _smallest(works, floor, floor * _MOST_OVER_FLOOR)
    return Sizing(replicas, floor, tried[replicas or max(tried)])
