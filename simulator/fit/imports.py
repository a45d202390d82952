"""Imported results as loads that the kernel can run, with only the figures that each can be trusted for."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from tokenplan.loadgen.importers.checks import MOST_FAILED, Checked
from tokenplan.scenarios.traces.timings import MAX_USERS, TIMED, Point
from tokenplan.simulator.fit.points import PointLoad
from tokenplan.simulator.fit.replays import Replay

_AT_ONCE = 1e6  # requests a second
_SAME_LENGTHS = 1.05
_NEAREST_POINTS = 10
_LEAST_ROUNDS, _ROUNDS = 3, 10
_USUAL_REQUESTS, _MOST_REQUESTS = 1000, 5000  # with fewer, a P99 is too noisy to choose a token budget by


def _latencies_s(checked: Checked, metrics: Sequence[str]) -> dict[str, float]:
    """A tool's middle and its P99. A table's figures are all used, since its writer chose them."""
    result = checked.result
    names = [name for name in result.latencies_ms if name.partition("_")[0] in set(metrics) - checked.doubted]
    if result.origin.tool != "point table":
        middles = [f"{m}_mean" if f"{m}_mean" in names else f"{m}_p50" for m in metrics]
        # The tail of E2E is that of the answers' lengths, which a summary does not give.
        names = [name for name in (*middles, "ttft_p99", "tpot_p99") if name in names]
    return {name: result.latencies_ms[name] / 1000 for name in names}


def _enough(checked: Checked, users: int | None, latencies_s: dict[str, float]) -> int | None:
    """Requests to simulate. A fit runs each load thousands of times, so a long, level one is cut short."""
    result = checked.result
    if not result.ok or (checked.saturated and not users and not any("tpot" in name for name in latencies_s)):
        return result.ok and min(result.ok, _MOST_REQUESTS)
    if users:
        return min(result.ok, max(_LEAST_ROUNDS * users, min(_ROUNDS * users, _USUAL_REQUESTS)))
    return min(result.ok, _USUAL_REQUESTS)


def point_of(checked: Checked) -> Point | None:
    result = checked.result
    if checked.fault or not result.input_tokens or not result.output_tokens:
        return None
    users, rate, served = result.concurrency, result.rate or (_AT_ONCE if result.flat_out else None), checked.throughput
    if result.rate and users:
        users, rate = (users, None) if checked.saturated else (None, rate)
    elif result.flat_out and result.unfinished and result.in_flight:
        users, rate = round(result.in_flight), None  # the tool kept so many in flight until its time ran out
    queued = bool(checked.saturated and not users)
    # In a queue, TTFT follows from the throughput and from how long the run was.
    latencies_s = _latencies_s(checked, ("tpot",) if queued else TIMED)
    if queued:
        latencies_s = {name: latencies_s[name] for name in list(latencies_s)[:1]}
        latencies_s = latencies_s or {name: s for name, s in _latencies_s(checked, TIMED).items() if "p9" not in name}
    if not (users or rate) or not latencies_s or (users or 0) > MAX_USERS:
        return None
    has_means = bool(latencies_s.keys() & {"e2e_mean", "tpot_mean"})
    return Point(
        max(round(result.input_tokens), 1),
        max(round(result.output_tokens), 1),
        users,
        rate,
        latencies_s,
        requests=_enough(checked, users, latencies_s),
        gap_cv=result.gap_cv,
        requests_per_s=served if queued or (users and result.throughput and not has_means) else None,
        saturated=queued and served is not None,
    )


def replay_of(checked: Checked) -> Replay | None:
    result = checked.result
    table = result.timings.to_replay(Path(result.origin.file)) if result.timings and not checked.fault else None
    whole = table and table.failed + table.abandoned <= MOST_FAILED * (result.sent or 0)
    replay = Replay.of_table(table) if table and whole else None
    if replay and not replay.users and result.concurrency and not result.rate:
        return replace(replay, users=min(result.concurrency, len(replay.starts_s)))
    return replay


def observation_of(checked: Checked) -> Replay | PointLoad | None:
    point = point_of(checked)
    return replay_of(checked) or (PointLoad(point) if point else None)


def _distinct(points: Sequence[Checked]) -> list[Checked]:
    """Saturated points of one length repeat one measurement, and would outvote the rest. The middle one stands."""

    def repeats(one: Checked) -> list[Checked]:
        lengths = one.result.input_tokens, one.result.output_tokens
        alike = [p for p in points if p.saturated and p.throughput and p.result.distance(*lengths) < _SAME_LENGTHS]
        return sorted(alike, key=lambda point: point.throughput or math.inf)

    def stands(one: Checked) -> bool:
        alike = repeats(one) if one.saturated and one.throughput and one.result.timings is None else []
        return not alike or one is alike[len(alike) // 2]

    return list(filter(stands, points))


def nearest(points: Sequence[Checked], input_tokens: float, output_tokens: float) -> list[Checked]:
    """With every other point of the furthest one's lengths, so that no sweep is cut in two."""
    usable = _distinct([point for point in points if observation_of(point)])
    distances = [point.result.distance(input_tokens, output_tokens) for point in usable]
    reach = _SAME_LENGTHS * max(sorted(distances)[:_NEAREST_POINTS], default=0)
    return [point for point, distance in zip(usable, distances, strict=True) if distance <= reach]


def observations_of(points: Sequence[Checked]) -> tuple[list[Replay], list[PointLoad]]:
    each = list(map(observation_of, _distinct([point for point in points if observation_of(point)])))
    return [one for one in each if isinstance(one, Replay)], [one for one in each if isinstance(one, PointLoad)]
