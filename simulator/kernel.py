"""The fleet kernel: replicas that batch continuously, behind a router. Compiled by Numba.

A replica behaves exactly like the emulator's plain scheduler, which is this file's test. It is fast because
a step touches no decoding sequence: the replica keeps running totals, and each sequence knows the step at
which it will end. Time is whole nanoseconds.

Each replica holds its requests in one linked list, oldest first: the running ones, then from `waiting` on
the rest. Admission moves that boundary forward, and preempting the newest moves it back.
"""

from typing import Any

import numpy as np
from numba import njit
from numpy.typing import NDArray

Records = NDArray[Any]
Record = Any

NONE = -1
NEVER = 2**62


def _record(names: str) -> np.dtype[Any]:
    return np.dtype([(name, np.int64) for name in names.split()])


ENGINE = _record(
    "base_ps per_prefill_token_ps per_decode_sequence_ps per_kv_token_ps ingress_ns max_batch token_budget kv_tokens "
    "stall_ns"  # a gap between tokens longer than this is counted as a stall
)
REQUEST = _record(
    "arrival_ns input_tokens output_tokens kind "  # given
    "first_ns last_ns stalls "  # results
    "older newer generated to_prefill finish_step"
)
REPLICA = _record(
    "clock_ns steps long_steps "
    "oldest newest waiting "  # the list
    "held left_last_step running decoding kv_decoding next_finish_step"
)


@njit(cache=True)
def _link(replica: Record, requests: Records, older: int, newer: int) -> None:
    if older == NONE:
        replica.oldest = newer
    else:
        requests[older].newer = newer
    if newer == NONE:
        replica.newest = older
    else:
        requests[newer].older = older


@njit(cache=True)
def _enqueue(replica: Record, requests: Records, index: int) -> None:
    older, newer = replica.newest, NONE
    while older != NONE and requests[older].arrival_ns > requests[index].arrival_ns:
        older, newer = requests[older].older, older
    _link(replica, requests, older, index)
    _link(replica, requests, index, newer)
    if replica.waiting == newer:
        replica.waiting = index
    replica.held += 1


@njit(cache=True)
def _newest_running(replica: Record, requests: Records) -> int:
    index: int = replica.newest if replica.waiting == NONE else requests[replica.waiting].older
    return index


@njit(cache=True)
def _context(request: Record) -> int:
    tokens: int = request.input_tokens + request.generated
    return tokens


@njit(cache=True)
def _stop_decoding(replica: Record, request: Record) -> None:
    request.generated = request.output_tokens - (request.finish_step - replica.steps)
    request.stalls += replica.long_steps
    request.last_ns = replica.clock_ns
    replica.decoding -= 1
    replica.kv_decoding -= _context(request)


@njit(cache=True)
def _make_room(engine: Record, replica: Record, requests: Records) -> int:
    """Preempt until every running sequence can take one more token. Returns the KV tokens then needed."""
    while True:
        newest = _newest_running(replica, requests)
        prefilling = replica.running > replica.decoding
        needed: int = replica.kv_decoding + replica.running + (_context(requests[newest]) if prefilling else 0)
        if needed <= engine.kv_tokens:
            return needed
        if not prefilling:
            _stop_decoding(replica, requests[newest])
        replica.running -= 1
        replica.waiting = newest


@njit(cache=True)
def _prefill(engine: Record, replica: Record, requests: Records, kv_needed: int) -> tuple[int, int, int]:
    """Spend the rest of the budget on prompts. Returns the tokens, and the first and count of prompts ended."""
    budget, tokens, first, ended = engine.token_budget - replica.decoding, 0, NONE, 0
    while tokens < budget:
        if replica.running == replica.decoding + ended:
            if replica.waiting == NONE or replica.running >= engine.max_batch:
                break
            head = requests[replica.waiting]
            kv_needed += _context(head) + 1
            if head.arrival_ns + engine.ingress_ns > replica.clock_ns or kv_needed > engine.kv_tokens:
                break
            head.to_prefill = _context(head)
            replica.waiting = head.newer
            replica.running += 1
        index = _newest_running(replica, requests)
        chunk = min(requests[index].to_prefill, budget - tokens)
        requests[index].to_prefill -= chunk
        tokens += chunk
        if requests[index].to_prefill == 0:
            first = index if ended == 0 else first
            ended += 1
    return tokens, first, ended


@njit(cache=True)
def _start_decoding(engine: Record, replica: Record, request: Record) -> None:
    if request.generated == 0:
        request.first_ns = replica.clock_ns
    elif replica.clock_ns - request.last_ns > engine.stall_ns:
        request.stalls += 1
    request.generated += 1
    request.stalls -= replica.long_steps
    request.finish_step = replica.steps + request.output_tokens - request.generated
    replica.next_finish_step = min(replica.next_finish_step, request.finish_step)
    replica.decoding += 1
    replica.kv_decoding += _context(request)


@njit(cache=True)
def _retire(replica: Record, requests: Records) -> None:
    replica.next_finish_step, index = NEVER, replica.oldest
    for _ in range(replica.decoding):
        request = requests[index]
        if request.finish_step > replica.steps:
            replica.next_finish_step = min(replica.next_finish_step, request.finish_step)
        else:
            _stop_decoding(replica, request)
            _link(replica, requests, request.older, request.newer)
            replica.running -= 1
            replica.held -= 1
            replica.left_last_step += 1
        index = request.newer


@njit(cache=True)
def _next_start_ns(engine: Record, replica: Record, requests: Records) -> int:
    start_ns: int = replica.clock_ns if replica.held else NEVER
    if replica.held and not replica.running:
        start_ns = max(start_ns, requests[replica.waiting].arrival_ns + engine.ingress_ns)
    return start_ns


@njit(cache=True)
def _step(engine: Record, replica: Record, requests: Records) -> None:
    replica.clock_ns = _next_start_ns(engine, replica, requests)
    prefilled, index, ended = _prefill(engine, replica, requests, _make_room(engine, replica, requests))
    length_ns = (
        engine.base_ps
        + engine.per_prefill_token_ps * prefilled
        + engine.per_decode_sequence_ps * replica.decoding
        + engine.per_kv_token_ps * replica.kv_decoding
    ) // 1000
    replica.clock_ns += length_ns
    replica.steps += 1
    replica.long_steps += length_ns > engine.stall_ns
    replica.kv_decoding += replica.decoding
    for _ in range(ended):
        _start_decoding(engine, replica, requests[index])
        index = requests[index].newer
    replica.left_last_step = 0
    if replica.next_finish_step <= replica.steps:
        _retire(replica, requests)


@njit(cache=True)
def _advance(engine: Record, replica: Record, requests: Records, until_ns: int) -> None:
    """Run every step that starts before `until_ns`. The last may end after it."""
    while _next_start_ns(engine, replica, requests) < until_ns:
        _step(engine, replica, requests)


@njit(cache=True)
def _least_outstanding(engine: Record, replicas: Records, requests: Records, now_ns: int, turn: int) -> int:
    """Ties go to the next in turn."""
    best, fewest = 0, NEVER
    for offset in range(len(replicas)):
        number = (turn + offset) % len(replicas)
        replica = replicas[number]
        if replica.clock_ns < now_ns:
            _advance(engine, replica, requests, now_ns)
        outstanding = replica.held + (replica.left_last_step if replica.clock_ns > now_ns else 0)
        if outstanding < fewest:
            best, fewest = number, outstanding
        if fewest == 0:
            break
    return best


@njit(cache=True)
def run_open_loop(engines: Records, replicas: Records, requests: Records, round_robin: bool) -> None:
    """`requests` are in order of arrival."""
    engine = engines[0]
    for index in range(len(requests)):
        now_ns, number = requests[index].arrival_ns, index % len(replicas)
        if not round_robin:
            number = _least_outstanding(engine, replicas, requests, now_ns, number)
        _advance(engine, replicas[number], requests, now_ns)
        _enqueue(replicas[number], requests, index)
    for number in range(len(replicas)):
        _advance(engine, replicas[number], requests, NEVER)


@njit(cache=True)
def run_closed_loop(engines: Records, replicas: Records, requests: Records, users: int) -> None:
    """The first `users` requests have their arrival times. Each later one arrives as an earlier one ends."""
    engine, replica, sent = engines[0], replicas[0], min(users, len(requests))
    for index in range(sent):
        _enqueue(replica, requests, index)
    while replica.held:
        _step(engine, replica, requests)
        for _ in range(min(replica.left_last_step, len(requests) - sent)):
            # A nanosecond late, since a client cannot answer within the step boundary that ended its last.
            requests[sent].arrival_ns = replica.clock_ns + 1
            _enqueue(replica, requests, sent)
            sent += 1
