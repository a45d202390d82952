"""report.md, the decision for a pull request, and record.md."""

import re
from collections.abc import Iterable

from tokenplan.report.sections import candidates, drills, finance, fleets, readiness, record, wording
from tokenplan.report.sections.wording import Sheet
from tokenplan.schema.documents import Plan


def escaped(text: str) -> str:
    """Whatever could start markup, a link or a mention is escaped."""
    plain = re.sub(r"([\\`*_\[\]<>|~&$#!])", r"\\\1", " ".join(text.split()))
    return re.sub(r"(@|:(?=//)|www(?=\.))", "\\1\u2060", plain)


def as_table(sheet: Sheet, align: str = "---:") -> str:
    rule = "|---|" + f"{align}|" * (len(sheet.headings) - 1)
    heading, *rows = (f"| {' | '.join(map(escaped, cells))} |" for cells in (sheet.headings, *sheet.rows))
    return "\n".join([heading, rule, *rows])


def as_list(title: str, texts: Iterable[str | None]) -> list[str]:
    items = [f"- {escaped(text)}" for text in texts if text]
    return [f"## {title}", "\n".join(items)] if items else []


def _prose(sheet: Sheet, level: str = "##") -> list[str]:
    return (
        [f"{level} {escaped(sheet.title)}", as_table(sheet, "---"), *as_list("", sheet.warnings)[1:]]
        if sheet.rows
        else []
    )


def _readiness(plan: Plan) -> list[str]:
    parts = _prose(readiness.gates_overview(plan))
    parts += [part for one in plan.candidates for part in _prose(readiness.gates_sheet(one), "###")]
    parts += _prose(readiness.checklist_overview(plan)) + [escaped(t) for t in [readiness.asked_to_price(plan)] if t]
    return parts + [part for one in plan.candidates for sheet in readiness.sheets(one) for part in _prose(sheet, "###")]


def render_record(plan: Plan) -> str:
    def pairs(items: Iterable[tuple[str, str]]) -> str:
        return "\n".join(f"- **{name}:** {escaped(value)}" for name, value in items)

    parts = [f"# Record of verification: {escaped(plan.study)}", pairs(record.heading(plan))]
    parts += [*_prose(record.overview(plan)), record.KEY]
    for entry in map(record.entry, plan.candidates):
        parts += [f"## {escaped(entry.name)}", pairs(entry.findings), "### NOT verified", *as_list("", entry.gaps)[1:]]
        parts += [part for sheet in entry.sheets for part in _prose(sheet, "###")]
    return "\n\n".join(parts) + "\n"


def render_markdown(plan: Plan) -> str:
    best = plan.candidates[0]
    answer = (finance.price(plan, plan.currency), finance.horizon(best), finance.spread(best), finance.closeness(plan))
    parts = [
        f"# {escaped(plan.study)}",
        *(f"> {escaped(text)}" for text in plan.unlike),
        f"**{escaped(wording.headline(plan))}** {escaped(' '.join(text for text in answer if text))}".strip(),
        as_table(finance.candidates_sheet(plan)),
        *as_list("Unproven or left out", [*finance.unproven(plan), *best.warnings, *wording.other_warnings(plan)]),
        *as_list("Why the others lost", finance.losses(plan)),
        *as_list("Doubts about the others", (f"{c.name}: {text}" for c in plan.candidates[1:] for text in c.warnings)),
        *as_list("The fleet", [wording.fleet(best), *fleets.sentences(best)] if best.replicas else ()),
    ]
    parts += as_list("What ran", (f"{c.name}: {text}" for c in plan.candidates for text in candidates.sentences(c)))
    sheets = [*candidates.variant_sheets(plan), *fleets.scenario_sheets(plan)]
    if finance.costed(plan):
        turns = [finance.by_utilization(plan), finance.by_demand(plan), *finance.turning_points(plan)]
        parts += as_list("When another would win", turns)
        sheets = [finance.bridge_sheet(plan), finance.lines_sheet(plan), finance.cash_sheet(plan), *sheets]
    if rehearsals := [one for candidate in plan.candidates for one in candidate.drills]:
        sheets.append(drills.overview(rehearsals))
    for sheet in sheets:
        parts += [f"## {escaped(sheet.title)}", as_table(sheet), *as_list("Notes", sheet.warnings)[1:]]
    parts += _readiness(plan)
    given = (f"Model: {plan.model}", f"Workload: {plan.workload}", f"SLA: {', '.join(plan.sla)}")
    parts += as_list(
        "Assumed", [*given, f"Traffic: {wording.traffic(plan.traffic)}", "Prices: as the study states them"]
    )
    return "\n\n".join(parts) + "\n"
