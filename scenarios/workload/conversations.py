"""Conversations that a study describes, in which every turn carries all that was said before it."""

import math
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from tokenplan.scenarios.tables.cells import Floats
from tokenplan.scenarios.traces.runs import NO_RUN, Integers, Runs, with_histories
from tokenplan.scenarios.traces.sessions import Sessions
from tokenplan.scenarios.traces.trace import Lengths, shuffled_rows
from tokenplan.scenarios.workload.api_cache import ApiCacheUse, CacheRules, of_conversations
from tokenplan.scenarios.workload.lengths import QUANTILES
from tokenplan.scenarios.workload.scripts import Message, Script, Turn
from tokenplan.scenarios.workload.sharing import NO_PAUSE, SharedPrefix, ThinkTime, Turns

_MAX_CONVERSATIONS = 5000
_SESSIONS_FOR_A_GROUP = 8  # so that every group has prompts of several lengths
_MOST_REQUESTS = 1_000_000  # beyond these, a group has fewer sessions


def _group_texts(groups: int, cuts: Integers) -> Runs:
    """Returns a chain of runs for each group, which end at each of the rising `cuts`."""
    runs = np.arange(groups * len(cuts))
    return Runs(np.where(runs % len(cuts) == 0, NO_RUN, runs - 1), np.tile(cuts, groups), np.ones(len(runs), bool))


@dataclass(frozen=True, eq=False)
class Conversations:
    """One class of a workload: a row for each conversation and a column for each turn, zero past its last."""

    new_tokens: Integers
    output_tokens: Integers
    texts: list[list[Message]] = field(default_factory=list)  # the user's own, turn after turn
    prefix_tokens: Integers | int = 0  # of each first prompt
    groups: int = 1  # each has its own prefix
    think_time: ThinkTime = NO_PAUSE

    @cached_property
    def _turn_counts(self) -> Integers:
        return np.asarray((self.output_tokens > 0).sum(axis=1))

    @cached_property
    def _first_turns(self) -> Integers:
        """Where each conversation starts among the requests."""
        return np.cumsum(self._turn_counts) - self._turn_counts

    @property
    def _prefixes(self) -> Integers:
        return np.broadcast_to(self.prefix_tokens, len(self.new_tokens))

    @cached_property
    def _think_s(self) -> Floats:
        return self.think_time.draw(len(self.lengths))

    @cached_property
    def lengths(self) -> Lengths:
        totals = np.cumsum(self.new_tokens + self.output_tokens, axis=1) - self.output_tokens
        shared = np.maximum(totals - self.new_tokens, self._prefixes[:, None])
        sent = self.output_tokens > 0
        return Lengths(totals[sent], self.output_tokens[sent], None, shared[sent] if shared.any() else None)

    @property
    def mean_turns(self) -> float:
        return len(self.lengths) / len(self.new_tokens)

    @property
    def written_runs(self) -> Runs:
        return Runs.none()

    def api_cache_use(self, rules: CacheRules, rate: float) -> ApiCacheUse:
        prefixes = np.repeat(self._prefixes, self._turn_counts)
        goes_on = np.ones(len(prefixes), bool)
        goes_on[np.cumsum(self._turn_counts) - 1] = False
        return of_conversations(self.lengths, prefixes, goes_on, self._think_s, rules, rate / self.groups)

    def pause_s(self, e2e_s: float) -> float:
        return float(self._think_s.mean()) if self.think_time.varies else self.think_time.median_s

    def _dealt_to_groups(self) -> tuple[Integers, Integers]:
        """Returns the conversation and the group of each session. All conversations come equally often."""
        wanted = min(self.groups * _SESSIONS_FOR_A_GROUP, max(_MOST_REQUESTS / self.mean_turns, self.groups))
        rounds = 1 if self.groups == 1 else math.ceil(wanted / len(self.new_tokens))
        conversations = np.tile(np.arange(len(self.new_tokens)), rounds)
        return conversations, np.random.default_rng(0).permutation(len(conversations)) % self.groups

    @cached_property
    def sessions(self) -> Sessions:
        conversations, groups = self._dealt_to_groups()
        turn_counts = self._turn_counts[conversations]
        numbers = np.repeat(np.arange(len(conversations)), turn_counts)
        turns_before = np.arange(len(numbers)) - (np.cumsum(turn_counts) - turn_counts)[numbers]
        rows = self._first_turns[conversations][numbers] + turns_before
        lengths = self.lengths[rows]

        prefixes = self._prefixes[conversations]
        cuts = np.unique(prefixes[prefixes > 0])
        openings = np.where(prefixes > 0, groups * len(cuts) + np.searchsorted(cuts, prefixes), NO_RUN)
        carried = np.roll(lengths.input_tokens + lengths.output_tokens, 1) * (turns_before > 0)
        runs, last_runs = with_histories(_group_texts(self.groups, cuts), openings[numbers], carried)
        return Sessions(
            lengths=lengths,
            runs=runs,
            last_runs=last_runs,
            numbers=numbers,
            goes_on=turns_before + 1 < turn_counts[numbers],
            think_s=self._think_s[rows],
            gap_s=np.zeros(len(rows)),
        )

    def scripts(self, rows: Integers, kind: int, groups: Integers | None = None) -> list[Script]:
        """Returns a script for each row, in the group beside it."""
        scripts = []
        for place, row in enumerate(rows.tolist()):
            first = int(self._first_turns[row])
            turns = [
                Turn(
                    input_tokens=int(self.new_tokens[row, turn]),
                    output_tokens=int(self.output_tokens[row, turn]),
                    text=first + turn if self.texts else None,
                    think_s=float(self._think_s[first + turn]),
                )
                for turn in range(self._turn_counts[row])
            ]
            scripts.append(Script(kind, turns, int(self._prefixes[row]), 0 if groups is None else int(groups[place])))
        return scripts

    def draw(self, count: int, rng: np.random.Generator, kind: int, rate: float | None) -> list[Script]:
        rows = shuffled_rows(len(self.new_tokens), count, rng)
        return self.scripts(rows, kind, rng.integers(self.groups, size=count) if self.groups > 1 else None)


def _drawn_turns(pairs: Lengths, turns: Turns) -> tuple[Integers, Integers]:
    """Returns the drawn prompt and answer of every turn. An answer past a conversation's last turn is zero."""
    if not turns.several:
        return pairs.input_tokens[:, None], pairs.output_tokens[:, None]
    turn_counts = turns.draw(QUANTILES if turns.varies else min(len(pairs), _MAX_CONVERSATIONS))
    rng = np.random.default_rng(0)
    drawn = [pairs.draw(len(turn_counts), rng) for _ in range(turn_counts.max())]
    is_played = np.arange(len(drawn)) < turn_counts[:, None]
    inputs = np.stack([turn.input_tokens for turn in drawn], axis=1)
    return inputs, np.stack([turn.output_tokens for turn in drawn], axis=1) * is_played


def made_up(pairs: Lengths, turns: Turns, prefix: SharedPrefix, think_time: ThinkTime) -> Conversations:
    """Draws each turn's lengths from `pairs`. A drawn prompt includes the prefix, which only the first turn adds."""
    new_tokens, output_tokens = _drawn_turns(pairs, turns)
    if not prefix:
        return Conversations(new_tokens, output_tokens, think_time=think_time)
    prefixes = prefix.of_prompts(new_tokens.ravel()).reshape(new_tokens.shape)
    new_tokens = np.maximum(new_tokens - prefixes, prefix.least_fresh_tokens)
    new_tokens[:, 0] += prefixes[:, 0]
    return Conversations(new_tokens, output_tokens, [], prefixes[:, 0].copy(), prefix.groups, think_time)
