"""When the trouble that a drill caused was over.

The misses, less those that the rules allow, are added up request by request. Each new high of that sum is a setback.
Setbacks form spells, with calm between them. The trouble ends with the first spell, unless a later one is part of it:
one that lasts longer than the calm before it, or runs up to the end of the disturbance, as when the replicas that are
left fall behind slowly. Any other is a blip.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokenplan.loadgen.results.recorded import Floats

# A calm has at least so many requests, would have had so many misses had the spell gone on, and lasts this long.
_CALM_REQUESTS = 10
_CALM_MISSES = 6
_CALM_S = 1.0
_CALM_SHARE = 0.1  # of the spell before it
_UNSEEN_HITS = 3  # added to a spell, so that one miss does not stand for every request missing


class Trouble(NamedTuple):
    ends_s: float | None  # None if there was none
    blip_s: float | None  # when the first later blip began


@dataclass
class _Setbacks:
    """The places of its first and last setback among the requests."""

    first: int
    last: int


def _setbacks(excess: Floats) -> list[int]:
    running = np.pad(excess.cumsum(axis=1), ((0, 0), (1, 0)))
    is_new_high = running[:, 1:] > np.maximum.accumulate(running, axis=1)[:, :-1] + 1e-9
    places: list[int] = np.flatnonzero(is_new_high.any(axis=0)).tolist()
    return places


def _spells(starts_s: Floats, missed: NDArray[np.bool_], setbacks: list[int]) -> list[_Setbacks]:
    missed_so_far = np.append(0, missed.cumsum())

    def is_calm_until(place: int, spell: _Setbacks) -> bool:
        requests = place - spell.last - 1
        misses = missed_so_far[spell.last + 1] - missed_so_far[spell.first]
        miss_share = misses / (spell.last + 1 - spell.first + _UNSEEN_HITS)
        least_s = max(_CALM_S, _CALM_SHARE * (starts_s[spell.last] - starts_s[spell.first]))
        is_long = starts_s[place] - starts_s[spell.last] >= least_s
        return bool(is_long and requests >= _CALM_REQUESTS and requests * miss_share >= _CALM_MISSES)

    spells: list[_Setbacks] = []
    for place in setbacks:
        if not spells or is_calm_until(place, spells[-1]):
            spells.append(_Setbacks(place, place))
        spells[-1].last = place
    return spells


def trouble_in(
    starts_s: Floats, missed: NDArray[np.bool_], excess: Floats, harmful_until_s: float, disturbed_until_s: float
) -> Trouble:
    """Takes the requests from the fault on. `excess` has their misses beyond each rule's tolerance, by rule."""
    ends_s = None
    blips_s: list[float] = []
    for spell in _spells(starts_s, missed, _setbacks(excess)):
        first_s = float(starts_s[spell.first])
        last_s = float(starts_s[spell.last])
        calm_s = first_s - (harmful_until_s if ends_s is None else max(ends_s, harmful_until_s))
        calm_requests = spell.first - int(np.searchsorted(starts_s, first_s - calm_s))
        follows_at_once = ends_s is None and (calm_s < _CALM_S or calm_requests < _CALM_REQUESTS)
        runs_to_the_end = first_s + _CALM_S < disturbed_until_s <= last_s + _CALM_S
        if follows_at_once or last_s - first_s >= calm_s or runs_to_the_end:
            ends_s = last_s
            blips_s.clear()
        else:
            blips_s.append(first_s)
    return Trouble(ends_s, min(blips_s, default=None))
