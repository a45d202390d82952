"""Stand-ins for pynvml and amdsmi, with those libraries' names, arguments, shapes and units."""

import inspect
from enum import IntEnum
from types import SimpleNamespace

import pynvml


def gpu(**changes):
    """Returns a device's state in plain units, which each fake turns into its library's."""
    usual = {"name": "H100", "used_gib": 60, "total_gib": 80, "busy": 0, "watts": 100, "joules": 5000, "celsius": 50}
    return SimpleNamespace(**usual | {"reasons": 0x1, "pids": (), "hip_id": None} | changes)


def nvml(gpus, **changes):
    """Each call is checked against the real function's signature. Those not given fail as on an old driver."""

    def memory(n):
        return pynvml.c_nvmlMemory_t(total=gpus[n].total_gib << 30, used=gpus[n].used_gib << 30)

    functions = {
        "nvmlInit": lambda: None,
        "nvmlDeviceGetCount": lambda: len(gpus),
        "nvmlDeviceGetHandleByIndex": lambda n: n,
        "nvmlDeviceGetName": lambda n: gpus[n].name,
        "nvmlDeviceGetUUID": lambda n: f"GPU-{n}abc-def",
        "nvmlDeviceGetComputeRunningProcesses": lambda n: [SimpleNamespace(pid=pid) for pid in gpus[n].pids],
        "nvmlDeviceGetMemoryInfo": memory,
        "nvmlDeviceGetUtilizationRates": lambda n: pynvml.c_nvmlUtilization_t(gpu=gpus[n].busy),
        "nvmlDeviceGetPowerUsage": lambda n: gpus[n].watts * 1000,
        "nvmlDeviceGetTotalEnergyConsumption": lambda n: gpus[n].joules * 1000,
        "nvmlDeviceGetTemperature": lambda n, sensor: gpus[n].celsius,
        "nvmlDeviceGetCurrentClocksEventReasons": lambda n: gpus[n].reasons,
        "nvmlSystemGetDriverVersion": lambda: "580.1",
        "nvmlDeviceGetMaxClockInfo": lambda n, kind: {pynvml.NVML_CLOCK_SM: 1980, pynvml.NVML_CLOCK_MEM: 2619}[kind],
        "nvmlDeviceGetEnforcedPowerLimit": lambda n: 700_000,
        "nvmlDeviceGetP2PStatus": lambda one, other, index: pynvml.NVML_P2P_STATUS_OK,
    } | changes

    def checked(name):
        def call(*arguments):
            inspect.signature(getattr(pynvml, name)).bind(*arguments)
            return functions[name](*arguments)

        return call

    constants = {name: value for name, value in vars(pynvml).items() if name.startswith("NVML_")}
    return SimpleNamespace(**constants, **{name: checked(name) for name in functions})


def amdsmi(gpus, **changes):
    def power(n):
        return {"socket_power": gpus[n].watts, "current_socket_power": gpus[n].watts, "average_socket_power": "N/A"}

    def violations(n):
        return {"active_ppt_pwr": gpus[n].reasons == 0x4, "active_socket_thrm": False, "active_vr_thrm": "N/A"}

    def memory(n):
        return {"vram_total": gpus[n].total_gib * 1024, "vram_used": gpus[n].used_gib * 1024}

    def energy(n):
        return {"energy_accumulator": gpus[n].joules * 62_500, "counter_resolution": 16.0, "timestamp": 1}

    functions = {
        "AmdSmiTemperatureType": IntEnum("Sensor", ["EDGE", "HOTSPOT"]),
        "AmdSmiTemperatureMetric": IntEnum("Metric", ["CURRENT"]),
        "AmdSmiClkType": IntEnum("Clock", ["GFX", "MEM"]),
        "AmdSmiLinkType": IntEnum("Link", ["AMDSMI_LINK_TYPE_PCIE", "AMDSMI_LINK_TYPE_XGMI"]),
        "amdsmi_init": lambda: None,
        "amdsmi_get_processor_handles": lambda: list(range(len(gpus))),
        "amdsmi_get_gpu_device_uuid": lambda n: f"{n}abc-def",
        "amdsmi_get_gpu_enumeration_info": lambda n: {"hip_id": gpus[n].hip_id, "hip_uuid": f"GPU-{n}abc"},
        "amdsmi_get_gpu_asic_info": lambda n: {"market_name": gpus[n].name},
        "amdsmi_get_gpu_process_list": lambda n: [{"pid": pid} for pid in gpus[n].pids],
        "amdsmi_get_gpu_vram_usage": memory,
        "amdsmi_get_gpu_activity": lambda n: {"gfx_activity": gpus[n].busy, "mm_activity": "N/A"},
        "amdsmi_get_power_info": power,
        "amdsmi_get_energy_count": energy,
        "amdsmi_get_temp_metric": lambda n, sensor, metric: gpus[n].celsius,
        "amdsmi_get_violation_status": violations,
        "amdsmi_get_gpu_driver_info": lambda n: {"driver_version": "6.14.14", "driver_date": "N/A"},
        "amdsmi_get_clock_info": lambda n, kind: {"clk": 132, "max_clk": {"GFX": 2100, "MEM": 1300}[kind.name]},
        "amdsmi_get_power_cap_info": lambda n: {"power_cap": 750_000_000},
        "amdsmi_topo_get_link_type": lambda one, other: {"hops": 1, "type": 2},
    }
    return SimpleNamespace(**functions | changes)
