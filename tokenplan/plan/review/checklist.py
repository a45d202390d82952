"""A candidate's checklist: what measurements show of each row, what the team states, and where the two disagree."""

from dataclasses import dataclass, field
from datetime import date

from msgspec.structs import replace

from tokenplan.loadgen.search.staircase import Staircase
from tokenplan.scenarios.records.accounts import Exposure
from tokenplan.scenarios.records.audits import Audit, FindingKind
from tokenplan.scenarios.records.stages import EvidenceKind, StageSummary
from tokenplan.scenarios.study.parity import ParityResult
from tokenplan.scenarios.study.prices import Risk
from tokenplan.scenarios.study.readiness import SETTLED, TITLES, Claim, Logged, Row, RowEvidence, RowResult, Status
from tokenplan.scenarios.study.study import Study
from tokenplan.simulator.cost.pricing import STALE_AFTER_DAYS

_ROW_OF: dict[FindingKind, Row] = {
    "on the CPU": "framework_support",
    "nodes off the accelerator": "custom_operators",
    "eager mode": "variable_shapes",
    "compiling under load": "variable_shapes",
    "slow attention": "kernel_libraries",
    "slow quantization": "kernel_libraries",
    "slow kernel": "kernel_libraries",
}
_SEEN_WORKING: tuple[Row, ...] = ("framework_support", "model_coverage")  # elsewhere no fault was seen, which is less


@dataclass(frozen=True)
class Observations:
    """All that was seen of a candidate and bears on its checklist."""

    model: str
    evidence: EvidenceKind | None
    stages: list[StageSummary]
    engine: str | None = None
    audit: Audit | None = None
    parity: ParityResult | None = None
    staircase: Staircase | None = None

    @property
    def requests_served(self) -> int:
        return sum(stage.requests.ok for stage in self.stages if stage.valid)


@dataclass(frozen=True)
class ChecklistReview:
    rows: list[RowResult] = field(default_factory=list)
    obstacles: list[Logged] = field(default_factory=list)
    unpriced_risks: list[Exposure] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def _framework(seen: Observations) -> list[RowEvidence]:
    if not seen.requests_served:
        return []
    text = f"{seen.engine or 'its server'} answered {seen.requests_served:,} requests under load"
    return [RowEvidence(shows="confirmed", text=text, evidence=seen.evidence)]


def _coverage(seen: Observations) -> list[RowEvidence]:
    parity = seen.parity
    if parity and parity.verdict == "fail":
        return [RowEvidence(shows="problem", text=f"it answers wrongly: {parity.reason}", evidence=seen.evidence)]
    if not seen.requests_served:
        return []
    served = f"it served {seen.model}"
    if parity and parity.verdict == "unproven":
        return [RowEvidence(shows="partial", text=f"{served}, but {parity.reason}", evidence=seen.evidence)]
    answers = f"in the check of its answers, {parity.reason}" if parity else "its answers were not checked"
    return [RowEvidence(shows="confirmed", text=f"{served}; {answers}", evidence=seen.evidence)]


def _fallbacks(seen: Observations, row: Row, *, if_clean: str | None = None) -> list[RowEvidence]:
    """A log that could hide a fallback confirms nothing, and nor does one of an engine that was never seen to serve."""
    audit = seen.audit
    if audit is None:
        return []
    sentences = [fallback.sentence.rstrip(".") for fallback in audit.findings if _ROW_OF.get(fallback.kind) == row]
    if sentences:
        return [RowEvidence(shows="problem", text=f"its log shows: {'; '.join(sentences)}", evidence="measured")]
    if if_clean and audit.status != "not audited" and not audit.reason and seen.requests_served:
        text = f"its log shows {if_clean} that tokenplan looks for"
        return [RowEvidence(shows="confirmed", text=text, evidence=seen.evidence)]
    return []


def _shapes(seen: Observations) -> list[RowEvidence]:
    if seen.staircase is None:
        return []
    undecided = RowEvidence(shows=None, text=seen.staircase.reason, evidence=seen.evidence)
    return [replace(undecided, shows={"steps": "problem", "smooth": "confirmed"}.get(seen.staircase.shape))]


def _telemetry(seen: Observations) -> list[RowEvidence]:
    readings = [stage.telemetry for stage in seen.stages if stage.telemetry]
    sources = []
    if any(reading.engine for reading in readings):
        sources.append("its engine")
    if any(reading.devices for reading in readings):
        sources.append("its devices")
    if not sources:
        return []
    text = f"metrics were read from {' and '.join(sources)}; no profiler or debugger was tried"
    return [RowEvidence(shows="partial", text=text, evidence=seen.evidence)]


def _together(pieces: list[RowEvidence]) -> RowEvidence:
    """The first piece decides. The emulator can show a problem, but confirms nothing of real software."""
    first = pieces[0]
    counts = first.evidence == "measured" or first.shows == "problem"
    return replace(first, shows=first.shows if counts else None, text="; ".join(piece.text for piece in pieces))


def _evidence_by_row(seen: Observations) -> dict[Row, RowEvidence]:
    pieces: dict[Row, list[RowEvidence]] = {
        "framework_support": _fallbacks(seen, "framework_support") + _framework(seen),
        "model_coverage": _coverage(seen),
        "custom_operators": _fallbacks(seen, "custom_operators", if_clean="none of the operator fallbacks"),
        "variable_shapes": _fallbacks(seen, "variable_shapes") + _shapes(seen),
        "kernel_libraries": _fallbacks(seen, "kernel_libraries", if_clean="none of the slow kernels"),
        "profiling": _telemetry(seen),
    }
    return {row: _together(of_row) for row, of_row in pieces.items() if of_row}


def _status(claim: Claim, evidence: RowEvidence | None) -> Status:
    shows = evidence.shows if evidence else None
    if shows == "problem":
        return "contradicted" if claim.status in SETTLED else "problem"
    return shows if shows and claim.status == "unconfirmed" else claim.status


def _flag(row: Row, claim: Claim, evidence: RowEvidence | None) -> str | None:
    if evidence:
        works_after_all = (
            row in _SEEN_WORKING and claim.status in ("missing", "roadmap") and evidence.shows == "confirmed"
        )
        if works_after_all or _status(claim, evidence) == "contradicted":
            return f'the study says "{claim.status}", but {evidence.text}'
    if claim.promised_for and claim.promised_for < date.today():
        return f"it was promised for {claim.promised_for}, which has passed"
    age_days = (date.today() - claim.date).days if claim.date else 0
    return f"its evidence is {age_days:,} days old" if age_days > STALE_AFTER_DAYS else None


def _row(row: Row, claim: Claim, evidence: RowEvidence | None, risk: Risk | None, exchange_rate: float) -> RowResult:
    status = _status(claim, evidence)
    return RowResult(
        row=row,
        status=status,
        finding=evidence,
        claimed=claim.status if claim.evidence else None,
        claimed_on=claim.date.isoformat() if claim.date else None,
        claim=claim.evidence,
        promised_for=claim.promised_for.isoformat() if claim.promised_for else None,
        flag=_flag(row, claim, evidence),
        is_risk=status not in SETTLED or risk is not None,
        probability=risk.probability if risk else None,
        amount=risk.amount * exchange_rate if risk and risk.amount is not None else None,
    )


def review_checklist(study: Study, name: str, seen: Observations) -> ChecklistReview:
    if not study.has_checklist:
        return ChecklistReview()
    checklist = study.candidates[name].checklist
    risks = study.candidates[name].full_price.risks
    hourly_rate = study.hourly_rate
    evidence = _evidence_by_row(seen)
    rows = [
        _row(row, claim, evidence.get(row), risks.get(TITLES[row]), study.exchange_rate(name) or 1)
        for row, claim in checklist.claims.items()
    ]
    obstacles = [
        Logged(
            date=str(obstacle.date),
            what=obstacle.what,
            row=obstacle.row,
            hours=obstacle.hours,
            cost=None if hourly_rate is None else obstacle.hours * hourly_rate,
        )
        for obstacle in checklist.obstacles
    ]
    risk_titles = [TITLES[row.row] for row in rows if row.is_risk]
    unpriced = [Exposure(title, None, None, None) for title in risk_titles if title not in risks]
    warnings = [f"Checklist, {TITLES[row.row]}: {row.flag}." for row in rows if row.flag]
    if checklist.hours and hourly_rate is None:
        warnings.append(
            f"{checklist.hours:,.10g} logged hours are not in the total, since readiness.hourly_rate is not stated."
        )
    return ChecklistReview(rows, obstacles, unpriced, warnings)
