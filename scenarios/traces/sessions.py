"""What a stream of requests shares: each request's text as a path of runs, its session, and the wait after it.

This is a finite pattern. Traffic of any length is made of copies of its sessions, and two copies share only the runs
that are common, so more traffic never finds more in a cache than the pattern itself does.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from tokenplan.scenarios.tables.cells import Floats
from tokenplan.scenarios.traces.runs import NO_RUN, Integers, Runs, at_runs, side_by_side
from tokenplan.scenarios.traces.trace import Lengths, joined_lengths


@dataclass(frozen=True, eq=False)
class SessionClass:
    """The sessions of one class of a workload."""

    first_rows: Integers
    share: float = 1  # of all sessions that start
    in_order: bool = False  # they share text with those near them in a trace, so they are not drawn at random
    logged_rate: float | None = None  # how many of them started each second in that trace


@dataclass(frozen=True, eq=False)
class Sessions:
    """A row for each request. The turns of a session are consecutive rows."""

    lengths: Lengths  # a prompt includes its history
    runs: Runs
    last_runs: Integers  # a run goes on into the answer where the next turn carries that
    numbers: Integers  # of each request's session
    goes_on: NDArray[np.bool_]  # whether the next row is due once this one has been answered
    think_s: Floats  # from the end of the answer to the next request
    gap_s: Floats  # the least time from this request to the next, where a log has only the times of arrival
    stated_classes: tuple[SessionClass, ...] = ()  # with none, any session is as likely as another

    def __len__(self) -> int:
        return len(self.lengths)

    @cached_property
    def first_rows(self) -> Integers:
        return np.flatnonzero(np.append(True, ~self.goes_on[:-1]))

    @cached_property
    def turns_left(self) -> Integers:
        """For each row, the number of turns from it to the end of its session, itself included."""
        last_rows = np.flatnonzero(~self.goes_on)
        rows = np.arange(len(self))
        return last_rows[np.searchsorted(last_rows, rows)] + 1 - rows

    @property
    def classes(self) -> tuple[SessionClass, ...]:
        return self.stated_classes or (SessionClass(self.first_rows),)

    @cached_property
    def mean_turns(self) -> float:
        return sum(one.share * float(self.turns_left[one.first_rows].mean()) for one in self.classes)

    @cached_property
    def has_conversations(self) -> bool:
        """Whether any session has several requests."""
        return len(np.unique(self.numbers)) < len(self)

    def waits_s(self, e2e_s: float) -> Floats:
        """Returns the time from each request to the next of its session, if an answer takes `e2e_s`."""
        return np.maximum(e2e_s + self.think_s, self.gap_s)

    def without_thinking(self) -> "Sessions":
        no_wait_s = np.zeros(len(self))
        return replace(self, think_s=no_wait_s, gap_s=no_wait_s)

    def _groups(self, first_rows: Integers) -> Integers:
        """Returns the common run that each of these requests starts with, or NO_RUN."""
        roots = self.runs.roots
        return at_runs(np.where(self.runs.common[roots], roots, NO_RUN), self.last_runs[first_rows], NO_RUN)

    def part(self, share: float) -> "Sessions":
        """Returns the same sessions in this share of each class's prefix groups, and in one group at least.

        Those of the other groups are dealt out to these. Leaving them out would leave a small sample, with lengths of
        its own. A part of the sessions needs no choosing: it is what a lower rate draws.
        """
        shifts = np.zeros(len(self), np.int64)  # at each first row, from its group's first run to its new group's
        for one in self.classes:
            groups = self._groups(one.first_rows)
            named = np.unique(groups[groups != NO_RUN])
            kept = named[: max(round(share * len(named)), 1)]
            moved = np.flatnonzero((groups != NO_RUN) & ~np.isin(groups, kept))
            shifts[one.first_rows[moved]] = np.resize(kept, len(moved)) - groups[moved]
        row_shifts = np.repeat(shifts[self.first_rows], self.turns_left[self.first_rows])
        runs, last_runs = self.runs.regrouped(self.last_runs, row_shifts)
        return replace(self, runs=runs, last_runs=last_runs)


def single_turns(lengths: Lengths, think_s: float = 0) -> Sessions:
    """Returns requests that share nothing, each a session of its own."""
    count = len(lengths)
    return Sessions(
        lengths=lengths,
        runs=Runs.none(),
        last_runs=np.full(count, NO_RUN),
        numbers=np.arange(count),
        goes_on=np.zeros(count, bool),
        think_s=np.full(count, float(think_s)),
        gap_s=np.zeros(count),
    )


def mixed(parts: Sequence[Sessions], shares: Sequence[float]) -> Sessions:
    """Joins the classes of a mix, which share no text. `shares` are of the sessions that start."""
    sizes = [len(part) for part in parts]
    first_rows = np.cumsum([0, *sizes[:-1]]).tolist()
    runs, last_runs = side_by_side([part.runs for part in parts], [part.last_runs for part in parts])
    classes = []
    for part, first_row, share in zip(parts, first_rows, shares, strict=True):
        [one] = part.classes
        classes.append(replace(one, first_rows=one.first_rows + first_row, share=share))
    return Sessions(
        lengths=joined_lengths([part.lengths for part in parts], np.repeat(np.arange(len(parts)), sizes)),
        runs=runs,
        last_runs=last_runs,
        numbers=np.concatenate([part.numbers + first for part, first in zip(parts, first_rows, strict=True)]),
        goes_on=np.concatenate([part.goes_on for part in parts]),
        think_s=np.concatenate([part.think_s for part in parts]),
        gap_s=np.concatenate([part.gap_s for part in parts]),
        stated_classes=tuple(classes),
    )
