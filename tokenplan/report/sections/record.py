"""The record of what was verified, when and on which versions, and of what was not. Drawn from plan.json alone."""

import math
from dataclasses import dataclass

from tokenplan.report.sections import readiness, telemetry, wording
from tokenplan.report.sections.wording import UNKNOWN, Sheet, count, figure
from tokenplan.scenarios.records.rehearsals import DRILLS
from tokenplan.scenarios.records.setups import ASPECTS
from tokenplan.scenarios.records.stages import StageSummary
from tokenplan.scenarios.study.readiness import TITLES
from tokenplan.schema.documents import CandidatePlan, Plan

KEY = (
    "Measured: tokenplan sent load to the real server and saw it. Imported: read from another tool's results, and not "
    "repeated. Emulated: sent to a stand-in, so it says nothing of real hardware. Simulated: projected by a model. "
    "Stated: written in the study by its authors, and not checked. A result holds only for the versions, settings and "
    "workload named here. P99 is the time that 99 of 100 requests keep to. TTFT is the time to the first token, TPOT "
    "the mean time for each later one, ITL each gap in an answer, and E2E the time to the last token."
)
_SOURCES = {
    "measured": "measured",
    "emulated": "emulated, not real hardware",
    "imported": "imported from another tool",
}
_NO_SERVER = {
    "emulated": "Nothing was run on real hardware: all load went to the emulator.",
    "imported": "tokenplan sent it no load: its figures are another tool's results, and were not repeated.",
}
_VERSIONS = ("weights", "precision", "engine", "devices", "driver")
_NOT_RECORDED = "not recorded"


@dataclass(frozen=True)
class RecordEntry:
    name: str
    findings: list[tuple[str, str]]
    gaps: list[str]
    sheets: list[Sheet]


def _basis(plan: CandidatePlan) -> str:
    if plan.source == "profile":
        return f"simulated from a profile that is {plan.evidence}" if plan.evidence else "nothing measured"
    return _SOURCES.get(plan.evidence or "", "nothing measured")


def _was_tried(plan: CandidatePlan) -> bool:
    return bool(plan.stages or plan.imported or plan.levels)


def _sla(plan: CandidatePlan) -> str:
    if not _was_tried(plan):
        return "not tested"
    verdict = plan.sla_verdict or plan.verdict
    return (
        verdict
        if plan.evidence == "measured" and plan.stages
        else f"{verdict}, {'emulated' if plan.stages else 'simulated'}"
    )


def _overall(plan: CandidatePlan) -> str:
    """A bare pass is kept for real hardware that failed nothing."""
    buts = ["only emulated"] * (plan.evidence == "emulated")
    buts += ["a drill failed"] * any(one.verdict == "fail" for one in plan.drills)
    return f"pass, but {' and '.join(buts)}" if plan.verdict == "pass" and buts else plan.verdict


def _answers(plan: CandidatePlan) -> str:
    """The reference passes whatever it answers."""
    if (parity := plan.parity) is None:
        return "not tested"
    return "reference" if parity.verdict == "pass" and parity.reference == plan.name else parity.verdict


def _gates(plan: CandidatePlan) -> str:
    for verdict in ("fail", "unknown"):
        if own := [one.title for one in plan.gates if one.verdict == verdict]:
            return f"{verdict}: {', '.join(own)}"
    return "pass" if plan.gates else "none set"


def _drills(plan: CandidatePlan) -> str:
    verdicts = [one.verdict for one in plan.drills]
    return ", ".join(f"{verdicts.count(verdict)} {verdict}" for verdict in dict.fromkeys(verdicts)) or "none run"


def heading(plan: Plan) -> list[tuple[str, str]]:
    return [
        ("Date of this record", plan.planned_on or _NOT_RECORDED),
        ("Made by", f"tokenplan {plan.tokenplan}"),
        ("Model", plan.model),
        ("Workload", plan.workload),
        ("SLA", "; ".join(plan.sla)),
        ("Traffic (stated)", wording.traffic(plan.traffic)),
        ("Conclusion", " ".join([wording.headline(plan), *plan.unlike])),
    ]


def overview(plan: Plan) -> Sheet:
    rows = [
        [
            one.name,
            _overall(one),
            _basis(one),
            one.measured_on or UNKNOWN,
            _sla(one),
            _answers(one),
            _drills(one),
            _gates(one),
        ]
        for one in plan.candidates
    ]
    return Sheet("Summary", ["Candidate", "Overall", "Basis", "Date", "SLA", "Answers", "Drills", "Gates"], rows)


def _deciding(plan: CandidatePlan) -> list[StageSummary]:
    """The stages that the batch and the arrival rate rest on; where there are none, the lightest that failed."""
    valid, together = [stage for stage in plan.stages if stage.valid and stage.rules], plan.replicas_under_test or 1

    def best(stages: list[StageSummary]) -> list[StageSummary]:
        stages = [stage for stage in stages if stage.verdict != "fail"]
        return sorted(stages, key=lambda one: (one.verdict == "pass", one.concurrency or one.rate, one.requests.sent))[
            -1:
        ]

    closed = [one for one in valid if one.concurrency and max(one.concurrency // together, 1) == plan.max_concurrency]
    rated = [one for one in valid if one.rate and math.isclose(one.rate, (plan.max_rate or 0) * together, rel_tol=1e-6)]
    failed = sorted((one for one in valid if one.verdict == "fail"), key=lambda one: one.concurrency or one.rate or 0)
    if plan.source == "api":
        return failed[:1] if failed and plan.sla_verdict != "pass" else best(valid)
    return best(closed) + best(rated) or failed[:1]


def _samples(plan: CandidatePlan) -> Sheet:
    rows = [
        [
            rule.rule,
            rule.verdict,
            f"{stage.concurrency:,} at once" if stage.concurrency else f"{figure(stage.rate)} requests/s",
            f"{figure(rule.observed_ms)} ms" if rule.observed_ms is not None else UNKNOWN,
            f"{count(stage.requests.ok)} of {count(stage.requests.sent)}",
            f"{count(rule.misses)} of {count(rule.samples)}",
            count(rule.effective_samples),
        ]
        for stage in _deciding(plan)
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


def _rehearsed(plan: CandidatePlan) -> Sheet:
    rows = [
        [
            one.drill,
            one.verdict,
            one.started[:10],
            ", ".join([one.evidence, *filter(None, [one.engine]), wording.counted(one.replicas, "replica")]),
            wording.sentence(one.reason.splitlines()[0]),
        ]
        for one in plan.drills
    ]
    return Sheet("Drills (each run once)", ["Drill", "Result", "Date", "On", "What happened"], rows)


def _fingerprint(plan: CandidatePlan) -> Sheet:
    source = "recorded at the test" if plan.stages else "as its profile, log or results tell"
    rows = [
        [aspect.replace("_", " "), value, "stated" if aspect in plan.stated_aspects else source]
        for aspect in ASPECTS
        if (value := plan.fingerprint.get(aspect))
    ]
    return Sheet("Versions and settings", ["Part", "Value", "Basis"], rows)


def _findings(plan: CandidatePlan) -> list[tuple[str, str]]:
    when = f", from {plan.measured_on}" if plan.measured_on else ""
    tool = f", with tokenplan {plan.measured_with}" if plan.measured_with else ""
    sla = "; ".join(filter(None, [plan.sla_reason or plan.reason, plan.rate_reason]))
    fallbacks = [one.sentence for one in plan.audit.findings] if plan.audit else []
    fleet = (
        plan.replicas
        and f"{plan.replicas:,} serving and {plan.spares:,} spare on {wording.counted(plan.nodes, 'node')}"
    )
    found = {
        "Basis": f"{_basis(plan)}{when}{tool}",
        "SLA": f"{_sla(plan)}: {sla}" if _was_tried(plan) else None,
        "Answers (parity)": plan.parity and f"{_answers(plan)}: {plan.parity.reason}".removeprefix("reference: "),
        "Engine's log": plan.audit and " ".join([telemetry.audit_sentence(plan.audit), *fallbacks]),
        "Replicas (simulated)": fleet and f"{fleet} in the first month",
    }
    return [(name, text) for name, text in found.items() if text]


def _gaps_in_testing(plan: CandidatePlan) -> list[str | None]:
    if not (plan.stages or plan.imported):
        drilled = "only drills were run" if plan.drills else "no load was sent to it"
        return [f"Its speed, its answers and its behaviour under failure: {drilled}."]
    is_api, done = plan.source == "api", {one.drill for one in plan.drills if one.verdict != "unproven"}
    audit, left = plan.audit, [drill for drill in DRILLS if drill not in done]
    return [
        _NO_SERVER.get(plan.evidence or ""),
        "That it meets the SLA." if (plan.sla_verdict or plan.verdict) == "unproven" else None,
        "Its rate under random arrivals."
        if not is_api and plan.max_concurrency and plan.rate_verdict != "pass"
        else None,
        "Its upper limit, which the test did not reach." if plan.limit_found is False else None,
        "That its answers are right." if not plan.parity or plan.parity.verdict == "unproven" else None,
        "That its answers are right: it is the reference, which others are held to."
        if plan.parity and plan.parity.reference == plan.name and plan.parity.correct_share is None
        else None,
        "That its engine took no slower fallback path." if not is_api and (not audit or audit.reason) else None,
        f"Drills not run, or without a verdict: {', '.join(left)}." if left else None,
    ]


def _gaps(plan: CandidatePlan) -> list[str]:
    unseen = [aspect for aspect in _VERSIONS if not plan.fingerprint.get(aspect)]
    told = [one.title for one in plan.gates if one.verdict == "pass" and one.evidence != "measured"]
    stated = [row for row in plan.checklist if row.status == "confirmed"]
    stated = [row for row in stated if not (row.finding and row.finding.shows == "confirmed")]
    lists = {
        "Versions that are unknown": unseen,
        "Versions that are only stated": [aspect for aspect in _VERSIONS if aspect in plan.stated_aspects],
        "Gates that could not be judged": [one.title for one in plan.gates if one.verdict == "unknown"],
        "Gates passed on stated facts or estimates": told,
        "Checklist rows confirmed on the team's word alone": [TITLES[row.row] for row in stated],
        "Checklist rows not confirmed": [
            TITLES[row.row] for row in plan.checklist if row.status not in ("confirmed", "not applicable")
        ],
    }
    texts = [*_gaps_in_testing(plan), *(f"{name}: {', '.join(own)}." for name, own in lists.items() if own)]
    if plan.replicas:
        tested = wording.counted(plan.replicas_under_test or 1, "replica")
        texts.append("The whole fleet, which is simulated" + f" from a test of {tested}" * bool(plan.stages) + ".")
    return [text for text in (*texts, "Prices and the traffic forecast, which are stated.") if text]


def entry(plan: CandidatePlan) -> RecordEntry:
    gates, checklist = readiness.gates_sheet(plan), readiness.checklist_sheet(plan)
    # Prices of risks and the team's hours are the buyer's own, and this page goes to the seller.
    said = [row[:3] for row in checklist.rows if row[2] != UNKNOWN]
    sheets = [
        _samples(plan),
        _fingerprint(plan),
        _rehearsed(plan),
        Sheet("Gates", gates.headings, gates.rows),
        Sheet("Readiness checklist", checklist.headings[:3], said, checklist.warnings),
    ]
    reason = (
        wording.sentence(plan.reason) if plan.reason != (plan.sla_reason or plan.reason) or not _was_tried(plan) else ""
    )
    findings = [("Overall", f"{_overall(plan)}. {reason}" if reason else _overall(plan)), *_findings(plan)]
    return RecordEntry(plan.name, findings, _gaps(plan), [sheet for sheet in sheets if sheet.rows])
