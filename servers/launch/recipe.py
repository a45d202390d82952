"""What it takes to start one replica of an engine."""

import shutil
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tokenplan.servers.launch.settings import Launch

# Variables that keep an engine from reporting its use.
PRIVATE = {"DO_NOT_TRACK": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
LONG_NAMES = {"bf16": "bfloat16", "fp16": "float16", "fp32": "float32"}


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


def dtype_of(launch: Launch) -> str | None:
    """Returns `dtype` as vLLM and SGLang spell it. Neither takes the short names."""
    return LONG_NAMES.get(launch.dtype or "", launch.dtype)


def kv_type(launch: Launch, known: Sequence[str], spellings: Mapping[str, str]) -> tuple[str | None, tuple[str, ...]]:
    """Returns `kv_cache_dtype` in the engine's own spelling, and a warning if the engine is not known to take it."""
    name = spellings.get(launch.kv_cache_dtype or "", launch.kv_cache_dtype)
    passed = launch.flags.get("--kv-cache-dtype", name)
    if passed is None or passed in known:
        return name, ()
    return name, (f'{launch.title} is not known to have a KV cache type "{passed}". It has {", ".join(known)}.',)


def program(launch: Launch, usual: str) -> str:
    """Returns the engine's program, from the PATH or from beside this Python.

    In a container it is the image's own. One that cannot be found keeps its name, to be shown.
    """
    name = launch.executable or usual
    if launch.container:
        return name
    return shutil.which(name) or shutil.which(name, path=Path(sys.executable).parent) or name
