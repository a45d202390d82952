"""The router: it picks a replica for each request, and the replica its least loaded engine.

Engines run lazily. One is brought up to the present only when the router must know its load, or hands it a request.
"""

from typing import Any

import numpy as np

from tokenplan.simulator.kernel.compiling import inlined
from tokenplan.simulator.kernel.engine import advance, enqueue, finish, next_change_ns, outstanding
from tokenplan.simulator.kernel.state import (
    LEAST_OUTSTANDING,
    NEVER,
    NONE,
    POWER_OF_TWO,
    REFUSED,
    ROUND_ROBIN,
    UNROUTED,
    Record,
    State,
)

_WORD = 64  # bits


@inlined
def catch_up(state: State, replica: int, now_ns: int) -> int:
    """Brings a replica up to the present, and returns its engine with the fewest requests."""
    setup = state.setup[0]
    load = 0
    stale_ns = NEVER
    best = 0
    fewest = NEVER
    for number in range(replica * setup.engines, (replica + 1) * setup.engines):
        engine = state.engines[number]
        if engine.clock_ns < now_ns:
            advance(setup, engine, state.requests, state.done, now_ns, NEVER)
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
def _roll(setup: Record, sides: int) -> int:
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
                catch_up(state, replica, now_ns)


@inlined
def _least_outstanding(state: State, now_ns: int) -> int:
    """Returns the place with the least load. Ties go to the next in turn."""
    _refresh_loads(state, now_ns)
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
def _pick(state: State, now_ns: int) -> int:
    """Returns a place among the routes."""
    setup = state.setup[0]
    setup.turn = setup.turn + 1 if setup.turn + 1 < setup.routable else 0
    if setup.routing == ROUND_ROBIN or setup.routable == 1:
        turn: int = setup.turn
        return turn
    if setup.routing == LEAST_OUTSTANDING:
        return _least_outstanding(state, now_ns)
    first = _roll(setup, setup.routable)
    if setup.routing != POWER_OF_TWO:
        return first
    second: int = (first + 1 + _roll(setup, setup.routable - 1)) % setup.routable
    for place in (first, second):
        catch_up(state, state.routes[place], now_ns)
    return first if state.loads[state.routes[first]] <= state.loads[state.routes[second]] else second


@inlined
def route(state: State, index: int, now_ns: int) -> None:
    """Begins an attempt at a request."""
    setup = state.setup[0]
    request = state.requests[index]
    request.sent_ns = now_ns
    request.first_ns = NONE
    request.generated = request.stalls = request.gaps = 0
    if setup.routable:
        replica = state.routes[_pick(state, now_ns)]
        engine = state.engines[catch_up(state, replica, now_ns)]
        if engine.held - engine.running < setup.max_queue:
            enqueue(engine, state.requests, index)
            state.loads[replica] += 1
            state.stale_ns[replica] = min(state.stale_ns[replica], max(engine.clock_ns, now_ns))
            return
    finish(setup, state.requests, state.done, index, REFUSED, now_ns)


@inlined
def admit(state: State, now_ns: int) -> int:
    """Gives the next arrival a slot among the requests, and returns its index."""
    setup = state.setup[0]
    index: int = setup.free
    if index == NONE:
        index = setup.never_used
        setup.never_used += 1
    else:
        setup.free = state.requests[index].newer
    arrival = state.arrivals[setup.admitted]
    request = state.requests[index]
    request.number = setup.numbered
    request.arrival_ns = now_ns
    request.retries = 0
    request.kind = arrival.kind
    request.input_tokens = arrival.input_tokens
    request.output_tokens = arrival.output_tokens
    request.cached_tokens = arrival.cached_tokens
    setup.admitted += 1
    setup.numbered += 1
    return index
