"""Fills in the HTML templates. Each page is one file that needs no network."""

from functools import cache

import jinja2

from tokenplan.report.charts.drawing import drawing_of


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("tokenplan.report"),
        undefined=jinja2.StrictUndefined,
        autoescape=True,
        trim_blocks=True,
        optimized=False,  # no template is rendered often enough to repay the optimizer
    )
    environment.globals["drawing_of"] = drawing_of
    return environment


def render_template(name: str, **values: object) -> str:
    return _environment().get_template(name).render(values)
