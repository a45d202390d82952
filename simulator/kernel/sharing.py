"""The buffers of the kernel with caches and sessions, which Python allocates and grows."""

from functools import lru_cache

import numpy as np

from tokenplan.scenarios.errors import InputError
from tokenplan.scenarios.profile import Engine
from tokenplan.scenarios.traces.runs import NO_RUN, Runs, at_runs
from tokenplan.scenarios.traces.sessions import Sessions
from tokenplan.scenarios.traces.starts import Starts
from tokenplan.scenarios.traces.trace import Lengths
from tokenplan.simulator.kernel.arrays import Integers
from tokenplan.simulator.kernel.state import (
    ADMIT,
    ENTRY,
    NEVER,
    NONE,
    PENDING,
    POOL,
    REHASH,
    RUN,
    SETTLE,
    START,
    TURN,
    VIEW,
    Agenda,
    Caches,
    Record,
    Records,
    State,
)

MAX_ENTRIES = 2**25  # runs in all caches together, which take 1.2 GB
_FEWEST_ENTRIES = 1024


def fill_lengths(records: Records, lengths: Lengths, prefix_hits: float) -> None:
    """Writes lengths into arrivals or turns, with the hits that are assumed where no cache is simulated."""
    records["input_tokens"] = lengths.input_tokens
    records["output_tokens"] = lengths.output_tokens
    if lengths.kinds is not None:
        records["kind"] = lengths.kinds
    if lengths.shared_tokens is not None and prefix_hits:
        # The last token of a prompt is always computed, since it yields the first of the answer.
        records["cached_tokens"] = np.minimum(lengths.shared_tokens * prefix_hits, lengths.input_tokens - 1)


def depths_of(runs: Runs) -> Integers:
    """Returns the number of runs on the path to each, itself included."""
    depths = np.ones(len(runs), np.int64)
    above = runs.parents
    while (above != NO_RUN).any():
        depths = depths + at_runs(depths, above, 0)
        above = at_runs(above, above, NO_RUN)
    return depths


def _session_numbers(sessions: Sessions) -> Integers:
    """Returns what the `session` router goes by. A class with no conversations at all gives it nothing."""
    kinds = np.zeros(len(sessions), np.int64) if sessions.lengths.kinds is None else sessions.lengths.kinds
    _, places, counts = np.unique(sessions.numbers, return_inverse=True, return_counts=True)
    return np.where(np.isin(kinds, kinds[counts[places] > 1]), sessions.numbers, NONE)


@lru_cache(maxsize=2)  # a plan plays one pattern hundreds of times
def _pattern_records(sessions: Sessions | None, engine: Engine) -> tuple[Records, Records, int]:
    """Returns the runs that own a block, the turns, and the most runs on one path."""
    if sessions is None:
        return np.zeros(0, RUN), np.zeros(0, TURN), 0
    size = engine.block_tokens or NEVER
    stated = sessions.runs
    tree, last_runs = stated.only(stated.ends // size > stated.ends_of(stated.parents) // size, sessions.last_runs)
    runs = np.zeros(len(tree), RUN)
    runs["parent"] = tree.parents
    runs["end_block"] = tree.ends // size
    runs["is_common"] = tree.common
    turns = np.zeros(len(sessions), TURN)
    fill_lengths(turns, sessions.lengths, engine.prefix_hits)
    turns["last_run"] = last_runs
    turns["session"] = _session_numbers(sessions)
    turns["goes_on"] = sessions.goes_on
    turns["think_ns"] = np.rint(sessions.think_s * 1e9)
    turns["gap_ns"] = np.rint(sessions.gap_s * 1e9)
    return runs, turns, int(depths_of(tree).max(initial=0))


def _grown(records: Records, used: int, size: int) -> Records:
    grown = np.empty(size, records.dtype)
    grown[:used] = records[:used]
    return grown


class Sharing:
    """What a cluster needs beside its plain state, for one pattern of sessions or for none."""

    def __init__(self, state: State, engine: Engine, sessions: Sessions | None) -> None:
        self.sessions = sessions
        self._setup: Record = state.setup[0]
        runs, turns, depth = _pattern_records(sessions, engine)
        self._caches = Caches(
            runs=runs,
            turns=turns,
            path=np.zeros(depth, np.int32),
            pools=np.zeros(2 * len(state.engines), POOL),
            entries=np.zeros(0, ENTRY),
            buckets=np.zeros(1, np.int32),
            views=np.zeros(len(state.loads), VIEW),
        )
        self._agenda = Agenda(np.zeros(0, START), np.zeros(0, PENDING))

    def begin(self, users_ns: Integers | None) -> None:
        """Empties the caches and the agenda. In a closed loop, `users_ns` has each user's start, in rising order."""
        setup = self._setup
        caches = self._caches
        caches.pools[:] = (0, NONE, NONE)
        caches.buckets[:] = NONE
        setup["free_entry"] = NONE
        setup["never_used_entry"] = 0

        replicas = len(caches.views)
        caches.views[:] = np.zeros(1, VIEW)
        first_reads_ns = setup["metrics_interval_ns"] * np.arange(replicas) // replicas
        caches.views["next_read_ns"] = first_reads_ns if setup["reads_metrics"] else NEVER

        waits_ns = caches.turns["think_ns"]
        pending = np.zeros(0 if users_ns is None else len(users_ns), PENDING)
        if users_ns is None:
            waits_ns = waits_ns[caches.turns["goes_on"] > 0]
            setup["least_wait_ns"] = waits_ns.min() if len(waits_ns) else NONE
        else:
            setup["least_wait_ns"] = waits_ns.min() if len(waits_ns) else 0
            pending["due_ns"] = users_ns
            pending["row"] = NONE
        setup["has_users"] = users_ns is not None
        setup["pending"] = len(pending)
        self._agenda = self._agenda._replace(pending=pending)

    def turn_clock_back(self, by_ns: int) -> None:
        self._setup["reached_ns"] -= by_ns
        self._agenda.pending["due_ns"][: self._setup["pending"]] -= by_ns
        self._caches.views["next_read_ns"] -= by_ns

    def drop_late_turns(self) -> None:
        pending = self._agenda.pending[: self._setup["pending"]]
        in_time = np.sort(pending[pending["due_ns"] <= self._setup["last_turn_ns"]])  # a sorted array is a heap
        pending[: len(in_time)] = in_time
        self._setup["pending"] = len(in_time)

    def offer(self, requests: Lengths | Starts) -> None:
        starts = np.full(len(requests), NONE, START)
        if isinstance(requests, Starts):
            assert requests.sessions is self.sessions, "a cluster serves one pattern of sessions"
            starts["row"] = requests.rows
            starts["copy"] = requests.copies
        self._agenda = self._agenda._replace(starts=starts)

    def _most_entries(self) -> int:
        """Returns as many entries as all pools can hold, with a path more for the moment before an eviction."""
        setup = self._setup
        blocks = int(setup["kv_tokens"] + setup["host_tokens"]) // int(setup["block_tokens"])
        return len(self._caches.pools) // 2 * blocks + 2 * (len(self._caches.path) + 1)

    def _entries_needed(self) -> int:
        setup = self._setup
        return int(setup["never_used_entry"] + (setup["never_used"] + 1) * setup["entries_per_request"])

    def _make_room(self, state: State) -> None:
        setup = self._setup
        most_pending = int(setup["pending"] + setup["never_used"] + setup["offered"])
        if most_pending > len(self._agenda.pending):
            pending = _grown(self._agenda.pending, setup["pending"], 2 * most_pending)
            self._agenda = self._agenda._replace(pending=pending)
        if not setup["block_tokens"]:
            return
        setup["entries_per_request"] = (len(self._caches.path) + 1) * (2 if setup["host_tokens"] else 1)
        needed = min(self._entries_needed(), self._most_entries())
        if needed > len(self._caches.entries):
            self._grow_entries(state, needed)
        if len(self._caches.entries) >= self._most_entries():
            setup["entries_per_request"] = 0

    def _grow_entries(self, state: State, needed: int) -> None:
        if needed > MAX_ENTRIES:
            raise InputError(
                f"the fleet's prefix caches would hold over {MAX_ENTRIES:,} separate stretches of text; "
                "give the profile its kv_tokens, or simulate fewer replicas or requests"
            )
        size = min(max(2 * needed, _FEWEST_ENTRIES), self._most_entries(), MAX_ENTRIES)
        entries = _grown(self._caches.entries, self._setup["never_used_entry"], size)
        buckets = np.full(2 ** (size.bit_length() + 1), NONE, np.int32)
        self._caches = self._caches._replace(entries=entries, buckets=buckets)
        self._call(state, REHASH, 0, np.zeros(0, np.int64))

    def _call(self, state: State, action: int, now_ns: int, values: Integers) -> None:
        # Numba is slow to import, and a plan whose steps are all stored never needs it.
        from tokenplan.simulator.kernel import session_loop

        session_loop.run(state, self._caches, self._agenda, action, now_ns, values)

    def run(self, state: State, action: int, now_ns: int, values: Integers) -> None:
        """Calls the kernel, and again whenever it has stopped for want of entries."""
        while True:
            self._make_room(state)
            self._call(state, action, now_ns, values)
            if action not in (ADMIT, SETTLE) or self._entries_needed() <= len(self._caches.entries):
                return
