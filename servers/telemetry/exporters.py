"""Devices on the page of dcgm-exporter or of AMD's device metrics exporter."""

import math
from collections import defaultdict
from dataclasses import dataclass

from tokenplan.scenarios.secrets import redact
from tokenplan.servers.telemetry.devices import MIB, DeviceState, nvidia_throttles, of_all, scaled
from tokenplan.servers.telemetry.ownership import Device
from tokenplan.servers.telemetry.prometheus import samples_of
from tokenplan.servers.telemetry.sampling import SourceUnreadable

# Each figure's factor to our unit, and its series, the best first. AMD's may carry the prefix amd_.
_SERIES = {
    "used_bytes": (MIB, "DCGM_FI_DEV_FB_USED gpu_used_vram"),
    "free_bytes": (MIB, "DCGM_FI_DEV_FB_FREE"),
    "reserved_bytes": (MIB, "DCGM_FI_DEV_FB_RESERVED"),
    "total_bytes": (MIB, "DCGM_FI_DEV_FB_TOTAL gpu_total_vram gpu_total_memory"),
    "busy_share": (0.01, "DCGM_FI_DEV_GPU_UTIL gpu_gfx_activity gpu_usage"),
    "power_w": (1, "DCGM_FI_DEV_POWER_USAGE gpu_package_power gpu_average_package_power gpu_power_usage"),
    "energy_mj": (1, "DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION"),
    "energy_j": (1e-6, "gpu_energy_consumed"),
    "temperature_c": (1, "DCGM_FI_DEV_GPU_TEMP gpu_junction_temperature gpu_edge_temperature"),
    "reasons": (1, "DCGM_FI_DEV_CLOCKS_EVENT_REASONS DCGM_FI_DEV_CLOCK_THROTTLE_REASONS"),
    "limit_w": (1, "DCGM_FI_DEV_ENFORCED_POWER_LIMIT DCGM_FI_DEV_POWER_MGMT_LIMIT"),
}
_THROTTLE_COUNTERS = {
    "power cap": ["DCGM_FI_DEV_POWER_VIOLATION", "gpu_violation_ppt_residency_accumulated"],
    "heat": [
        "DCGM_FI_DEV_THERMAL_VIOLATION",
        *(
            f"gpu_violation_{part}_residency_accumulated"
            for part in ("processor_hot", "socket_thermal", "vr_thermal", "hbm_thermal")
        ),
    ],
}
_NEVER_ZERO = ("power_w", "temperature_c", "total_bytes")  # AMD's exporter writes 0 for a sensor that is absent
_NAMES = [
    *(name for _, names in _SERIES.values() for name in names.split()),
    *(name for names in _THROTTLE_COUNTERS.values() for name in names),
]
_WANTED = {prefix + name for name in _NAMES for prefix in ("", "amd_")}


@dataclass(frozen=True)
class ExporterPage:
    state: DeviceState
    driver: str | None
    limit_w: float | None


def _label(labels: dict[str, str], *names: str) -> str | None:
    return next((redact(labels[name][:100], ()) for name in names if labels.get(name)), None)


def _exported(values: dict[str, float], labels: dict[str, str]) -> ExporterPage:
    def get(figure: str) -> float | None:
        factor, names = _SERIES[figure]
        found = (values[name] for name in names.split() if name in values)
        return scaled(next((value for value in found if value or figure not in _NEVER_ZERO), None), factor)

    sliced = "gpu_i_id" in labels  # the series of one MIG slice tell of its own memory only
    usable_bytes = of_all(sum, [get("used_bytes"), get("free_bytes"), get("reserved_bytes") or 0])
    counters = {cause: [values[n] for n in names if n in values] for cause, names in _THROTTLE_COUNTERS.items()}
    state = DeviceState(
        used_bytes=None if sliced else get("used_bytes"),
        total_bytes=None if sliced else get("total_bytes") or usable_bytes,
        busy_share=get("busy_share"),
        power_w=get("power_w"),
        energy_j=get("energy_j") or scaled(get("energy_mj"), 1e-3),
        temperature_c=get("temperature_c"),
        throttles=nvidia_throttles(get("reasons")),
        throttle_counters={cause: sum(counts) for cause, counts in counters.items() if counts},
    )
    return ExporterPage(state, _label(labels, "dcgm_fi_driver_version", "driver_version"), get("limit_w"))


def parse_exporter(page: str) -> dict[Device, ExporterPage]:
    """A device that several pods share is listed for each, and counts once."""
    values: dict[Device, dict[str, float]] = defaultdict(dict)
    labels_of: dict[Device, dict[str, str]] = defaultdict(dict)
    for name, samples in samples_of(page, _WANTED).items():
        for sample in samples:
            labels = {key.lower(): value for key, value in sample.labels.items()}
            uuid = _label(labels, "uuid", "gpu_uuid")
            if (index := _label(labels, "gpu", "gpu_id") or uuid) and 0 <= sample.value < math.inf:
                device = Device(index=index, uuids=(uuid or "",), name=_label(labels, "modelname", "card_model"))
                values[device][name.removeprefix("amd_")] = sample.value
                labels_of[device] |= labels
    if not values:
        raise SourceUnreadable("it has no series of dcgm-exporter or of AMD's exporter")
    return {device: _exported(own, labels_of[device]) for device, own in values.items()}
