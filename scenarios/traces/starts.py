"""Drawing as many distinct sessions as a load needs.

Made-up sessions are drawn at random, each as a copy of its own. The sessions of a trace with block ids share text with
their neighbours, so they are taken in order. More traffic than the trace had is several passes through it side by
side, each a copy with its own text, and less is a random part of its conversations. Either way the time between two
uses of a prefix stays what it was, and the working set grows in step with the rate.
"""

import math
from dataclasses import dataclass

import numpy as np

from tokenplan.scenarios.tables.cells import Floats
from tokenplan.scenarios.traces.runs import Integers
from tokenplan.scenarios.traces.sessions import SessionClass, Sessions
from tokenplan.scenarios.traces.trace import Lengths

_LEAST_KEPT = 0.01  # of a trace's conversations; a still lower rate plays those more slowly
_MOST_UNDER_WAY = 2_000_000  # sessions that are looked back on
_GOLDEN_SECTION = (math.sqrt(5) - 1) / 2


@dataclass(frozen=True, eq=False)
class Starts:
    """Requests that arrive from outside. The rest of each one's session follows from its answer."""

    sessions: Sessions
    rows: Integers
    copies: Integers

    @classmethod
    def as_logged(cls, sessions: Sessions) -> "Starts":
        """Returns each session once, in one copy."""
        return cls(sessions, sessions.first_rows, np.zeros_like(sessions.first_rows))

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, which: slice | Integers) -> "Starts":
        return Starts(self.sessions, self.rows[which], self.copies[which])

    @property
    def lengths(self) -> Lengths:
        return self.sessions.lengths[self.rows]

    def every_turn(self) -> tuple[Integers, Integers]:
        """Returns the rows of all the requests that these lead to, and for each the index of its start."""
        turns = self.sessions.turns_left[self.rows]
        starts = np.repeat(np.arange(len(self)), turns)
        turns_before = np.arange(len(starts)) - (np.cumsum(turns) - turns)[starts]
        return self.rows[starts] + turns_before, starts


class _AtRandom:
    def __init__(self, first_rows: Integers, rng: np.random.Generator) -> None:
        self._first_rows = first_rows
        self._rng = rng
        self._taken = 0

    def take(self, count: int) -> tuple[Integers, Integers]:
        copies = self._taken + np.arange(count)
        self._taken += count
        return self._first_rows[self._rng.integers(len(self._first_rows), size=count)], copies


class _InOrder:
    """Takes from each pass in turn. They are spread evenly over the trace, and one that ends starts a new copy."""

    def __init__(self, sessions: Sessions, one: SessionClass, rate: float | None, rng: np.random.Generator) -> None:
        times_the_trace = rate / one.logged_rate if rate and one.logged_rate else 1
        self._passes = math.ceil(times_the_trace)
        self._kept_share = max(times_the_trace / self._passes, _LEAST_KEPT)
        self._first_rows = one.first_rows
        _, conversations = np.unique(sessions.numbers[one.first_rows], return_inverse=True)
        self._lots = rng.random(len(conversations))[conversations]
        self._offset = int(rng.integers(len(one.first_rows)))
        self._seen = 0

    def _next(self, count: int) -> tuple[Integers, Integers, Integers]:
        """Returns the rows and copies that are kept of the next `count`, with their places among those."""
        size = len(self._first_rows)
        steps, passes = np.divmod(self._seen + np.arange(count), self._passes)
        laps, places = np.divmod(self._offset + passes * size // self._passes + steps, size)
        copies = laps * self._passes + passes
        kept = np.flatnonzero((self._lots[places] + copies * _GOLDEN_SECTION) % 1 < self._kept_share)
        return self._first_rows[places[kept]], copies[kept], kept

    def take(self, count: int) -> tuple[Integers, Integers]:
        looked_at = math.ceil(1.1 * count / self._kept_share) + 1
        rows, copies, places = self._next(looked_at)
        while len(rows) <= count:
            looked_at *= 2
            rows, copies, places = self._next(looked_at)
        self._seen += int(places[count])
        return rows[:count], copies[:count]


class SessionStream:
    """The sessions of a load of `rate` requests a second. A closed loop has no rate."""

    def __init__(self, sessions: Sessions, rate: float | None, rng: np.random.Generator) -> None:
        self.sessions = sessions
        self._start_rate = rate / sessions.mean_turns if rate else None
        self._rng = rng
        self._sources: list[_AtRandom | _InOrder] = []
        for one, own_rng in zip(sessions.classes, rng.spawn(len(sessions.classes)), strict=True):
            if one.in_order:
                own_rate = self._start_rate * one.share if self._start_rate else None
                self._sources.append(_InOrder(sessions, one, own_rate, own_rng))
            else:
                self._sources.append(_AtRandom(one.first_rows, own_rng))

    def take(self, count: int) -> Starts:
        edges = np.cumsum([one.share for one in self.sessions.classes])[:-1]
        kinds = np.searchsorted(edges, self._rng.random(count), "right")
        rows = np.empty(count, np.int64)
        copies = np.empty(count, np.int64)
        for kind, source in enumerate(self._sources):
            places = np.flatnonzero(kinds == kind)
            rows[places], copies[places] = source.take(len(places))
        return Starts(self.sessions, rows, copies)

    def under_way(self, e2e_s: float) -> tuple[Floats, Starts]:
        """Returns the next turn of each session that this load would have open at time zero, in order of time.

        With these beside the sessions that start, the rate and the lengths are steady from the first moment. An answer
        is taken to last `e2e_s`.
        """
        assert self._start_rate
        sessions = self.sessions
        waits_s = sessions.waits_s(e2e_s) * sessions.goes_on
        clock_s = np.cumsum(waits_s) - waits_s  # of each row, were all sessions played one after another
        last_rows = np.arange(len(sessions)) + sessions.turns_left - 1
        longest_s = float((clock_s[last_rows] - clock_s).max())
        count = min(int(self._rng.poisson(longest_s * self._start_rate)), _MOST_UNDER_WAY)
        ages_s = np.sort(self._rng.uniform(0, min(longest_s, _MOST_UNDER_WAY / self._start_rate), count))[::-1]
        earlier = self.take(count)
        now_s = clock_s[earlier.rows] + ages_s
        still_open = np.flatnonzero(now_s < clock_s[last_rows[earlier.rows]])
        next_rows = np.searchsorted(clock_s, now_s[still_open], "right")
        times_s = clock_s[next_rows] - now_s[still_open]
        order = np.argsort(times_s, kind="stable")
        return times_s[order], Starts(sessions, next_rows, earlier.copies[still_open])[order]
