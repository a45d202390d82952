"""A device's readings, whatever their source, and one stage's figures from them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from statistics import fmean
from typing import TypeVar

from tokenplan.scenarios.records.telemetry import DeviceFigures
from tokenplan.servers.telemetry.sampling import Reading, SourceUnreadable, Span

T = TypeVar("T")
MIB = 2**20
# NVML's and DCGM's clock event reasons. Idle, set application clocks, sync boost and display clocks are no throttling.
_NVIDIA_THROTTLES = {0x4: "power cap", 0x8: "hardware slowdown", 0x20: "heat", 0x40: "heat", 0x80: "power brake"}
_FEWEST_REFRESHES = 3
# A counter's difference is timed to a tenth of a period through a library, and to a whole one through an exporter.
_COUNTER_PERIODS, _EXPORTED_COUNTER_PERIODS = 4, 20


@dataclass(frozen=True, kw_only=True)
class DeviceState:
    used_bytes: float | None = None
    total_bytes: float | None = None
    busy_share: float | None = None
    power_w: float | None = None
    energy_j: float | None = None  # a counter
    temperature_c: float | None = None
    throttles: frozenset[str] | None = None  # the causes in force now
    throttle_counters: dict[str, float] = field(default_factory=dict)  # by cause, in a unit that varies


History = Sequence[Reading[DeviceState]]


def nvidia_throttles(reasons: float | None) -> frozenset[str] | None:
    if reasons is None:
        return None
    return frozenset(cause for bit, cause in _NVIDIA_THROTTLES.items() if int(reasons) & bit)


def scaled(value: object, factor: float = 1) -> float | None:
    """Libraries give None or "N/A" for what a device lacks."""
    return value * factor if isinstance(value, int | float) else None


def of_all(combine: Callable[[list[T]], T], values: Sequence[T | None]) -> T | None:
    """Unknown if one part is, since the rest would pass for the whole."""
    known = [value for value in values if value is not None]
    return combine(known) if known and len(known) == len(values) else None


def _over_time(combine: Callable[[list[float]], float], history: History, figure: str) -> float | None:
    values = [value for reading in history if (value := getattr(reading.value, figure)) is not None]
    return combine(values) if 2 * len(values) > len(history) else None


def _refreshed(history: History, span: Span) -> History:
    """An exporter repeats its last sample. Only a change is news, and the window's first may tell of before it."""
    changes = span.inside([later for earlier, later in pairwise(history) if later.value != earlier.value])[1:]
    if len(changes) < _FEWEST_REFRESHES:
        raise SourceUnreadable(
            f"it refreshed fewer than {_FEWEST_REFRESHES + 1} times across a stage's window; "
            "make it sample every second (dcgm-exporter --collect-interval 1000)"
        )
    return changes


def _counted_power_w(history: History, shortest_s: float) -> float | None:
    counts = [(one.asked_s, one.value.energy_j) for one in history if one.value.energy_j is not None]
    if 2 * len(counts) <= len(history) or any(later[1] < earlier[1] for earlier, later in pairwise(counts)):
        return None
    time_s, energy_j = (last - first for first, last in zip(counts[0], counts[-1], strict=True))
    return energy_j / time_s if time_s >= shortest_s and energy_j else None


def _throttle_causes(history: History) -> frozenset[str] | None:
    told = [one.value.throttles for one in history if one.value.throttles is not None]
    first, last = history[0].value.throttle_counters, history[-1].value.throttle_counters
    rises = {cause: last[cause] - first[cause] for cause in first.keys() & last.keys()}
    return frozenset(cause for cause, rise in rises.items() if rise > 0).union(*told) if told or rises else None


def _throttled_share(history: History) -> float | None:
    told = [bool(one.value.throttles) for one in history if one.value.throttles is not None]
    return fmean(told) if told else None


def device_figures(
    readings: Sequence[Reading[list[DeviceState]]], span: Span, source: str, *, exported: bool
) -> DeviceFigures:
    count = len(readings[0].value)
    every = [[Reading(one.tick, one.asked_s, one.answered_s, one.value[n]) for one in readings] for n in range(count)]
    histories = [_refreshed(history, span) if exported else span.inside(history) for history in every]
    if not all(histories):
        return DeviceFigures(source=source, count=count)

    def each(combine: Callable[[list[float]], float], figure: str) -> list[float | None]:
        return [_over_time(combine, history, figure) for history in histories]

    shortest_s = span.period_s * (_EXPORTED_COUNTER_PERIODS if exported else _COUNTER_PERIODS)
    counted_w = of_all(sum, [_counted_power_w(history, shortest_s) for history in histories])
    power_w = counted_w or of_all(sum, each(fmean, "power_w"))
    used, total = of_all(sum, each(max, "used_bytes")), of_all(sum, each(max, "total_bytes"))
    causes = list(map(_throttle_causes, histories))
    seen = tuple(sorted({cause for own in causes for cause in own or ()}))
    return DeviceFigures(
        source=source,
        count=count,
        peak_memory_bytes=None if used is None else round(used),
        total_memory_bytes=None if total is None else round(total),
        busy_share=of_all(fmean, each(fmean, "busy_share")),
        mean_power_w=power_w,
        power_from="energy counter" if counted_w else "power readings" if power_w else None,
        energy_j=scaled(power_w, span.window_s),
        peak_temperature_c=of_all(max, each(max, "temperature_c")),
        throttle_causes=seen if seen or None not in causes else None,
        throttled_share=of_all(max, list(map(_throttled_share, histories))),
    )
