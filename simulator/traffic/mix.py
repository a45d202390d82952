"""Drawing requests so that prompts and answers run longer at some times than at others.

The workload's own requests are weighted, and never stretched, so none is longer than the longest that it states.
"""

from functools import lru_cache

import numpy as np

from tokenplan.scenarios.traces.trace import Lengths
from tokenplan.scenarios.workload.lengths import centred_ranks
from tokenplan.simulator.kernel.arrays import Floats, Integers

_MOST_WEIGHTED = 5000
_MOST_TILT = 12


def _pool(lengths: Lengths) -> Integers:
    size = len(lengths)
    return np.arange(size) if size <= _MOST_WEIGHTED else np.random.default_rng(0).integers(size, size=_MOST_WEIGHTED)


@lru_cache(1024)
def _shares(lengths: Lengths, input_factor: float, output_factor: float) -> Floats:
    """Running weights over the pool, exponential in the ranks of both lengths, that multiply their means by these."""
    pool = lengths[_pool(lengths)]
    sizes = np.array([each / each.mean() for each in (pool.input_tokens, pool.output_tokens)])
    ranks = np.array([centred_ranks(each) / len(each) for each in (pool.input_tokens, pool.output_tokens)])
    tilt = np.zeros(2)
    for _ in range(12):  # Newton's method
        weights = np.exp(tilt @ ranks) / np.exp(tilt @ ranks).sum()
        means = sizes @ weights
        slopes = ((sizes - means[:, None]) * weights) @ ranks.T
        step = np.linalg.lstsq(slopes, np.array([input_factor, output_factor]) - means, rcond=1e-3)[0]
        tilt = np.clip(tilt + np.clip(step, -3, 3), -_MOST_TILT, _MOST_TILT)
    return np.cumsum(weights)


def draw_mixed(lengths: Lengths, factors: Floats, places: Integers, rng: np.random.Generator) -> Lengths:
    """A request for each of the rising `places`, which are rows of `factors`."""
    chances, rows = rng.random(len(places)), np.zeros(len(places), np.int64)
    changes = np.cumsum(np.diff(factors, axis=0, prepend=0).any(axis=1))[places]
    starts = np.flatnonzero(np.diff(changes, prepend=-1)).tolist()
    for start, end in zip(starts, [*starts[1:], len(places)], strict=False):
        rows[start:end] = np.searchsorted(_shares(lengths, *factors[places[start]].tolist())[:-1], chances[start:end])
    return lengths[_pool(lengths)[rows]]
