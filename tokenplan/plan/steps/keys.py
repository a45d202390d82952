"""The key of a step's result: a hash of everything that the result could depend on."""

import dataclasses
import hashlib
from datetime import date
from functools import cache, partial
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from pydantic import BaseModel

from tokenplan.version import __version__

_PACKAGES = ("scenarios", "loadgen", "simulator", "schema", "inputs", "plan")  # whose code the steps run
_LIBRARIES = ("numpy", "scipy")  # whose random streams and solvers decide the figures


@cache
def code_digest() -> bytes:
    """Hashes the source as well as the version, which stays the same between two installs from git."""
    digest = hashlib.sha256(repr([__version__, *map(version, _LIBRARIES)]).encode())
    for package in _PACKAGES:
        [folder] = import_module(f"tokenplan.{package}").__path__
        for path in sorted(Path(folder).rglob("*.py")):
            digest.update(path.read_bytes())
    return digest.digest()


def _parts(value: Any) -> list[Any]:
    """Returns what a value is made of. A kind that is not known here is refused, since a key must miss nothing."""
    if isinstance(value, list | tuple):
        return list(value)
    if isinstance(value, dict):
        return [*value.keys(), *value.values()]
    if isinstance(value, set | frozenset):
        return sorted(value)
    if isinstance(value, msgspec.Struct):
        return list(msgspec.structs.astuple(value))
    if isinstance(value, BaseModel):
        # Whether a key was stated can matter, as well as its value.
        return [value.model_fields_set, *(getattr(value, name) for name in type(value).model_fields)]
    if dataclasses.is_dataclass(value):
        return [getattr(value, field.name) for field in dataclasses.fields(value)]
    raise TypeError(f"a step cannot take a {type(value).__name__}, since its key could not be worked out")


class Keys:
    """Remembers the hash of each part, since many steps share a workload that may hold millions of lengths."""

    def __init__(self) -> None:
        self._known: dict[int, tuple[Any, bytes]] = {}  # the value is kept, so that no other takes its id

    def _digest(self, value: Any) -> bytes:
        if value is None or isinstance(value, str | int | float | date | Path | np.generic):
            return hashlib.sha256(repr(value).encode()).digest()
        if id(value) not in self._known:
            digest = hashlib.sha256(type(value).__name__.encode())
            if isinstance(value, np.ndarray):
                digest.update(repr((value.dtype.descr, value.shape)).encode())
                digest.update(value.tobytes())
            else:
                for part in _parts(value):
                    digest.update(self._digest(part))
            self._known[id(value)] = value, digest.digest()
        return self._known[id(value)][1]

    def key_of(self, step: partial[Any]) -> str:
        inputs = self._digest((step.func.__module__, step.func.__name__, step.args, step.keywords))
        return f"{step.func.__name__}-{hashlib.sha256(code_digest() + inputs).hexdigest()[:32]}"
