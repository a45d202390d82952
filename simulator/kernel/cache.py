"""One engine's prefix cache. It behaves exactly like the emulator's plain one, which is this file's test.

It keeps runs of blocks, never single ones. The text that requests share is a tree of runs, and a request is a path from
a root. A running request holds whole runs, and an idle run is evicted from its end, so one entry with a count of blocks
says all there is about a run in a pool. The blocks past a request's path are a run that only this request can find.

The runs that end within a prompt are held, and shared, from admission on. One that ends in the answer is kept when the
answer has ended.
"""

from typing import Any

import numpy as np

from tokenplan.simulator.kernel.compiling import as_variable, compiled, inlined
from tokenplan.simulator.kernel.state import DEVICE, HOST, NONE, Caches, Record

_GOLDEN_SECTION = 0x9E3779B1  # of 2**32


@inlined
def pool_of(caches: Caches, engine_number: int, tier: int) -> int:
    return engine_number + tier * (len(caches.pools) // 2)


@inlined
def _bucket(caches: Caches, pool: int, key: int) -> int:
    """One run's buckets in all pools lie side by side, since the router looks for it in each."""
    folded = (key ^ (key >> 31)) & (2**31 - 1)
    return ((folded * _GOLDEN_SECTION >> 7) + pool) & (len(caches.buckets) - 1)


@inlined
def _find(caches: Caches, pool: int, key: int) -> int:
    index: Any = np.int64(caches.buckets[_bucket(caches, pool, key)])
    while index != NONE and (caches.entries[index].key != key or caches.entries[index].pool != pool):
        index = caches.entries[index].chained
    return int(index)


@inlined
def chain(caches: Caches, index: int) -> None:
    """Puts an entry into the hash table."""
    entry = caches.entries[index]
    bucket = _bucket(caches, entry.pool, entry.key)
    entry.chained = caches.buckets[bucket]
    caches.buckets[bucket] = index


@inlined
def _create(setup: Record, caches: Caches, pool: int, key: int) -> int:
    index: int = setup.free_entry
    if index == NONE:
        index = setup.never_used_entry
        setup.never_used_entry += 1
    else:
        setup.free_entry = caches.entries[index].chained
    entry = caches.entries[index]
    entry.key = key
    entry.pool = pool
    entry.blocks = entry.holders = 0
    chain(caches, index)
    return index


@inlined
def _delete(setup: Record, caches: Caches, index: int) -> None:
    entry = caches.entries[index]
    bucket = _bucket(caches, entry.pool, entry.key)
    before = caches.buckets[bucket]
    if before == index:
        caches.buckets[bucket] = entry.chained
    else:
        while caches.entries[before].chained != index:
            before = caches.entries[before].chained
        caches.entries[before].chained = entry.chained
    entry.blocks = 0
    entry.chained = setup.free_entry
    setup.free_entry = index


@inlined
def _link(caches: Caches, pool: Record, older: int, newer: int) -> None:
    if older == NONE:
        pool.oldest = newer
    else:
        caches.entries[older].newer = newer
    if newer == NONE:
        pool.newest = older
    else:
        caches.entries[newer].older = older


@inlined
def _start_idling(caches: Caches, index: int) -> None:
    entry = caches.entries[index]
    pool = caches.pools[entry.pool]
    _link(caches, pool, pool.newest, index)
    _link(caches, pool, index, NONE)
    pool.idle_blocks += entry.blocks


@inlined
def _stop_idling(caches: Caches, index: int) -> None:
    entry = caches.entries[index]
    pool = caches.pools[entry.pool]
    _link(caches, pool, entry.older, entry.newer)
    pool.idle_blocks -= entry.blocks


@compiled
def evict(setup: Record, caches: Caches, pool_number: int, most_idle: int) -> None:
    pool = caches.pools[pool_number]
    while pool.idle_blocks > most_idle:
        index = pool.oldest
        excess = pool.idle_blocks - most_idle
        if excess < caches.entries[index].blocks:
            caches.entries[index].blocks -= excess
            pool.idle_blocks -= excess
        else:
            _stop_idling(caches, index)
            _delete(setup, caches, index)


@inlined
def make_room(setup: Record, engine: Record, caches: Caches, kv_needed: int) -> None:
    """Leaves to idle blocks only the memory that running sequences do not need."""
    spare = setup.kv_tokens - kv_needed
    if caches.pools[engine.number].idle_blocks * setup.block_tokens > spare:
        evict(setup, caches, engine.number, spare // setup.block_tokens)


@inlined
def _key(caches: Caches, request: Record, run: int) -> int:
    key: int = run if caches.runs[run].is_common else run + (request.copy + 1) * len(caches.runs)
    return key


@inlined
def _own_key(request: Record) -> int:
    key: int = -1 - request.number
    return key


@inlined
def _end_block(caches: Caches, run: int) -> int:
    block: int = 0 if run == NONE else caches.runs[run].end_block
    return block


@inlined
def _last_run(caches: Caches, request: Record) -> int:
    run: int = NONE if request.row == NONE else caches.turns[request.row].last_run
    return run


@inlined
def _last_of_prompt(setup: Record, caches: Caches, request: Record) -> int:
    run = _last_run(caches, request)
    while _end_block(caches, run) * setup.block_tokens > request.input_tokens:
        run = caches.runs[run].parent
    return run


@inlined
def trace_prompt(setup: Record, caches: Caches, request: Record) -> int:
    """Writes the runs of a prompt to the end of `path`, root first, and returns where they start."""
    first = len(caches.path)
    run = _last_of_prompt(setup, caches, request)
    while run != NONE:
        first -= 1
        caches.path[first] = run
        run = caches.runs[run].parent
    return first


@inlined
def match(caches: Caches, pool: int, request: Record, first: int) -> tuple[int, int]:
    """Returns how many blocks at the start of the traced prompt are in a pool, and how many of those are held."""
    found = held = 0
    for place in range(first, len(caches.path)):
        run = caches.path[place]
        index = _find(caches, pool, _key(caches, request, run))
        if index == NONE:
            break
        found += caches.entries[index].blocks
        if caches.entries[index].holders:
            held = found
        if found < caches.runs[run].end_block:
            break
    return found, held


@inlined
def _hold(setup: Record, caches: Caches, pool: int, request: Record, first: int) -> int:
    """Holds the runs of the traced prompt, and returns the block at which they end."""
    end = 0
    for place in range(first, len(caches.path)):
        run = caches.path[place]
        key = _key(caches, request, run)
        index = _find(caches, pool, key)
        if index == NONE:
            index = _create(setup, caches, pool, key)
        elif not caches.entries[index].holders:
            _stop_idling(caches, index)
        caches.entries[index].blocks = caches.runs[run].end_block - end
        caches.entries[index].holders += 1
        end = caches.runs[run].end_block
    return end


@compiled
def admit(setup: Record, engine: Record, caches: Caches, request: Record, kv_needed: int) -> tuple[int, int]:
    """Gives a waiting request its blocks and its prefill, or else marks the engine as full.

    `kv_needed` counts the whole request. Returns it less what is shared, and the tokens to load from host memory.
    """
    size = setup.block_tokens
    pool = pool_of(caches, engine.number, DEVICE)
    first = trace_prompt(setup, caches, request)
    found, held = match(caches, pool, request, first)
    kv_needed -= held * size
    if kv_needed > setup.kv_tokens:
        engine.is_full = True
        return kv_needed, 0
    engine.kv_saved += held * size
    prompt_end = _hold(setup, caches, pool, request, first)
    has_run = request.to_prefill != NONE
    own = _find(caches, pool, _own_key(request)) if has_run else NONE
    if own != NONE:
        if found == prompt_end:
            found += caches.entries[own].blocks
        _stop_idling(caches, own)
        _delete(setup, caches, own)
    engine.found_blocks = found
    make_room(setup, engine, caches, kv_needed)

    context = request.input_tokens + request.generated
    most = (context - 1) // size  # the last token is computed, since it yields the next
    hit = min(found, most) * size
    loaded = 0
    if setup.host_tokens:
        on_host, _ = match(caches, pool_of(caches, engine.number, HOST), request, first)
        loaded = max(min(on_host, most) * size - hit, 0)
    if not has_run:
        request.cached_tokens = hit + loaded
        request.loaded_tokens = loaded
    request.to_prefill = context - (hit + loaded) * setup.saved_per_1000_hits // 1000
    return kv_needed, loaded


@compiled
def _keep(setup: Record, caches: Caches, pool: int, request: Record, last_run: int, stop_run: int, end: int) -> None:
    """Makes a request's blocks the newest idle ones, from block `end` back to the end of `stop_run`."""
    run = last_run
    key = _own_key(request)
    while True:
        start = _end_block(caches, run)
        if end > start:
            index = _find(caches, pool, key)
            if index == NONE:
                index = _create(setup, caches, pool, key)
            elif not caches.entries[index].holders:
                _stop_idling(caches, index)
            if not caches.entries[index].holders:
                caches.entries[index].blocks = end - start
                _start_idling(caches, index)
        if run == stop_run:
            return
        key = _key(caches, request, run)
        end = start
        run = caches.runs[run].parent


@compiled
def release(setup: Record, engine: Record, caches: Caches, request: Record, generated: int) -> None:
    """Keeps what a running request has computed, whether it has finished or was stopped."""
    size = setup.block_tokens
    has_finished = generated == request.output_tokens
    computed = (request.input_tokens + generated - request.to_prefill) // size
    if request.to_prefill:
        computed = max(computed, engine.found_blocks)
    pool = pool_of(caches, engine.number, DEVICE)
    run = _last_of_prompt(setup, caches, request)
    last_run = _last_run(caches, request) if has_finished else run
    _keep(setup, caches, pool, request, last_run, run, computed)
    while run != NONE:
        index = _find(caches, pool, _key(caches, request, run))
        entry = caches.entries[index]
        run = caches.runs[run].parent
        entry.holders -= 1
        if entry.holders:
            engine.kv_saved -= entry.blocks * size
        elif computed > _end_block(caches, run):
            entry.blocks = min(entry.blocks, computed - _end_block(caches, run))
            _start_idling(caches, index)
        else:
            _delete(setup, caches, index)
    if has_finished and setup.host_tokens:
        host = pool_of(caches, engine.number, HOST)
        _keep(setup, caches, host, request, last_run, as_variable(NONE), computed)
        evict(setup, caches, host, setup.host_tokens // size)
