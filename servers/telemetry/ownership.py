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
    """By number, or by the start of one UUID."""
    if name.isdecimal():
        return by_number.get(str(int(name)))
    found = [one for one in devices if any(uuid.lower().startswith(name.lower()) for uuid in one.uuids)]
    return found[0] if len(found) == 1 else None


def visible(devices: Sequence[Device], variables: Sequence[str], environ: Mapping[str, str]) -> list[Device]:
    """What a process with this environment sees, in its order. Each variable counts within the one before."""
    numbered = all(one.ordinal is not None for one in devices)
    seen = sorted(devices, key=lambda one: one.ordinal or 0) if numbered or len(devices) == 1 else []
    for choices in variables:
        if (listed := next((environ[name] for name in choices.split("|") if name in environ), None)) is not None:
            by_number, names = {str(n): one for n, one in enumerate(seen)}, listed.replace(" ", "").split(",")
            found = [_find(devices, name, by_number) if name else None for name in names]
            seen = [] if None in found else list(dict.fromkeys(one for one in found if one))
    return seen


def named(devices: Sequence[Device], ids: Sequence[str]) -> list[Device]:
    found = []
    for name in ids:
        if (device := _find(devices, name, {one.index: one for one in devices})) is None or device in found:
            listed = ", ".join(one.index for one in devices)
            raise SourceUnreadable(f"{name} in telemetry.device_ids is not one more of its devices, which are {listed}")
        found.append(device)
    return found


def all_of(devices: Sequence[Device], count: int) -> list[Device]:
    if len(devices) != count:
        advice = _NAME_THEM if len(devices) > count else "check devices_per_replica"
        raise SourceUnreadable(f"it shows {len(devices)} devices and the candidate has {count}; {advice}")
    return list(devices)


def of_processes(devices: Sequence[Device], count: int, pids: Sequence[int], variables: Sequence[str]) -> list[Device]:
    """Those that the process trees hold. A container hides its processes, and then the launch's `variables` tell."""
    with contextlib.suppress(psutil.Error):
        roots = list(map(psutil.Process, pids))
        tree = {*pids, *(child.pid for root in roots for child in root.children(recursive=True))}
        if held := [one for one in devices if one.pids & tree]:
            if len(held) != count:
                raise SourceUnreadable(
                    f"the engine holds {len(held)} devices and the candidate has {count}; {_NAME_THEM}"
                )
            return held
        if variables and len(seen := visible(devices, variables, roots[0].environ())) >= count:
            return seen[:count]
    return all_of(devices, count)
