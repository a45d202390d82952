"""Fills in the HTML templates. Each page is one file that needs no network."""

from functools import cache
from importlib.util import find_spec
from pathlib import Path

import jinja2


@cache
def _environment() -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.PackageLoader("tokenplan.report"),
        undefined=jinja2.StrictUndefined,
        autoescape=True,
        trim_blocks=True,
        optimized=False,  # no template is rendered often enough to repay the optimizer
    )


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
