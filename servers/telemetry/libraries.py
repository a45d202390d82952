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
    "active_prochot_thrm": "heat",
    "active_socket_thrm": "heat",
    "active_vr_thrm": "heat",
    "active_hbm_thrm": "heat",
}
_AMD_UNSUPPORTED = 0xFFFF  # all ones, in place of a power
_AMD_LINKS = {"AMDSMI_LINK_TYPE_XGMI": "XGMI", "AMDSMI_LINK_TYPE_PCIE": "PCIe"}


def listing(values: Iterable[str | None]) -> str | None:
    """Joins the distinct values, or returns None if one is unknown."""
    known = []
    for value in dict.fromkeys(values):
        if not value:
            return None
        known.append(value)
    return ", ".join(known) or None


def _describe_clocks(core_mhz: object, memory_mhz: object) -> str | None:
    if not scaled(core_mhz) or not scaled(memory_mhz):
        return None
    return f"core up to {core_mhz} MHz, memory up to {memory_mhz} MHz"


def describe_watts(limit_w: float | None) -> str | None:
    return f"{limit_w:.0f} W" if limit_w else None


class Library(ABC):
    """A vendor's management library. Call `devices` first, since that starts it."""

    title: str
    module: str
    extra: str  # of tokenplan, which installs the module
    variables: tuple[str, ...]  # that hide devices from a process; of "a|b", the first that is set

    def __init__(self) -> None:
        """Only imports, which cannot hang as a call to the driver can."""
        self._handles: list[Any] = []
        self._api: Any = None
        # Without ROCm, amdsmi prints to stdout and raises KeyError.
        with contextlib.suppress(Exception), contextlib.redirect_stdout(io.StringIO()):
            self._api = importlib.import_module(self.module)

    def _ask(self, function: str, *arguments: object) -> Any:
        """Calls one of the library's functions, and returns None if it is missing or fails."""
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
            cause = " ".join(str(error).split())[:100]
            raise SourceUnreadable(f"it did not start ({cause}); check the driver") from None
        return self._list_devices()

    def states(self, devices: Sequence[Device]) -> list[DeviceState]:
        return [self._state(self._handles[int(device.index)]) for device in devices]

    def facts(self, devices: Sequence[Device]) -> dict[str, str | None]:
        handles = [self._handles[int(device.index)] for device in devices]
        by_device = [self._facts(handle) for handle in handles]
        facts = {}
        for key in by_device[0]:
            facts[key] = listing(device_facts[key] for device_facts in by_device)
        links = [self._link(first, second) for first, second in combinations(handles, 2)]
        facts["topology"] = listing(sorted(links, key=str))
        return facts

    @abstractmethod
    def _start(self) -> list[Any]:
        """Starts the library, and returns a handle for each device."""

    @abstractmethod
    def _list_devices(self) -> list[Device]: ...

    @abstractmethod
    def _state(self, handle: Any) -> DeviceState: ...

    @abstractmethod
    def _facts(self, handle: Any) -> dict[str, str | None]: ...

    @abstractmethod
    def _link(self, first: Any, second: Any) -> str | None:
        """Returns the kind of link between two devices."""


class Nvml(Library):
    """NVIDIA's library, which gives bytes, mW and mJ."""

    title = "NVML"
    module = "pynvml"
    extra = "nvml"
    variables = ("CUDA_VISIBLE_DEVICES",)

    def _start(self) -> list[Any]:
        self._api.nvmlInit()
        return [self._api.nvmlDeviceGetHandleByIndex(index) for index in range(self._api.nvmlDeviceGetCount())]

    def _list_devices(self) -> list[Device]:
        names = [self._ask("nvmlDeviceGetName", handle) for handle in self._handles]
        # CUDA puts the fastest first, so its order is NVML's only among equals.
        all_alike = len(set(names)) == 1
        devices = []
        for index, handle in enumerate(self._handles):
            uuid = self._ask("nvmlDeviceGetUUID", handle) or ""
            processes = self._ask("nvmlDeviceGetComputeRunningProcesses", handle) or ()
            device = Device(
                index=str(index),
                uuids=(uuid,),
                name=names[index],
                ordinal=index if all_alike else None,
                pids=frozenset(process.pid for process in processes),
            )
            devices.append(device)
        return devices

    def _ask_newest(self, functions: Sequence[str], *arguments: object) -> Any:
        """Returns the answer of the first function that has one, since older drivers have only the deprecated form."""
        for function in functions:
            answer = self._ask(function, *arguments)
            if answer is not None:
                return answer
        return None

    def _state(self, handle: Any) -> DeviceState:
        energy_mj = self._ask("nvmlDeviceGetTotalEnergyConsumption", handle)
        memory = self._ask("nvmlDeviceGetMemoryInfo", handle)
        utilization = self._ask("nvmlDeviceGetUtilizationRates", handle)
        temperature_calls = ("nvmlDeviceGetTemperatureV", "nvmlDeviceGetTemperature")
        throttle_calls = ("nvmlDeviceGetCurrentClocksEventReasons", "nvmlDeviceGetCurrentClocksThrottleReasons")
        return DeviceState(
            used_bytes=getattr(memory, "used", None),
            total_bytes=getattr(memory, "total", None),
            busy_share=scaled(getattr(utilization, "gpu", None), 0.01),
            power_w=scaled(self._ask("nvmlDeviceGetPowerUsage", handle), 1e-3) or None,
            energy_j=scaled(energy_mj, 1e-3),
            temperature_c=self._ask_newest(temperature_calls, handle, self._api.NVML_TEMPERATURE_GPU),
            throttles=nvidia_throttles(self._ask_newest(throttle_calls, handle)),
        )

    def _facts(self, handle: Any) -> dict[str, str | None]:
        core_mhz = self._ask("nvmlDeviceGetMaxClockInfo", handle, self._api.NVML_CLOCK_SM)
        memory_mhz = self._ask("nvmlDeviceGetMaxClockInfo", handle, self._api.NVML_CLOCK_MEM)
        limit_mw = self._ask("nvmlDeviceGetEnforcedPowerLimit", handle)
        return {
            "driver": self._ask("nvmlSystemGetDriverVersion"),
            "clocks": _describe_clocks(core_mhz, memory_mhz),
            "power_limit": describe_watts(scaled(limit_mw, 1e-3)),
        }

    def _link(self, first: Any, second: Any) -> str | None:
        api = self._api
        nvlink_status = self._ask("nvmlDeviceGetP2PStatus", first, second, api.NVML_P2P_CAPS_INDEX_NVLINK)
        if nvlink_status == api.NVML_P2P_STATUS_OK:
            return "NVLink"
        level = self._ask("nvmlDeviceGetTopologyCommonAncestor", first, second)
        if level is None:
            return None
        return "PCIe across CPU sockets" if level >= api.NVML_TOPOLOGY_SYSTEM else "PCIe"


class AmdSmi(Library):
    """AMD's library.

    By amdsmi.h, on bare-metal Linux it gives memory in MiB, power in W, its cap in µW, and energy in counts of µJ.
    """

    title = "AMD SMI"
    module = "amdsmi"
    extra = "amdsmi"
    variables = ("ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES|CUDA_VISIBLE_DEVICES")

    def _info(self, function: str, *arguments: object) -> dict[str, Any]:
        """Calls a function that returns a dict, and keeps only the values that are known."""
        answer = self._ask(function, *arguments) or {}
        return {key: value for key, value in answer.items() if value != "N/A"}

    def _start(self) -> list[Any]:
        self._api.amdsmi_init()
        return list(self._api.amdsmi_get_processor_handles())

    def _list_devices(self) -> list[Device]:
        return [self._device(index, handle) for index, handle in enumerate(self._handles)]

    def _device(self, index: int, handle: Any) -> Device:
        enumeration = self._info("amdsmi_get_gpu_enumeration_info", handle)
        processes = self._ask("amdsmi_get_gpu_process_list", handle) or ()
        return Device(
            index=str(index),
            uuids=(self._ask("amdsmi_get_gpu_device_uuid", handle) or "", enumeration.get("hip_uuid", "")),
            name=self._info("amdsmi_get_gpu_asic_info", handle).get("market_name"),
            ordinal=enumeration.get("hip_id"),
            pids=frozenset(process["pid"] for process in processes),
        )

    def _throttles(self, handle: Any) -> frozenset[str] | None:
        status = self._info("amdsmi_get_violation_status", handle)
        if status.keys() & _AMD_THROTTLES.keys():
            return frozenset(cause for key, cause in _AMD_THROTTLES.items() if status.get(key))
        throttled = self._info("amdsmi_get_gpu_metrics_info", handle).get("throttle_status")  # before MI300
        if throttled is None:
            return None
        return frozenset({"an unstated cause"}) if throttled else frozenset()

    def _power_w(self, handle: Any) -> float | None:
        power = self._info("amdsmi_get_power_info", handle)
        for key in ("current_socket_power", "average_socket_power", "socket_power"):
            power_w: float | None = power.get(key)
            if power_w and power_w < _AMD_UNSUPPORTED:
                return power_w
        return None

    def _temperature_c(self, handle: Any) -> float | None:
        sensors = self._api.AmdSmiTemperatureType
        current = self._api.AmdSmiTemperatureMetric.CURRENT
        for sensor in (sensors.HOTSPOT, sensors.EDGE):
            temperature_c: float | None = self._ask("amdsmi_get_temp_metric", handle, sensor, current)
            if temperature_c:
                return temperature_c
        return None

    def _state(self, handle: Any) -> DeviceState:
        energy = self._info("amdsmi_get_energy_count", handle)
        joules_per_count = energy.get("counter_resolution", 0) * 1e-6
        memory = self._info("amdsmi_get_gpu_vram_usage", handle)
        return DeviceState(
            used_bytes=scaled(memory.get("vram_used"), MIB),
            total_bytes=scaled(memory.get("vram_total"), MIB),
            busy_share=scaled(self._info("amdsmi_get_gpu_activity", handle).get("gfx_activity"), 0.01),
            power_w=self._power_w(handle),
            energy_j=scaled(energy.get("energy_accumulator"), joules_per_count) or None,
            temperature_c=self._temperature_c(handle),
            throttles=self._throttles(handle),
        )

    def _facts(self, handle: Any) -> dict[str, str | None]:
        core_mhz = self._info("amdsmi_get_clock_info", handle, self._api.AmdSmiClkType.GFX).get("max_clk")
        memory_mhz = self._info("amdsmi_get_clock_info", handle, self._api.AmdSmiClkType.MEM).get("max_clk")
        limit_uw = self._info("amdsmi_get_power_cap_info", handle).get("power_cap")
        return {
            "driver": self._info("amdsmi_get_gpu_driver_info", handle).get("driver_version"),
            "clocks": _describe_clocks(core_mhz, memory_mhz),
            "power_limit": describe_watts(scaled(limit_uw, 1e-6)),
        }

    def _link(self, first: Any, second: Any) -> str | None:
        # The numbers of the link types differ between releases.
        link_types = getattr(self._api, "AmdSmiLinkType", ())
        name_by_number = {link_type.value: _AMD_LINKS.get(link_type.name) for link_type in link_types}
        return name_by_number.get(self._info("amdsmi_topo_get_link_type", first, second).get("type"))


LIBRARIES: dict[str, Callable[[], Library]] = {"nvml": Nvml, "amdsmi": AmdSmi}
