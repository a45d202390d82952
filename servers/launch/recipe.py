"""What it takes to start one replica of an engine."""

import shutil
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from tokenplan.servers.launch.settings import Launch

# Variables that keep an engine from reporting its use.
PRIVATE = {"DO_NOT_TRACK": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}


@dataclass(frozen=True)
class Slot:
    """Where one replica is to run, and on which weights."""

    model: str  # the name to serve under
    weights: str  # an absolute path, or a name on Hugging Face
    port: int | str
    number: int = 0  # among the replicas that are measured together
    device_ids: tuple[str, ...] = ()  # none leaves the choice to the engine
    folder: Path | None = None  # the study's


@dataclass(frozen=True)
class Recipe:
    name: str
    command: list[str]
    env: dict[str, str] = field(default_factory=dict)
    ready: str = "/v1/models"  # the route that answers 200 once it can serve
    afterwards: list[str] = field(default_factory=list)  # a command that removes what outlives the process
    folder: Path | None = None  # to run it in
    warnings: tuple[str, ...] = ()


def flags(options: Mapping[str, object]) -> list[str]:
    """Returns options as the words of a command line, leaving out those whose value is None."""
    words = []
    for flag, value in options.items():
        if value is not None:
            words += [flag, str(value)]
    return words


def program(launch: Launch, usual: str) -> str:
    """Returns the engine's program, from the PATH or from beside this Python.

    In a container it is the image's own. One that cannot be found keeps its name, to be shown.
    """
    name = launch.executable or usual
    if launch.container:
        return name
    return shutil.which(name) or shutil.which(name, path=Path(sys.executable).parent) or name
