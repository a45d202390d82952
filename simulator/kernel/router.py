"""The router: it picks a replica for each request, and the replica its least loaded engine.

Engines run lazily. One is brought up to the present only when the router must know its load, or hands it a request.
"""

from typing import Any

import numpy as np

from tokenplan.simulator.kernel.compiling import inlined
from tokenplan.simulator.kernel.engine import advance, enqueue, finish, next_change_ns, outstanding, take_oldest
from tokenplan.simulator.kernel.state import (
    LEAST_OUTSTANDING,
    LOST,
    NEVER,
    NONE,
    POWER_OF_TWO,
    REFUSED,
    ROUND_ROBIN,
    SESSION,
    UNROUTED,
    Caches,
    Record,
    State,
)

_WORD = 64  # bits


@inlined
def catch_up(state: State, caches: Caches | None, replica: int, now_ns: int) -> int:
    """Brings a replica up to the present, and returns its engine with the fewest requests."""
    setup = state.setup[0]
    load = 0
    stale_ns = NEVER
    best = 0
    fewest = NEVER
    for number in range(replica * setup.engines, (replica + 1) * setup.engines):
        engine = state.engines[number]
        if engine.clock_ns < now_ns:
            advance(setup, engine, state.requests, state.done, caches, now_ns, NEVER)
        held = outstanding(engine, now_ns)
        load += held
        stale_ns = min(stale_ns, next_change_ns(setup, engine, state.requests, now_ns))
        if held < fewest:
            best = number
            fewest = held
    state.loads[replica] = load
    state.stale_ns[replica] = stale_ns
    return best


@inlined
def roll(setup: Record, sides: int) -> int:
    """Rolls a die, with the 48-bit linear congruential generator of POSIX's drand48."""
    setup.dice = (setup.dice * 0x5DEECE66D + 0xB) & (2**48 - 1)
    side: int = (setup.dice >> 17) * sides >> 31
    return side


@inlined
def _lowest_bit(word: int) -> int:
    """Returns the place of the lowest bit that is set, which is the exponent of that bit alone as a float."""
    place: Any = (np.float64(word & -word).view(np.int64) >> 52 & 0x7FF) - 1023
    return int(place)


@inlined
def _refresh_loads(state: State, now_ns: int) -> None:
    """Catches up every routed replica whose load may have changed."""
    end = state.setup[0].routed_below
    for first in range(0, end, _WORD):
        # Few are stale. Marking them in the bits of a word takes no branch, so it compiles to vector instructions.
        stale: Any = 0
        for bit in range(min(_WORD, end - first)):
            stale |= np.int64(state.stale_ns[np.uint64(first + bit)] <= now_ns) << bit
        while stale:
            replica = first + _lowest_bit(stale)
            stale &= stale - 1
            if state.places[replica] != UNROUTED:
                catch_up(state, None, replica, now_ns)


@inlined
def least_outstanding(state: State) -> int:
    """Returns the place with the least load. Ties go to the next in turn."""
    setup = state.setup[0]
    count = setup.routable
    turn = setup.turn
    least = NEVER
    for replica in range(setup.routed_below):
        # One number holds the load and then the order of turns, so that a plain minimum decides.
        place = state.places[replica]
        least = min(least, (state.loads[replica] << 32) + place + (count if place < turn else 0))
    chosen: int = least & (2**32 - 1)
    return chosen if chosen < count else chosen - count


@inlined
def next_turn(setup: Record) -> None:
    setup.turn = setup.turn + 1 if setup.turn + 1 < setup.routable else 0


@inlined
def another_place(setup: Record, first: int) -> int:
    second: int = (first + 1 + roll(setup, setup.routable - 1)) % setup.routable
    return second


@inlined
def _pick(state: State, now_ns: int) -> int:
    """Returns a place among the routes."""
    setup = state.setup[0]
    next_turn(setup)
    if setup.routing == ROUND_ROBIN or setup.routable == 1:
        turn: int = setup.turn
        return turn
    if setup.routing in (LEAST_OUTSTANDING, SESSION):  # no request has a session here
        _refresh_loads(state, now_ns)
        return least_outstanding(state)
    first = roll(setup, setup.routable)
    if setup.routing != POWER_OF_TWO:
        return first
    second = another_place(setup, first)
    for place in (first, second):
        catch_up(state, None, state.routes[place], now_ns)
    return first if state.loads[state.routes[first]] <= state.loads[state.routes[second]] else second


@inlined
def hand_over(state: State, index: int, engine_number: int, replica: int, now_ns: int) -> None:
    """Begins an attempt at a request, on an engine that has been caught up, or on NONE."""
    setup = state.setup[0]
    request = state.requests[index]
    request.sent_ns = now_ns
    request.first_ns = request.to_prefill = NONE
    request.generated = request.stalls = request.gaps = 0
    if engine_number != NONE:
        engine = state.engines[engine_number]
        if engine.held - engine.running < setup.max_queue:
            enqueue(engine, state.requests, index)
            state.loads[replica] += 1
            state.stale_ns[replica] = min(state.stale_ns[replica], max(engine.clock_ns, now_ns))
            return
    finish(setup, state.requests, state.done, index, REFUSED, now_ns)


@inlined
def route(state: State, index: int, now_ns: int) -> None:
    replica = engine_number = NONE
    if state.setup[0].routable:
        replica = state.routes[_pick(state, now_ns)]
        engine_number = catch_up(state, None, replica, now_ns)
    hand_over(state, index, engine_number, replica, now_ns)


@inlined
def next_to_retry(state: State, caches: Caches | None, replica: int, now_ns: int) -> int:
    """Takes requests off a failed replica, and loses them, up to one that can be retried. Returns that, or NONE."""
    setup = state.setup[0]
    for number in range(replica * setup.engines, (replica + 1) * setup.engines):
        engine = state.engines[number]
        while engine.held:
            index = take_oldest(setup, engine, state.requests, caches)
            request = state.requests[index]
            if request.retries < setup.retries and now_ns < request.sent_ns + setup.timeout_ns:
                request.retries += 1
                return index
            finish(setup, state.requests, state.done, index, LOST, now_ns)
        engine.clock_ns = now_ns
    state.loads[replica] = 0
    return NONE


@inlined
def new_request(state: State, lengths: Record, now_ns: int) -> int:
    """Gives an arrival or a turn a slot among the requests, and returns its index."""
    setup = state.setup[0]
    index: int = setup.free
    if index == NONE:
        index = setup.never_used
        setup.never_used += 1
    else:
        setup.free = state.requests[index].newer
    request = state.requests[index]
    request.number = setup.numbered
    request.arrival_ns = now_ns
    request.retries = request.copy = request.loaded_tokens = 0
    request.row = NONE
    request.kind = lengths.kind
    request.input_tokens = lengths.input_tokens
    request.output_tokens = lengths.output_tokens
    request.cached_tokens = lengths.cached_tokens
    setup.numbered += 1
    return index


@inlined
def admit(state: State, now_ns: int) -> int:
    """Takes the next arrival, and returns its index among the requests."""
    setup = state.setup[0]
    setup.admitted += 1
    return new_request(state, state.arrivals[setup.admitted - 1], now_ns)
