"""tokenplan: an LLM serving load tester and cost simulator.

This module and `tokenplan.locust` are the whole public Python API. Every other module may change between releases.
"""

# The folder plan/ shares its name with the function `plan`. Python binds a folder's name here when it first imports
# it, and never again. So the folder, whose __init__.py is empty, is imported first, and the function replaces it.
import tokenplan.plan as _plan_folder  # noqa: F401
from tokenplan.api import frame, plan, run
from tokenplan.scenarios.errors import InputError, MeasurementError, ServerError, TokenplanError

__version__ = "0.1.0"
__all__ = ["InputError", "MeasurementError", "ServerError", "TokenplanError", "__version__", "frame", "plan", "run"]
