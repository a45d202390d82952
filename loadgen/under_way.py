"""Starting a stage with sessions that are already under way.

Where sessions differ much in length, most requests belong to the long ones. If all began with the stage, its rate and
its prompts would stay short of the workload's for far longer than a warm-up. So it begins as a steady load would be
found: each open session is at some later turn, with a made-up history that the server has yet to see.
"""

from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from tokenplan.scenarios.study.study import MAX_CONCURRENCY
from tokenplan.scenarios.workload.scripts import Carries, Script


def _resumed(script: Script, at: int) -> Script:
    """Returns the script from this turn on, whose first prompt has all that the turn would have carried."""
    prompt_tokens = 0
    answer_tokens = 0
    for turn in script.turns[: at + 1]:
        carried = {Carries.NOTHING: 0, Carries.PROMPT: prompt_tokens, Carries.ANSWER: prompt_tokens + answer_tokens}
        prompt_tokens = carried[turn.carries] + turn.input_tokens
        answer_tokens = turn.output_tokens
    first = replace(script.turns[at], input_tokens=prompt_tokens, carries=Carries.NOTHING, seen_tokens=0)
    return replace(script, turns=[first, *script.turns[at + 1 :]])


class UnderWay:
    """Draws from a stage's scripts. A session is found before a turn as often as the wait for that turn is long."""

    def __init__(self, scripts: Sequence[Script], e2e_s: float, *, thinks: bool) -> None:
        self._turns = [(script, at) for script in scripts for at in range(len(script.turns))]
        waits_s = []
        for script, at in self._turns:
            before = script.turns[at - 1]
            waits_s.append(max(e2e_s + before.think_s, before.gap_s) if thinks else e2e_s)
        self._waits_s = np.array(waits_s)
        # A history of the user's own text cannot be made up.
        self._can_resume = np.array([at > 0 and script.turns[0].text is None for script, at in self._turns])

    @property
    def is_needed(self) -> bool:
        """Sessions of one length are all under way once the first has ended, which a warm-up waits for."""
        sizes = {(script.kind, len(script.turns)) for script, at in self._turns if at == 0}
        return bool(self._can_resume.any()) and len(sizes) > len({kind for kind, _ in sizes})

    def of_users(self, users: int, rng: np.random.Generator) -> list[tuple[float, Script]]:
        """Returns the first script of each user of a closed loop. Users keep their own times to start."""
        places = rng.choice(len(self._turns), users, p=self._waits_s / self._waits_s.sum())
        firsts = []
        for place in places:
            script, at = self._turns[place]
            firsts.append((0.0, _resumed(script, at) if self._can_resume[place] else script))
        return firsts

    def at_rate(self, rate: float, rng: np.random.Generator) -> list[tuple[float, Script]]:
        """Returns the sessions that a load of `rate` requests a second has open, with the time of each next turn."""
        waits_s = self._waits_s * self._can_resume
        count = min(round(rate * float(waits_s.mean())), MAX_CONCURRENCY)
        places = rng.choice(len(self._turns), count, p=waits_s / waits_s.sum())
        times_s = waits_s[places] * rng.random(count)
        return [(float(times_s[at]), _resumed(*self._turns[places[at]])) for at in np.argsort(times_s)]
