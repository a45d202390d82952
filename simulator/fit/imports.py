"""Imported results as loads that the kernel can run, with only the figures that each can be trusted for."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from tokenplan.loadgen.importers.checks import MOST_FAILED, Checked
from tokenplan.scenarios.traces.timings import MAX_USERS, TIMED, Point
from tokenplan.simulator.fit.points import PointLoad
from tokenplan.simulator.fit.replays import Replay

MAX_FITTED_POINTS = 200
_AT_ONCE = 1e6  # requests a second
_SAME_LENGTHS = 1.05
_NEAREST_POINTS = 10
_LEAST_ROUNDS = 3
_ROUNDS = 10
_USUAL_REQUESTS = 1000  # with fewer, a P99 is too noisy to choose a token budget by
_MOST_REQUESTS = 5000


class _Pace(NamedTuple):
    """What set a result's load: its users, or its rate."""

    users: int | None
    rate: float | None


def _pace_of(checked: Checked) -> _Pace:
    result = checked.result
    if result.rate and result.concurrency:
        # A rate with a cap on concurrency: the cap rules once the server falls behind.
        return _Pace(result.concurrency, None) if checked.saturated else _Pace(None, result.rate)
    if result.flat_out and result.unfinished and result.in_flight:
        return _Pace(round(result.in_flight), None)  # the tool kept so many in flight until its time ran out
    if result.rate:
        return _Pace(result.concurrency, result.rate)
    return _Pace(result.concurrency, _AT_ONCE if result.flat_out else None)


def _latencies_s(checked: Checked, metrics: Sequence[str]) -> dict[str, float]:
    """Returns a tool's middle and its P99. A table's figures are all used, since its writer chose them."""
    result = checked.result
    trusted_metrics = set(metrics) - checked.doubted
    names = [name for name in result.latencies_ms if name.partition("_")[0] in trusted_metrics]
    if result.origin.tool != "point table":
        middles = [f"{metric}_mean" if f"{metric}_mean" in names else f"{metric}_p50" for metric in metrics]
        # The tail of E2E is that of the answers' lengths, which a summary does not give.
        names = [name for name in (*middles, "ttft_p99", "tpot_p99") if name in names]
    return {name: result.latencies_ms[name] / 1000 for name in names}


def _queued_latencies_s(checked: Checked) -> dict[str, float]:
    """In a queue, TTFT follows from the throughput and from how long the run was. So one TPOT is used, if stated."""
    tpots_s = _latencies_s(checked, ("tpot",))
    if tpots_s:
        first = next(iter(tpots_s))
        return {first: tpots_s[first]}
    return {name: latency_s for name, latency_s in _latencies_s(checked, TIMED).items() if "p9" not in name}


def _requests_to_simulate(checked: Checked, users: int | None, latencies_s: dict[str, float]) -> int | None:
    """A fit runs each load thousands of times, so a long, level one is cut short."""
    answered = checked.result.ok
    if not answered:
        return answered
    if users:
        return min(answered, max(_LEAST_ROUNDS * users, min(_ROUNDS * users, _USUAL_REQUESTS)))
    depends_on_length = checked.saturated and not any("tpot" in name for name in latencies_s)
    return min(answered, _MOST_REQUESTS if depends_on_length else _USUAL_REQUESTS)


def point_of(checked: Checked) -> Point | None:
    result = checked.result
    if checked.fault or not result.input_tokens or not result.output_tokens:
        return None
    users, rate = _pace_of(checked)
    if not (users or rate) or (users or 0) > MAX_USERS:
        return None
    is_queued = bool(checked.saturated and not users)
    latencies_s = _queued_latencies_s(checked) if is_queued else _latencies_s(checked, TIMED)
    if not latencies_s:
        return None
    # A closed loop's mean latency already says its throughput.
    has_means = "e2e_mean" in latencies_s or "tpot_mean" in latencies_s
    fits_throughput = is_queued or (users and result.throughput and not has_means)
    return Point(
        max(round(result.input_tokens), 1),
        max(round(result.output_tokens), 1),
        users,
        rate,
        latencies_s,
        requests=_requests_to_simulate(checked, users, latencies_s),
        gap_cv=result.gap_cv,
        requests_per_s=checked.throughput if fits_throughput else None,
        saturated=is_queued and checked.throughput is not None,
    )


def replay_of(checked: Checked) -> Replay | None:
    result = checked.result
    if checked.fault or not result.timings:
        return None
    table = result.timings.to_replay(Path(result.origin.file))
    if not table or table.failed + table.abandoned > MOST_FAILED * (result.sent or 0):
        return None
    replay = Replay.of_table(table)
    if replay and not replay.users and result.concurrency and not result.rate:
        return replace(replay, users=min(result.concurrency, len(replay.starts_s)))
    return replay


def observation_of(checked: Checked) -> Replay | PointLoad | None:
    if replay := replay_of(checked):
        return replay
    point = point_of(checked)
    return PointLoad(point) if point else None


def _is_repeat(point: Checked, saturated: Sequence[Checked]) -> bool:
    """Saturated points of one length repeat one measurement, and would outvote the rest. The middle one stands."""
    result = point.result
    if not (point.saturated and point.throughput) or result.timings is not None:
        return False
    alike = [
        other for other in saturated if other.result.distance(result.input_tokens, result.output_tokens) < _SAME_LENGTHS
    ]
    alike.sort(key=lambda other: other.throughput or 0)
    return bool(alike) and point is not alike[len(alike) // 2]


def _usable(points: Sequence[Checked]) -> list[Checked]:
    runnable = [point for point in points if observation_of(point)]
    saturated = [point for point in runnable if point.saturated and point.throughput]
    return [point for point in runnable if not _is_repeat(point, saturated)]


def nearest(points: Sequence[Checked], input_tokens: float, output_tokens: float) -> list[Checked]:
    """Returns the ten nearest usable ones in length, and all others as near, so that no sweep is cut in two."""
    distances = sorted(point.result.distance(input_tokens, output_tokens) for point in _usable(points))
    reach = _SAME_LENGTHS * max(distances[:_NEAREST_POINTS], default=0)
    return [point for point in points if point.result.distance(input_tokens, output_tokens) <= reach]


def observations_of(points: Sequence[Checked]) -> tuple[list[Replay], list[PointLoad]]:
    observations = [observation_of(point) for point in _usable(points)]
    replays = [observation for observation in observations if isinstance(observation, Replay)]
    loads = [observation for observation in observations if isinstance(observation, PointLoad)]
    return replays, loads
