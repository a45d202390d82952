"""Fills in the HTML templates. Each page is one file that needs no network."""

from functools import cache
from importlib.util import find_spec
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined


@cache
def _templates() -> Environment:
    # A template is rendered too few times to repay Jinja's optimizer.
    return Environment(
        loader=PackageLoader("tokenplan.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        optimized=False,
        auto_reload=False,
    )


def render_template(name: str, **values: object) -> str:
    return _templates().get_template(name).render(values)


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
