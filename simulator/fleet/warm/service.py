"""A service whose prefix caches and sessions are simulated.

One replica's limit says little here: the hits depend on how many replicas there are, and on the router. So no size is
ruled out unseen, and every load is tried on a warm fleet. Two things take the place of the limit. A fleet must keep up
with its busiest window's mean load, even where the SLA would forgive a queue. And where a real replica served only a
share of what its profile does under the same test, the fleet must meet the SLA under that load divided by that share.
"""

import math
from dataclasses import dataclass, replace
from functools import cache, lru_cache, partial

import msgspec

from tokenplan.scenarios.bisection import smallest
from tokenplan.scenarios.errors import InputError
from tokenplan.scenarios.profile import Engine
from tokenplan.scenarios.records.projections import CacheUse
from tokenplan.scenarios.sla import Rule
from tokenplan.scenarios.traces.sessions import Sessions
from tokenplan.simulator.fleet.pooling import holds
from tokenplan.simulator.fleet.sizing import REFUSED_REQUESTS, Service, Sizing, worst_of
from tokenplan.simulator.fleet.trial import PAD_S, WindowTrial
from tokenplan.simulator.fleet.warm.search import fewest_that_work
from tokenplan.simulator.fleet.warm.trial import Condensed, Span, WarmTrial, peak_span
from tokenplan.simulator.kernel.simulation import Simulated, joined
from tokenplan.simulator.replica.cache_use import CacheCounts
from tokenplan.simulator.replica.tally import Play
from tokenplan.simulator.runtime.operation import Operation
from tokenplan.simulator.runtime.policies import Fixed, Policy, Schedule
from tokenplan.simulator.traffic.curve import Curve
from tokenplan.simulator.traffic.warm_starts import SessionPace, opening_rate

_CALM_REQUESTS = 40_000  # in one replication
_MOST_REPLICAS = 128
_MOST_REQUESTS = 300_000  # in one replication, above which a part of the fleet is simulated
_LEAST_PART = 8  # replicas, if they have no more requests than the next
_LEAST_PART_REQUESTS = 1_000_000
_MOST_SPREAD = 16  # times a part's replicas, over which a router is taken to scatter a session
_OVERLOAD = 0.02  # beyond this share of its load, a fleet is seen not to keep up
_TIGHT_TIMES = 3  # the wait that shows an overload, below which a rule of the SLA shows it as well
_STEP = 1.025  # between the rates that are tried
_MOST_STEPS = 800
_ROUGH_SIZES = 25  # a rough size is found to one part in so many
_STEADY_SEEDS = 5 * 10**6


@lru_cache(maxsize=8)
def _pace(sessions: Sessions, engine: Engine) -> SessionPace:
    return SessionPace(sessions, engine)


@lru_cache(maxsize=8)
def _part_of(sessions: Sessions, share: float) -> Sessions:
    return sessions.part(share)


@dataclass(frozen=True)
class WarmService(Service):
    """Its `limit_rate` is a guess until the fleet is sized, and then the limit in a fleet of that size."""

    confirmed_share: float = 1  # of the load that the simulation allows, what a real replica was seen to take
    spread: float = 1  # of a part: the whole fleet over it, if the router scatters sessions

    # The need is in proportion to the demand only in a large fleet, and a cache can fill at any demand below that.
    proportional_above = 24
    other_demands = (0.55, 0.3, 0.1, 2.0, 4.0, 10.0, 30.0, 100.0)
    priced_requests = 1_000_000

    @property
    def sessions(self) -> Sessions:
        assert self.model.sessions is not None
        return self.model.sessions

    @property
    def pace(self) -> SessionPace:
        return _pace(self.sessions, self.model.profile.engine)

    @property
    def least_need(self) -> float:
        return 0

    @property
    def busiest_rate(self) -> float:
        return max(window.mean_rate for window in self.windows)

    def _with_groups(self, share: float) -> "WarmService":
        return replace(self, model=replace(self.model, sessions=_part_of(self.sessions, share)))

    def part(self, share: float) -> "WarmService":
        """Only a cache-aware router keeps a prefix group on some of the replicas. Any other sends it to all."""
        if share >= 1:
            return self
        if not self.fleet.keeps_sessions:
            return replace(self, spread=min(1 / share, _MOST_SPREAD))
        return self._with_groups(share) if self.fleet.router == "cache-aware" else self

    def operation(self, curve: Curve, policy: Policy, replication: int) -> Operation:
        before_s = self.pace.warm_up_s(opening_rate(curve), policy.first.serving)
        drawing = (before_s, self.demand.traffic.gap_cv, self.model.seed, replication)
        operation = super().operation(curve, policy, replication)
        operation.warm_up_s = before_s
        operation.spares_serve = True
        if self.spread > 1:
            operation.arrivals = partial(self.pace.scattered_starts, curve, self.spread, *drawing)
        else:
            operation.arrivals = partial(self.pace.starts, curve, *drawing)
        return operation

    def _condensed(self, window: Curve, eventful: Span) -> Condensed:
        return Condensed.of_window(window, eventful, _CALM_REQUESTS * self.effort)

    def _affordable(self, curve: Curve, replicas: int) -> int:
        """Returns how many of the replicas to simulate."""
        requests_each = (curve.requests + curve.mean_rate * (self.pace.settling_s + 2 * PAD_S)) / replicas
        if requests_each > REFUSED_REQUESTS:
            raise InputError(
                f"fleet.window: one replica would get over {REFUSED_REQUESTS:,} requests in a window and its warm-up, "
                "too many to simulate; shorten it"
            )
        least = min(_LEAST_PART, _LEAST_PART_REQUESTS / requests_each)
        return min(replicas, _MOST_REPLICAS, int(max(_MOST_REQUESTS * self.effort / requests_each, least, 1)))

    def _warm_trial(
        self, window: Curve, condensed: Condensed, share: float, policy: Policy, *, careful: bool
    ) -> WarmTrial:
        """Returns the trial of a `share` of the traffic, on the replicas that the policy gives."""
        part = self.part(share)

        def play(curve: Curve, replication: int) -> Play:
            return part.operation(curve, policy, replication).play

        window = window.times(share)
        condensed = replace(condensed, curve=condensed.curve.times(share))
        unjudged_s = self.pace.warm_up_s(window.mean_rate, policy.first.serving) + 2 * PAD_S
        played = condensed.curve.requests + unjudged_s * window.mean_rate
        pooled = self.pooled_requests * window.requests / played
        return WarmTrial(self.model, window, play, pooled, careful and not self.rough, condensed, window.mean_rate)

    def trial(self, window: Curve, replicas: int, *, careful: bool = True) -> WindowTrial:
        condensed = self._condensed(window, peak_span(window, self.pace.settling_s))
        simulated = self._affordable(condensed.curve, replicas)
        return self._warm_trial(window, condensed, simulated / replicas, Fixed(simulated), careful=careful)

    def _steady(self, rate: float) -> Curve:
        return Curve.flat(rate, max(_CALM_REQUESTS * self.effort / rate, 2 * self.pace.settling_s))

    def _keeping_up(self, steady: Curve) -> Rule:
        """Returns a rule that a queue breaks if it keeps growing. A session that waits sends less, which slows that."""
        waited_s = _OVERLOAD * (self.pace.settling_s + steady.duration_s / 2) / self.sessions.mean_turns
        return Rule("ttft", 50, self.pace.answer_s + waited_s)

    def _bears(self, rate: float, replicas: int, *, within_sla: bool) -> bool:
        """Returns whether so many replicas keep up with a steady rate."""
        rough = replace(self, rough=True)
        steady = rough._steady(rate)
        rules = list(self.model.rules) if within_sla else []
        judge = replace(rough, model=replace(self.model, rules=[*rules, rough._keeping_up(steady)]))
        return holds(judge.attainment(steady, replicas))

    def bears_mean_load(self, replicas: int) -> bool:
        if self.confirmed_share < 1:
            return self._bears(self.busiest_rate / self.confirmed_share, replicas, within_sla=True)
        longest_s = _TIGHT_TIMES * self._keeping_up(self.windows[0]).limit_s
        waits = [rule for rule in self.model.rules if rule.metric in ("ttft", "e2e") and rule.scope is None]
        if any(rule.limit_s <= longest_s for rule in waits):
            return True
        return self._bears(self.busiest_rate, replicas, within_sla=False)

    def size(self, guess: int | None = None) -> Sizing:
        @cache
        def trials_at(replicas: int) -> list[WindowTrial]:
            return [self.trial(window, replicas) for window in self.windows]

        def works(replicas: int) -> bool:
            return all(holds(trial.attainment) for trial in trials_at(replicas)) and self.bears_mean_load(replicas)

        guess = guess or self.floor
        stride = max(guess // _ROUGH_SIZES, 1) if self.rough else 1
        replicas, most = fewest_that_work(works, guess, stride)
        attainment = worst_of([trial.attainment for trial in trials_at(replicas or most)])
        return Sizing(replicas, min(self.floor, replicas or most), attainment)

    def steady_limit(self, replicas: int, least_rate: float) -> float:
        """Returns the most that each of so many replicas takes of a steady load, and no less than `least_rate`."""

        def misses(steps: int) -> bool:
            return not self._bears(replicas * least_rate * _STEP**steps, replicas, within_sla=True)

        guess = round(math.log(self.limit_rate / least_rate, _STEP)) if replicas == 1 else 4
        first_miss = smallest(misses, 1, _MOST_STEPS, guess) or _MOST_STEPS
        return least_rate * _STEP ** (first_miss - 1)

    def _steady_run(self, rate: float, replicas: int, number: int = 0) -> Simulated:
        return joined(self.operation(self._steady(rate), Fixed(replicas), _STEADY_SEEDS + number).play(math.inf))

    def mean_stay_s(self, rate_each: float, replicas: int) -> float:
        rough = replace(self, rough=True)
        simulated = rough._affordable(rough._steady(rate_each * replicas), replicas)
        run = rough.part(simulated / replicas)._steady_run(rate_each * simulated, simulated)
        return float((run.seconds("last_ns") - run.seconds("arrival_ns")).mean())

    def _steady_use(self, rate: float, replicas: int, of_replicas: int) -> CacheUse:
        """Conversations can evict each other by bad luck, so for them this is the middle one of three runs."""
        uses = []
        for number in range(3 if self.sessions.goes_on.any() else 1):
            counts = CacheCounts(self.pace.played)
            counts.add(self._steady_run(rate, replicas, number))
            uses.append(counts.use(self.model.profile, of_replicas))
        uses.sort(key=lambda use: use.hit_share or 0)
        return uses[len(uses) // 2]

    def cache_use(self, replicas: int) -> CacheUse:
        simulated = self._affordable(self._steady(self.busiest_rate), replicas)
        share = simulated / replicas
        rate = self.busiest_rate * share
        use = self.part(share)._steady_use(rate, simulated, replicas)
        if share == 1:
            return use
        # Whatever the router, a part of the working set is that of a part of the sessions and of the groups.
        tokens = self._with_groups(share)._steady_use(rate, simulated, replicas).working_set_tokens
        return msgspec.structs.replace(use, working_set_tokens=tokens and round(tokens / share))

    def bears_change(self, at_s: float, before: int, after: int, *, once_settled: bool = False) -> bool:
        settling_s = self.pace.settling_s
        skipped_s = settling_s if once_settled else 0
        window = self.demand.shape.part(at_s, skipped_s + self.windows[0].duration_s)
        if not window.requests:
            return True
        condensed = self._condensed(window, (0, min(2 * settling_s, window.duration_s)))
        simulated = self._affordable(condensed.curve, after)
        share = simulated / after
        sizes = [max(round(before * share), 1), simulated]
        if sizes[0] == sizes[1]:
            return True  # too few of the replicas change for a part to show it
        at_once = replace(self, fleet=self.fleet.model_copy(update={"cold_start_s": 0}))
        policy = Schedule([0, PAD_S], sizes, period_s=2 * (PAD_S + window.duration_s), cold_start_s=0)
        trial = at_once._warm_trial(window, condensed, share, policy, careful=False)
        return holds(replace(trial, opening_rate=float(window.rates[0]) * share, skipped_s=skipped_s).attainment)

    def bears_spares(self, replicas: int) -> bool:
        if self.fleet.keeps_sessions:
            return True
        return all(holds(self.attainment(window, replicas)) for window in self.windows)
