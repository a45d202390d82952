"""A candidate's own devices: their source for a stage, their idle power, and their description."""

import contextlib
import os
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from statistics import median

from tokenplan.servers.telemetry import ownership
from tokenplan.servers.telemetry.devices import DeviceState, combine_if_all_known
from tokenplan.servers.telemetry.exporters import parse_exporter
from tokenplan.servers.telemetry.host import listeners
from tokenplan.servers.telemetry.libraries import LIBRARIES, Library, describe_watts, listing
from tokenplan.servers.telemetry.ownership import Device
from tokenplan.servers.telemetry.prometheus import client_for, fetch
from tokenplan.servers.telemetry.sampling import Opened, Source, within
from tokenplan.servers.telemetry.settings import LIBRARY_OF, Page, Sources

_PATIENCE_S = 10.0  # a driver that is not persistent takes seconds to start
_IDLE_READINGS = 9
_IDLE_BUSY_SHARE = 0.05


def _candidates_devices(sources: Sources, devices: Sequence[Device], library: Library | None = None) -> list[Device]:
    """Picks the candidate's devices: those that the user named, those that its processes hold, or else all."""
    if sources.device_ids:
        return ownership.with_ids(devices, sources.device_ids)
    if library and sources.pid:
        return ownership.held_by(devices, sources.device_count, [sources.pid], library.variables)
    if library:
        pids = listeners(sources.urls)
        if pids:
            return ownership.held_by(devices, sources.device_count, pids, variables=())
    return ownership.all_of(devices, sources.device_count)


@contextlib.contextmanager
def _library_source(sources: Sources, library: Library) -> Opened[list[DeviceState]]:
    devices = _candidates_devices(sources, library.devices(), library)
    yield lambda: library.states(devices)


@contextlib.contextmanager
def _exporter_source(sources: Sources, page: Page) -> Opened[list[DeviceState]]:
    def read() -> list[DeviceState]:
        exported = parse_exporter(fetch(client, page.url))
        devices = sorted(_candidates_devices(sources, list(exported)), key=lambda device: device.index)
        return [exported[device].state for device in devices]

    with client_for(page) as client:
        yield read


def device_source(sources: Sources) -> tuple[str, Source[list[DeviceState]]]:
    """Returns the name of the source of the devices' readings, and the source."""
    if isinstance(sources.devices, Page):
        return repr(sources.devices), _exporter_source(sources, sources.devices)
    assert sources.devices
    library = LIBRARIES[sources.devices]()
    return library.title, _library_source(sources, library)


def _is_idle(state: DeviceState, *, exported: bool) -> bool:
    if state.busy_share is None:
        return not exported  # an exporter's sample may be old, so it must itself say that the device was idle
    return state.busy_share <= _IDLE_BUSY_SHARE


def idle_power_w(sources: Sources, *, over_s: float = 2.0) -> float | None:
    """Measures the power of all the candidate's devices together, with the model loaded. Busy readings do not count."""
    if sources.devices is None:
        return None
    _, source = device_source(sources)
    exported = isinstance(sources.devices, Page)

    def measure() -> float | None:
        powers_w = []
        with source as read:
            for _ in range(_IDLE_READINGS):
                states = read()
                if all(_is_idle(state, exported=exported) for state in states):
                    powers_w.append(combine_if_all_known(sum, [state.power_w for state in states]))
                time.sleep(over_s / _IDLE_READINGS)
        known_w = [power_w for power_w in powers_w if power_w]
        return median(known_w) if 2 * len(known_w) > _IDLE_READINGS else None

    return within(over_s + _PATIENCE_S, measure)


def _counted_names(devices: Sequence[Device]) -> str | None:
    """Returns a text like "2 × NVIDIA H100", or None if a device's name is unknown."""
    counts = Counter(device.name for device in devices)
    return listing(f"{count} × {name}" if name else None for name, count in counts.items())


def _describe_exported(sources: Sources, page: Page) -> dict[str, str | None]:
    with client_for(page) as client:
        exported = parse_exporter(fetch(client, page.url))
    devices = _candidates_devices(sources, list(exported))
    return {
        "devices": _counted_names(devices),
        "driver": listing(exported[device].driver for device in devices),
        "power_limit": listing(describe_watts(exported[device].limit_w) for device in devices),
    }


def _describe_local(sources: Sources, library: Library) -> dict[str, str | None]:
    devices = _candidates_devices(sources, library.devices(), library)
    return {"devices": _counted_names(devices), **library.facts(devices)}


def describe_devices(sources: Sources) -> dict[str, str]:
    """Returns those of devices, driver, clocks, topology and power_limit that are known. None varies with load."""
    source = sources.devices
    facts = None
    if isinstance(source, Page):
        facts = within(_PATIENCE_S, lambda: _describe_exported(sources, source))
    elif source:
        library = LIBRARIES[source]()
        facts = within(_PATIENCE_S, lambda: _describe_local(sources, library))
    return {key: value for key, value in (facts or {}).items() if value}


def device_memory_bytes(platform: str | None, count: int, env: Mapping[str, str] | None = None) -> int | None:
    """Returns the least memory among the `count` devices that an engine launched here, with `env` added, would take."""
    if platform not in LIBRARY_OF:
        return None
    library = LIBRARIES[LIBRARY_OF[platform]]()

    def smallest() -> float | None:
        environ = {**os.environ, **(env or {})}
        taken = ownership.visible(library.devices(), library.variables, environ)[:count]
        if len(taken) != count:
            return None
        return combine_if_all_known(min, [state.total_bytes for state in library.states(taken)])

    total_bytes = within(_PATIENCE_S, smallest)
    return round(total_bytes) if total_bytes else None
