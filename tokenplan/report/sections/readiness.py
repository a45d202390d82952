"""Gates and the readiness checklist in sentences and tables."""

from collections.abc import Sequence

from tokenplan.report.sections import wording
from tokenplan.report.sections.wording import NOT_STATED, UNKNOWN, Sheet, money
from tokenplan.scenarios.study.gates import GATES, GateResult
from tokenplan.scenarios.study.readiness import ROWS, TITLES, RowResult
from tokenplan.schema.documents import CandidatePlan, Plan, Ranking


def _basis(gate: GateResult) -> str:
    if gate.evidence == "assumed":
        return "estimated" if gate.gate == "memory_fit" else "stated"
    if gate.evidence == "simulated":
        return "stated limit, simulated fleet"
    return gate.evidence or UNKNOWN


def gates_overview(ranking: Ranking) -> Sheet:
    """Returns a row for each candidate, since there may be many. Without gates it has no rows."""
    in_use = {result.gate for plan in ranking.candidates for result in plan.gates}
    gates = [gate for gate in GATES if gate in in_use]
    headings = ["Candidate", *(gate.replace("_", "\n") for gate in gates)]
    if not gates:
        return Sheet("Gates", headings, [])
    rows = []
    for plan in ranking.candidates:
        verdicts = {result.gate: result.verdict for result in plan.gates}
        cells = [verdicts.get(gate, "not applicable") for gate in gates]
        rows.append([plan.name, *(UNKNOWN if cell == "not applicable" else cell for cell in cells)])
    return Sheet("Gates", headings, rows)


def gates_sheet(plan: CandidatePlan) -> Sheet:
    rows = [[gate.title, gate.verdict, gate.required, gate.found, _basis(gate)] for gate in plan.gates]
    return Sheet(f"Gates of {plan.name}", ["Gate", "Result", "Required", "Found", "Basis"], rows)


def gate_lines(gates: Sequence[GateResult]) -> list[str]:
    """Returns a line for each gate that fails or is unknown, and one for all that pass."""
    lines = []
    for gate in gates:
        if gate.verdict == "fail":
            lines.append(f"Fails {gate.reason}.")
        elif gate.verdict == "unknown":
            lines.append(f"Cannot judge {gate.reason}.")
    passed = [gate.title for gate in gates if gate.verdict == "pass"]
    if passed:
        lines.append(f"Gates passed: {', '.join(passed)}.")
    return lines


def row_evidence(row: RowResult) -> str:
    """Says what tokenplan found for a row of the checklist, and what the team stated."""
    texts = []
    if row.finding:
        kind = row.finding.evidence or "unknown"
        texts.append(f"{kind.capitalize()}: {row.finding.text}")
    if row.claim:
        date = f" on {row.claimed_on}" if row.claimed_on else ""
        promise = f", promised for {row.promised_for}" if row.promised_for else ""
        texts.append(f"Stated {row.claimed}{date}{promise}: {row.claim}")
    return " ".join(wording.sentence(text) for text in texts) or UNKNOWN


def _is_priced(row: RowResult) -> bool:
    return row.probability is not None and row.amount is not None


def _unpriced_risks(plan: CandidatePlan) -> list[RowResult]:
    return [row for row in plan.checklist if row.is_risk and not _is_priced(row)]


def _risk(row: RowResult) -> str:
    if _is_priced(row):
        return f"{wording.percent(row.probability)} of {money(row.amount)}"
    return "not priced" if row.is_risk else UNKNOWN


def flags(plan: CandidatePlan) -> list[str]:
    return [f"{TITLES[row.row].capitalize()}: {row.flag}." for row in plan.checklist if row.flag]


def _checklist_sheet(plan: CandidatePlan) -> Sheet:
    rows = [[TITLES[row.row], row.status, row_evidence(row), _risk(row)] for row in plan.checklist]
    return Sheet(f"Checklist of {plan.name}", ["Topic", "Status", "Evidence", "Risk"], rows, flags(plan))


def checklist_overview(plan: Plan) -> Sheet:
    """Returns a column of statuses for each candidate. Without a checklist it has no rows."""
    listed = [candidate for candidate in plan.candidates if candidate.checklist]
    headings = ["Topic", *(candidate.name for candidate in listed)]
    if not listed:
        return Sheet("Readiness", headings, [])
    rows = []
    for index, row in enumerate(ROWS):
        rows.append([TITLES[row], *(candidate.checklist[index].status for candidate in listed)])
    return Sheet("Readiness", headings, rows)


def _effort_cells(hours: float, cost: float | None) -> list[str]:
    return [f"{hours:,.10g}", NOT_STATED if cost is None else money(cost)]


def _obstacles_sheet(plan: CandidatePlan) -> Sheet:
    obstacles = sorted(plan.obstacles, key=lambda obstacle: obstacle.date)
    rows = []
    for obstacle in obstacles:
        row_title = TITLES[obstacle.row] if obstacle.row else UNKNOWN
        rows.append([obstacle.date, obstacle.what, row_title, *_effort_cells(obstacle.hours, obstacle.cost)])
    if len(obstacles) > 1:
        hours = sum(obstacle.hours for obstacle in obstacles)
        cost = sum(obstacle.cost or 0 for obstacle in obstacles)
        rows.append(["total", "", "", *_effort_cells(hours, cost or None)])
    return Sheet(f"Obstacles met with {plan.name}", ["Date", "Obstacle", "Topic", "Hours", "Cost"], rows)


def sheets(plan: CandidatePlan) -> list[Sheet]:
    tables = []
    # A checklist with nothing in it says no more than the overview.
    if any(row.finding or row.claim or _is_priced(row) for row in plan.checklist):
        tables.append(_checklist_sheet(plan))
    if plan.obstacles:
        tables.append(_obstacles_sheet(plan))
    return tables


def summary(plan: CandidatePlan) -> str | None:
    if not plan.checklist:
        return None
    text = f"Checklist: {wording.tally(row.status for row in plan.checklist)}."
    if risks := _unpriced_risks(plan):
        text += f" {wording.counted(len(risks), 'risk')} to price."
    hours = sum(obstacle.hours for obstacle in plan.obstacles)
    if hours:
        text += f" {hours:,.10g} hours logged."
    return text


def asked_to_price(plan: Plan) -> str | None:
    """Asks for a price on the risks that have none, with the first of them as the example."""
    for candidate in plan.candidates:
        risks = _unpriced_risks(candidate)
        if risks and candidate.verdict != "fail":
            key = f"candidates.{candidate.variant_of or candidate.name}.readiness.{risks[0].row}"
            return (
                "A checklist topic that is not confirmed is a risk. Until it has a price, "
                "it is in no total and does not affect the ranking. "
                f"Confirm it, or price it like {key}.risk: {{probability: 20%, amount: 50000}}."
            )
    return None
