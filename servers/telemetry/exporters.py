"""Devices on the page of dcgm-exporter or of AMD's device metrics exporter."""

import math
from collections import defaultdict
from dataclasses import dataclass

from tokenplan.scenarios.secrets import redact
from tokenplan.servers.telemetry.devices import MIB, DeviceState, combine_if_all_known, nvidia_throttles
from tokenplan.servers.telemetry.ownership import Device
from tokenplan.servers.telemetry.prometheus import samples_of
from tokenplan.servers.telemetry.sampling import SourceUnreadable

# Each figure's series, the best first, with the factor to our unit. AMD's may carry the prefix amd_.
# dcgm-exporter 4.9 renamed its series and changed their units. Its names come before the earlier ones.
_SERIES: dict[str, dict[str, float]] = {
    "used_bytes": {"DCGM_FI_DEV_FB_USED_BYTES": 1, "DCGM_FI_DEV_FB_USED": MIB, "gpu_used_vram": MIB},
    "free_bytes": {"DCGM_FI_DEV_FB_FREE_BYTES": 1, "DCGM_FI_DEV_FB_FREE": MIB},
    "reserved_bytes": {"DCGM_FI_DEV_FB_RESERVED_BYTES": 1, "DCGM_FI_DEV_FB_RESERVED": MIB},
    "total_bytes": {
        "DCGM_FI_DEV_FB_CAPACITY_BYTES": 1,
        "DCGM_FI_DEV_FB_TOTAL": MIB,
        "gpu_total_vram": MIB,
        "gpu_total_memory": MIB,
    },
    "busy_share": {
        "DCGM_FI_DEV_GPU_UTIL_RATIO": 1,
        "DCGM_FI_DEV_GPU_UTIL": 0.01,
        "gpu_gfx_activity": 0.01,
        "gpu_usage": 0.01,
    },
    "power_w": {
        "DCGM_FI_DEV_BOARD_POWER_WATTS": 1,
        "DCGM_FI_DEV_POWER_USAGE": 1,
        "gpu_package_power": 1,
        "gpu_average_package_power": 1,
        "gpu_power_usage": 1,
    },
    "energy_j": {
        "DCGM_FI_DEV_GPU_ENERGY_JOULES_TOTAL": 1,
        "DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION": 1e-3,
        "gpu_energy_consumed": 1e-6,
    },
    "temperature_c": {
        "DCGM_FI_DEV_GPU_TEMP_CELSIUS": 1,
        "DCGM_FI_DEV_GPU_TEMP": 1,
        "gpu_junction_temperature": 1,
        "gpu_edge_temperature": 1,
    },
    "reasons": {"DCGM_FI_DEV_CLOCKS_EVENT_REASONS": 1, "DCGM_FI_DEV_CLOCK_THROTTLE_REASONS": 1},
    "limit_w": {
        "DCGM_FI_DEV_BOARD_POWER_LIMIT_ENFORCED_WATTS": 1,
        "DCGM_FI_DEV_ENFORCED_POWER_LIMIT": 1,
        "DCGM_FI_DEV_BOARD_POWER_LIMIT_REQUESTED_WATTS": 1,
        "DCGM_FI_DEV_POWER_MGMT_LIMIT": 1,
    },
}
_THROTTLE_COUNTERS = {
    "power cap": [
        "DCGM_FI_DEV_GPU_POWER_THROTTLE_SECONDS_TOTAL",
        "DCGM_FI_DEV_POWER_VIOLATION",
        "gpu_violation_ppt_residency_accumulated",
    ],
    "heat": [
        "DCGM_FI_DEV_GPU_THERMAL_THROTTLE_SECONDS_TOTAL",
        "DCGM_FI_DEV_THERMAL_VIOLATION",
        "gpu_violation_processor_hot_residency_accumulated",
        "gpu_violation_socket_thermal_residency_accumulated",
        "gpu_violation_vr_thermal_residency_accumulated",
        "gpu_violation_hbm_thermal_residency_accumulated",
    ],
}
_NEVER_ZERO = ("power_w", "temperature_c", "total_bytes")  # AMD's exporter writes 0 for a sensor that is absent
_NAMES = [
    *(name for factors in _SERIES.values() for name in factors),
    *(name for names in _THROTTLE_COUNTERS.values() for name in names),
]
_WANTED = {prefix + name for name in _NAMES for prefix in ("", "amd_")}


@dataclass(frozen=True)
class ExportedDevice:
    state: DeviceState
    driver: str | None
    limit_w: float | None


def _label(labels: dict[str, str], *names: str) -> str | None:
    """Returns the value of the first of these labels that is set, made safe to show."""
    for name in names:
        if labels.get(name):
            return redact(labels[name][:100], ())
    return None


def _figure(values: dict[str, float], figure: str) -> float | None:
    """Returns a figure in our unit, from the best of its series that a device has."""
    for name, factor in _SERIES[figure].items():
        if name not in values:
            continue
        if values[name] or figure not in _NEVER_ZERO:
            return values[name] * factor
    return None


def _total_bytes(values: dict[str, float]) -> float | None:
    if total_bytes := _figure(values, "total_bytes"):
        return total_bytes
    parts = [_figure(values, "used_bytes"), _figure(values, "free_bytes"), _figure(values, "reserved_bytes") or 0]
    return combine_if_all_known(sum, parts)


def _throttle_counters(values: dict[str, float]) -> dict[str, float]:
    counters = {}
    for cause, names in _THROTTLE_COUNTERS.items():
        counts = [values[name] for name in names if name in values]
        if counts:
            counters[cause] = sum(counts)
    return counters


def _exported_device(values: dict[str, float], labels: dict[str, str]) -> ExportedDevice:
    is_slice = "gpu_i_id" in labels  # the series of one MIG slice tell of its own memory only
    state = DeviceState(
        used_bytes=None if is_slice else _figure(values, "used_bytes"),
        total_bytes=None if is_slice else _total_bytes(values),
        busy_share=_figure(values, "busy_share"),
        power_w=_figure(values, "power_w"),
        energy_j=_figure(values, "energy_j"),
        temperature_c=_figure(values, "temperature_c"),
        throttles=nvidia_throttles(_figure(values, "reasons")),
        throttle_counters=_throttle_counters(values),
    )
    driver = _label(labels, "dcgm_fi_system_driver_version", "dcgm_fi_driver_version", "driver_version")
    return ExportedDevice(state, driver, _figure(values, "limit_w"))


def parse_exporter(page: str) -> dict[Device, ExportedDevice]:
    """Returns what a page says of each device. One that several pods share is listed for each, and counts once."""
    values_of: dict[Device, dict[str, float]] = defaultdict(dict)
    labels_of: dict[Device, dict[str, str]] = defaultdict(dict)
    for name, samples in samples_of(page, _WANTED).items():
        for sample in samples:
            labels = {key.lower(): value for key, value in sample.labels.items()}
            uuid = _label(labels, "uuid", "gpu_uuid")
            index = _label(labels, "gpu", "gpu_id") or uuid
            if index and 0 <= sample.value < math.inf:
                device = Device(index=index, uuids=(uuid or "",), name=_label(labels, "modelname", "card_model"))
                values_of[device][name.removeprefix("amd_")] = sample.value
                labels_of[device] |= labels
    if not values_of:
        raise SourceUnreadable("it has no series of dcgm-exporter or of AMD's exporter")
    return {device: _exported_device(values, labels_of[device]) for device, values in values_of.items()}
