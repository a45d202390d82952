"""report.html and record.html: each one file that needs no network."""

from dataclasses import dataclass

from jinja2 import Environment, PackageLoader, StrictUndefined, Template
from plotly.offline import get_plotlyjs

from tokenplan.report.charts import costs as cost_charts
from tokenplan.report.charts import drills as drill_charts
from tokenplan.report.charts import fleets as fleet_charts
from tokenplan.report.charts import readiness as readiness_charts
from tokenplan.report.charts import replicas as replica_charts
from tokenplan.report.charts.plotting import palette
from tokenplan.report.headroom import at_headroom
from tokenplan.report.sections import (
    candidates,
    drills,
    finance,
    fleets,
    imports,
    readiness,
    record,
    telemetry,
    wording,
)
from tokenplan.schema.documents import Plan, Ranking

MOST_SCENARIOS = 12


@dataclass(frozen=True)
class View:
    """A scenario, as planned and at each other level of headroom."""

    name: str
    ranking: Ranking
    levels: list[Ranking]


def _template(name: str) -> Template:
    templates = Environment(
        loader=PackageLoader("tokenplan.report"), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    templates.globals |= {
        "say": wording,
        "money": cost_charts,
        "drill_charts": drill_charts,
        "fleet_charts": fleet_charts,
        "readiness_charts": readiness_charts,
        "replica_charts": replica_charts,
    }
    parts = (candidates, drills, finance, fleets, imports, readiness, record, telemetry)
    templates.globals |= {part.__name__.rpartition(".")[2]: part for part in parts}
    return templates.get_template(name)


def render_record_page(plan: Plan) -> str:
    return _template("record.html").render(plan=plan)


def render_page(plan: Plan) -> str:
    rankings: list[tuple[str, Ranking]] = [("the study", plan), *((one.name, one) for one in plan.scenarios)]
    losses = list(dict.fromkeys(step.survive for one in plan.candidates for step in one.headroom))
    views = [
        View(name, ranking, [ranking, *(at_headroom(ranking, loss) for loss in losses)])
        for name, ranking in rankings[: MOST_SCENARIOS + 1]
    ]
    page = _template("report.html")
    return page.render(plan=plan, views=views, losses=losses, colours=palette(plan), plotly_js=get_plotlyjs())
