"""The ways in which the kernel's functions are compiled. Only its entry point can be called from Python."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

from numba import njit

F = TypeVar("F", bound=Callable[..., Any])


def jit(function: F, **options: Any) -> F:
    # Counting references to arrays would take more time than all the rest.
    options |= {"_nrt": False, "error_model": "numpy"}
    return cast(F, njit(**options)(function))


def compiled(function: F) -> F:
    return jit(function, no_cpython_wrapper=True, no_cfunc_wrapper=True)


def inlined(function: F) -> F:
    return jit(function, no_cpython_wrapper=True, no_cfunc_wrapper=True, forceinline=True)
