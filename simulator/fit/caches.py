"""A server's prefix cache, from its own counts of the tokens that it found there.

Each request's record says which shared text it held, so for a cache of any size it is known what the server would have
found. The size is the one that the server states, unless its counts say otherwise. With none stated it is the size that
explains the counts, provided that this explains them clearly better than a cache that finds a fixed share of all that
was sent before. A cache that never filled has no size that can be known.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tokenplan.loadgen.results.recorded import OK, Recorded, Rows
from tokenplan.scenarios.prefixes.reuse import Reuse
from tokenplan.scenarios.traces.runs import NO_RUN, Runs
from tokenplan.scenarios.traces.trace import Lengths
from tokenplan.simulator.kernel.arrays import Floats, Integers

_USUAL_BLOCK_TOKENS = 16
_BLOCK_SIZES = 2 ** np.arange(13)
_WHOLE_BLOCKS_SHARE = 0.9  # of the counts; a prompt that was found whole is counted less a token
_SIZE_STEP = 1.01
_CLEARLY_BETTER = 0.5  # times the squared error
_LEAST_EVICTED = 0.03  # of the tokens that had been sent before
_CONTRADICTS_BELOW = 0.7  # times the stated size; running requests blur the inferred one
_AS_EXPECTED_FROM = 0.95
_LEAST_COUNTS = 3
_MOST_ROWS = 100_000
_MOMENTS = 20


@dataclass(frozen=True)
class LearntCache:
    kv_tokens: int  # of one engine
    block_tokens: int
    is_inferred: bool  # from the hits, where the server stated no size or one that they contradict
    found_share: float  # what the server found, over what a cache of this size would have

    @property
    def misses_more(self) -> bool:
        return self.found_share < _AS_EXPECTED_FROM


def found_tokens(recorded: Recorded, rows: Rows) -> Integers:
    """Returns what the server found of the tokens that each of these rows was meant to share.

    Where it counts only a stage's total, each row has its part of that. Where it counts nothing, all were found.
    """
    shared: Integers = np.maximum(rows["shared"], 0).astype(np.int64)
    every_row = recorded.rows
    if (every_row["cached"] >= 0).any():
        return np.asarray(np.clip(rows["cached"], 0, shared))  # vLLM leaves the count out of a reply that had no hit
    if recorded.stage.server_cache_share is None or not shared.any():
        return shared
    found_share = recorded.stage.server_cache_share * every_row["input"].sum() / every_row["shared"].sum()
    return np.asarray(np.rint(shared * min(found_share, 1)), np.int64)


def kv_overlap(recorded: Recorded) -> float:
    """Returns the memory that the running requests would take if they shared none, over what they took."""
    rows = recorded.rows[recorded.rows["outcome"] == OK]
    if not len(rows) or not len(recorded.pieces):
        return 1
    firsts_s = rows["start_s"] + rows["ttft_s"]
    lasts_s = rows["start_s"] + rows["e2e_s"]
    held_tokens = 0
    repeated_tokens = 0
    for moment_s in np.sort(firsts_s)[:: len(rows) // _MOMENTS + 1]:
        running = rows[(firsts_s <= moment_s) & (moment_s <= lasts_s)]
        held_tokens += int(running["input"].sum() + running["output"].sum() // 2)
        ends_by_key: dict[int, int] = {}
        for row in running:
            start = 0
            for key, end in recorded.pieces_of(row):
                repeated_tokens += max(min(end, ends_by_key.get(key, 0), int(row["input"])) - start, 0)
                ends_by_key[key] = max(end, ends_by_key.get(key, 0))
                start = end
    return held_tokens / max(held_tokens - repeated_tokens, 1)


def _runs_of(paths: Sequence[list[tuple[int, int]]]) -> tuple[Runs, Integers]:
    """Returns the tree of these paths of keys and ends. A text that is held up to several ends is a chain of runs."""
    ends_by_key: dict[int, set[int]] = {}
    follows: dict[int, tuple[int, int] | None] = {}
    for path in paths:
        for before, (key, end) in zip([None, *path], path, strict=False):
            follows.setdefault(key, before)
            ends_by_key.setdefault(key, set()).add(end)
    numbers: dict[tuple[int, int] | None, int] = {None: NO_RUN}
    parents = []
    ends = []
    for key, its_ends in ends_by_key.items():
        parent = numbers[follows[key]]
        for end in sorted(its_ends):
            parents.append(parent)
            ends.append(end)
            parent = len(ends) - 1
            numbers[key, end] = parent
    runs = Runs(np.array(parents, np.int64), np.array(ends, np.int64), np.zeros(len(ends), bool))
    return runs, np.array([numbers[path[-1] if path else None] for path in paths], np.int64)


class _Hits:
    """The requests of all stages in the order that the server took them up, and its counts of their hits.

    A count is of one request, or of a whole stage where the server gives only totals.
    """

    def __init__(self, stages: Sequence[Recorded]) -> None:
        self._paths: list[list[tuple[int, int]]] = []
        parts = []
        found = []
        counts = []  # of each row, or 0 where the server counted nothing
        for recorded in stages:
            rows = recorded.rows[~np.isnan(recorded.rows["ttft_s"])]
            rows = rows[np.argsort(rows["start_s"] + rows["ttft_s"], kind="stable")][: _MOST_ROWS - len(self._paths)]
            numbers = 1 + len(self._paths) + np.arange(len(rows))
            if (rows["cached"] >= 0).any():
                counts.append(numbers * (rows["outcome"] == OK))
            else:
                counts.append(
                    np.full(len(rows), 1 + len(self._paths)) * (recorded.stage.server_cache_share is not None)
                )
            self._paths += map(recorded.pieces_of, rows)
            parts.append(np.stack([rows["input"], rows["output"], rows["shared"], rows["cached"]]))
            found.append(found_tokens(recorded, rows))
        inputs, outputs, self._shared, self._cached = np.concatenate(parts, axis=1, dtype=np.int64)
        self._lengths = Lengths(inputs, outputs)
        self._counts = np.concatenate(counts)
        self.counted = self._by_count(np.concatenate(found))

    def _by_count(self, tokens: Integers | Floats) -> Floats:
        return np.asarray(np.bincount(self._counts, tokens)[1:], np.float64)

    @cached_property
    def _reuse(self) -> Reuse:
        return Reuse.of_paths(self._lengths, None, *_runs_of(self._paths))

    @property
    def block_tokens(self) -> int:
        """The largest block of which nearly all hits are a whole number."""
        hits = self._cached[self._cached > 0]
        if not len(hits):
            return _USUAL_BLOCK_TOKENS
        fitting = [size for size in _BLOCK_SIZES.tolist() if np.mean(hits % size == 0) >= _WHOLE_BLOCKS_SHARE]
        # Hits that are all alike show no size, but only a multiple of it.
        return min(fitting[-1], _USUAL_BLOCK_TOKENS) if len(np.unique(hits)) < _LEAST_COUNTS else int(fitting[-1])

    def expected(self, cache_tokens: int, block_tokens: int) -> Floats:
        """Returns the counts of a cache of this size."""
        found = np.minimum(self._reuse.tokens_in_cache_of(cache_tokens), self._shared)
        return self._by_count(found // block_tokens * block_tokens)

    def squared_error(self, expected: Floats) -> float:
        return float(np.square(expected - self.counted).sum())

    def inferred_size(self, block_tokens: int, engines: int) -> int | None:
        """Returns the least size of all engines together that explains the counts best, if they show a full cache."""
        all_tokens = self._reuse.distinct_tokens
        at_best = self.expected(all_tokens, block_tokens)
        if np.count_nonzero(at_best) < _LEAST_COUNTS or self.counted.sum() > (1 - _LEAST_EVICTED) * at_best.sum():
            return None
        least = engines * (int((self._lengths.input_tokens + self._lengths.output_tokens).max()) + 2 * block_tokens)
        steps = int(np.log(max(all_tokens / least, 1)) / np.log(_SIZE_STEP)) + 1
        sizes = np.geomspace(least, max(all_tokens, least), steps).astype(np.int64).tolist()
        errors = [self.squared_error(self.expected(size, block_tokens)) for size in sizes]
        fixed_share = at_best @ self.counted / (at_best @ at_best)
        explains_better = min(errors) < _CLEARLY_BETTER * self.squared_error(fixed_share * at_best)
        return int(sizes[np.argmin(errors)]) if explains_better else None


def learn_cache(stages: Sequence[Recorded], given_tokens: int | None, engines: int) -> LearntCache | None:
    """Returns None unless the server counted hits and the size is known. `given_tokens` is the user's word for it."""
    if not any(len(recorded.pieces) for recorded in stages):
        return None
    hits = _Hits(stages)
    stated = next((recorded.stage.kv_cache for recorded in stages if recorded.stage.kv_cache), None)
    says_it_caches = stated is not None and stated.keeps_prefixes
    if not hits.counted.any() and not says_it_caches:
        return None
    block_tokens = stated.block_tokens if stated and stated.block_tokens else hits.block_tokens
    kv_tokens = given_tokens or (stated.tokens if stated else None)

    inferred = None if given_tokens else hits.inferred_size(block_tokens, engines)
    if inferred and kv_tokens:
        error_as_stated = hits.squared_error(hits.expected(kv_tokens * engines, block_tokens))
        error_as_inferred = hits.squared_error(hits.expected(inferred, block_tokens))
        is_contradicted = inferred < _CONTRADICTS_BELOW * kv_tokens * engines
        if not is_contradicted or error_as_inferred >= _CLEARLY_BETTER * error_as_stated:
            inferred = None
    if inferred:
        kv_tokens = inferred // engines
    if kv_tokens is None:
        return None
    expected = hits.expected(kv_tokens * engines, block_tokens).sum()
    found_share = min(float(hits.counted.sum() / expected), 1) if expected else 1
    return LearntCache(kv_tokens, block_tokens, inferred is not None, found_share)
