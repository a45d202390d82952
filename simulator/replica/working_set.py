"""The working set: the most text that is in use, or has been computed and will be asked for again, at one time.

With so much KV memory, a fleet that knew the future and kept one copy of each prefix would compute nothing twice.
A real one needs more, since it evicts by age, and keeps a prefix on every replica that has served it.
"""

import numpy as np

from tokenplan.scenarios.traces.runs import NO_RUN, at_runs
from tokenplan.scenarios.traces.sessions import Sessions
from tokenplan.simulator.kernel.arrays import Integers
from tokenplan.simulator.kernel.sharing import depths_of
from tokenplan.simulator.kernel.simulation import Simulated

_STRETCH = 1_000_000  # requests; of a longer run, only the busiest such stretch is looked at
_COLUMNS = ("row", "copy", "first_ns", "last_ns")
_RUN, _COPY, _FROM_NS, _UNTIL_NS = range(4)  # the rows of a table of uses


def _lifetimes(sessions: Sessions, uses: Integers) -> Integers:
    """Returns one use for each distinct run that these uses pass through, from its first to the end of its last."""
    runs = sessions.runs
    depths = at_runs(depths_of(runs), uses[_RUN], 0)
    order = np.argsort(depths, kind="stable")
    edges = np.searchsorted(depths[order], np.arange(depths.max() + 2))
    merged = uses[:, :0]
    lifetimes = [merged]
    for depth in range(depths.max(), 0, -1):
        from_below = np.vstack([runs.parents[merged[_RUN]], merged[_COPY:]])
        level = np.hstack([uses[:, order[edges[depth] : edges[depth + 1]]], from_below])
        keys = runs.keys(level[_RUN], level[_COPY])
        by_key = np.argsort(keys)
        firsts = np.flatnonzero(np.diff(keys[by_key], prepend=NO_RUN))
        merged = level[:, by_key[firsts]]
        merged[_FROM_NS] = np.minimum.reduceat(level[_FROM_NS, by_key], firsts)
        merged[_UNTIL_NS] = np.maximum.reduceat(level[_UNTIL_NS, by_key], firsts)
        lifetimes.append(merged)
    return np.hstack(lifetimes)


def _peak_tokens(sessions: Sessions, requests: Integers) -> int:
    rows = requests[0]
    last_runs = sessions.last_runs[rows]
    lengths = sessions.lengths[rows]
    own_tokens = lengths.input_tokens + lengths.output_tokens - sessions.runs.ends_of(last_runs)
    shared = _lifetimes(sessions, np.vstack([last_runs, requests[_COPY:]]))
    tokens = np.concatenate([own_tokens, sessions.runs.tokens[shared[_RUN]]])
    from_ns = np.concatenate([requests[_FROM_NS], shared[_FROM_NS]])
    until_ns = np.concatenate([requests[_UNTIL_NS], shared[_UNTIL_NS]]) + 1
    # Doubled, so that what leaves at a moment comes before what enters.
    order = np.argsort(np.concatenate([2 * from_ns + 1, 2 * until_ns]))
    return int(np.concatenate([tokens, -tokens])[order].cumsum().max())


class WorkingSet:
    """Follows the answered requests of a run, in memory that does not grow."""

    def __init__(self, sessions: Sessions) -> None:
        self._sessions = sessions
        self._recent: list[Integers] = []
        self._busiest: Integers | None = None

    def add(self, batch: Simulated) -> None:
        self._recent.append(np.array([batch.column(name)[batch.ok] for name in _COLUMNS], np.int64))
        if sum(part.shape[1] for part in self._recent) >= _STRETCH:
            stretch = np.hstack(self._recent)
            self._recent = []
            if self._busiest is None or _pace(stretch) > _pace(self._busiest):
                self._busiest = stretch

    @property
    def tokens(self) -> int | None:
        requests = np.hstack(self._recent) if self._busiest is None else self._busiest
        return _peak_tokens(self._sessions, requests) if requests.size else None


def _pace(requests: Integers) -> float:
    return float(requests.shape[1] / (np.ptp(requests[_FROM_NS]) + 1))
