"""A few stretches of a long period that stand for all of it."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist

from tokenplan.simulator.traffic.curve import Curve

_FEWEST, _MOST = 6, 48


@dataclass(frozen=True)
class Representative:
    start_s: float
    length_s: float
    stands_for: list[tuple[int, float]]  # the number of each such stretch, and how much higher it is


def representatives(
    curve: Curve, costs: Curve, length_s: float, lead_in_s: float, budget: float
) -> list[Representative]:
    """Stretches of a positive `curve` that are most like the rest in level, slope and peak.

    Each takes the requests of `costs` in it and its lead-in, and together they take about `budget`.
    """
    count = round(curve.duration_s / length_s)
    if costs.requests <= budget or count <= 1:
        return [Representative(0, curve.duration_s, [(0, 1)])]
    starts_s, length_s = np.linspace(0, curve.duration_s, count, endpoint=False, retstep=True)
    parts = [curve.part(start_s, length_s) for start_s in starts_s.tolist()]
    means = np.array([part.mean_rate for part in parts])
    befores = [curve.part(start_s - lead_in_s, lead_in_s).mean_rate for start_s in starts_s.tolist()]
    features = np.log(np.array([means, befores, [part.rates.max() for part in parts]])).T
    distances = cdist(features, features)
    chosen: list[int] = []
    nearest = np.full(count, distances.max() + 1)
    while len(chosen) < _MOST and nearest.max() > 1e-9 and (budget > 0 or len(chosen) < _FEWEST):
        chosen.append(int((np.minimum(distances, nearest) @ means).argmin()))
        nearest = np.minimum(nearest, distances[chosen[-1]])
        budget -= costs.part(starts_s[chosen[-1]] - lead_in_s, lead_in_s + length_s).requests
    groups = distances[chosen].argmin(axis=0)
    found = []
    for group, own in enumerate(chosen):
        stands_for = [(other, float(means[other] / means[own])) for other in np.flatnonzero(groups == group).tolist()]
        found.append(Representative(float(starts_s[own]), float(length_s), stands_for))
    return found
