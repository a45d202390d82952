import os
import subprocess
import sys

import pynvml
import pytest

from tests.servers.fake_devices import amdsmi, gpu, nvml
from tokenplan.servers.endpoint import Endpoint
from tokenplan.servers.telemetry.devices import DeviceState, device_figures
from tokenplan.servers.telemetry.exporters import parse_exporter
from tokenplan.servers.telemetry.hardware import describe_devices, device_memory_bytes, device_source, idle_power_w
from tokenplan.servers.telemetry.sampling import Reading, SourceUnreadable, Span
from tokenplan.servers.telemetry.settings import Sources, TelemetrySettings

GIB = 2**30
MIB = 2**20
NEVER_CALLED = [Endpoint(base_url="http://server.invalid/v1")]


@pytest.fixture(autouse=True)
def install(monkeypatch):
    for name in ("CUDA", "HIP", "ROCR"):
        monkeypatch.delenv(f"{name}_VISIBLE_DEVICES", raising=False)

    def install(platform, gpus, **changes):
        module, fake = {"cuda": ("pynvml", nvml), "rocm": ("amdsmi", amdsmi)}[platform]
        monkeypatch.setitem(sys.modules, module, fake(gpus, **changes))

    return install


def sources(platform="cuda", devices=1, pid=None, **block):
    return Sources.for_endpoints(TelemetrySettings(**block), NEVER_CALLED, platform, devices, pid)


def read(sources):
    with device_source(sources)[1] as reading:
        return reading()


def unsupported(*_):
    raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)


@pytest.mark.parametrize("platform", ["cuda", "rocm"])
def test_each_librarys_units_become_ours(install, platform):
    install(platform, [gpu(watts=650, busy=90, reasons=0x4)])
    assert vars(read(sources(platform))[0]) == {
        "used_bytes": 60 * GIB,
        "total_bytes": 80 * GIB,
        "busy_share": pytest.approx(0.9),
        "power_w": 650,
        "energy_j": pytest.approx(5000),
        "temperature_c": 50,
        "throttles": {"power cap"},
        "throttle_counters": {},
    }


@pytest.mark.parametrize(("reasons", "causes"), [(0x1, set()), (0x113, set()), (0x49, {"hardware slowdown", "heat"})])
def test_idle_and_set_clocks_are_no_throttling(install, reasons, causes):
    install("cuda", [gpu(reasons=reasons)])
    assert read(sources())[0].throttles == causes


def test_what_a_device_does_not_support_is_unknown(install):
    install("cuda", [gpu()], nvmlDeviceGetTotalEnergyConsumption=unsupported, nvmlDeviceGetMemoryInfo=unsupported)
    [state] = read(sources())
    assert (state.energy_j, state.used_bytes, state.power_w) == (None, None, 100)


def test_an_older_amd_device_gives_its_average_power_and_a_bare_throttle_flag(install):
    install(
        "rocm",
        [gpu()],
        amdsmi_get_power_info=lambda n: {"current_socket_power": 2**32 - 1, "average_socket_power": 41},
        amdsmi_get_violation_status=unsupported,
        amdsmi_get_gpu_metrics_info=lambda n: {"throttle_status": True},
    )
    [state] = read(sources("rocm"))
    assert (state.power_w, state.throttles) == (41, {"an unstated cause"})


def watts(sources):
    return [state.power_w for state in read(sources)]


@pytest.fixture
def engine():
    """Starts an idle process with the given environment."""
    started = []

    def start(**env):
        started.append(subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=os.environ | env))
        os.write(started[-1].stdin.fileno(), b".")
        started[-1].stdout.read(1)
        return started[-1].pid

    yield start
    for process in started:
        process.communicate()


def test_only_the_devices_of_the_engines_process_tree_count(install, engine):
    child = engine()
    install("cuda", [gpu(watts=1, pids=[1]), gpu(watts=2, pids=[child]), gpu(watts=3), gpu(watts=4, pids=[child])])
    assert watts(sources(devices=2, pid=os.getpid())) == [2, 4]
    with pytest.raises(SourceUnreadable, match="holds 2 devices and the candidate has 1"):
        read(sources(pid=os.getpid()))


@pytest.mark.parametrize(
    ("platform", "env", "expected"),
    [
        ("cuda", {}, [1, 2]),
        ("cuda", {"CUDA_VISIBLE_DEVICES": "3, 1,0"}, [4, 2]),
        ("cuda", {"CUDA_VISIBLE_DEVICES": "GPU-2abc,GPU-0a"}, [3, 1]),
        ("rocm", {"HIP_VISIBLE_DEVICES": "0,1"}, [4, 3]),  # HIP numbers these devices in reverse
        ("rocm", {"ROCR_VISIBLE_DEVICES": "1,2,3", "HIP_VISIBLE_DEVICES": "1,2"}, [2, 1]),
    ],
)
def test_where_processes_are_hidden_the_launchs_variables_tell(install, engine, platform, env, expected):
    install(platform, [gpu(watts=n + 1, hip_id=3 - n) for n in range(4)])
    assert watts(sources(platform, devices=2, pid=engine(**env))) == expected


def test_devices_in_doubt_are_not_read_until_they_are_named(install, engine):
    install("cuda", [gpu(watts=1, name="T400"), gpu(watts=2)])
    for pid in (None, engine(CUDA_VISIBLE_DEVICES="0")):
        with pytest.raises(
            SourceUnreadable, match=r"shows 2 devices and the candidate has 1; name .* telemetry\.device_ids"
        ):
            read(sources(pid=pid))
    assert watts(sources(device_ids=1)) == watts(sources(device_ids=["gpu-1abc"])) == [2]
    with pytest.raises(SourceUnreadable, match=r"7 in telemetry\.device_ids"):
        read(sources(device_ids=7))


@pytest.mark.parametrize(
    ("platform", "facts"),
    [
        ("cuda", ["580.1", "core up to 1980 MHz, memory up to 2619 MHz", "700 W", "NVLink"]),
        ("rocm", ["6.14.14", "core up to 2100 MHz, memory up to 1300 MHz", "750 W", "XGMI"]),
    ],
)
def test_devices_are_described(install, platform, facts):
    install(platform, [gpu(name="X"), gpu(name="X")])
    keys = ["devices", "driver", "clocks", "power_limit", "topology"]
    assert describe_devices(sources(platform, devices=2)) == dict(zip(keys, ["2 × X", *facts], strict=True))
    assert "topology" not in describe_devices(sources(platform, device_ids=0))


def test_idle_power_adds_up_and_is_unknown_under_load(install):
    gpus = [gpu(watts=70), gpu(watts=75)]
    install("cuda", gpus)
    assert idle_power_w(sources(devices=2), over_s=0) == 145
    gpus[1].busy = 60
    assert idle_power_w(sources(devices=2), over_s=0) is None


def test_memory_before_a_launch_is_that_of_the_smallest_device_taken(install):
    install("cuda", [gpu(total_gib=80), gpu(total_gib=79), gpu(total_gib=40)])
    assert [device_memory_bytes("cuda", count) for count in (1, 2, 4)] == [80 * GIB, 79 * GIB, None]
    assert device_memory_bytes("cuda", 1, {"CUDA_VISIBLE_DEVICES": "2"}) == 40 * GIB
    assert device_memory_bytes("cuda", 1, {"CUDA_VISIBLE_DEVICES": ""}) is device_memory_bytes("tpu", 1) is None


def test_a_library_that_cannot_load_prints_nothing_and_names_the_extra(monkeypatch, tmp_path, capsys):
    (tmp_path / "amdsmi.py").write_text("print('Unable to find libamd_smi.so')\nraise KeyError('libamd_smi.so')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "amdsmi", raising=False)
    with pytest.raises(SourceUnreadable, match=r"tokenplan\[amdsmi\]"):
        read(sources("rocm"))
    assert (describe_devices(sources("rocm")), idle_power_w(sources("rocm"), over_s=0)) == ({}, None)
    assert capsys.readouterr().out == ""


def test_recorded_pages_of_the_exporters(shared):
    nvidia = parse_exporter((shared / "data/metrics/dcgm/dcgm-gb200.txt").read_text())
    device, first = next(iter(nvidia.items()))
    assert (len(nvidia), device.index, device.name, first.driver) == (4, "0", "NVIDIA GB200", "580.105.05")
    assert first.state == DeviceState(
        used_bytes=16 * MIB, total_bytes=189_470 * MIB, busy_share=0, power_w=170.582, temperature_c=28
    )
    [amd] = parse_exporter((shared / "data/metrics/amd/metrics_mini.txt").read_text()).values()
    assert amd.state == DeviceState(total_bytes=68_702 * MIB, busy_share=0, power_w=41)


@pytest.mark.parametrize(
    "page",
    [
        'DCGM_FI_DEV_POWER_USAGE{gpu="0",pod="a"} 300\nDCGM_FI_DEV_POWER_USAGE{gpu="0",pod="b"} 300\n'
        'DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION{gpu="0"} 7000\nDCGM_FI_DEV_THERMAL_VIOLATION{gpu="0"} 9',
        'DCGM_FI_DEV_BOARD_POWER_WATTS{gpu="0"} 300\nDCGM_FI_DEV_GPU_ENERGY_JOULES_TOTAL{gpu="0"} 7\n'
        'DCGM_FI_DEV_GPU_THERMAL_THROTTLE_SECONDS_TOTAL{gpu="0"} 9',
        'amd_gpu_package_power{gpu_id="0"} 0\namd_gpu_average_package_power{gpu_id="0"} 300\n'
        'amd_gpu_energy_consumed{gpu_id="0"} 7e6\namd_gpu_violation_hbm_thermal_residency_accumulated{gpu_id="0"} 9',
    ],
)
def test_the_exporters_units_become_ours(page):
    [device] = parse_exporter(page).values()
    assert device.state == DeviceState(power_w=300, energy_j=7, throttle_counters={"heat": 9})


def test_the_names_and_units_of_dcgm_exporter_4_9():
    values = {
        "GPU_UTIL_RATIO": 0.97,
        "FB_USED_BYTES": 2**36,
        "FB_CAPACITY_BYTES": 2**37,
        "GPU_TEMP_CELSIUS": 61,
        "BOARD_POWER_LIMIT_ENFORCED_WATTS": 700,
    }
    labels = 'gpu="0",DCGM_FI_SYSTEM_DRIVER_VERSION="580.1"'
    page = "\n".join(f"DCGM_FI_DEV_{name}{{{labels}}} {value}" for name, value in values.items())
    [device] = parse_exporter(page).values()
    assert device.state == DeviceState(busy_share=0.97, used_bytes=2**36, total_bytes=2**37, temperature_c=61)
    assert (device.driver, device.limit_w) == ("580.1", 700)


def figures(*devices, window_s=60, exported=False):
    """Each device is a function of the second. The window opens at 10 s."""
    readings = [Reading(s, s, s, [DeviceState(**at(s)) for at in devices]) for s in range(window_s + 20)]
    return device_figures(readings, Span(0.5, 10, 10 + window_s, 15 + window_s, 1), "test", exported=exported)


def test_the_energy_counter_is_preferred_and_devices_add_up():
    def one(s):
        return {
            "energy_j": 100 * s + 400 * max(s - 10, 0),
            "power_w": 123,
            "used_bytes": min(s, 50),
            "temperature_c": s,
        }

    def other(s):
        return {"energy_j": 200 * s, "power_w": 123, "used_bytes": 7, "temperature_c": 30}

    got = figures(one, other)
    assert (got.mean_power_w, got.energy_j, got.power_from) == (700, 42_000, "energy counter")
    assert (got.peak_memory_bytes, got.peak_temperature_c, got.throttle_causes) == (57, 70, None)


@pytest.mark.parametrize("energy_j", [lambda s: None, lambda s: 5, lambda s: 900 * (s % 40)])
def test_a_counter_that_is_absent_stuck_or_reset_gives_way_to_the_readings(energy_j):
    got = figures(lambda s: {"energy_j": energy_j(s), "power_w": 300 if s >= 10 else 50})
    assert (got.mean_power_w, got.power_from) == (300, "power readings")


def test_a_sum_that_lacks_a_device_is_unknown():
    assert figures(lambda s: {"power_w": 300}, lambda s: {}).mean_power_w is None


def test_throttling_counts_inside_the_window_only():
    def throttled(seconds):
        return lambda s: {"throttles": frozenset(["heat"] if s in seconds else [])}

    got = figures(throttled(range(5, 15)), throttled(()), window_s=19)
    assert (got.throttle_causes, got.throttled_share) == (("heat",), 0.25)
    assert figures(throttled(range(5))).throttle_causes == ()
    counted = figures(lambda s: {"throttle_counters": {"heat": min(s, 5), "power cap": s}})
    assert (counted.throttle_causes, counted.throttled_share) == (("power cap",), None)


def exporter(every_s):
    """Returns what an exporter that samples every `every_s` shows of a device that draws 500 W in the window."""

    def at(s):
        sampled_s = s // every_s * every_s
        return {"power_w": 500 if sampled_s >= 10 else 80, "energy_j": 80 * sampled_s + 420 * max(sampled_s - 10, 0)}

    return at


def test_an_exporter_counts_only_if_it_refreshes_often_enough_for_the_stage():
    assert figures(exporter(1), exported=True).mean_power_w == 500
    assert figures(exporter(30), window_s=200, exported=True).mean_power_w == 500
    with pytest.raises(SourceUnreadable, match="collect-interval"):
        figures(exporter(30), exported=True)
