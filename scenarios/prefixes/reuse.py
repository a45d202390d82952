"""How much of a trace's prompts one cache would find, by its size or by how long it keeps text.

Both follow from one pass that finds, for each stretch of a prompt, the last request before it to hold that stretch. A
cache with a lifetime finds the stretch if that request was recent enough. One with a size, which evicts what was used
least recently and its tail first, finds as much of the stretch as fits beside all the text that was used since.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tokenplan.scenarios.prefixes.shared_log import SharedLog
from tokenplan.scenarios.tables.cells import Floats
from tokenplan.scenarios.traces.runs import NO_RUN, Integers, Runs
from tokenplan.scenarios.traces.trace import Lengths

_NOBODY = -1


class _RunningSums:
    """A Fenwick tree: a list of numbers that can be changed, and summed up to any place, in logarithmic time."""

    def __init__(self, size: int) -> None:
        self._sums = [0] * (size + 1)

    def add(self, place: int, amount: int) -> None:
        at = place + 1
        while at < len(self._sums):
            self._sums[at] += amount
            at += at & -at

    def up_to(self, place: int) -> int:
        total = 0
        at = place + 1
        while at:
            total += self._sums[at]
            at -= at & -at
        return total


def _stretches(runs: Runs, last_runs: Integers) -> Integers:
    """Returns a row for each stretch that is sent again: its request, the last to hold it, its start and its end."""
    parents = runs.parents.tolist()
    ends = [*runs.ends.tolist(), 0]  # the last is that of NO_RUN
    holders = [_NOBODY] * len(runs)
    stretches = []
    for row, last_run in enumerate(last_runs.tolist()):
        run = last_run
        while run != NO_RUN:
            holder = holders[run]
            end = ends[run]
            while run != NO_RUN and holders[run] == holder:
                holders[run] = row
                run = parents[run]
            if holder != _NOBODY:
                stretches.append((row, holder, ends[run], end))
    return np.array(stretches, np.int64).reshape(-1, 4)


@dataclass(frozen=True, eq=False)
class Reuse:
    """The stretches of prompts that had been sent before, in order of time."""

    lengths: Lengths  # of every request
    starts_s: Floats | None
    rows: Integers  # of the request that sends a stretch again
    holders: Integers  # the last request that had it
    starts: Integers  # in tokens from the start of the prompt
    ends: Integers

    @classmethod
    def of_log(cls, log: SharedLog) -> "Reuse":
        sessions = log.sessions()
        last_runs = np.empty(len(log), np.int64)
        last_runs[log.rows_by_session] = sessions.last_runs
        return cls.of_paths(log.lengths, log.starts_s, sessions.runs, last_runs)

    @classmethod
    def of_paths(cls, lengths: Lengths, starts_s: Floats | None, runs: Runs, last_runs: Integers) -> "Reuse":
        return cls(lengths, starts_s, *_stretches(runs, last_runs).T)

    @property
    def prompt_tokens(self) -> int:
        return int(self.lengths.input_tokens.sum())

    @property
    def distinct_tokens(self) -> int:
        """The size of all the text, in prompts and answers, with what is shared counted once."""
        return self.prompt_tokens + int(self.lengths.output_tokens.sum() - (self.ends - self.starts).sum())

    def tokens_within(self, lifetime_s: float, *, with_answers: bool = True) -> Floats:
        """Returns the tokens of each prompt that were last used within the lifetime.

        Without `with_answers`, text counts as used only once it has been in a prompt.
        """
        assert self.starts_s is not None
        is_recent = self.starts_s[self.rows] - self.starts_s[self.holders] <= lifetime_s
        ends = self.ends if with_answers else np.minimum(self.ends, self.lengths.input_tokens[self.holders])
        return np.bincount(self.rows, np.maximum(ends - self.starts, 0) * is_recent, len(self.lengths)).astype(float)

    @cached_property
    def _used_since(self) -> Integers:
        """For each stretch, the tokens that were used more recently."""
        sizes = (self.lengths.input_tokens + self.lengths.output_tokens).tolist()
        firsts = np.searchsorted(self.rows, np.arange(len(sizes) + 1)).tolist()
        holders = self.holders.tolist()
        tokens = (self.ends - self.starts).tolist()
        held = _RunningSums(len(sizes))  # by each request, the tokens that it was the last to use
        all_held = 0
        used_since = []
        for row, size in enumerate(sizes):
            own = range(firsts[row], firsts[row + 1])
            used_since += [all_held - held.up_to(holders[stretch]) for stretch in own]
            for stretch in own:
                held.add(holders[stretch], -tokens[stretch])
                all_held -= tokens[stretch]
            held.add(row, size)
            all_held += size
        return np.array(used_since, np.int64)

    def tokens_in_cache_of(self, cache_tokens: int) -> Floats:
        """Returns the tokens of each prompt that a cache of this size finds, if requests come one at a time."""
        found = np.clip(cache_tokens - self._used_since, 0, self.ends - self.starts)
        return np.bincount(self.rows, found, len(self.lengths)).astype(float)

    def share_in_cache_of(self, cache_tokens: int) -> float:
        return float(self.tokens_in_cache_of(cache_tokens).sum() / max(self.prompt_tokens, 1))

    def cache_tokens_for(self, share_of_reuse: float) -> int:
        """Returns the least size of a cache that finds this share of what one of any size would."""
        low = 0
        high = self.distinct_tokens
        wanted = share_of_reuse * self.share_in_cache_of(high)
        while low < high:
            middle = (low + high) // 2
            if self.share_in_cache_of(middle) < wanted:
                low = middle + 1
            else:
                high = middle
        return high
