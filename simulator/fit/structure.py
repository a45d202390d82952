"""The choices that are not costs: the engine's limits, and how a sweep was run.

Each is tried in turn with the costs fitted afresh, and is kept only if it explains the data clearly better. So a limit
that the data never reached is left out, rather than guessed.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from tokenplan.scenarios.profile import Profile, Step, Sweep
from tokenplan.simulator.fit.costs import Solution, solve
from tokenplan.simulator.fit.observation import Guess, Observation
from tokenplan.simulator.fit.points import PointLoad

FIRST_STEPS, _MORE_STEPS = 30, 8
_CLEARLY_BETTER = 0.7
_CHANCE = 1.0  # of misfit
_BUDGETS = (512, 2048, 8192)
_LIMITS = ("max_batch", "kv_tokens")
_MOST_ENGINES = 8
_KV_MOVES = (0.92, 0.96, 0.98, 0.99, 1.01, 1.02, 1.04, 1.08, 1.16)

Change = dict[str, Any]


@dataclass(frozen=True)
class Known:
    """What the user or the records told. None is for the fit to find out."""

    max_batch: int | None = None
    token_budget: int | None = None
    kv_tokens: int | None = None
    engines: int | None = None
    prefix_hits: float | None = None
    tokens_per_step: float | None = None
    step_noise: float | None = None
    engine_batch: int | None = None  # the most that the engine reported running: a hint at max_batch

    @property
    def settings(self) -> Change:
        return {name: value for name, value in vars(self).items() if value is not None and name != "engine_batch"}


def _changed(trial: Guess, change: Change) -> Guess:
    own = {name: value for name, value in change.items() if name in Sweep.model_fields}
    profile = trial.profile.model_copy(update={name: change[name] for name in change.keys() - own.keys()})
    if profile.max_batch and profile.token_budget and profile.token_budget < profile.max_batch:
        profile = profile.model_copy(update={"max_batch": profile.token_budget})
    return replace(trial, profile=profile, sweep=trial.sweep.model_copy(update=own))


class _StructureSearch:
    def __init__(self, observations: Sequence[Observation], known: Known) -> None:
        self._observations, self._known = observations, known
        self._each = [observation.typical for observation in observations]
        self._least_kv = max(typical.longest for typical in self._each) + math.ceil(known.tokens_per_step or 1)
        blank = Profile.model_construct(step=Step.model_construct(), **known.settings)
        self.best = solve(observations, Guess(blank, Sweep()), None, FIRST_STEPS)

    def choose(
        self,
        changes: Sequence[Change],
        *,
        margin: float = _CLEARLY_BETTER,
        chance: float = _CHANCE,
        afresh: bool = False,
    ) -> bool:
        """`afresh` is for a change so large that the costs found without it would mislead."""
        start, steps = (None, FIRST_STEPS) if afresh else (self.best, _MORE_STEPS)
        tried = [solve(self._observations, _changed(self.best.trial, change), start, steps) for change in changes]
        best = min(tried, key=lambda solution: solution.misfit, default=self.best)
        if better := best.misfit < min(margin * self.best.misfit, self.best.misfit - chance):
            self.best = best
        return better

    def limits(self) -> list[Change]:
        """If requests waited while others streamed, a limit may lie at what the streams then held."""
        known, profile = self._known, self.best.trial.profile
        crowded = [typical for typical in self._each if typical.crowded]
        changes: list[Change] = []
        if crowded and profile.max_batch is None:
            most = max(typical.streams for typical in self._each)
            # Sequences in prefill hold slots too, and limits are often powers of two.
            powers = range(-3, 2) if any(typical.rough for typical in crowded) else (1,)
            rounded = {2 ** max(int(math.log2(most)) + power, 0) for power in powers}
            batches = {most, known.engine_batch or most, *(n for n in rounded if n <= 2 * most)}
            top = max(typical.in_flight for typical in crowded)
            changes += [{"max_batch": n} for n in sorted({math.ceil(n / profile.engines) for n in batches if n < top})]
        if crowded and profile.kv_tokens is None:
            most = max(typical.kv_tokens for typical in self._each) // profile.engines
            changes += [{"kv_tokens": max(round(most * move), self._least_kv)} for move in (0.95, 1, 1.05)]
        return changes

    def batch_instead(self) -> list[Change]:
        """Where lengths are alike, a KV limit can pass for a batch limit while the token budget is still wrong."""
        profile = self.best.trial.profile
        if self._known.kv_tokens or profile.kv_tokens is None or profile.max_batch:
            return []
        return [batch | budget | {"kv_tokens": None} for batch in self.limits() for budget in self.budgets()[-2:]]

    def twice_the_engines(self) -> list[Change]:
        profile = self.best.trial.profile
        found = [name for name in _LIMITS if getattr(self._known, name) is None]
        halves = {name: math.ceil(limit / 2) for name in found if (limit := getattr(profile, name))}
        possible = 2 * profile.engines <= min(_MOST_ENGINES, max(typical.streams for typical in self._each))
        if self._known.engines or not possible or halves.get("kv_tokens", math.inf) < self._least_kv:
            return []
        return [{"engines": 2 * profile.engines} | halves]

    def budgets(self) -> list[Change]:
        most_tokens = max(typical.input_tokens * typical.in_flight for typical in self._each)
        least = max(typical.streams for typical in self._each)
        wanted = _BUDGETS if self._known.token_budget is None else ()
        return [{"token_budget": budget} for budget in wanted if least < budget < most_tokens]

    def refine_limits(self) -> None:
        batch, kv_tokens = (
            getattr(self._known, name) is None and getattr(self.best.trial.profile, name) for name in _LIMITS
        )
        batch = batch or 0
        batches = {round(batch * (1 + move / 50)) + move for move in (-2, -1, 1, 2)} | {batch - 1, batch + 1}
        nearby: list[Change] = [{"max_batch": near} for near in sorted(batches) if batch and near > 0]
        nearby += [{"kv_tokens": max(round(kv_tokens * move), self._least_kv)} for move in _KV_MOVES if kv_tokens]
        self.choose(nearby, margin=1, chance=0)


def search(observations: Sequence[Observation], known: Known) -> Solution:
    found = _StructureSearch(observations, known)
    if known.prefix_hits is None and any(observation.typical.shares_prefixes for observation in observations):
        found.choose([{"prefix_hits": 1.0}], margin=1)
    if any(isinstance(observation, PointLoad) and observation.point.concurrency for observation in observations):
        # These pull on the same latencies, so none can be judged while the other is wrong.
        pairs = [{"one_waits": waits} | budget for waits in (False, True) for budget in [{}, *found.budgets()[-2:]]]
        found.choose(pairs[1:], margin=1, chance=0, afresh=True)
        found.choose([{"length_spread": 0.0}], margin=1)
    if found.choose(found.limits(), afresh=True):
        found.refine_limits()
        if found.choose(found.limits()):
            found.refine_limits()
            needless = [{name: None} for name in _LIMITS if getattr(known, name) is None]
            found.choose(needless, margin=1 / _CLEARLY_BETTER, chance=-math.inf)
    if not all(isinstance(observation, PointLoad) for observation in observations):
        while found.choose(found.twice_the_engines(), afresh=True):
            pass
    if found.choose(found.budgets(), afresh=found.best.misfit > 2 * _CHANCE):
        found.refine_limits()
    if found.choose(found.batch_instead(), margin=1, chance=0, afresh=True):
        found.refine_limits()
    found.choose([{}], margin=1, chance=0, afresh=True)
    found.choose([{}], margin=1, chance=0)
    return found.best
