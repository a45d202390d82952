"""The record of what was verified, when and on which versions. `unverified.py` lists what was not."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from tokenplan.report.sections import readiness, telemetry, unverified, wording
from tokenplan.report.sections.wording import UNKNOWN, Sheet, count, figure
from tokenplan.scenarios.records.setups import ASPECTS
from tokenplan.scenarios.records.stages import StageSummary
from tokenplan.scenarios.study.readiness import TITLES
from tokenplan.schema.documents import CandidatePlan, Plan

KEY = (
    "Measured: tokenplan sent load to the real server and saw it. Imported: read from another tool's results, and not "
    "repeated. Emulated: sent to a program that imitates a server, so it says nothing of real hardware. Simulated: "
    "calculated from a profile, which is a timing model of one replica (one running copy of the model). "
    "Stated: written in the study by its authors, and not checked. A result holds only for the versions, settings and "
    "workload named here. Unproven: the evidence shows neither a pass nor a failure. A gate is a hard requirement, "
    "and a drill is a rehearsal of a failure or a burst. P99 is the time within which 99 of 100 requests stay. "
    "TTFT is the time to the first token, TPOT "
    "the mean time for each later one, ITL each gap in an answer, and E2E the time to the last token."
)
_BASIS_BY_EVIDENCE = {
    "measured": "measured",
    "emulated": "emulated, not real hardware",
    "imported": "imported from another tool",
}


@dataclass(frozen=True)
class RecordEntry:
    """One candidate's part of the record."""

    name: str
    findings: list[tuple[str, str]]  # each with its label
    gaps: list[str]  # what was not verified
    sheets: list[Sheet]


def _basis(plan: CandidatePlan) -> str:
    if plan.evidence is None:
        return "nothing measured"
    if plan.has_own_profile:
        return f"simulated from a profile that is {plan.evidence}"
    return _BASIS_BY_EVIDENCE.get(plan.evidence, "nothing measured")


def _was_tried(plan: CandidatePlan) -> bool:
    return bool(plan.stages or plan.imported or plan.levels)


def _sla(plan: CandidatePlan) -> str:
    if not _was_tried(plan):
        return "not tested"
    verdict = plan.sla_verdict or plan.verdict
    if not plan.stages:
        return f"{verdict}, simulated"
    return verdict if plan.evidence == "measured" else f"{verdict}, emulated"


def _overall(plan: CandidatePlan) -> str:
    """Writes the verdict. A bare pass is kept for real hardware that failed nothing."""
    caveats = []
    if plan.evidence == "emulated":
        caveats.append("only emulated")
    if any(rehearsal.verdict == "fail" for rehearsal in plan.drills):
        caveats.append("a drill failed")
    if plan.verdict == "pass" and caveats:
        return f"pass, but {' and '.join(caveats)}"
    return plan.verdict


def _answers(plan: CandidatePlan) -> str:
    if plan.parity is None:
        return "not tested"
    # The reference passes whatever it answers, so its pass would mislead.
    if plan.parity.verdict == "pass" and plan.parity.reference == plan.name:
        return "reference"
    return plan.parity.verdict


def _gates(plan: CandidatePlan) -> str:
    for verdict in ("fail", "unknown"):
        titles = [gate.title for gate in plan.gates if gate.verdict == verdict]
        if titles:
            return f"{verdict}: {', '.join(titles)}"
    return "pass" if plan.gates else "none set"


def _drills(plan: CandidatePlan) -> str:
    return wording.tally(rehearsal.verdict for rehearsal in plan.drills) or "none run"


def heading(plan: Plan, conclusion: str) -> list[tuple[str, str]]:
    return [
        ("Date of this record", plan.planned_on or "not recorded"),
        ("Made by", f"tokenplan {plan.tokenplan}"),
        ("Model", plan.model),
        ("Workload", plan.workload),
        ("SLA", "; ".join(plan.sla)),
        ("Traffic (stated)", wording.traffic(plan.traffic)),
        ("Conclusion", " ".join([conclusion, *plan.unlike])),
    ]


def overview(plan: Plan) -> Sheet:
    rows = [
        [
            candidate.name,
            _overall(candidate),
            _basis(candidate),
            candidate.measured_on or UNKNOWN,
            _sla(candidate),
            _answers(candidate),
            _drills(candidate),
            _gates(candidate),
        ]
        for candidate in plan.candidates
    ]
    return Sheet("Summary", ["Candidate", "Overall", "Basis", "Date", "SLA", "Answers", "Drills", "Gates"], rows)


def _load(stage: StageSummary) -> float:
    return stage.concurrency or stage.rate or 0


def _best(stages: Sequence[StageSummary]) -> list[StageSummary]:
    """Returns at most one stage: the heaviest that passed, or else did not fail. A tie goes to more samples."""
    passed = [stage for stage in stages if stage.verdict == "pass"]
    not_failed = [stage for stage in stages if stage.verdict != "fail"]
    return sorted(passed or not_failed, key=lambda stage: (_load(stage), stage.requests.sent))[-1:]


def _lightest_failed(stages: Sequence[StageSummary]) -> list[StageSummary]:
    failed = [stage for stage in stages if stage.verdict == "fail"]
    return sorted(failed, key=_load)[:1]


def _deciding_stages(plan: CandidatePlan) -> list[StageSummary]:
    """Returns the stages that the batch and the arrival rate rest on, or else the lightest that failed."""
    judged = [stage for stage in plan.stages if stage.valid and stage.rules]
    failed = _lightest_failed(judged)
    if plan.is_api:
        return failed if failed and plan.sla_verdict != "pass" else _best(judged)
    # A stage's load is that of all the replicas under test, and the plan's figures are of one.
    replicas = plan.replicas_under_test or 1
    total_rate = (plan.max_rate or 0) * replicas
    at_batch = [
        stage for stage in judged if stage.concurrency and max(stage.concurrency // replicas, 1) == plan.max_concurrency
    ]
    at_rate = [stage for stage in judged if stage.rate and math.isclose(stage.rate, total_rate, rel_tol=1e-6)]
    deciding = _best(at_batch) + _best(at_rate)
    return deciding or failed


def _samples_sheet(plan: CandidatePlan) -> Sheet:
    rows = [
        [
            rule.rule,
            rule.verdict,
            f"{stage.concurrency:,} at once" if stage.concurrency else f"{figure(stage.rate)} requests/s",
            UNKNOWN if rule.observed_ms is None else f"{figure(rule.observed_ms)} ms",
            f"{count(stage.requests.ok)} of {count(stage.requests.sent)}",
            f"{count(rule.misses)} of {count(rule.samples)}",
            count(rule.effective_samples),
        ]
        for stage in _deciding_stages(plan)
        for rule in stage.rules
    ]
    headings = [
        "Rule",
        "Result",
        "Load",
        "Observed",
        "Requests answered",
        "Samples over the limit",
        "Independent samples",
    ]
    return Sheet(f"SLA samples ({plan.evidence}; a pass is at 95% confidence)", headings, rows)


def _drills_sheet(plan: CandidatePlan) -> Sheet:
    rows = []
    for rehearsal in plan.drills:
        date = rehearsal.started[: len("YYYY-MM-DD")]
        setup = wording.stated(rehearsal.evidence, rehearsal.engine, wording.counted(rehearsal.replicas, "replica"))
        outcome = wording.sentence(rehearsal.reason.splitlines()[0])
        rows.append([rehearsal.drill, rehearsal.verdict, date, ", ".join(setup), outcome])
    return Sheet("Drills (each run once)", ["Drill", "Result", "Date", "On", "What happened"], rows)


def _fingerprint_sheet(plan: CandidatePlan) -> Sheet:
    source = "recorded at the test" if plan.stages else "from its profile, log or results"
    rows = []
    for aspect in ASPECTS:
        if value := plan.fingerprint.get(aspect):
            rows.append([aspect.replace("_", " "), value, "stated" if aspect in plan.stated_aspects else source])
    return Sheet("Versions and settings", ["Part", "Value", "Basis"], rows)


def _gates_sheet(plan: CandidatePlan) -> Sheet:
    gates = readiness.gates_sheet(plan)
    return Sheet("Gates", gates.headings, gates.rows)


def _checklist_sheet(plan: CandidatePlan) -> Sheet:
    # Prices of risks and the team's hours are left out: they are the buyer's own, and this page goes to the seller.
    rows = [
        [TITLES[row.row], row.status, readiness.row_evidence(row)] for row in plan.checklist if row.finding or row.claim
    ]
    return Sheet("Readiness checklist", ["Topic", "Status", "Evidence"], rows, readiness.flags(plan))


def _overall_finding(plan: CandidatePlan) -> str:
    sla_finding_gives_the_reason = _was_tried(plan) and plan.reason == (plan.sla_reason or plan.reason)
    if sla_finding_gives_the_reason:
        return _overall(plan)
    return f"{_overall(plan)}. {wording.sentence(plan.reason)}"


def _basis_finding(plan: CandidatePlan) -> str:
    text = _basis(plan)
    if plan.measured_on:
        text += f", from {plan.measured_on}"
    if plan.measured_with:
        text += f", with tokenplan {plan.measured_with}"
    return text


def _findings(plan: CandidatePlan) -> list[tuple[str, str]]:
    findings = [("Overall", _overall_finding(plan)), ("Basis", _basis_finding(plan))]
    if _was_tried(plan):
        reasons = wording.stated(plan.sla_reason or plan.reason, plan.rate_reason)
        findings.append(("SLA", f"{_sla(plan)}: {'; '.join(reasons)}"))
    if plan.parity:
        answers = _answers(plan)
        text = plan.parity.reason if answers == "reference" else f"{answers}: {plan.parity.reason}"
        findings.append(("Answers (parity)", text))
    if plan.audit:
        fallbacks = [finding.sentence for finding in plan.audit.findings]
        findings.append(("Engine's log", " ".join([telemetry.audit_sentence(plan.audit), *fallbacks])))
    if plan.replicas:
        fleet = f"{plan.replicas:,} serving and {plan.spares:,} spare on {wording.counted(plan.nodes, 'node')}"
        findings.append(("Replicas (simulated)", f"{fleet} in the first month"))
    return findings


def entry(plan: CandidatePlan) -> RecordEntry:
    sheets = [
        _samples_sheet(plan),
        _fingerprint_sheet(plan),
        _drills_sheet(plan),
        _gates_sheet(plan),
        _checklist_sheet(plan),
    ]
    return RecordEntry(plan.name, _findings(plan), unverified.gaps(plan), [sheet for sheet in sheets if sheet.rows])
