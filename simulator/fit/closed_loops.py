"""Telling from a table of requests that a closed loop sent them, in which each starts as an earlier one ends."""

import numpy as np

from tokenplan.simulator.kernel.arrays import Floats

_TOGETHER_S = 1e-4
_LEAST_ROUNDS = 3


def closed_loop_users(starts_s: Floats, e2e_s: Floats) -> int | None:
    """Returns the number of users, or None if the requests do not look like a closed loop's."""
    if np.isnan(e2e_s).any():
        return None
    ends_s = np.sort(starts_s + e2e_s)
    started = np.searchsorted(starts_s, starts_s + _TOGETHER_S, "right")
    ended = np.searchsorted(ends_s, starts_s + _TOGETHER_S, "right")
    users = int(np.median(started - ended))
    if not 1 <= users <= len(starts_s) / _LEAST_ROUNDS:
        return None

    pauses_s = np.abs(starts_s[users:] - ends_s[:-users])
    nearly_all_are_short = np.mean(pauses_s < 0.01 * float(np.median(e2e_s))) > 0.95
    # In a dense stream of arrivals, some start follows any end closely by chance.
    beat_chance = np.median(pauses_s) < 0.2 * (starts_s[-1] - starts_s[0]) / len(starts_s)
    return users if nearly_all_are_short and beat_chance else None
