"""Drawing requests so that prompts and answers run longer at some times than at others.

The workload's own requests are weighted, and never stretched, so none is longer than the longest that it states.
"""

from functools import lru_cache
from itertools import pairwise

import numpy as np

from tokenplan.scenarios.traces.trace import Lengths
from tokenplan.scenarios.workload.lengths import centred_ranks
from tokenplan.simulator.kernel.arrays import Floats, Integers

_MOST_WEIGHTED = 5000
_MOST_TILT = 12
_NEWTON_STEPS = 12


def _pool_rows(lengths: Lengths) -> Integers:
    """Returns the rows of the requests that are weighted: all, or a sample if there are many."""
    size = len(lengths)
    if size <= _MOST_WEIGHTED:
        return np.arange(size)
    return np.random.default_rng(0).integers(size, size=_MOST_WEIGHTED)


@lru_cache(1024)
def _running_weights(lengths: Lengths, input_factor: float, output_factor: float) -> Floats:
    """Returns the running total of weights over the pool that multiply its mean prompt and answer by these factors.

    A weight is exponential in the ranks of both lengths. Newton's method finds the two exponents, which are the tilt.
    """
    pool = lengths[_pool_rows(lengths)]
    columns = (pool.input_tokens, pool.output_tokens)
    sizes = np.array([tokens / tokens.mean() for tokens in columns])
    ranks = np.array([centred_ranks(tokens) / len(tokens) for tokens in columns])
    factors = np.array([input_factor, output_factor])
    tilt = np.zeros(2)
    for _ in range(_NEWTON_STEPS):
        weights = np.exp(tilt @ ranks)
        weights /= weights.sum()
        means = sizes @ weights
        slopes = ((sizes - means[:, None]) * weights) @ ranks.T
        step = np.linalg.lstsq(slopes, factors - means, rcond=1e-3)[0]
        tilt = np.clip(tilt + np.clip(step, -3, 3), -_MOST_TILT, _MOST_TILT)
    return np.cumsum(weights)


def draw_mixed(lengths: Lengths, factors: Floats, places: Integers, rng: np.random.Generator) -> Lengths:
    """Draws a request for each of the rising `places`, which are rows of `factors`."""
    chances = rng.random(len(places))
    rows = np.zeros(len(places), np.int64)
    # Neighbours with the same factors are drawn together, as one run.
    factors_change = np.diff(factors, axis=0, prepend=0).any(axis=1)
    run_numbers = np.cumsum(factors_change)[places]
    run_starts = np.flatnonzero(np.diff(run_numbers, prepend=-1)).tolist()
    for start, end in pairwise([*run_starts, len(places)]):
        input_factor, output_factor = factors[places[start]].tolist()
        weights = _running_weights(lengths, input_factor, output_factor)
        rows[start:end] = np.searchsorted(weights[:-1], chances[start:end])
    return lengths[_pool_rows(lengths)[rows]]
