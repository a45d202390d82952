"""Racing a candidate's variants, so that only those that could win are proven.

Each gets a short look, from which a profile predicts its limit. The most promising is then proven. Another goes on only
if, as much faster as its profile may be wrong, it would clearly serve more a device than the leader or need a cheaper
fleet. That is asked again once its batch is proven, when its profile is better.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Protocol

from tokenplan.inputs.case import Case
from tokenplan.loadgen.load import Load
from tokenplan.loadgen.results.folder import Facts
from tokenplan.loadgen.search.history import History
from tokenplan.measure.guide import fitted, under_test
from tokenplan.measure.stakes import Stakes
from tokenplan.scenarios.bisection import smallest
from tokenplan.scenarios.records.stages import GRID
from tokenplan.scenarios.study.study import Study
from tokenplan.simulator.replica.rehearsal import rehearse_concurrency, rehearse_rate
from tokenplan.simulator.replica.tally import Model

_LEAST_VARIANTS = 3  # with two, a second start of the engine costs about what a race would save
_CLEARLY = 1.03
_RATE_STEPS = 200
_BEYOND_WHAT_WAS_SEEN = 0.1  # a further error in speed, which is assumed until a load has missed

Wants = Callable[[Load], bool]


def races_among(study: Study, names: Sequence[str]) -> dict[str, list[str]]:
    """Returns the field of each variant that races. One with more replicas under test is a check, and no rival."""
    fields = defaultdict(list)
    for name in names:
        candidate = study.candidates[name]
        if candidate.variant and candidate.launch and not study.search.tightest:
            fields[candidate.variant[0], candidate.under_test].append(name)
    return {name: rivals for rivals in fields.values() if len(rivals) >= _LEAST_VARIANTS for name in rivals}


@dataclass(frozen=True)
class Form:
    """What one variant is predicted to do at its limit."""

    rate_per_device: float
    cost_per_month: float

    def beats(self, other: "Form") -> bool:
        serves_more = self.rate_per_device > _CLEARLY * other.rate_per_device
        return serves_more or _CLEARLY * self.cost_per_month < other.cost_per_month


@dataclass(frozen=True)
class Promise:
    likely: Form
    at_best: Form


def _limit_rate(model: Model, top: int, *, random_arrivals: bool) -> float:
    first_miss = smallest(lambda level: not rehearse_concurrency(model, level).holds, 1, top, min(32, top))
    if first_miss == 1:
        return 0
    closed_rate = rehearse_concurrency(model, (first_miss or top + 1) - 1).requests_per_s
    if not random_arrivals:
        return closed_rate
    step = closed_rate / _RATE_STEPS
    too_many = smallest(
        lambda steps: not rehearse_rate(model, steps * step).holds, 1, _RATE_STEPS, _RATE_STEPS * 3 // 4
    )
    return step * ((too_many or _RATE_STEPS + 1) - 1)


def promise_of(case: Case, history: History, facts: Facts) -> Promise | None:
    """Returns None where the stages say too little for the variant to be dropped."""
    profile = fitted(history, history.stages, facts, checked=True)
    if profile is None or profile.fit is None:
        return None
    if profile.fit.flaw and profile.fit.speed_error is not None:  # an error that is unknown is assumed to be large
        return None
    requirements = case.requirements
    counted_lengths = requirements.counted_lengths(history.stages)
    error = profile.fit.error_to_plan_on(*requirements.mean_lengths).share
    if not history.limit.limit_found:
        error += _BEYOND_WHAT_WAS_SEEN
        # A limit that is inferred from loads that all held may be only the most that they happened to use.
        profile = profile.model_copy(update=dict.fromkeys({"max_batch", "kv_tokens"} & set(profile.fit.inferred)))
    forms = []
    for slowed in (profile, profile.slowed(1 / (1 + error))):
        model = under_test(requirements, slowed, counted_lengths)
        settings = history.settings
        rate = _limit_rate(model, settings.max_concurrency, random_arrivals=settings.arrival_rate) / facts.replicas
        if not rate:
            return None
        one_replica = slowed.per_replica(facts.replicas)
        in_the_fleet = replace(requirements.model_of(one_replica, counted_lengths), profile=one_replica)
        cost = Stakes([case], in_the_fleet, rate).priced(rate).cost_per_month
        forms.append(Form(rate / case.deployment.devices_per_replica, cost))
    return Promise(*forms)


class Runner(Protocol):
    """A variant that can be measured a part at a time."""

    name: str

    def go_on(self, wants: Wants) -> bool:
        """Searches until it is over or comes to an unwanted load. Returns False if the server failed."""

    def promise(self) -> Promise | None: ...

    def is_proven(self) -> bool: ...

    def drop(self, reason: str) -> None: ...


@dataclass(frozen=True)
class _Leader:
    name: str
    form: Form

    def why_it_drops(self, promise: Promise | None) -> str | None:
        if promise is None or promise.at_best.beats(self.form):
            return None
        return (
            f"it could not beat {self.name} by {_CLEARLY - 1:.0%}: it is predicted to serve "
            f"{promise.likely.rate_per_device:.3g} requests/s a device, or {promise.at_best.rate_per_device:.3g} at "
            f"best, against {self.form.rate_per_device:.3g}"
        )


def _is_worth_a_look(runner: Runner, best: Form | None, load: Load) -> bool:
    """A variant that is far behind after its first stage needs no second."""
    if load.purpose == "confirm":
        return False
    promise = runner.promise() if best and load.purpose not in GRID else None
    return best is None or promise is None or promise.at_best.beats(best)


def _looked_at(runners: Sequence[Runner]) -> list[tuple[Runner, Promise | None]]:
    """Returns those whose servers work, with what a short look predicts of each."""
    promises = []
    best = None
    for runner in runners:
        if not runner.go_on(partial(_is_worth_a_look, runner, best)):
            continue
        promise = runner.promise()
        promises.append((runner, promise))
        if promise and (best is None or promise.likely.beats(best)):
            best = promise.likely
    return promises


def _challenge(runner: Runner, promise: Promise | None, leader: _Leader | None) -> bool:
    """Measures a variant for as long as it could win. Returns whether it got to the end."""
    reason = leader.why_it_drops(promise) if leader else None
    is_reviewed = leader is None

    def could_still_win(load: Load) -> bool:
        nonlocal reason, is_reviewed
        if leader and not is_reviewed and (load.rate or load.purpose in GRID):
            is_reviewed = True
            reason = leader.why_it_drops(runner.promise())
        return reason is None

    if reason is None and not runner.go_on(could_still_win):
        return False
    if reason:
        runner.drop(reason)
    return reason is None


def race(runners: Sequence[Runner]) -> None:
    def most_promising_first(entry: tuple[Runner, Promise | None]) -> tuple[float, float]:
        runner, promise = entry
        if promise is None:
            return math.inf, 0
        # What an earlier run has proven leads at no cost.
        return 0 if runner.is_proven() else promise.likely.cost_per_month, -promise.likely.rate_per_device

    leader = None
    for runner, promise in sorted(_looked_at(runners), key=most_promising_first):
        if not (_challenge(runner, promise, leader) and runner.is_proven()):
            continue
        final = runner.promise()
        if final and (leader is None or final.likely.beats(leader.form)):
            leader = _Leader(runner.name, final.likely)
