"""Whether imported results are all of one deployment, as a profile's must be."""

import itertools
from collections.abc import Sequence

from tokenplan.loadgen.importers.checks import Checked
from tokenplan.loadgen.importers.fields import ratio
from tokenplan.loadgen.importers.result import Result

_STATED = {"model": "models", "hardware": "kinds of hardware", "devices": "numbers of devices", "engine": "engines"}
_REPEATS_WITHIN = 1.25
_SAME_LENGTHS = 1.05


def stated(points: Sequence[Checked], key: str) -> list[str]:
    """Returns the values that the results' origins give for this key. Those that differ only in case are one."""
    spellings = {}
    for point in points:
        if value := getattr(point.result.origin, key):
            spellings[str(value).casefold()] = str(value)
    return list(spellings.values())


def mixture(points: Sequence[Checked]) -> str | None:
    """Returns what the results state several of, if anything."""
    for key, what in _STATED.items():
        values = stated(points, key)
        if len(values) > 1:
            return f"several {what}: {', '.join(sorted(values)[:8])}"
    return None


def _is_repeat(first: Result, second: Result) -> bool:
    same_load = first.concurrency == second.concurrency and first.rate == second.rate
    return same_load and first.distance(second.input_tokens, second.output_tokens) < _SAME_LENGTHS


def disagreement(points: Sequence[Checked]) -> list[str]:
    """Warns if two results of one load differ too much to be of one deployment. Most files name no hardware."""
    valid = [point.result for point in points if point.valid]
    loaded = [result for result in valid if result.concurrency or result.rate or result.flat_out]
    for first, second in itertools.combinations(loaded, 2):
        if not _is_repeat(first, second):
            continue
        metric = "tpot" if first.typical_s("tpot") and second.typical_s("tpot") else "e2e"
        quotient = ratio(first.typical_s(metric), second.typical_s(metric)) or 1
        times = max(quotient, 1 / quotient)
        if times > _REPEATS_WITHIN:
            return [
                f"These may be of different deployments: {first.origin.file} and {second.origin.file} have the same "
                f"load and lengths, and their {metric.upper()} differs {times:.2g} times."
            ]
    return []
