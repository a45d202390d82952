"""The choice of a replica, by routers that may know a request's session and prefix, and the replicas' old metrics.

Most replicas only decode. Then nothing that the router looks at can get better: memory fills, and the cache shrinks. So
such a replica is scored as it last was, and is run up to the present only if it would win.
"""

import numpy as np

from tokenplan.simulator.kernel import cache
from tokenplan.simulator.kernel.compiling import as_variable, compiled, inlined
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
def _queue_range(state: State, caches: Caches) -> int:
    shortest = NEVER
    longest = 0
    for place in range(state.setup[0].routable):
        waiting = caches.views[state.routes[place]].waiting
        shortest = min(shortest, waiting)
        longest = max(longest, waiting)
    return longest - shortest


@compiled
def _score(state: State, caches: Caches, request: Record, first_place: int, end_place: int) -> None:
    """Scores the replicas at these places. What all of them have alike is left out."""
    setup = state.setup[0]
    looks_for_prefix = setup.block_tokens > 0 and setup.prefix_weight > 0
    first = cache.trace_prompt(setup, caches, request) if looks_for_prefix else len(caches.path)
    per_block = setup.prefix_weight * setup.block_tokens / request.input_tokens
    per_waiting = setup.queue_weight / max(setup.queue_range, 1)
    per_kv_token = setup.kv_weight / (setup.kv_tokens * setup.engines)
    for place in range(first_place, end_place):
        replica = state.routes[place]
        most_found = 0
        for number in range(replica * setup.engines, (replica + 1) * setup.engines):
            found, _ = cache.match(caches, number, request, first)
            most_found = max(most_found, found)
        view = caches.views[replica]
        view.score = per_block * most_found - per_waiting * view.waiting - per_kv_token * view.kv_used


@compiled
def _best(state: State, caches: Caches) -> int:
    """Returns the place with the highest score. Ties go to the next in turn."""
    setup = state.setup[0]
    highest = -np.inf
    chosen = 0
    for step in range(setup.routable):
        place = setup.turn + step
        if place >= setup.routable:
            place -= setup.routable
        if caches.views[state.routes[place]].score > highest:
            highest = caches.views[state.routes[place]].score
            chosen = place
    return chosen


@inlined
def _least_as_read(state: State, caches: Caches) -> int:
    for replica in range(state.setup[0].routed_below):
        caches.views[replica].score = -caches.views[replica].load
    return _best(state, caches)


@inlined
def pick_again(state: State, caches: Caches, request: Record, place: int) -> int:
    """Returns the best place, now that the replica at this one has been caught up and its score may have fallen."""
    setup = state.setup[0]
    if setup.routing != CACHE_AWARE or setup.routable == 1:
        return place
    _score(state, caches, request, place, place + 1)
    return _best(state, caches)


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
    if setup.routing == CACHE_AWARE:
        setup.queue_range = _queue_range(state, caches)
        _score(state, caches, request, as_variable(0), setup.routable)
        return _best(state, caches)
    if setup.routing != POWER_OF_TWO:
        return _least_as_read(state, caches) if setup.reads_metrics else least_outstanding(state)
    first = roll(setup, setup.routable)
    second = another_place(setup, first)
    if setup.reads_metrics:
        return first if caches.views[state.routes[first]].load <= caches.views[state.routes[second]].load else second
    return first if state.loads[state.routes[first]] <= state.loads[state.routes[second]] else second
