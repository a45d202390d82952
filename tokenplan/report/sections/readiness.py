"""Gates and the checklist in sentences and tables."""

from collections.abc import Sequence

from tokenplan.report.sections import wording
from tokenplan.report.sections.wording import NOT_STATED, UNKNOWN, Sheet, money
from tokenplan.scenarios.study.gates import GATES, GateResult
from tokenplan.scenarios.study.readiness import ROWS, TITLES, RowResult
from tokenplan.schema.documents import CandidatePlan, Plan, Ranking


def basis(gate: GateResult) -> str:
    if gate.evidence == "assumed":
        return "estimated" if gate.gate == "memory_fit" else "stated"
    return {"simulated": "stated limit, simulated fleet", None: UNKNOWN}.get(gate.evidence, gate.evidence or "")


def gates_overview(ranking: Ranking) -> Sheet:
    """A row for each candidate, since there may be many."""
    each = {plan.name: {one.gate: one.verdict for one in plan.gates} for plan in ranking.candidates}
    gates = [gate for gate in GATES if any(gate in own for own in each.values())]
    rows = [
        [name, *(own.get(gate, UNKNOWN).replace("not applicable", UNKNOWN) for gate in gates)]
        for name, own in each.items()
    ]
    return Sheet("Gates", ["Candidate", *(gate.replace("_", "\n") for gate in gates)], rows if gates else [])


def gates_sheet(plan: CandidatePlan) -> Sheet:
    rows = [[one.title, one.verdict, one.required, one.found, basis(one)] for one in plan.gates]
    return Sheet(f"Gates of {plan.name}", ["Gate", "Result", "Required", "Found", "Basis"], rows)


def gate_lines(gates: Sequence[GateResult]) -> list[str]:
    passed = ", ".join(one.title for one in gates if one.verdict == "pass")
    openings = {"fail": "Fails", "unknown": "Unknown,"}
    others = [f"{openings[one.verdict]} {one.reason}." for one in gates if one.verdict in openings]
    return others + [f"Gates passed: {passed}."] * bool(passed)


def _evidence(row: RowResult) -> str:
    found = row.finding
    promise = f", promised for {row.promised_for}" if row.promised_for else ""
    texts = [
        found and f"{(found.evidence or 'unknown').capitalize()}: {found.text}",
        row.claim and f"Stated {row.claimed}{f' on {row.claimed_on}' if row.claimed_on else ''}{promise}: {row.claim}",
    ]
    return " ".join(wording.sentence(text) for text in texts if text) or UNKNOWN


def _is_priced(row: RowResult) -> bool:
    return row.probability is not None and row.amount is not None


def _risk(row: RowResult) -> str:
    if _is_priced(row):
        return f"{wording.percent(row.probability)} of {money(row.amount)}"
    return "not priced" if row.is_risk else UNKNOWN


def flags(plan: CandidatePlan) -> list[str]:
    return [f"{TITLES[row.row].capitalize()}: {row.flag}." for row in plan.checklist if row.flag]


def checklist_sheet(plan: CandidatePlan) -> Sheet:
    rows = [[TITLES[row.row], row.status, _evidence(row), _risk(row)] for row in plan.checklist]
    return Sheet(f"Checklist of {plan.name}", ["Row", "Status", "Evidence", "Risk"], rows, flags(plan))


def checklist_overview(plan: Plan) -> Sheet:
    plans = [one for one in plan.candidates if one.checklist]
    rows = [[TITLES[row], *(one.checklist[at].status for one in plans)] for at, row in enumerate(ROWS)]
    return Sheet("Readiness", ["Row", *(one.name for one in plans)], rows if plans else [])


def obstacles_sheet(plan: CandidatePlan) -> Sheet:
    def cells(hours: float, cost: float | None) -> list[str]:
        return [f"{hours:,.10g}", NOT_STATED if cost is None else money(cost)]

    each = sorted(plan.obstacles, key=lambda one: one.date)
    rows = [[one.date, one.what, TITLES[one.row] if one.row else UNKNOWN, *cells(one.hours, one.cost)] for one in each]
    total = ["total", "", "", *cells(sum(one.hours for one in each), sum(one.cost or 0 for one in each) or None)]
    headings = ["Date", "Obstacle", "Row", "Hours", "Cost"]
    return Sheet(f"Obstacles met with {plan.name}", headings, rows + [total] * (len(rows) > 1))


def sheets(plan: CandidatePlan) -> list[Sheet]:
    """A checklist with nothing in it says no more than the overview."""
    filled = any(row.finding or row.claim or _is_priced(row) for row in plan.checklist)
    return [sheet for sheet in [*[checklist_sheet(plan)] * filled, obstacles_sheet(plan)] if sheet.rows]


def summary(plan: CandidatePlan) -> str | None:
    if not plan.checklist:
        return None
    statuses = [row.status for row in plan.checklist]
    counts = ", ".join(f"{statuses.count(status)} {status}" for status in dict.fromkeys(statuses))
    unpriced = sum(row.is_risk and not _is_priced(row) for row in plan.checklist)
    hours = sum(one.hours for one in plan.obstacles)
    risks = f" {wording.counted(unpriced, 'risk')} to price." * bool(unpriced)
    return f"Checklist: {counts}.{risks}" + f" {hours:,.10g} hours logged." * bool(hours)


def asked_to_price(plan: Plan) -> str | None:
    """By an example of the first such row."""
    rows = ((one, row) for one in plan.candidates if one.verdict != "fail" for row in one.checklist)
    if (first := next(((one, row) for one, row in rows if row.is_risk and not _is_priced(row)), None)) is None:
        return None
    key = f"candidates.{first[0].variant_of or first[0].name}.readiness.{first[1].row}"
    return (
        "A row that is not confirmed is a risk, and until it is priced it is in no total and changes no rank. "
        f"Confirm it, or price it like {key}.risk: {{probability: 20%, amount: 50000}}."
    )
