"""A few stretches of a long period that stand for all of it."""

from dataclasses import dataclass

import numpy as np

from tokenplan.simulator.kernel.arrays import Floats
from tokenplan.simulator.traffic.curve import Curve

_FEWEST = 6
_MOST = 48


@dataclass(frozen=True)
class Representative:
    start_s: float
    length_s: float
    stands_for: list[tuple[int, float]]  # the number of each such stretch, and how much higher it is


def _distances(points: Floats) -> Floats:
    """Returns the distance between every two points, given a row for each coordinate."""
    squares = np.zeros((points.shape[1], points.shape[1]))
    for coordinate in points:
        squares += (coordinate[:, None] - coordinate) ** 2
    return np.sqrt(squares)


def representatives(
    curve: Curve, costs: Curve, length_s: float, lead_in_s: float, budget: float
) -> list[Representative]:
    """Returns the stretches of a positive `curve` that are most like the rest in level, slope and peak.

    Each takes the requests of `costs` in it and its lead-in, and together they take about `budget`.
    """
    count = round(curve.duration_s / length_s)
    if costs.requests <= budget or count <= 1:
        return [Representative(0, curve.duration_s, [(0, 1)])]
    starts_s, length_s = np.linspace(0, curve.duration_s, count, endpoint=False, retstep=True)
    parts = [curve.part(start_s, length_s) for start_s in starts_s.tolist()]
    means = np.array([part.mean_rate for part in parts])
    befores = [curve.part(start_s - lead_in_s, lead_in_s).mean_rate for start_s in starts_s.tolist()]
    peaks = [part.rates.max() for part in parts]
    distances = _distances(np.log(np.array([means, befores, peaks])))

    # Each one chosen is the one that most shortens the way from all stretches to their nearest, weighted by level.
    chosen: list[int] = []
    to_nearest = np.full(count, distances.max() + 1)
    while len(chosen) < _MOST and to_nearest.max() > 1e-9 and (budget > 0 or len(chosen) < _FEWEST):
        best = int((np.minimum(distances, to_nearest) @ means).argmin())
        chosen.append(best)
        to_nearest = np.minimum(to_nearest, distances[best])
        budget -= costs.part(starts_s[best] - lead_in_s, lead_in_s + length_s).requests

    groups = distances[chosen].argmin(axis=0)
    stretches = []
    for group, number in enumerate(chosen):
        members = np.flatnonzero(groups == group).tolist()
        stands_for = [(member, float(means[member] / means[number])) for member in members]
        stretches.append(Representative(float(starts_s[number]), float(length_s), stands_for))
    return stretches
