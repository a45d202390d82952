"""A load test of one replica, rehearsed in simulation: what would miss, and how long a proof would take."""

import math
from collections.abc import Callable
from functools import cache

import numpy as np

from tokenplan.loadgen.results.prospect import Prospect, independent_samples_to_prove, rehearsed_samples_to_prove
from tokenplan.loadgen.results.verdict import MIN_ROUNDS, requests_in_a_swell
from tokenplan.scenarios.sla import Rule
from tokenplan.simulator.kernel.simulation import Simulated, open_loop
from tokenplan.simulator.replica.levels import level_requests, steady_run
from tokenplan.simulator.replica.tally import Model

_MOST_REQUESTS = 20_000


def _of_rule(
    model: Model, rule: Rule, play: Callable[[float], Simulated], rate: float, in_flight: int, *, open_loop: bool
) -> Prospect:
    run = play(rule.limit_s if rule.metric == "itl" else math.inf)
    judged = model.judged_by(rule, run)
    misses, samples = judged.misses(rule)
    if not samples:
        return Prospect(0, rule.tolerance, rate, math.inf)
    share = len(judged) / len(run)
    if rule.metric == "itl":
        needed = independent_samples_to_prove(rule, misses / samples)
    else:
        round_size = math.ceil(in_flight * share)
        needed = rehearsed_samples_to_prove(judged.latencies_s(rule.metric), rule, round_size, open_loop=open_loop)
    return Prospect(misses / samples, rule.tolerance, rate, max(needed / share, MIN_ROUNDS * in_flight))


def rehearse_concurrency(model: Model, concurrency: int) -> Prospect:
    play = cache(steady_run(model, concurrency, _MOST_REQUESTS))
    rate = concurrency / float(play(math.inf).latencies_s("e2e").mean())  # Little's law
    rules = model.tightened_rules()
    return Prospect.worst_of(_of_rule(model, rule, play, rate, concurrency, open_loop=False) for rule in rules)


def rehearse_rate(model: Model, rate: float, beside: tuple[int, float] | None = None) -> Prospect:
    """`beside` is the batch that was proven, and the throughput there. Cache hits are assumed from the lengths."""
    rng = np.random.default_rng(model.seed)
    lengths = model.lengths.draw(min(level_requests(model), _MOST_REQUESTS), rng)
    arrivals_s = np.cumsum(rng.exponential(1 / rate, len(lengths)))

    @cache
    def play(stall_s: float) -> Simulated:
        return open_loop(model.profile.engine, arrivals_s, lengths, stall_s=stall_s)

    in_flight = max(round(rate * float(play(math.inf).latencies_s("e2e").mean())), 1)
    rules = model.tightened_rules()
    found = Prospect.worst_of(_of_rule(model, rule, play, rate, in_flight, open_loop=True) for rule in rules)
    least = MIN_ROUNDS * requests_in_a_swell(rate, in_flight, *beside) if beside else 0
    return Prospect(found.miss_share, found.tolerance, rate, max(found.proof_requests, least))
