"""One simulated replica under the loads of a load test."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial

import numpy as np

from tokenplan.loadgen.results.recorded import percentile
from tokenplan.scenarios.records.projections import MissShare
from tokenplan.simulator.kernel.simulation import Simulated, closed_loop, open_loop
from tokenplan.simulator.replica.bisection import smallest
from tokenplan.simulator.replica.tally import Model

_LEVEL_TOKENS = 15_000_000
_SELDOM = 0.2  # of the tolerance; more would take too long to prove
_LEAST_GUESS = 5


@dataclass(frozen=True)
class Level:
    """One simulated replica under a closed loop."""

    concurrency: int
    requests_per_s: float
    attainment: list[MissShare]
    observed_ms: list[float | None]  # each rule's percentile; None for ITL, which is only counted


def _attainment(model: Model, run: Callable[[float], Simulated]) -> list[MissShare]:
    tally = model.tally(lambda stall_s: [run(stall_s)])
    return model.shares(tally.misses[:, 0], tally.samples[:, 0])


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

    run = pooled(stall_s=math.inf)
    observed_s = [
        () if rule.metric == "itl" else model.judged_by(rule, run).latencies_s(rule.metric) for rule in model.rules
    ]
    return Level(
        concurrency,
        concurrency / float(run.latencies_s("e2e").mean()),  # Little's law
        _attainment(model, lambda stall_s: pooled(stall_s=stall_s)),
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

    first_miss = smallest(misses, 1, top)
    return tried.get(top if first_miss is None else first_miss - 1), [tried[level] for level in sorted(tried)]


def provable_rate_step(model: Model, step_rate: float, top: int) -> int:
    """A guess for the load test: the most steps of Poisson rate at which one replica seldom misses."""
    rng = np.random.default_rng(model.seed)
    lengths = model.lengths.draw(_level_requests(model) // 3, rng)
    points = np.cumsum(rng.exponential(size=len(lengths)))

    def misses_often(steps: int) -> bool:
        run = partial(open_loop, model.profile.engine, points / (steps * step_rate), lengths)
        attainment = _attainment(model, lambda stall_s: run(stall_s=stall_s))
        return any((rule.miss_share or 0) > _SELDOM * rule.tolerance for rule in attainment)

    first = smallest(misses_often, _LEAST_GUESS, top)
    return top if first is None else first - 1
