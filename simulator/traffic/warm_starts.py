"""Traffic that has been going on for long, at the price of a short warm-up.

A fleet is warm once its caches hold what a steady load would have left in them, and as many sessions are open as that
load keeps open. Most sessions simply start during the warm-up. The few that would be older join it in mid-session, each
at a moment of its own, since all their histories at once would swamp the fleet. How many of those there are depends on
how long an answer takes, which is not known beforehand. So a generous time is assumed, and they are held to that pace.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from tokenplan.scenarios.profile import Engine
from tokenplan.scenarios.traces.runs import NO_RUN
from tokenplan.scenarios.traces.sessions import Sessions
from tokenplan.scenarios.traces.starts import SessionStream, Starts
from tokenplan.simulator.kernel.arrays import Floats, Integers
from tokenplan.simulator.kernel.simulation import Arrivals, in_batches
from tokenplan.simulator.traffic.curve import Curve
from tokenplan.simulator.traffic.session_offers import alone_s, taken_along

_SLOWER_IN_A_BATCH = 3  # times as long for each token of an answer
_LEAST_S = 120.0
_LONG_WAIT_S = 300.0  # a session that waits longer tells nothing of how soon a fleet settles
_MOST_REQUESTS = 60_000  # in a warm-up, unless it would then be too short for the sessions
_MOST_LOOKED_BACK = 500_000  # sessions
_JOINING_SHARE = 2 / 3  # of the warm-up
_VISITS = 5  # of each prefix group to each replica, after which under 1% have not been there
_AMPLE_TIMES = 1.5
_OPENING_S = 1800.0  # over which a burst at the start of a curve is evened out


def _merged(times_s: Floats, starts: Starts, other_times_s: Floats, others: Starts) -> tuple[Floats, Starts]:
    all_times_s = np.append(times_s, other_times_s)
    both = Starts(starts.sessions, np.append(starts.rows, others.rows), np.append(starts.copies, others.copies))
    order = np.argsort(all_times_s, kind="stable")
    return all_times_s[order], both[order]


def opening_rate(curve: Curve) -> float:
    """Returns the rate that is taken to have come before a curve."""
    return min(float(curve.rates[0]), curve.part(0, min(_OPENING_S, curve.duration_s)).mean_rate)


@dataclass(frozen=True)
class SessionPace:
    """How sessions unfold on one kind of engine."""

    sessions: Sessions
    engine: Engine

    @cached_property
    def answer_s(self) -> float:
        """A generous time for a mean request."""
        prefill_s, decode_s = alone_s(self.sessions, self.engine)
        return prefill_s + _SLOWER_IN_A_BATCH * decode_s

    @cached_property
    def _waits_s(self) -> Floats:
        return np.asarray(self.sessions.waits_s(self.answer_s) * self.sessions.goes_on)

    @cached_property
    def _clock_s(self) -> Floats:
        """When each row would be sent, were all sessions played one after another."""
        return np.cumsum(self._waits_s) - self._waits_s

    @cached_property
    def _last_rows(self) -> Integers:
        return np.arange(len(self.sessions)) + self.sessions.turns_left - 1

    @cached_property
    def _ages_s(self) -> Floats:
        """How long after the start of its session each row is sent."""
        first_rows = self.sessions.first_rows
        return self._clock_s - np.repeat(self._clock_s[first_rows], self.sessions.turns_left[first_rows])

    @cached_property
    def _old_s(self) -> float:
        """The age beyond which sessions send next to none of the requests."""
        return float(np.quantile(self._ages_s, 0.99))

    @cached_property
    def lag_s(self) -> float:
        """How long after the start of its session the mean request comes."""
        waits_s = np.minimum(self._waits_s, _LONG_WAIT_S)
        clock_s = np.cumsum(waits_s) - waits_s
        return float(np.mean(clock_s[self._last_rows] - clock_s))

    @cached_property
    def return_s(self) -> float:
        """The time within which nearly every open session sends its next turn."""
        waits_s = self._waits_s[self.sessions.goes_on]
        return float(np.quantile(waits_s, 0.99)) if len(waits_s) else 0

    @property
    def settling_s(self) -> float:
        """The least time in which a fleet gets used to another load or size."""
        return max(_LEAST_S, 2 * self.lag_s, _AMPLE_TIMES * min(self.return_s, _LONG_WAIT_S))

    @cached_property
    def _fresh_tokens(self) -> float:
        """The least that a mean request adds to a cache."""
        lengths = self.sessions.lengths
        shared = 0 if lengths.shared_tokens is None else lengths.shared_tokens
        return float(np.mean(lengths.input_tokens - shared + lengths.output_tokens))

    @cached_property
    def _groups(self) -> int:
        runs = self.sessions.runs
        return int(np.count_nonzero(runs.common & (runs.parents == NO_RUN)))

    def _longest_reuse_s(self, rate: float, engines: int) -> float:
        """Returns how long ago a request's text may last have been used."""
        sessions = self.sessions
        start_rate = rate / sessions.mean_turns
        traces_s = [
            len(one.first_rows) / (one.logged_rate or start_rate * one.share)
            for one in sessions.classes
            if one.in_order
        ]
        return max(_AMPLE_TIMES * self.return_s, _VISITS * self._groups * engines / start_rate, *traces_s)

    def warm_up_s(self, rate: float, replicas: int) -> float:
        """Returns how long this rate takes to warm a fleet. No cache remembers longer than it takes to fill."""
        if not rate:
            return 0
        engines = replicas * self.engine.engines
        filled_s = engines * (self.engine.kv_tokens + self.engine.host_tokens) / (rate * self._fresh_tokens)
        wanted_s = max(self._old_s, min(_AMPLE_TIMES * filled_s, self._longest_reuse_s(rate, engines)))
        return max(min(wanted_s, _MOST_REQUESTS / rate), self.settling_s)

    @cached_property
    def played(self) -> Sessions:
        """The sessions, and after them the same again at the assumed pace, for those that join."""
        stated = self.sessions
        if not stated.goes_on.any():
            return stated
        rows = np.tile(np.arange(len(stated)), 2)
        return replace(
            stated,
            lengths=stated.lengths[rows],
            last_runs=stated.last_runs[rows],
            numbers=np.append(stated.numbers, stated.numbers + len(stated)),
            goes_on=stated.goes_on[rows],
            think_s=stated.think_s[rows],
            gap_s=np.append(stated.gap_s, self._waits_s),
            stated_classes=stated.classes,
        )

    def _older(
        self, stream: SessionStream, rate: float, joining_s: float, rng: np.random.Generator
    ) -> tuple[Floats, Starts]:
        """Returns the sessions that this rate would have open at zero, each from its first turn after it joins."""
        start_rate = rate / self.sessions.mean_turns
        back_s = min(float(self._ages_s.max()), _MOST_LOOKED_BACK / start_rate) if rate else 0
        earlier = stream.take(int(rng.poisson(back_s * start_rate)))
        at_zero_s = self._clock_s[earlier.rows] + rng.uniform(0, back_s, len(earlier))
        joined_s = at_zero_s + rng.uniform(0, joining_s, len(earlier))
        still_open = np.flatnonzero(joined_s < self._clock_s[self._last_rows[earlier.rows]])
        rows = np.searchsorted(self._clock_s, joined_s[still_open], "right")
        joining = Starts(self.played, rows + len(self.sessions), earlier.copies[still_open])
        return self._clock_s[rows] - at_zero_s[still_open], joining

    def starts(self, curve: Curve, before_s: float, gap_cv: float, *seed: int) -> Iterator[tuple[Floats, Starts]]:
        """Yields the sessions of a curve of requests, and of a warm-up that begins `before_s` before it."""
        timing_rng, sessions_rng, older_rng = np.random.default_rng(seed).spawn(3)
        stream = SessionStream(self.played, curve.mean_rate, sessions_rng)
        rate = opening_rate(curve)
        whole = Curve(np.append(0, curve.edges_s + before_s), np.append(rate, curve.rates))
        older_s, older = self._older(stream, rate, _JOINING_SHARE * before_s, older_rng)
        waiting = np.flatnonzero(older_s < whole.duration_s)
        for times_s, starts in taken_along(whole, stream, gap_cv, timing_rng):
            is_due = older_s[waiting] <= times_s.max(initial=0)
            due = waiting[is_due]
            waiting = waiting[~is_due]
            yield _merged(times_s - before_s, starts, older_s[due] - before_s, older[due])
        waiting = waiting[np.argsort(older_s[waiting])]
        yield older_s[waiting] - before_s, older[waiting]

    @cached_property
    def _unchained(self) -> Sessions:
        return replace(self.sessions, goes_on=np.zeros(len(self.sessions), bool))

    def scattered_starts(self, curve: Curve, spread: float, before_s: float, gap_cv: float, *seed: int) -> Arrivals:
        """Returns what a part of a fleet gets, from a router that spreads each session over `spread` times as many.

        That is some of the turns of all sessions. The turns between are answered elsewhere, in the assumed time.
        """
        rng = np.random.default_rng([*seed, 1])
        kept = []
        for starts_s, played in self.starts(curve.times(spread), before_s, gap_cv, *seed):
            starts = Starts(self.sessions, played.rows % len(self.sessions), played.copies)
            rows, of_start = starts.every_turn()
            times_s = starts_s[of_start] + self._clock_s[rows] - self._clock_s[starts.rows[of_start]]
            is_kept = (rng.random(len(rows)) * spread < 1) & (times_s < curve.duration_s)
            kept.append((times_s[is_kept], rows[is_kept], starts.copies[of_start[is_kept]]))
        times_s, rows, copies = map(np.concatenate, zip(*kept, strict=True))
        order = np.argsort(times_s, kind="stable")
        return in_batches(times_s[order], Starts(self._unchained, rows, copies)[order])
