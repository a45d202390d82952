"""This machine's devices, through NVML or AMD SMI. Each call may be missing, or unsupported on a device."""

import contextlib
import importlib
import io
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from itertools import combinations
from typing import Any

from tokenplan.servers.telemetry.devices import MIB, DeviceState, nvidia_throttles, scaled
from tokenplan.servers.telemetry.ownership import Device
from tokenplan.servers.telemetry.sampling import SourceUnreadable

_AMD_THROTTLES = {
    "active_ppt_pwr": "power cap",
    **dict.fromkeys(("active_prochot_thrm", "active_socket_thrm", "active_vr_thrm", "active_hbm_thrm"), "heat"),
}
_AMD_LINKS = {"AMDSMI_LINK_TYPE_XGMI": "XGMI", "AMDSMI_LINK_TYPE_PCIE": "PCIe"}


def listing(values: Iterable[str | None]) -> str | None:
    """The distinct values, unless one is unknown."""
    distinct = list(dict.fromkeys(values))
    return ", ".join(filter(None, distinct)) if distinct and all(distinct) else None


def _clocks(core_mhz: object, memory_mhz: object) -> str | None:
    return (
        f"core up to {core_mhz} MHz, memory up to {memory_mhz} MHz" if scaled(core_mhz) and scaled(memory_mhz) else None
    )


def _watts(limit_w: float | None) -> str | None:
    return f"{limit_w:.0f} W" if limit_w else None


class Library(ABC):
    title: str
    module: str
    extra: str
    variables: tuple[str, ...]  # that hide devices from a process; of "a|b", the first that is set

    def __init__(self) -> None:
        """Only imports, which cannot hang as a call to the driver can."""
        self._handles: list[Any] = []
        self._api: Any = None
        # Without ROCm, amdsmi prints to stdout and raises KeyError.
        with contextlib.suppress(Exception), contextlib.redirect_stdout(io.StringIO()):
            self._api = importlib.import_module(self.module)

    def _ask(self, function: str, *arguments: object) -> Any:
        try:
            return getattr(self._api, function)(*arguments)
        except Exception:
            return None

    def devices(self) -> list[Device]:
        if self._api is None:
            raise SourceUnreadable(f"{self.module} cannot be imported; install the driver and tokenplan[{self.extra}]")
        try:
            self._handles = self._start()
        except Exception as error:
            raise SourceUnreadable(
                f"it did not start ({' '.join(str(error).split())[:100]}); check the driver"
            ) from None
        return self._list()

    def states(self, devices: Sequence[Device]) -> list[DeviceState]:
        return [self._state(self._handles[int(device.index)]) for device in devices]

    def facts(self, devices: Sequence[Device]) -> dict[str, str | None]:
        handles = [self._handles[int(device.index)] for device in devices]
        each = list(map(self._facts, handles))
        links = listing(sorted((self._link(*pair) for pair in combinations(handles, 2)), key=str))
        return {key: listing(facts[key] for facts in each) for key in each[0]} | {"topology": links}

    @abstractmethod
    def _start(self) -> list[Any]: ...

    @abstractmethod
    def _list(self) -> list[Device]: ...

    @abstractmethod
    def _state(self, handle: Any) -> DeviceState: ...

    @abstractmethod
    def _facts(self, handle: Any) -> dict[str, str | None]: ...

    @abstractmethod
    def _link(self, one: Any, other: Any) -> str | None: ...


class Nvml(Library):
    """Gives bytes, mW and mJ."""

    title, module, extra = "NVML", "pynvml", "nvml"
    variables = ("CUDA_VISIBLE_DEVICES",)

    def _start(self) -> list[Any]:
        self._api.nvmlInit()
        return list(map(self._api.nvmlDeviceGetHandleByIndex, range(self._api.nvmlDeviceGetCount())))

    def _list(self) -> list[Device]:
        names = [self._ask("nvmlDeviceGetName", handle) for handle in self._handles]
        return [
            Device(
                index=str(index),
                uuids=(self._ask("nvmlDeviceGetUUID", handle) or "",),
                name=names[index],
                # CUDA puts the fastest first, so its order is NVML's only among equals.
                ordinal=index if len(set(names)) == 1 else None,
                pids=frozenset(one.pid for one in self._ask("nvmlDeviceGetComputeRunningProcesses", handle) or ()),
            )
            for index, handle in enumerate(self._handles)
        ]

    def _newest(self, functions: Sequence[str], *arguments: object) -> Any:
        """Older drivers have only the deprecated form."""
        return next((value for name in functions if (value := self._ask(name, *arguments)) is not None), None)

    def _state(self, handle: Any) -> DeviceState:
        energy_mj = self._ask("nvmlDeviceGetTotalEnergyConsumption", handle)
        memory = self._ask("nvmlDeviceGetMemoryInfo", handle)
        heat = ("nvmlDeviceGetTemperatureV", "nvmlDeviceGetTemperature")
        reasons = ("nvmlDeviceGetCurrentClocksEventReasons", "nvmlDeviceGetCurrentClocksThrottleReasons")
        return DeviceState(
            used_bytes=getattr(memory, "used", None),
            total_bytes=getattr(memory, "total", None),
            busy_share=scaled(getattr(self._ask("nvmlDeviceGetUtilizationRates", handle), "gpu", None), 0.01),
            power_w=scaled(self._ask("nvmlDeviceGetPowerUsage", handle), 1e-3) or None,
            energy_j=scaled(energy_mj, 1e-3),
            temperature_c=self._newest(heat, handle, self._api.NVML_TEMPERATURE_GPU),
            throttles=nvidia_throttles(self._newest(reasons, handle)),
        )

    def _facts(self, handle: Any) -> dict[str, str | None]:
        clocks = (self._api.NVML_CLOCK_SM, self._api.NVML_CLOCK_MEM)
        return {
            "driver": self._ask("nvmlSystemGetDriverVersion"),
            "clocks": _clocks(*(self._ask("nvmlDeviceGetMaxClockInfo", handle, clock) for clock in clocks)),
            "power_limit": _watts(scaled(self._ask("nvmlDeviceGetEnforcedPowerLimit", handle), 1e-3)),
        }

    def _link(self, one: Any, other: Any) -> str | None:
        api = self._api
        if self._ask("nvmlDeviceGetP2PStatus", one, other, api.NVML_P2P_CAPS_INDEX_NVLINK) == api.NVML_P2P_STATUS_OK:
            return "NVLink"
        if (level := self._ask("nvmlDeviceGetTopologyCommonAncestor", one, other)) is None:
            return None
        return "PCIe across CPU sockets" if level >= api.NVML_TOPOLOGY_SYSTEM else "PCIe"


class AmdSmi(Library):
    """By amdsmi.h, on bare-metal Linux: memory in MiB, power in W, its cap in µW, and energy in counts of µJ."""

    title, module, extra = "AMD SMI", "amdsmi", "amdsmi"
    variables = ("ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES|CUDA_VISIBLE_DEVICES")

    def _info(self, function: str, *arguments: object) -> dict[str, Any]:
        return {key: value for key, value in (self._ask(function, *arguments) or {}).items() if value != "N/A"}

    def _start(self) -> list[Any]:
        self._api.amdsmi_init()
        return list(self._api.amdsmi_get_processor_handles())

    def _list(self) -> list[Device]:
        numbers = [self._info("amdsmi_get_gpu_enumeration_info", handle) for handle in self._handles]
        return [
            Device(
                index=str(index),
                uuids=(self._ask("amdsmi_get_gpu_device_uuid", handle) or "", numbers[index].get("hip_uuid", "")),
                name=self._info("amdsmi_get_gpu_asic_info", handle).get("market_name"),
                ordinal=numbers[index].get("hip_id"),
                pids=frozenset(one["pid"] for one in self._ask("amdsmi_get_gpu_process_list", handle) or ()),
            )
            for index, handle in enumerate(self._handles)
        ]

    def _throttles(self, handle: Any) -> frozenset[str] | None:
        status = self._info("amdsmi_get_violation_status", handle)
        if status.keys() & _AMD_THROTTLES.keys():
            return frozenset(cause for key, cause in _AMD_THROTTLES.items() if status.get(key))
        throttled = self._info("amdsmi_get_gpu_metrics_info", handle).get("throttle_status")  # before MI300
        return None if throttled is None else frozenset(["an unstated cause"] if throttled else [])

    def _state(self, handle: Any) -> DeviceState:
        energy, power = self._info("amdsmi_get_energy_count", handle), self._info("amdsmi_get_power_info", handle)
        memory = self._info("amdsmi_get_gpu_vram_usage", handle)
        sensors, now = self._api.AmdSmiTemperatureType, self._api.AmdSmiTemperatureMetric.CURRENT
        heat = (self._ask("amdsmi_get_temp_metric", handle, sensor, now) for sensor in (sensors.HOTSPOT, sensors.EDGE))
        powers_w = (power.get(key) for key in ("current_socket_power", "average_socket_power", "socket_power"))
        return DeviceState(
            used_bytes=scaled(memory.get("vram_used"), MIB),
            total_bytes=scaled(memory.get("vram_total"), MIB),
            busy_share=scaled(self._info("amdsmi_get_gpu_activity", handle).get("gfx_activity"), 0.01),
            power_w=next((one for one in powers_w if one and one < 0xFFFF), None),  # all ones is "not supported"
            energy_j=scaled(energy.get("energy_accumulator"), energy.get("counter_resolution", 0) * 1e-6) or None,
            temperature_c=next(filter(None, heat), None),
            throttles=self._throttles(handle),
        )

    def _facts(self, handle: Any) -> dict[str, str | None]:
        clocks = (self._api.AmdSmiClkType.GFX, self._api.AmdSmiClkType.MEM)
        return {
            "driver": self._info("amdsmi_get_gpu_driver_info", handle).get("driver_version"),
            "clocks": _clocks(*(self._info("amdsmi_get_clock_info", handle, one).get("max_clk") for one in clocks)),
            "power_limit": _watts(scaled(self._info("amdsmi_get_power_cap_info", handle).get("power_cap"), 1e-6)),
        }

    def _link(self, one: Any, other: Any) -> str | None:
        # The numbers of the link types differ between releases.
        known = getattr(self._api, "AmdSmiLinkType", ())
        names = {member.value: _AMD_LINKS.get(member.name) for member in known}
        return names.get(self._info("amdsmi_topo_get_link_type", one, other).get("type"))


LIBRARIES: dict[str, Callable[[], Library]] = {"nvml": Nvml, "amdsmi": AmdSmi}
