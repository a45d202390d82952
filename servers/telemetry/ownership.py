"""Which of a machine's devices are the candidate's own. Where that is in doubt, none is read."""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import psutil

from tokenplan.servers.telemetry.sampling import SourceUnreadable

_NAME_THEM = "name the candidate's own with telemetry.device_ids"


@dataclass(frozen=True, kw_only=True)
class Device:
    index: str  # as nvidia-smi, amd-smi or the exporter lists it
    uuids: tuple[str, ...] = ()
    name: str | None = None
    ordinal: int | None = None  # as CUDA or HIP numbers it
    pids: frozenset[int] = frozenset()


def _find(devices: Sequence[Device], name: str, by_number: Mapping[str, Device]) -> Device | None:
    """Returns the device with this number, or the only one whose UUID starts with `name`."""
    if name.isdecimal():
        return by_number.get(str(int(name)))
    start = name.lower()
    matches = [device for device in devices if any(uuid.lower().startswith(start) for uuid in device.uuids)]
    return matches[0] if len(matches) == 1 else None


def _first_set(environ: Mapping[str, str], names: Sequence[str]) -> str | None:
    return next((environ[name] for name in names if name in environ), None)


def _narrowed(devices: Sequence[Device], seen: Sequence[Device], listed: str) -> list[Device]:
    """Returns the devices that a list like "0,2" leaves of those `seen`, or none if an item is not understood."""
    by_number = {str(number): device for number, device in enumerate(seen)}
    chosen = []
    for name in listed.replace(" ", "").split(","):
        device = _find(devices, name, by_number) if name else None
        if device is None:
            return []
        if device not in chosen:
            chosen.append(device)
    return chosen


def visible(devices: Sequence[Device], variables: Sequence[str], environ: Mapping[str, str]) -> list[Device]:
    """Returns what a process with this environment sees, in its order. Each variable counts within the one before."""
    order_is_known = len(devices) == 1 or all(device.ordinal is not None for device in devices)
    seen = sorted(devices, key=lambda device: device.ordinal or 0) if order_is_known else []
    for alternatives in variables:
        listed = _first_set(environ, alternatives.split("|"))
        if listed is not None:
            seen = _narrowed(devices, seen, listed)
    return seen


def with_ids(devices: Sequence[Device], ids: Sequence[str]) -> list[Device]:
    """Returns the devices that the user named, each by its index or UUID."""
    by_index = {device.index: device for device in devices}
    chosen = []
    for name in ids:
        device = _find(devices, name, by_index)
        if device is None or device in chosen:
            listed = ", ".join(other.index for other in devices)
            raise SourceUnreadable(f"{name} in telemetry.device_ids is not one more of its devices, which are {listed}")
        chosen.append(device)
    return chosen


def all_of(devices: Sequence[Device], count: int) -> list[Device]:
    """Returns every device, provided that there are just as many as the candidate has."""
    if len(devices) != count:
        advice = _NAME_THEM if len(devices) > count else "check devices_per_replica"
        raise SourceUnreadable(f"it shows {len(devices)} devices and the candidate has {count}; {advice}")
    return list(devices)


def held_by(devices: Sequence[Device], count: int, pids: Sequence[int], variables: Sequence[str]) -> list[Device]:
    """Returns the devices that these processes and their descendants hold.

    A container hides its processes, and then the `variables` in the first one's environment tell.
    """
    with contextlib.suppress(psutil.Error):
        roots = [psutil.Process(pid) for pid in pids]
        tree = set(pids)
        for root in roots:
            tree.update(child.pid for child in root.children(recursive=True))
        held = [device for device in devices if device.pids & tree]
        if held and len(held) != count:
            raise SourceUnreadable(f"the engine holds {len(held)} devices and the candidate has {count}; {_NAME_THEM}")
        if held:
            return held
        if variables:
            seen = visible(devices, variables, roots[0].environ())
            if len(seen) >= count:
                return seen[:count]
    return all_of(devices, count)
