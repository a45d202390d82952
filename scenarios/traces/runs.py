"""The text that prompts share, as a tree.

A run is a stretch of text that whoever sends any of it sends whole. A prompt starts with the runs on one path from a
root, so naming its last run says all that it shares. The tree grows with the places where prompts part, and not with
their lengths.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

NO_RUN = -1

Integers = NDArray[np.int64]


def at_runs(values: Integers, runs: Integers, otherwise: int) -> Integers:
    """Returns the value of each of these runs, and `otherwise` for NO_RUN."""
    return np.append(values, otherwise)[runs]


def _followed(links: Integers) -> Integers:
    """Returns where each chain of links ends. A chain ends at NO_RUN, or at a run that links to itself."""
    while True:
        further = at_runs(links, links, NO_RUN)
        if np.array_equal(further, links):
            return links
        links = further


@dataclass(frozen=True, eq=False)
class Runs:
    parents: Integers  # each comes before its children; a root has NO_RUN
    ends: Integers  # in tokens from the start of the prompt
    common: NDArray[np.bool_]  # whether every copy of the traffic has the same text here, as with a system prompt

    @classmethod
    def none(cls) -> "Runs":
        return cls(np.zeros(0, np.int64), np.zeros(0, np.int64), np.zeros(0, bool))

    def __len__(self) -> int:
        return len(self.parents)

    def ends_of(self, runs: Integers) -> Integers:
        return at_runs(self.ends, runs, 0)

    @cached_property
    def tokens(self) -> Integers:
        return self.ends - self.ends_of(self.parents)

    @property
    def common_tokens(self) -> int:
        """The text of all prefix groups together."""
        return int(self.tokens[self.common].sum())

    @cached_property
    def roots(self) -> Integers:
        return _followed(np.where(self.parents == NO_RUN, np.arange(len(self)), self.parents))

    def keys(self, runs: Integers, copies: Integers) -> Integers:
        """Returns numbers that are equal where the text is."""
        return np.where(self.common[runs], runs, runs + (copies + 1) * len(self))

    def only(self, kept: NDArray[np.bool_], last_runs: Integers) -> tuple["Runs", Integers]:
        """Returns the tree of the kept runs, and for each of `last_runs` the last kept run on its path."""
        nearest = _followed(np.where(kept, np.arange(len(self)), self.parents))
        renumbered = at_runs(np.cumsum(kept) - 1, nearest, NO_RUN)
        parents = at_runs(renumbered, self.parents[kept], NO_RUN)
        return Runs(parents, self.ends[kept], self.common[kept]), at_runs(renumbered, last_runs, NO_RUN)

    def regrouped(self, last_runs: Integers, shifts: Integers) -> tuple["Runs", Integers]:
        """Returns the tree and the last runs, with the common text of each path taken from so many runs further on.

        The groups of a class have their runs in the same order, so that is the same text of another group.
        """
        common = np.append(self.common, False)  # which makes NO_RUN an index
        follows_common = ~common[last_runs] & common[at_runs(self.parents, last_runs, NO_RUN)]
        own_runs = last_runs[follows_common]
        parents = self.parents.copy()
        parents[own_runs] = self.parents[own_runs] + shifts[follows_common]
        return Runs(parents, self.ends, self.common), np.where(common[last_runs], last_runs + shifts, last_runs)

    def seen_tokens(self, last_runs: Integers, copies: Integers) -> Integers:
        """Returns how many tokens at the start of each path an earlier path of the same copy has too."""
        parents = self.parents.tolist()
        seen: set[tuple[int, int]] = set()
        last_seen = []
        for last_run, copy in zip(last_runs.tolist(), copies.tolist(), strict=True):
            run = last_run
            while run != NO_RUN and (copy, run) not in seen:
                seen.add((copy, run))
                run = parents[run]
            last_seen.append(run)
        return self.ends_of(np.array(last_seen, np.int64))

    def paths(self, last_runs: Integers) -> tuple[Integers, Integers]:
        """Returns every run on each path, with the index of its path. They come path by path, from the root."""
        paths = [np.flatnonzero(last_runs != NO_RUN)]
        runs = [last_runs[paths[0]]]
        while len(runs[-1]):
            parents = self.parents[runs[-1]]
            paths.append(paths[-1][parents != NO_RUN])
            runs.append(parents[parents != NO_RUN])
        all_paths = np.concatenate(paths[::-1])
        order = np.argsort(all_paths, kind="stable")
        return all_paths[order], np.concatenate(runs[::-1])[order]


def _moved(runs: Integers, by: int) -> Integers:
    return np.where(runs == NO_RUN, NO_RUN, runs + by)


def side_by_side(trees: Sequence[Runs], last_runs: Sequence[Integers]) -> tuple[Runs, Integers]:
    """Joins trees that share nothing, each with the last runs of its requests."""
    firsts = np.cumsum([0, *map(len, trees[:-1])]).tolist()
    joined = Runs(
        parents=np.concatenate([_moved(tree.parents, first) for tree, first in zip(trees, firsts, strict=True)]),
        ends=np.concatenate([tree.ends for tree in trees]),
        common=np.concatenate([tree.common for tree in trees]),
    )
    return joined, np.concatenate([_moved(runs, first) for runs, first in zip(last_runs, firsts, strict=True)])


def with_histories(runs: Runs, openings: Integers, carried: Integers) -> tuple[Runs, Integers]:
    """Adds a run for what each turn passes on to the next, and returns the tree with each request's last run.

    Rows are the turns of sessions, one session after another. A row takes `carried` tokens over from the row before it,
    or if that is zero starts with the run in `openings`.
    """
    passed_on = np.append(carried[1:], 0)
    rows = np.arange(len(carried))
    parents = np.where(carried > 0, len(runs) + rows - 1, openings)
    ends = np.concatenate([runs.ends, passed_on])
    grown = Runs(np.concatenate([runs.parents, parents]), ends, np.append(runs.common, np.zeros(len(rows), bool)))
    adds_text = np.concatenate([np.ones(len(runs), bool), passed_on > grown.ends_of(parents)])
    return grown.only(adds_text, len(runs) + rows)
