"""Whether imported results are all of one deployment, as a profile's must be."""

import itertools
from collections.abc import Sequence

from tokenplan.loadgen.importers.checks import Checked
from tokenplan.loadgen.importers.fields import ratio

_STATED = {"model": "models", "hardware": "kinds of hardware", "devices": "numbers of devices", "engine": "engines"}
_REPEATS_WITHIN = 1.25
_SAME_LENGTHS = 1.05


def stated(points: Sequence[Checked], key: str) -> list[str]:
    values = (getattr(point.result.origin, key) for point in points)
    return list({str(value).casefold(): str(value) for value in values if value}.values())


def mixture(points: Sequence[Checked]) -> str | None:
    for key, what in _STATED.items():
        if len(values := stated(points, key)) > 1:
            return f"several {what}: {', '.join(sorted(values)[:8])}"
    return None


def disagreement(points: Sequence[Checked]) -> list[str]:
    """Most files name no hardware. But one deployment under one load gives about the same latency each time."""
    loaded = [p.result for p in points if p.valid and (p.result.concurrency or p.result.rate or p.result.flat_out)]
    for one, other in itertools.combinations(loaded, 2):
        if (one.concurrency, one.rate) != (other.concurrency, other.rate):
            continue
        metric = "tpot" if one.typical_s("tpot") and other.typical_s("tpot") else "e2e"
        times = ratio(one.typical_s(metric), other.typical_s(metric)) or 1
        if (
            one.distance(other.input_tokens, other.output_tokens) < _SAME_LENGTHS
            and max(times, 1 / times) > _REPEATS_WITHIN
        ):
            return [
                f"These may be of different deployments: {one.origin.file} and {other.origin.file} have the same load "
                f"and lengths, and their {metric.upper()} differs {max(times, 1 / times):.2g} times."
            ]
    return []
