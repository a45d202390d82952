"""Finding where a costly test turns from failing to passing."""

from collections.abc import Callable


def smallest(works: Callable[[int], bool], low: int, high: int, guess: int | None = None) -> int | None:
    """The first number from `low` to `high` that works, given that all after it do."""
    trial = low if guess is None else min(max(guess, low), high)
    stride = max(trial // (8 if guess is None else 32), 1)
    if works(trial):
        while trial > low and works(lower := max(trial - stride, low)):
            trial, stride = lower, 2 * stride
        failed = trial - 1 if trial == low else lower
    else:
        while True:
            if trial >= high:
                return None
            failed, trial, stride = trial, min(trial + stride, high), 2 * stride
            if works(trial):
                break
    while trial - failed > 1:
        middle = (failed + trial) // 2
        failed, trial = (failed, middle) if works(middle) else (middle, trial)
    return trial
