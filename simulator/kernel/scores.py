"""The choice of a replica, by routers that may know a request's session and prefix, and the replicas' old metrics."""

import numpy as np

from tokenplan.simulator.kernel import cache
from tokenplan.simulator.kernel.compiling import compiled, inlined
from tokenplan.simulator.kernel.router import another_place, least_outstanding, next_turn, roll
from tokenplan.simulator.kernel.state import (
    CACHE_AWARE,
    NEVER,
    NONE,
    POWER_OF_TWO,
    RANDOM,
    ROUND_ROBIN,
    SESSION,
    Caches,
    Record,
    State,
)

_LOW_31 = 2**31 - 1


@inlined
def _scrambled(number: int) -> int:
    """Returns 31 bits, each of which depends on every bit of the number."""
    bits = (number ^ (number >> 31)) & _LOW_31
    bits = (bits ^ (bits >> 16)) * 0x45D9F3B & _LOW_31
    bits = (bits ^ (bits >> 15)) * 0x45D9F3B & _LOW_31
    return bits ^ (bits >> 16)


@inlined
def _by_session(state: State, caches: Caches, request: Record) -> int:
    """Returns the place of a session's replica, by rendezvous hashing.

    A session moves only if its replica leaves, or if it is in the share of sessions that a new replica takes.
    """
    session = _scrambled(caches.turns[request.row].session + request.copy * len(caches.turns))
    highest = -1
    chosen = 0
    for place in range(state.setup[0].routable):
        draw = _scrambled(session + state.routes[place] * 0x3C6EF35F)
        if draw > highest:
            highest = draw
            chosen = place
    return chosen


@inlined
def _queue_range(state: State, caches: Caches) -> tuple[int, int]:
    shortest = NEVER
    longest = 0
    for place in range(state.setup[0].routable):
        waiting = caches.views[state.routes[place]].waiting
        shortest = min(shortest, waiting)
        longest = max(longest, waiting)
    return shortest, longest


@inlined
def _blocks_found(setup: Record, caches: Caches, replica: int, request: Record, first: int) -> int:
    most = 0
    for number in range(replica * setup.engines, (replica + 1) * setup.engines):
        found, _ = cache.match(caches, number, request, first)
        most = max(most, found)
    return most


@inlined
def _best(state: State, caches: Caches, request: Record) -> int:
    """Returns the place with the best cache-aware score, or else the least load as last read.

    Ties go to the next in turn.
    """
    setup = state.setup[0]
    looks_for_prefix = setup.routing == CACHE_AWARE and setup.block_tokens > 0 and setup.prefix_weight > 0
    first = cache.trace_prompt(setup, caches, request) if looks_for_prefix else 0
    shortest, longest = _queue_range(state, caches)
    # Each score runs from 0 to 1, and what all replicas have alike is left out.
    per_block = setup.prefix_weight * setup.block_tokens / request.input_tokens
    per_waiting = setup.queue_weight / max(longest - shortest, 1)
    per_kv_token = setup.kv_weight / (setup.kv_tokens * setup.engines)
    highest = -np.inf
    chosen = 0
    for step in range(setup.routable):
        place = setup.turn + step
        if place >= setup.routable:
            place -= setup.routable
        replica = state.routes[place]
        view = caches.views[replica]
        if setup.routing == CACHE_AWARE:
            score = -per_waiting * (view.waiting - shortest) - per_kv_token * view.kv_used
        else:
            score = -float(view.load)
        if looks_for_prefix:
            score += per_block * _blocks_found(setup, caches, replica, request, first)
        if score > highest:
            highest = score
            chosen = place
    return chosen


@inlined
def _goes_by_session(setup: Record, caches: Caches, request: Record) -> bool:
    return bool(setup.routing == SESSION and request.row != NONE and caches.turns[request.row].session != NONE)


@inlined
def goes_by_load(setup: Record, caches: Caches, request: Record) -> bool:
    """Returns whether the replicas must be caught up before this request's is picked."""
    is_blind = setup.routing in (ROUND_ROBIN, RANDOM) or _goes_by_session(setup, caches, request)
    return setup.routable > 1 and not is_blind


@compiled
def pick(state: State, caches: Caches, request: Record) -> int:
    """Returns a place among the routes."""
    setup = state.setup[0]
    next_turn(setup)
    if setup.routing == ROUND_ROBIN or setup.routable == 1:
        turn: int = setup.turn
        return turn
    if setup.routing == RANDOM:
        return roll(setup, setup.routable)
    if _goes_by_session(setup, caches, request):
        return _by_session(state, caches, request)
    if setup.routing != POWER_OF_TWO:
        return _best(state, caches, request) if setup.reads_metrics else least_outstanding(state)
    first = roll(setup, setup.routable)
    second = another_place(setup, first)
    if setup.reads_metrics:
        return first if caches.views[state.routes[first]].load <= caches.views[state.routes[second]].load else second
    return first if state.loads[state.routes[first]] <= state.loads[state.routes[second]] else second
