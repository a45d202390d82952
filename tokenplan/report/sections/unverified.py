"""What was not verified about a candidate, as the record lists it."""

from tokenplan.report.sections import wording
from tokenplan.scenarios.records.rehearsals import DRILLS
from tokenplan.scenarios.study.readiness import TITLES, RowResult
from tokenplan.schema.documents import CandidatePlan

_VERSIONS = ("weights", "precision", "engine", "devices", "driver")


def gaps(plan: CandidatePlan) -> list[str]:
    texts = [*_not_tested(plan), *_unknown_or_only_stated(plan)]
    if plan.replicas and plan.stages:
        tested = wording.counted(plan.replicas_under_test or 1, "replica")
        texts.append(f"The whole fleet, which is simulated from a test of {tested}.")
    elif plan.replicas:
        texts.append("The whole fleet, which is simulated.")
    texts.append("Prices and the traffic forecast, which are stated.")
    return texts


def _not_tested(plan: CandidatePlan) -> list[str]:
    if not (plan.stages or plan.imported):
        why = "only drills were run" if plan.drills else "no load was sent to it"
        return [f"Its speed, its answers and its behaviour under failure: {why}."]

    texts = []
    if plan.evidence == "emulated":
        texts.append("Nothing was run on real hardware: all load went to the emulator.")
    elif plan.evidence == "imported":
        texts.append("tokenplan sent it no load: its figures are another tool's results, and were not repeated.")
    if (plan.sla_verdict or plan.verdict) == "unproven":
        texts.append("That it meets the SLA.")
    if not plan.is_api and plan.max_concurrency and plan.rate_verdict != "pass":
        texts.append("The request rate that it can take when requests arrive at random.")
    if plan.limit_found is False:
        texts.append("Its upper limit, which the test did not reach.")

    parity = plan.parity
    if parity is None or parity.verdict == "unproven":
        texts.append("That its answers are right.")
    if parity and parity.reference == plan.name and parity.correct_share is None:
        texts.append("That its answers are right: it is the reference, which the others are compared with.")
    fully_audited = plan.audit is not None and not plan.audit.reason
    if not plan.is_api and not fully_audited:
        texts.append("That its engine took no slower fallback path.")

    decided_drills = {rehearsal.drill for rehearsal in plan.drills if rehearsal.verdict != "unproven"}
    open_drills = [drill for drill in DRILLS if drill not in decided_drills]
    if open_drills:
        texts.append(f"Drills not run, or without a verdict: {', '.join(open_drills)}.")
    return texts


def _is_confirmed_by_word_alone(row: RowResult) -> bool:
    was_seen = row.finding is not None and row.finding.shows == "confirmed"
    return row.status == "confirmed" and not was_seen


def _unknown_or_only_stated(plan: CandidatePlan) -> list[str]:
    names_by_gap = {
        "Versions that are unknown": [aspect for aspect in _VERSIONS if not plan.fingerprint.get(aspect)],
        "Versions that are only stated": [aspect for aspect in _VERSIONS if aspect in plan.stated_aspects],
        "Gates that could not be judged": [gate.title for gate in plan.gates if gate.verdict == "unknown"],
        "Gates passed on stated facts or estimates": [
            gate.title for gate in plan.gates if gate.verdict == "pass" and gate.evidence != "measured"
        ],
        "Checklist topics confirmed on the team's word alone": [
            TITLES[row.row] for row in plan.checklist if _is_confirmed_by_word_alone(row)
        ],
        "Checklist topics not confirmed": [
            TITLES[row.row] for row in plan.checklist if row.status not in ("confirmed", "not applicable")
        ],
    }
    return [f"{gap}: {', '.join(names)}." for gap, names in names_by_gap.items() if names]
