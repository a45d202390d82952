"""A candidate's checklist: what measurements show of each row, what the team states, and where the two disagree."""

from datetime import date

from msgspec.structs import replace

from tokenplan.plan.fleet_plan import warned
from tokenplan.plan.pricing import STALE_AFTER_DAYS
from tokenplan.scenarios.records.accounts import Exposure
from tokenplan.scenarios.records.audits import FindingKind
from tokenplan.scenarios.study.prices import Risk
from tokenplan.scenarios.study.readiness import SETTLED, TITLES, Claim, Logged, Row, RowEvidence, RowResult, Status
from tokenplan.scenarios.study.study import Study
from tokenplan.schema.documents import CandidatePlan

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


def _served(plan: CandidatePlan) -> int:
    return sum(stage.requests.ok for stage in plan.stages if stage.valid)


def _framework(plan: CandidatePlan) -> list[RowEvidence]:
    text = f"{plan.engine or 'its server'} answered {_served(plan):,} requests under load"
    return [RowEvidence(shows="confirmed", text=text, evidence=plan.evidence)] * bool(_served(plan))


def _coverage(plan: CandidatePlan) -> list[RowEvidence]:
    parity, served = plan.parity, f"it served {plan.model}"
    if parity and parity.verdict == "fail":
        return [RowEvidence(shows="problem", text=f"it answers wrongly: {parity.reason}", evidence=plan.evidence)]
    if not _served(plan):
        return []
    if parity and parity.verdict == "unproven":
        return [RowEvidence(shows="partial", text=f"{served}, but {parity.reason}", evidence=plan.evidence)]
    answers = f"in parity, {parity.reason}" if parity else "its answers were not checked"
    return [RowEvidence(shows="confirmed", text=f"{served}; {answers}", evidence=plan.evidence)]


def _fallbacks(plan: CandidatePlan, row: Row, *, clean: str | None = None) -> list[RowEvidence]:
    """A log that could hide a fallback confirms nothing, and nor does one of an engine that was never seen to serve."""
    if (audit := plan.audit) is None:
        return []
    if own := [one.sentence.rstrip(".") for one in audit.findings if _ROW_OF.get(one.kind) == row]:
        return [RowEvidence(shows="problem", text=f"its log shows: {'; '.join(own)}", evidence="measured")]
    if clean and audit.status != "not audited" and not audit.reason and _served(plan):
        return [
            RowEvidence(shows="confirmed", text=f"its log shows {clean} that tokenplan knows", evidence=plan.evidence)
        ]
    return []


def _shapes(plan: CandidatePlan) -> list[RowEvidence]:
    if (stairs := plan.staircase) is None:
        return []
    found = RowEvidence(shows=None, text=stairs.reason, evidence=plan.evidence)
    return [replace(found, shows={"steps": "problem", "smooth": "confirmed"}.get(stairs.shape))]


def _telemetry(plan: CandidatePlan) -> list[RowEvidence]:
    seen = [stage.telemetry for stage in plan.stages if stage.telemetry]
    sources = {"engine": any(one.engine for one in seen), "devices": any(one.devices for one in seen)}
    read = " and ".join(f"its {name}" for name, found in sources.items() if found)
    text = f"metrics were read from {read}; no profiler or debugger was tried"
    return [RowEvidence(shows="partial", text=text, evidence=plan.evidence)] * bool(read)


def findings_of(plan: CandidatePlan) -> dict[Row, RowEvidence]:
    """A problem comes before all else. The emulator can show one, but confirms nothing of real software."""
    each: dict[Row, list[RowEvidence]] = {
        "framework_support": _fallbacks(plan, "framework_support") + _framework(plan),
        "model_coverage": _coverage(plan),
        "custom_operators": _fallbacks(plan, "custom_operators", clean="no operator falling back in a way"),
        "variable_shapes": _fallbacks(plan, "variable_shapes") + _shapes(plan),
        "kernel_libraries": _fallbacks(plan, "kernel_libraries", clean="none of the slow kernels"),
        "profiling": _telemetry(plan),
    }
    found = {row: replace(own[0], text="; ".join(one.text for one in own)) for row, own in each.items() if own}
    return {
        row: one if one.evidence == "measured" or one.shows == "problem" else replace(one, shows=None)
        for row, one in found.items()
    }


def _status(claim: Claim, finding: RowEvidence | None) -> Status:
    shows = finding.shows if finding else None
    if shows == "problem":
        return "contradicted" if claim.status in SETTLED else "problem"
    return shows if shows and claim.status == "unconfirmed" else claim.status


def _flag(row: Row, claim: Claim, finding: RowEvidence | None) -> str | None:
    denied = row in _SEEN_WORKING and claim.status in ("missing", "roadmap")
    if finding and (_status(claim, finding) == "contradicted" or (denied and finding.shows == "confirmed")):
        return f'the study says "{claim.status}", but {finding.text}'
    if claim.promised_for and claim.promised_for < date.today():
        return f"it was promised for {claim.promised_for}, which has passed"
    if claim.date and (days := (date.today() - claim.date).days) > STALE_AFTER_DAYS:
        return f"its evidence is {days:,} days old"
    return None


def _row(row: Row, claim: Claim, finding: RowEvidence | None, risk: Risk | None, exchange_rate: float) -> RowResult:
    status = _status(claim, finding)
    return RowResult(
        row=row,
        status=status,
        finding=finding,
        claimed=claim.status if claim.evidence else None,
        claimed_on=claim.date.isoformat() if claim.date else None,
        claim=claim.evidence,
        promised_for=claim.promised_for.isoformat() if claim.promised_for else None,
        flag=_flag(row, claim, finding),
        is_risk=status not in SETTLED or risk is not None,
        probability=risk.probability if risk else None,
        amount=risk.amount * exchange_rate if risk and risk.amount is not None else None,
    )


def with_checklist(study: Study, plan: CandidatePlan) -> CandidatePlan:
    if not study.has_checklist:
        return plan
    candidate, findings = study.candidates[plan.name], findings_of(plan)
    own, risks, rate = candidate.checklist, candidate.full_price.risks, study.hourly_rate
    rows = [
        _row(row, claim, findings.get(row), risks.get(TITLES[row]), study.exchange_rate(plan.name) or 1)
        for row, claim in own.claims.items()
    ]
    logged = [
        Logged(date=str(one.date), what=one.what, row=one.row, hours=one.hours, cost=rate and one.hours * rate)
        for one in own.obstacles
    ]
    unpriced = [Exposure(TITLES[r.row], None, None, None) for r in rows if r.is_risk and TITLES[r.row] not in risks]
    warnings = [f"Checklist, {TITLES[row.row]}: {row.flag}." for row in rows if row.flag]
    if own.hours and rate is None:
        warnings.append(
            f"{own.hours:,.10g} logged hours are not in the total, since readiness.hourly_rate is not stated."
        )
    return warned(replace(plan, checklist=rows, obstacles=logged, risks=[*plan.risks, *unpriced]), *warnings)
