"""Where a model says to look next. The model only chooses the level: real requests decide every verdict.

For the batch, a short look where the model expects a plain miss bounds the answer and shows the model its far side.
The first proof is sought as high as is quick. A later one climbs to within the precision of the predicted limit.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from tokenplan.loadgen.results.limit import CLOSE_ENOUGH, Levels
from tokenplan.loadgen.results.prospect import Prospect
from tokenplan.scenarios.bisection import smallest
from tokenplan.scenarios.records.stages import Purpose

_LEAP = 4  # times the highest level that held
_LAST_LEAP = 6  # to a plain miss
_LOOSE_BOUND = 1.5  # times the first plain miss
_AIM = 0.7  # of the precision, so that a small error in the model does not call for another proof
_NEARLY_AS_QUICK = 1.5
_RUNG = 0.96  # between the levels that are considered for a proof
_LOWEST = 0.55  # of the limit
_BELOW_GIVEN_UP = 0.96
_MOST_GIVEN_UP = 3
# In misses over those allowed: what a model may predict of a short look that held, and of a level that missed.
_MOST_WHERE_HELD = 10
_LEAST_WHERE_MISSED = 0.3

Predict = Callable[[int], Prospect]  # of a level, which is a concurrency or a step of arrival rate


class Aim(NamedTuple):
    purpose: Purpose
    level: int
    expected: Prospect


def _quick_and_high(levels: Iterable[int], predict: Predict, quick_s: float = 0) -> int | None:
    """Returns the highest level whose proof is quick, or nearly as quick as any. The levels come highest first."""
    times_s = {}
    for level in levels:
        times_s[level] = predict(level).proof_s
        if times_s[level] <= quick_s:
            return level
    quickest_s = min(times_s.values(), default=math.inf)
    if math.isinf(quickest_s):
        return None
    return max(level for level, time_s in times_s.items() if time_s <= _NEARLY_AS_QUICK * quickest_s)


def _rungs(highest: int, lowest: int) -> Iterable[int]:
    level = highest
    while level >= lowest:
        yield level
        level = min(level - 1, round(_RUNG * level))


@dataclass(frozen=True)
class Lead:
    """A model beside the stages of one search."""

    levels: Levels
    predict: Predict
    top: int  # the highest level that may be tried
    precision: float

    @cached_property
    def _given_up(self) -> list[int]:
        """The levels above the proven one at which a proof was sought in vain.

        Attempts at a first proof are given up soon, so those no longer count once there is one.
        """
        trials = [trial for trial in self.levels.trials if trial.summary.purpose == "confirm" and trial.complete]
        first_proof = next((place for place, trial in enumerate(trials) if trial.summary.verdict == "pass"), 0)
        trials = trials[first_proof:]
        return [trial.level for trial in trials if trial.summary.verdict != "pass" and trial.level > self.levels.proven]

    @property
    def _ceiling(self) -> int:
        """The highest level at which a proof may still be sought."""
        below_given_up = [min(level - 1, int(_BELOW_GIVEN_UP * level)) for level in self._given_up]
        return min(self.top, (self.levels.bound or self.top + 1) - 1, *below_given_up)

    @property
    def agrees(self) -> bool:
        """Whether the model explains what the server has shown."""
        levels = self.levels
        if len(self._given_up) >= _MOST_GIVEN_UP and not levels.proven:
            return False
        if levels.proven and not self.predict(levels.proven).holds:
            return False
        if levels.observed and self.predict(levels.observed).allowance_used > _MOST_WHERE_HELD:
            return False
        return levels.bound is None or self.predict(levels.bound).allowance_used >= _LEAST_WHERE_MISSED

    @cached_property
    def limit(self) -> int:
        """The highest level that is predicted to keep the SLA."""
        highest = min(self.top, (self.levels.bound or self.top + 1) - 1)
        first_miss = smallest(lambda level: not self.predict(level).holds, self.levels.proven + 1, highest)
        return highest if first_miss is None else first_miss - 1

    @property
    def is_precise(self) -> bool:
        return self.levels.proven >= (1 - self.precision) * self.limit

    def _aim(self, purpose: Purpose, level: int | None) -> Aim | None:
        return Aim(purpose, level, self.predict(level)) if level else None

    def look(self) -> Aim | None:
        """Returns a short look that the answer still needs above it."""
        levels = self.levels
        seen = max(levels.observed, self.limit)
        plain_miss = smallest(lambda level: self.predict(level).plainly_misses, seen + 1, self.top, seen + 1)
        if levels.bound:
            is_loose = plain_miss and levels.bound > _LOOSE_BOUND * plain_miss and plain_miss not in levels.by_level
            return self._aim("narrow", plain_miss) if is_loose else None
        if levels.observed and (plain_miss or self.top) > _LAST_LEAP * levels.observed:
            return self._aim("bracket", _LEAP * levels.observed)
        if plain_miss:
            return self._aim("bracket", plain_miss)
        return self._aim("bracket", self.top) if levels.observed < self.top else None

    @cached_property
    def _precise_enough(self) -> int:
        """The lowest level that is well within the precision, or a higher one whose proof is nearly as quick."""
        level = min(math.ceil((1 - _AIM * self.precision) * self.limit), self._ceiling)
        if level < 1:
            return 0
        as_quick_s = _NEARLY_AS_QUICK * self.predict(level).proof_s
        if math.isinf(as_quick_s):
            return level
        higher = range(min(self.limit, self._ceiling), level, -1)
        return next((one for one in higher if self.predict(one).proof_s <= as_quick_s), level)

    def first_proof(self, within_s: float) -> Aim | None:
        """A pass takes a proof close to every level that was seen to hold. If that is slow, a lower one comes first."""
        observed = self.levels.observed
        close_enough = math.ceil(observed - max(1, CLOSE_ENOUGH * observed))
        lowest = max(math.ceil(_LOWEST * self.limit), self.levels.proven + 1)
        if close_enough > lowest and (self.levels.proven or self.predict(close_enough).proof_s <= within_s):
            lowest = close_enough
        if lowest > self._ceiling:
            return None
        highest = max(self._precise_enough, lowest)
        return self._aim("confirm", _quick_and_high(_rungs(highest, lowest), self.predict) or lowest)

    def first_rate(self, quick_s: float) -> Aim | None:
        steps = range(self._precise_enough, 0, -1)
        return self._aim("confirm", _quick_and_high(steps, self.predict, quick_s))

    def _higher_levels(self, highest: int) -> list[int]:
        """Returns the levels that a climb could aim for, highest first."""
        if self.levels.proven >= (1 - _AIM * self.precision) * self.limit:
            return []
        worth_a_stage = max(self.levels.proven + 1, math.ceil(self.levels.proven / (1 - self.precision / 3)))
        return list(_rungs(min(self._precise_enough, highest), worth_a_stage))

    @property
    def safe_hop(self) -> int:
        """The highest batch that may hold without a proof, and leave the proven one close enough to plan on."""
        return max(self.levels.proven + 1, int(self.levels.proven / (1 - CLOSE_ENOUGH)))

    def climb(self, within_s: float, size_at: Callable[[int], float | None], highest: int | None = None) -> Aim | None:
        """Returns the proof that shrinks the fleet most in the time. Where there is no fleet to size, the highest."""
        levels = [level for level in self._higher_levels(highest or self.top) if self.predict(level).proof_s < within_s]
        if not levels:
            return None
        present = size_at(self.levels.proven)
        if present is None:
            return self._aim("confirm", levels[0])
        best = min(reversed(levels), key=lambda level: size_at(level) or 0)
        return self._aim("confirm", best) if (size_at(best) or 0) < present else None
