"""Leading a search by a profile, which is fitted again as the stages come."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial

from tokenplan.inputs.case import Case, Requirements
from tokenplan.loadgen.results.folder import Facts
from tokenplan.loadgen.results.prospect import Prospect
from tokenplan.loadgen.results.recorded import Recorded
from tokenplan.loadgen.search.guide import Guide
from tokenplan.loadgen.search.history import History, without_blips
from tokenplan.measure.stakes import Stakes
from tokenplan.scenarios.profile import Profile
from tokenplan.scenarios.records.stages import GRID
from tokenplan.scenarios.traces.trace import Lengths
from tokenplan.simulator.fit.fitting import fit_profile
from tokenplan.simulator.fit.stages import known_from, origin_of, replays_of
from tokenplan.simulator.fit.structure import Known
from tokenplan.simulator.fit.tail import with_tail_gap
from tokenplan.simulator.replica.rehearsal import rehearse_concurrency, rehearse_rate
from tokenplan.simulator.replica.tally import Model


def fitted(history: History, stages: Sequence[Recorded], facts: Facts, *, checked: bool = False) -> Profile | None:
    """Returns a profile of all the replicas under test together."""
    stages = without_blips(stages)
    replays = replays_of(stages)
    if not replays:
        return None
    profile = fit_profile(replays, [], known_from(stages, facts, Known()), origin_of(facts), checked=checked)
    return with_tail_gap(profile, history.operating, history.rules) if history.operating else profile


def under_test(requirements: Requirements, profile: Profile, counted_lengths: Lengths | None) -> Model:
    """Unlike a plan, a search may suppose a larger batch than any that was seen, since it goes on to try it."""
    return replace(requirements.on_one_replica.model_of(profile, counted_lengths), profile=profile)


@dataclass(frozen=True)
class _Knowledge:
    """One profile, with what has been simulated of it."""

    model: Model
    stakes: Stakes | None
    beside: tuple[int, float] | None

    @cached_property
    def at_concurrency(self) -> Callable[[int], Prospect]:
        return cache(partial(rehearse_concurrency, self.model))

    @cached_property
    def at_rate(self) -> Callable[[float], Prospect]:
        return cache(partial(rehearse_rate, self.model, beside=self.beside))


class ProfileGuide(Guide):
    def __init__(
        self,
        requirements: Requirements,
        facts: Facts,
        start: Profile | None = None,
        cases: Sequence[Case] = (),
        currency: str | None = None,
    ) -> None:
        """`start` leads until there is a stage. `cases` are the candidate's in a study, the study's own first."""
        self._requirements = requirements
        self._facts = facts
        self._start = start
        self._cases = list(cases)
        self._currency = currency
        self._by_stages: dict[int, _Knowledge | None] = {}

    def _learn(self, history: History, stages: Sequence[Recorded]) -> _Knowledge | None:
        replicas = self._facts.replicas
        if not stages:
            if self._start is None:
                return None
            together = self._start.model_copy(update={"engines": self._start.engines * replicas})
            return _Knowledge(under_test(self._requirements, together, None), None, None)
        profile = fitted(history, stages, self._facts)
        if profile is None:
            return None
        counted_lengths = self._requirements.counted_lengths(stages)
        model = under_test(self._requirements, profile, counted_lengths)
        operating = history.limit.operating
        if not (operating and operating.requests_per_s):
            return _Knowledge(model, None, None)
        stakes = None
        if self._cases:
            fastest_rate = max(trial.summary.requests_per_s or 0 for trial in history.trials if trial.level) / replicas
            in_the_fleet = self._requirements.model_of(profile.per_replica(replicas), counted_lengths)
            stakes = Stakes(self._cases, in_the_fleet, fastest_rate)
        return _Knowledge(model, stakes, (operating.concurrency or 1, operating.requests_per_s))

    def _knowledge(self, history: History) -> _Knowledge | None:
        """The short stages of the grid call for no fit of their own."""
        counts = [count for count, one in enumerate(history.stages, 1) if one.stage.purpose not in GRID]
        count = max(counts, default=0)
        if count not in self._by_stages:
            self._by_stages = {count: self._learn(history, history.stages[:count])}
        return self._by_stages[count]

    def at_concurrency(self, history: History) -> Callable[[int], Prospect] | None:
        known = self._knowledge(history)
        return known.at_concurrency if known else None

    def at_rate(self, history: History) -> Callable[[float], Prospect] | None:
        known = self._knowledge(history)
        return known.at_rate if known else None

    def _stakes(self, history: History) -> Stakes | None:
        known = self._knowledge(history) if self._cases else None
        return known.stakes if known else None

    def fleet_size(self, history: History, rate: float) -> float | None:
        """A fleet that overflows is sized by its price, which any higher rate lowers."""
        stakes = self._stakes(history)
        if stakes is None or self._cases[0].placement.overflows:
            return None
        return stakes.size(rate / self._facts.replicas)

    def describe_fleet(self, history: History, rate: float) -> str | None:
        stakes = self._stakes(history)
        if stakes is None:
            return None
        priced = stakes.priced(rate / self._facts.replicas)
        money = " ".join(filter(None, [f"{priced.cost_per_month:,.0f}", self._currency]))
        return f"a fixed fleet of about {priced.replicas:,} serving and {priced.spares:,} spare, at {money} a month"
