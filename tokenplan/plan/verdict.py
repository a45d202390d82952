"""The one place where findings become a candidate's verdict, its reason and its exit status.

Findings are taken in the order of the chain. The first says what is known of one replica, and each later one can only
take away from that. Only a load test's conclusion can be a `pass`.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import assert_never

from tokenplan.plan import findings as found
from tokenplan.plan.findings import Finding
from tokenplan.scenarios.errors import Exit
from tokenplan.scenarios.sla import Verdict
from tokenplan.schema.documents import EXIT_OF

_BEST_FIRST = (Exit.DONE, Exit.UNPROVEN, Exit.SLA_MISSED, Exit.SERVER_UNUSABLE)


@dataclass(frozen=True)
class Judgement:
    verdict: Verdict
    reason: str
    exit_status: int | None  # None while nothing has been tried
    poor_fit: str | None = None  # why its profile is too poor to plan on


_NOT_MEASURED = Judgement(
    "unproven", "not measured yet for this model, workload and engine; `tokenplan run` measures it", None
)


def _fails(reason: str) -> Judgement:
    return Judgement("fail", reason, Exit.SLA_MISSED)


def _unproven(reason: str) -> Judgement:
    return Judgement("unproven", reason, Exit.UNPROVEN)


def _rests_on_a_server(finding: Finding) -> bool:
    if isinstance(finding, found.HoldsInSimulation):
        return finding.held_to_results
    return isinstance(finding, found.Concluded)


def _after(so_far: Judgement, finding: Finding, *, rests_on_a_server: bool) -> Judgement:
    has_failed = so_far.verdict == "fail"
    has_passed = so_far.verdict == "pass"
    match finding:
        case found.Caveat() | found.PoorFit():
            return so_far
        case found.NeverMeasured():
            return _NOT_MEASURED
        case found.Concluded(verdict, reason):
            return Judgement(verdict, reason, EXIT_OF[verdict])
        case found.HoldsInSimulation(reason):
            # To plan from a profile is a job done, though it proves nothing.
            return Judgement("unproven", reason, Exit.DONE)
        case found.MissesInSimulation(reason) | found.FleetCannotBeHad(reason) | found.OverThePowerCap(reason):
            return _fails(reason)
        case found.CannotBeJudged(reason):
            return _unproven(reason)
        case found.Unsupported(reason):
            return _unproven(f"{so_far.reason}; but {reason}")
        case found.NoSafeRate():
            return _unproven(so_far.reason)
        case found.NoFleetMeetsSla(reason):
            # A simulation cannot overrule what a server showed.
            return _unproven(f"{so_far.reason}; yet {reason}") if rests_on_a_server else _fails(reason)
        case found.MeasuringFailed(message, exit_status, has_stages):
            if not has_stages:
                return Judgement(so_far.verdict, message, exit_status)
            return so_far if has_passed else Judgement(so_far.verdict, so_far.reason, exit_status)
        case found.AnswersWrongly(reason):
            return so_far if has_failed else _fails(f"it answers wrongly: {reason}")
        case found.AnswersUnproven(reason):
            return (
                _unproven(f"{so_far.reason}; but its answers are not confirmed to be right: {reason}")
                if has_passed
                else so_far
            )
        case found.FailsGates(reason):
            besides = f"; besides, {so_far.reason}" if has_failed else ""
            return _fails(f"it is ruled out by {reason}{besides}")
        case found.GatesUnknown(reason):
            if has_failed:
                return so_far
            status = Exit.UNPROVEN if so_far.exit_status == Exit.DONE else so_far.exit_status
            doubt = f"it is not known to pass the gates, the study's hard requirements ({reason})"
            return Judgement("unproven", f"{so_far.reason}; but {doubt}", status)
        case found.OverflowFails(api):
            return so_far if has_failed else _fails(f"{api}, the API that takes its overflow, fails")
        case found.OverflowUnproven(api):
            if has_failed:
                return so_far
            status = Exit.UNPROVEN if has_passed else so_far.exit_status
            return Judgement(
                "unproven", f"{so_far.reason}; {api}, the API that takes its overflow, is unproven", status
            )
        case found.StandInUnproven(name):
            doubt = f"{name}, which serves until its nodes arrive, is unproven"
            return _unproven(f"{so_far.reason}; but {doubt}") if has_passed else so_far
        case _:
            assert_never(finding)


def judge(findings: Sequence[Finding]) -> Judgement:
    rests_on_a_server = any(map(_rests_on_a_server, findings))
    judgement = _NOT_MEASURED
    for finding in findings:
        judgement = _after(judgement, finding, rests_on_a_server=rests_on_a_server)
    flaws = [finding.flaw for finding in findings if isinstance(finding, found.PoorFit)]
    return replace(judgement, poor_fit=flaws[0]) if flaws else judgement


def warnings_of(findings: Iterable[Finding]) -> list[str]:
    """Returns each warning once. A search that ended early comes first, since it may explain the rest."""
    texts = []
    for finding in findings:
        if isinstance(finding, found.Caveat):
            texts.append(finding.text)
        elif isinstance(finding, found.MeasuringFailed) and finding.has_stages:
            texts.insert(0, f"The search ended early: {finding.message}")
    return list(dict.fromkeys(texts))


def study_exit_status(judgements: Iterable[Judgement]) -> Exit:
    """A study's status is that of its best candidate. One that was never tried does not count."""
    statuses = [Exit(judgement.exit_status) for judgement in judgements if judgement.exit_status is not None]
    return min(statuses, key=_BEST_FIRST.index, default=Exit.UNPROVEN)
