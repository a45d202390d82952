"""Which of this machine's devices a launched engine may use.

On ROCm, ROCR_VISIBLE_DEVICES hides devices first, and HIP_VISIBLE_DEVICES then counts within what is left.
CUDA_VISIBLE_DEVICES is another name for the second, and vLLM will not start if the two differ.
"""

import os
from collections.abc import Sequence

from tokenplan.scenarios.errors import InputError
from tokenplan.servers.launch.settings import Launch

_ROCR = "ROCR_VISIBLE_DEVICES"
_VARIABLES = {"cuda": ("CUDA_VISIBLE_DEVICES",), "rocm": ("HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES")}


def _settings(launch: Launch) -> dict[str, str]:
    """Returns the variables that choose devices, the deciding one first: the study's, or else the environment's."""
    for source in (launch.env, os.environ):
        chosen = {name: source[name] for name in _VARIABLES.get(launch.platform, ()) if name in source}
        if launch.platform == "rocm":  # where an empty one counts as not set
            chosen = {name: value for name, value in chosen.items() if value}
        if chosen:
            return chosen
    return {}


def _ids(listed: str) -> list[str]:
    return [name for name in listed.replace(" ", "").split(",") if name]


def _visible(launch: Launch) -> tuple[str, list[str]] | None:
    """Returns the variable that limits the devices, and their ids as the engine takes them. None if nothing does."""
    for name, listed in _settings(launch).items():
        return name, _ids(listed)
    if launch.platform == "rocm" and (hidden_first := launch.variable(_ROCR)):
        return _ROCR, [str(index) for index in range(len(_ids(hidden_first)))]
    return None


def devices_for(launch: Launch, per_replica: int, replicas: int) -> list[tuple[str, ...]]:
    """Shares out the visible devices among replicas that are measured together. An empty share leaves it open."""
    if replicas == 1 or launch.platform == "cpu" or launch.engine == "emulator":
        return [()] * replicas
    if launch.platform not in _VARIABLES:
        raise InputError(
            f"replicas on {launch.platform} are launched one at a time; start several, and list their URLs"
        )
    needed = per_replica * replicas
    variable, ids = _visible(launch) or ("", [str(index) for index in range(needed)])
    if len(ids) < needed:
        raise InputError(f"{replicas} replicas need {needed} devices, and {variable} names {len(ids)}")
    return [tuple(ids[per_replica * number : per_replica * (number + 1)]) for number in range(replicas)]


def device_variables(launch: Launch, share: Sequence[str] = ()) -> dict[str, str]:
    """Returns the variables that give an engine its `share` of the devices, or all that the user left visible."""
    names = _VARIABLES.get(launch.platform, ())
    if share:
        return dict.fromkeys(names, ",".join(share))
    chosen = list(_settings(launch).values())
    return dict.fromkeys(names, chosen[0]) if chosen and launch.platform == "rocm" else {}


def device_warnings(launch: Launch) -> list[str]:
    warnings = []
    settings = _settings(launch)
    if len(set(settings.values())) > 1:
        first, second = settings
        warnings.append(f"{first} and {second} name different devices. Those of {first} are used: {settings[first]}.")
    visible = _visible(launch)
    if visible and launch.stated_platform:
        variable, ids = visible
        if len(ids) < launch.devices:
            warnings.append(f"{variable} names {len(ids)} of the {launch.devices} devices that the engine needs.")
    return warnings
