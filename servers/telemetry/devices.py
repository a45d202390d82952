"""A device's readings, whatever their source, and one stage's figures from them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from statistics import fmean
from typing import Literal, TypeVar

from tokenplan.scenarios.records.telemetry import DeviceFigures
from tokenplan.servers.telemetry.sampling import Reading, SourceUnreadable, Span

T = TypeVar("T")
MIB = 2**20
# NVML's and DCGM's clock event reasons. Idle, set application clocks, sync boost and display clocks are no throttling.
_NVIDIA_THROTTLES = {0x4: "power cap", 0x8: "hardware slowdown", 0x20: "heat", 0x40: "heat", 0x80: "power brake"}
_FEWEST_REFRESHES = 3
# A counter's difference is timed to a tenth of a period through a library, and to a whole one through an exporter.
_COUNTER_PERIODS = 4
_EXPORTED_COUNTER_PERIODS = 20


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


History = Sequence[Reading[DeviceState]]  # of one device


def nvidia_throttles(reasons: float | None) -> frozenset[str] | None:
    if reasons is None:
        return None
    return frozenset(cause for bit, cause in _NVIDIA_THROTTLES.items() if int(reasons) & bit)


def scaled(value: object, factor: float = 1) -> float | None:
    """Returns a number times `factor`, or None for the None or "N/A" that libraries give for what a device lacks."""
    return value * factor if isinstance(value, int | float) else None


def combine_if_all_known(combine: Callable[[list[T]], T], values: Sequence[T | None]) -> T | None:
    """Combines the values, or returns None if one is unknown, since the rest would pass for the whole."""
    known = [value for value in values if value is not None]
    return combine(known) if known and len(known) == len(values) else None


def _over_time(combine: Callable[[list[float]], float], history: History, figure: str) -> float | None:
    """Combines one figure over a device's readings, or returns None unless more than half of them have it."""
    values = [getattr(reading.value, figure) for reading in history]
    known = [value for value in values if value is not None]
    return combine(known) if 2 * len(known) > len(history) else None


def _history_of(readings: Sequence[Reading[list[DeviceState]]], device: int) -> History:
    return [reading.with_value(reading.value[device]) for reading in readings]


def _refreshed(history: History, span: Span) -> History:
    """Returns an exporter's readings in the window that are news.

    An exporter repeats its last sample, so only a change is news. The window's first change may tell of before it.
    """
    every_change = [later for earlier, later in pairwise(history) if later.value != earlier.value]
    changes = span.inside(every_change)[1:]
    if len(changes) < _FEWEST_REFRESHES:
        raise SourceUnreadable(
            f"it refreshed fewer than {_FEWEST_REFRESHES + 1} times across a stage's window; "
            "make it sample every second (dcgm-exporter --collect-interval 1000)"
        )
    return changes


def _counted_power_w(history: History, shortest_s: float) -> float | None:
    """Returns the mean power by the energy counter, unless that is mostly missing, fell, or spans too little time."""
    times_s = []
    energies_j = []
    for reading in history:
        if reading.value.energy_j is not None:
            times_s.append(reading.asked_s)
            energies_j.append(reading.value.energy_j)
    if 2 * len(energies_j) <= len(history) or any(later < earlier for earlier, later in pairwise(energies_j)):
        return None
    time_s = times_s[-1] - times_s[0]
    energy_j = energies_j[-1] - energies_j[0]
    return energy_j / time_s if time_s >= shortest_s and energy_j else None


def _known_throttles(history: History) -> list[frozenset[str]]:
    return [reading.value.throttles for reading in history if reading.value.throttles is not None]


def _throttle_causes(history: History) -> frozenset[str] | None:
    """Returns the causes that were in force at a reading or whose counter rose, or None if the device tells neither."""
    in_force = _known_throttles(history)
    first = history[0].value.throttle_counters
    last = history[-1].value.throttle_counters
    counted = first.keys() & last.keys()
    if not in_force and not counted:
        return None
    risen = frozenset(cause for cause in counted if last[cause] > first[cause])
    return risen.union(*in_force)


def _throttle_causes_of_all(histories: Sequence[History]) -> tuple[str, ...] | None:
    """Returns the causes on any device. To say that there were none takes the word of every device."""
    by_device = [_throttle_causes(history) for history in histories]
    causes = {cause for device_causes in by_device for cause in device_causes or ()}
    if not causes and None in by_device:
        return None
    return tuple(sorted(causes))


def _throttled_share(history: History) -> float | None:
    in_force = _known_throttles(history)
    if not in_force:
        return None
    throttled = [causes for causes in in_force if causes]
    return len(throttled) / len(in_force)


def device_figures(
    readings: Sequence[Reading[list[DeviceState]]], span: Span, source: str, *, exported: bool
) -> DeviceFigures:
    """Returns the figures of a stage's window, for all devices together. `exported` readings are an exporter's."""
    count = len(readings[0].value)
    histories = []
    for device in range(count):
        history = _history_of(readings, device)
        histories.append(_refreshed(history, span) if exported else span.inside(history))
    if not all(histories):
        return DeviceFigures(source=source, count=count)

    def peaks(figure: str) -> list[float | None]:
        return [_over_time(max, history, figure) for history in histories]

    def means(figure: str) -> list[float | None]:
        return [_over_time(fmean, history, figure) for history in histories]

    shortest_s = span.period_s * (_EXPORTED_COUNTER_PERIODS if exported else _COUNTER_PERIODS)
    power_w = combine_if_all_known(sum, [_counted_power_w(history, shortest_s) for history in histories])
    power_from: Literal["energy counter", "power readings"] | None = "energy counter"
    if not power_w:
        power_w = combine_if_all_known(sum, means("power_w"))
        power_from = "power readings" if power_w else None
    used_bytes = combine_if_all_known(sum, peaks("used_bytes"))
    total_bytes = combine_if_all_known(sum, peaks("total_bytes"))
    return DeviceFigures(
        source=source,
        count=count,
        peak_memory_bytes=None if used_bytes is None else round(used_bytes),
        total_memory_bytes=None if total_bytes is None else round(total_bytes),
        busy_share=combine_if_all_known(fmean, means("busy_share")),
        mean_power_w=power_w,
        power_from=power_from,
        energy_j=scaled(power_w, span.window_s),
        peak_temperature_c=combine_if_all_known(max, peaks("temperature_c")),
        throttle_causes=_throttle_causes_of_all(histories),
        throttled_share=combine_if_all_known(max, [_throttled_share(history) for history in histories]),
    )
