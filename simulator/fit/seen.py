"""Imported points as a profile keeps them, so that a plan is held to them with or without their files."""

import re
from collections.abc import Sequence

from tokenplan.loadgen.importers.checks import Checked
from tokenplan.loadgen.importers.result import Origin, Result
from tokenplan.loadgen.results.recorded import defined, percentile
from tokenplan.scenarios.profile import LATENCY_NAME, Profile, SeenLoad
from tokenplan.scenarios.traces.timings import TIMED

_HIGH_RANKS = (99.5, 99.9)  # which a summary lacks


def _rounded(value: float | None) -> float | None:
    return float(f"{value:.9g}") if value else None


def _latencies_ms(result: Result) -> dict[str, float | None]:
    latencies_ms = dict(result.latencies_ms)
    for metric in TIMED:
        if result.timings is None or not result.percentiles_ms(metric):
            continue
        singles_s = defined(result.timings.each_s(metric))
        if len(singles_s):
            latencies_ms |= {f"{metric}_p{rank}": 1000 * percentile(singles_s, rank) for rank in _HIGH_RANKS}
    return {name: _rounded(ms) for name, ms in latencies_ms.items() if ms > 0 and re.match(LATENCY_NAME, name)}


def _seen_load(point: Checked) -> SeenLoad:
    result = point.result
    return SeenLoad.model_validate(
        {
            "input_tokens": _rounded(result.input_tokens),
            "output_tokens": _rounded(result.output_tokens),
            "concurrency": result.concurrency or None,
            "rate": _rounded(result.rate),
            "gap_cv": result.gap_cv,
            "flat_out": result.flat_out,
            "ok": result.ok,
            "failed": result.failed,
            "unfinished": result.unfinished,
            "in_flight": _rounded(result.in_flight),
            "requests_per_s": _rounded(result.throughput),
            "saturated": point.saturated,
            "doubted": sorted(point.doubted),
            "latencies_ms": _latencies_ms(result),
        }
    )


def with_points(profile: Profile, points: Sequence[Checked]) -> Profile:
    """Keeps in the profile those of the points that show what a replica served."""
    assert profile.fit
    telling = [
        point for point in points if point.throughput and point.result.input_tokens and point.result.output_tokens
    ]
    fit = profile.fit.model_copy(update={"points": tuple(map(_seen_load, telling))})
    return profile.model_copy(update={"fit": fit})


def _point(load: SeenLoad) -> Checked:
    result = Result(origin=Origin(tool="point table"), **load.model_dump(exclude={"saturated", "doubted"}))
    return Checked(result, load.saturated, None, frozenset(load.doubted), [])


def points_of(profile: Profile) -> list[Checked]:
    loads = profile.fit.points if profile.fit else None
    return [_point(load) for load in loads or ()]
