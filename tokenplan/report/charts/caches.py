"""Charts of prefix caches: the working set against a fleet's memory, and the cost behind each router."""

from tokenplan.report.charts.figures import Bar, BarPart, Bars
from tokenplan.report.sections.caches import millions
from tokenplan.report.sections.wording import money
from tokenplan.schema.documents import CandidatePlan

_DARK = "#1f4e79"
_LIGHT = "#5b9bd5"
_ORANGE = "#e69f00"


def memory(plans: list[CandidatePlan]) -> list[Bars]:
    """Returns no chart if no fleet has both a working set and a limit on its memory."""
    bars = []
    for plan in plans:
        use = plan.cache
        if use is None or not use.working_set_tokens or not use.kv_tokens:
            continue
        needed = [BarPart("Working set", use.working_set_tokens, _ORANGE)]
        held = [BarPart("KV memory", use.kv_tokens, _DARK), BarPart("Host memory", use.host_tokens or 0, _LIGHT)]
        sizes = " + ".join(millions(int(part.size)) for part in held if part.size)
        bars.append(Bar(f"{plan.name} needs", needed, millions(use.working_set_tokens)))
        bars.append(Bar(f"{plan.name} has", held, sizes))
    return [Bars("The working set against the fleet's memory, in millions of tokens", bars)] if bars else []


def routers(plans: list[CandidatePlan]) -> list[Bars]:
    """Returns no chart if no router has a cost."""
    bars = []
    for plan in plans:
        for option in plan.routings:
            if option.cost_per_month is None:
                continue
            if option is plan.routings[0]:
                part = BarPart("As planned", option.cost_per_month, _DARK)
            else:
                part = BarPart("Another router", option.cost_per_month, _LIGHT)
            bars.append(Bar(f"{plan.name}, {option.routing}", [part], money(option.cost_per_month)))
    return [Bars("Cost a month, by router", bars)] if bars else []
