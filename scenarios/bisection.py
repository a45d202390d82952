"""Finding where a costly test turns from failing to passing."""

from collections.abc import Callable


def smallest(works: Callable[[int], bool], low: int, high: int, guess: int | None = None) -> int | None:
    """Returns the first number from `low` to `high` that works, given that all after it do. None if none does.

    It strides away from the guess, twice as far each time, until the outcome turns, and then bisects.
    """
    if guess is None:
        start = low
        stride = max(start // 8, 1)
    else:
        start = min(max(guess, low), high)
        stride = max(start // 32, 1)
    if works(start):
        return _search_down(works, start, stride, low)
    return _search_up(works, start, stride, high)


def _search_down(works: Callable[[int], bool], working: int, stride: int, low: int) -> int:
    while working > low:
        trial = max(working - stride, low)
        if not works(trial):
            return _bisect(works, trial, working)
        working = trial
        stride *= 2
    return working


def _search_up(works: Callable[[int], bool], failing: int, stride: int, high: int) -> int | None:
    while failing < high:
        trial = min(failing + stride, high)
        if works(trial):
            return _bisect(works, failing, trial)
        failing = trial
        stride *= 2
    return None


def _bisect(works: Callable[[int], bool], failing: int, working: int) -> int:
    while working - failing > 1:
        middle = (failing + working) // 2
        if works(middle):
            working = middle
        else:
            failing = middle
    return working
