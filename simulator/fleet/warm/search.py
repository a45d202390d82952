"""Finding the fewest replicas where more of them can do worse.

A router that scatters sessions finds fewer of them in a larger fleet's caches. So the sizes that work may end as well
as begin, and one replica may work where two do not.
"""

import math
from collections.abc import Callable, Iterator
from functools import cache

from tokenplan.scenarios.bisection import smallest

_RUNG = 1.25  # times the last size
_MOST_OVER_GUESS = 100
_ONE_MAY_BEAT = 16  # replicas


def _rungs(start: int, end: int) -> Iterator[int]:
    """Yields sizes from the one after `start` to `end`, upwards or downwards."""
    size = start
    while size < end:
        size = min(math.ceil(size * _RUNG), end)
        yield size
    while size > end:
        size = max(math.floor(size / _RUNG), end)
        yield size


def _fewest(works: Callable[[int], bool], guess: int) -> int | None:
    most = guess * _MOST_OVER_GUESS
    failing = 0
    for size in (guess, *_rungs(guess, most), *_rungs(guess, 1)):
        if works(size):
            return smallest(works, failing + 1 if failing < size else 1, size, size)
        failing = size
    return None


def fewest_that_work(works: Callable[[int], bool], guess: int, stride: int = 1) -> tuple[int | None, int]:
    """Returns the fewest replicas that work, in multiples of `stride`, or None; and the most that it would try."""
    works = cache(works)
    guessed_strides = math.ceil(guess / stride)
    most = guessed_strides * _MOST_OVER_GUESS * stride
    strides = _fewest(lambda strides: works(strides * stride), guessed_strides)
    if strides is None:
        return None, most
    if strides * stride <= _ONE_MAY_BEAT and works(1):
        return 1, most
    return strides * stride, most
