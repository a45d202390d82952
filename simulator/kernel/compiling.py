"""The ways in which the kernel's functions are compiled. Only its entry points can be called from Python."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numpy as np
from numba import njit

from tokenplan.scenarios.profile import NOISE_STEPS, NOISE_UNIT

F = TypeVar("F", bound=Callable[..., Any])

# A bare constant as an argument would have numba compile the callee once more, for that value alone.
as_variable = cast(Callable[[int], int], np.int64)


def jit(function: F, **options: Any) -> F:
    # Counting references to arrays would take more time than all the rest.
    options |= {"_nrt": False, "error_model": "numpy"}
    return cast(F, njit(**options)(function))


def compiled(function: F) -> F:
    return jit(function, no_cpython_wrapper=True, no_cfunc_wrapper=True)


def inlined(function: F) -> F:
    return jit(function, no_cpython_wrapper=True, no_cfunc_wrapper=True, forceinline=True)


def sources_version() -> int:
    """Numba notices a change to an entry point's own file alone, but keys its cache on a closure's values too."""
    sources = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.rglob("*.py")))
    return int(hashlib.sha256(sources + repr((NOISE_STEPS, NOISE_UNIT)).encode()).hexdigest()[:15], 16)


def entry_point(function: F) -> F:
    try:
        return jit(function, cache=True)
    except RuntimeError:  # nowhere to keep a cache
        return jit(function)
