"""The entry point of the kernel with caches, sessions and routers that read metrics. It can be called again to go on.

A turn is sent when the last has been answered, so an engine that has not been run yet may hold the cause of the next
arrival. Each replica knows a time before which no request leaves it, and the shortest wait between turns is known.
Their sum is a time before which nothing unforeseen can arrive, and up to which any engine may safely run.

Numba compiles the engine anew inside every function that leads to it, so few functions here do.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from tokenplan.simulator.kernel import cache, scores
from tokenplan.simulator.kernel.compiling import as_variable, compiled, entry_point, inlined, sources_version
from tokenplan.simulator.kernel.engine import kv_used, only_grows_until_ns
from tokenplan.simulator.kernel.router import admit, catch_up, hand_over, new_request, next_to_retry
from tokenplan.simulator.kernel.state import (
    ADMIT,
    DEVICE,
    EMPTY,
    EVACUATE,
    HOST,
    NEVER,
    NONE,
    REHASH,
    SETTLE,
    Agenda,
    Caches,
    Record,
    Records,
    State,
)

_ANY_TIME = NEVER + 1


@inlined
def _push(setup: Record, heap: Records, due_ns: int, row: int, copy: int) -> None:
    place = setup.pending
    setup.pending += 1
    while place and heap[(place - 1) // 2].due_ns > due_ns:
        heap[place] = heap[(place - 1) // 2]
        place = (place - 1) // 2
    heap[place].due_ns = due_ns
    heap[place].row = row
    heap[place].copy = copy


@inlined
def _pop(setup: Record, heap: Records) -> None:
    setup.pending -= 1
    last = setup.pending
    place = 0
    while 2 * place + 1 < last:
        child = 2 * place + 1
        if child + 1 < last and heap[child + 1].due_ns < heap[child].due_ns:
            child += 1
        if heap[child].due_ns >= heap[last].due_ns:
            break
        heap[place] = heap[child]
        place = child
    heap[place] = heap[last]


@compiled
def _follow_up(state: State, caches: Caches, heap: Records, seen: int) -> int:
    """Plans what follows the requests that have ended, from the one at `seen` on. Returns how many have ended."""
    setup = state.setup[0]
    for place in range(seen, setup.done):
        ended = state.done[place]
        # A nanosecond late, since a client cannot answer within the step boundary that ended its last.
        due_ns = ended.last_ns + 1
        next_row = NONE
        if ended.row != NONE:
            turn = caches.turns[ended.row]
            due_ns = max(due_ns + turn.think_ns, ended.arrival_ns + turn.gap_ns)
            if turn.goes_on:
                next_row = ended.row + 1
        if (next_row != NONE or setup.has_users) and due_ns <= setup.last_turn_ns:
            # An engine notices a timeout only between steps, which may be after the next turn was due.
            _push(setup, heap, max(due_ns, setup.reached_ns), next_row, ended.copy)
    count: int = setup.done
    return count


@inlined
def _look_at(state: State, view: Record, replica: int, reads: bool) -> None:
    """Reads a replica's metrics if that is due. Marks it stale from when it could look better, or have a queue."""
    setup = state.setup[0]
    waiting = used = 0
    stale_ns = state.stale_ns[replica]
    for number in range(replica * setup.engines, (replica + 1) * setup.engines):
        engine = state.engines[number]
        waiting += engine.held - engine.running
        used += kv_used(engine, state.requests)
        stale_ns = min(stale_ns, only_grows_until_ns(setup, engine, state.requests))
    if reads:
        view.load = state.loads[replica]
        view.waiting = waiting
        view.kv_used = used
    elif view.load != state.loads[replica] or view.waiting != waiting or view.kv_used > used:
        stale_ns = min(stale_ns, view.next_read_ns)
    state.stale_ns[replica] = stale_ns


@compiled
def _catch_up(state: State, caches: Caches, first: int, end: int, now_ns: int, stale_before_ns: int) -> int:
    """Brings up to the present those replicas of a range whose load may have changed before `stale_before_ns`.

    Each stops on the way for the router's latest reading of it. Returns the last one's engine with the fewest requests.
    """
    interval_ns = state.setup[0].metrics_interval_ns
    engine_number = NONE
    for replica in range(first, end):
        is_behind = state.stale_ns[replica] < stale_before_ns
        while is_behind:
            view = caches.views[replica]
            reads = view.next_read_ns <= now_ns
            at_ns = now_ns - (now_ns - view.next_read_ns) % interval_ns if reads and interval_ns else now_ns
            engine_number = catch_up(state, caches, replica, at_ns)
            if state.setup[0].reads_metrics:
                _look_at(state, view, replica, reads)
            if reads:
                view.next_read_ns = at_ns + interval_ns
            is_behind = at_ns < now_ns
    return engine_number


@compiled
def _route(state: State, caches: Caches, index: int, now_ns: int) -> None:
    setup = state.setup[0]
    request = state.requests[index]
    replica = engine_number = NONE
    if setup.routable:
        if scores.goes_by_load(setup, caches, request):
            _catch_up(state, caches, as_variable(0), setup.routed_below, now_ns, now_ns + 1)
        place = scores.pick(state, caches, request)
        while state.routes[place] != replica:
            replica = state.routes[place]
            engine_number = _catch_up(state, caches, replica, replica + 1, now_ns, as_variable(_ANY_TIME))
            place = scores.pick_again(state, caches, request, place)
        state.stale_ns[replica] = min(state.stale_ns[replica], caches.views[replica].next_read_ns)
    hand_over(state, index, engine_number, replica, now_ns)


@inlined
def _foreseen_until_ns(state: State) -> int:
    """Returns the first moment at which a turn could fall due that is not in the heap yet."""
    earliest_ns = NEVER
    if state.setup[0].least_wait_ns != NONE:
        for replica in range(len(state.stale_ns)):
            earliest_ns = min(earliest_ns, state.stale_ns[replica])
    until_ns: int = min(earliest_ns + state.setup[0].least_wait_ns + 1, NEVER)
    return until_ns


@inlined
def _take_request(state: State, caches: Caches, agenda: Agenda, now_ns: int, is_pending: bool) -> int:
    """Takes the first turn in the heap, or else the next arrival, and returns its index among the requests."""
    setup = state.setup[0]
    row = NONE
    copy = 0
    if is_pending:
        row = agenda.pending[0].row
        copy = agenda.pending[0].copy
        _pop(setup, agenda.pending)
    if row != NONE:
        index = new_request(state, caches.turns[row], now_ns)
    elif setup.admitted < setup.offered:
        row = agenda.starts[setup.admitted].row
        copy = agenda.starts[setup.admitted].copy
        index = admit(state, now_ns)
    else:
        return NONE  # a user for whom no session is left
    state.requests[index].row = row
    state.requests[index].copy = copy
    setup.reached_ns = now_ns
    return index


@inlined
def _lacks_entries(setup: Record, caches: Caches) -> bool:
    needed: int = setup.never_used_entry + (setup.never_used + 1) * setup.entries_per_request
    return needed > len(caches.entries)


@inlined
def _next_event(state: State, agenda: Agenda) -> tuple[int, bool]:
    """Returns when the next known request is due, and whether it is the first in the heap."""
    setup = state.setup[0]
    pending_ns = agenda.pending[0].due_ns if setup.pending else NEVER
    next_ns = pending_ns
    if setup.admitted < setup.offered and not setup.has_users:
        next_ns = min(next_ns, state.arrivals[setup.admitted].arrival_ns)
    return next_ns, next_ns == pending_ns


@inlined
def _empty(state: State, caches: Caches, replicas: NDArray[np.int64]) -> None:
    setup = state.setup[0]
    for replica in replicas:
        for number in range(replica * setup.engines, (replica + 1) * setup.engines):
            for tier in (DEVICE, HOST):
                cache.evict(setup, caches, cache.pool_of(caches, number, tier), as_variable(0))


@inlined
def _rehash(setup: Record, caches: Caches) -> None:
    for index in range(setup.never_used_entry):
        if caches.entries[index].blocks:
            cache.chain(caches, index)


def _entry_point() -> Callable[[State, Caches, Agenda, int, int, NDArray[np.int64]], int]:
    version = sources_version()

    def run(state: State, caches: Caches, agenda: Agenda, action: int, now_ns: int, values: NDArray[np.int64]) -> int:
        """Sends what is due before `now_ns`. Unless it is to settle there, it stops with the batch's last arrival."""
        setup = state.setup[0]
        seen = setup.done
        if action == EVACUATE:
            for replica in values:
                state.stale_ns[replica] = now_ns
                while True:
                    index = next_to_retry(state, caches, replica, now_ns)
                    if index == NONE:
                        break
                    _route(state, caches, index, now_ns)
        if action in (EVACUATE, EMPTY):
            _empty(state, caches, values)
        elif action == REHASH:
            _rehash(setup, caches)
        is_settled = action not in (ADMIT, SETTLE)
        while True:
            if seen < setup.done:
                seen = _follow_up(state, caches, agenda.pending, seen)
            has_more = setup.numbered < setup.most_requests
            is_batch_over = action == ADMIT and (setup.admitted == setup.offered or not has_more)
            if is_settled or is_batch_over or _lacks_entries(setup, caches):
                return version
            next_ns, is_pending = _next_event(state, agenda)
            foreseen_ns = _foreseen_until_ns(state)
            if has_more and next_ns < min(foreseen_ns, now_ns):
                index = _take_request(state, caches, agenda, next_ns, is_pending)
                if index != NONE:
                    _route(state, caches, index, next_ns)
            else:
                is_settled = foreseen_ns >= now_ns or not has_more
                setup.reached_ns = now_ns if is_settled else foreseen_ns
                stale_before_ns = _ANY_TIME if is_settled else foreseen_ns
                _catch_up(state, caches, as_variable(0), len(state.loads), setup.reached_ns, stale_before_ns)

    return entry_point(run)


run = _entry_point()
