"""Fills in the HTML templates. Each page is one file that needs no network."""

import zlib
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import jinja2
from jinja2.bccache import Bucket

# The settings that decide what a template compiles to. None is rendered often enough to repay the optimizer.
_COMPILER_SETTINGS: dict[str, Any] = {"autoescape": True, "trim_blocks": True, "optimized": False}


class CompiledTemplates(jinja2.FileSystemBytecodeCache):
    """Keeps compiled templates in a folder, since compiling them takes longer than rendering them.

    Jinja compiles a template again once its text changes. Where the folder cannot be used, it does so on every run.
    """

    def __init__(self, folder: Path) -> None:
        compiler_id = zlib.crc32(f"{jinja2.__version__} {_COMPILER_SETTINGS}".encode())
        super().__init__(str(folder), pattern=f"template-%s-{compiler_id:08x}.cache")

    def load_bytecode(self, bucket: Bucket) -> None:
        try:
            super().load_bytecode(bucket)
        except Exception:  # A damaged file can raise almost anything, and is then written again.
            bucket.reset()

    def dump_bytecode(self, bucket: Bucket) -> None:
        with suppress(OSError):
            Path(self.directory).mkdir(exist_ok=True)
            super().dump_bytecode(bucket)


def new_environment(cache_folder: Path) -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.PackageLoader("tokenplan.report"),
        undefined=jinja2.StrictUndefined,
        auto_reload=False,
        bytecode_cache=CompiledTemplates(cache_folder),
        **_COMPILER_SETTINGS,
    )


@cache
def _environment() -> jinja2.Environment:
    # Compiled templates are code, so they are kept with the package's own and never in a run folder.
    return new_environment(Path(__file__).parent / "__pycache__")


def render_template(name: str, **values: object) -> str:
    return _environment().get_template(name).render(values)


def plotly_script() -> str:
    """Returns plotly.js. It is read straight from the installed package, since importing Plotly is slow."""
    package = find_spec("plotly")
    if package and package.origin:
        script = Path(package.origin).parent / "package_data" / "plotly.min.js"
        if script.is_file():
            return script.read_bytes().decode()

    # A release of Plotly that keeps the file elsewhere still knows where it is.
    from plotly.offline import get_plotlyjs

    return str(get_plotlyjs())
