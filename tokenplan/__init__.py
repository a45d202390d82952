"""tokenplan: an LLM serving load tester and cost simulator.

This module and `tokenplan.locust` are the whole public Python API. Every other module may change between releases.
Names load on first use, so that importing the package costs nothing.
"""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.1.0"
__all__ = ["InputError", "MeasurementError", "ServerError", "TokenplanError", "__version__", "frame", "plan", "run"]

if TYPE_CHECKING:
    from tokenplan.commands.export import frame
    from tokenplan.pipeline import plan, run
    from tokenplan.scenarios.errors import InputError, MeasurementError, ServerError, TokenplanError


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module 'tokenplan' has no attribute {name!r}")
    module = "scenarios.errors" if name.endswith("Error") else "commands.export" if name == "frame" else "pipeline"
    return getattr(import_module(f"tokenplan.{module}"), name)
