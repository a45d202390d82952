"""One candidate's outcome, from the changes in all its figures, with the reason for it."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from tokenplan.commands.compare.changes import can_alarm, change_in_words, change_of, noise_between_runs
from tokenplan.commands.compare.pairs import Pair
from tokenplan.commands.compare.runs import ComparedCandidate, Repeats
from tokenplan.loadgen.results.contrasts import Contrast, is_whole
from tokenplan.schema.comparison import CandidateChange, Change, Outcome

_LEADING_FIGURE = "E2E typical"
_MUST_SHOW = 0.1  # runs that cannot rule out this slowdown, or twice the tolerance, prove nothing
_NAMED_REGRESSIONS = 3


class FalseAlarmRisks(NamedTuple):
    """The risk of a false alarm that one figure may take."""

    leading: float
    other: float


def leading_contrast(pair: Pair) -> Contrast | None:
    """Returns the contrast of typical E2E over all loads, or at the only one."""
    for contrast in pair.contrasts:
        if contrast.figure == _LEADING_FIGURE and can_alarm(contrast):
            return contrast
    return None


def _load_names(side: Repeats) -> str:
    return "; ".join(dict.fromkeys(load for entry in side for load in entry.loads))


def _not_compared(pair: Pair) -> list[str]:
    """Returns a warning for each thing that was not compared, with the reason."""
    topics = {contrast.topic for contrast in pair.contrasts}
    warnings = []
    if not pair.loads and all(entry.loads for entry in pair.entries):
        warnings.append(
            "The runs have no load in common, so latency is not compared "
            f"(A: {_load_names(pair.a)}. B: {_load_names(pair.b)})."
        )
    if lossy := [load for load, stages in pair.loads.items() if not all(map(is_whole, stages))]:
        warnings.append(
            f"Latency is not compared at load {'; '.join(lossy)}, where many requests failed or did not end."
        )
    if not any(contrast.topic == "capacity" and contrast.load is None for contrast in pair.contrasts):
        warnings.append("Capacity within the SLA is not compared: every run would need a search that found its limit.")
    if "parity" not in topics:
        warnings.append("Answers are not compared: both studies would need the same parity questions.")
    if "cost" not in topics:
        warnings.append("Cost is not compared: every run would need a priced plan, in the same currency.")
    elif pair.other_prices:
        warnings.append(f"Cost is not judged, since the studies differ in {', '.join(pair.other_prices)}.")
    return warnings


def _doubt(pair: Pair, leading: Change | None, tolerance: float) -> str | None:
    """Returns why the lack of a regression proves nothing, if that is so."""
    if flaws := [flaw for entry in pair.entries for flaw in entry.flaws]:
        return "; ".join(flaws)
    if pair.other_work:
        return pair.other_work
    for entry in pair.entries:
        if not entry.loads:
            cause = f" ({entry.plan.reason})" if entry.plan and not entry.evidence else ""
            return f"{entry.run} holds no measured requests of it{cause}"
    if not pair.loads:
        return "the runs have no load in common; measure both sides with the same command"
    for load, stages in pair.loads.items():
        a_is_whole = all(map(is_whole, stages[: len(pair.a)]))
        b_is_whole = all(map(is_whole, stages[len(pair.a) :]))
        if a_is_whole and not b_is_whole and not stages[-1].stage.cut_short:
            return f"B lost requests at load {load}, but too few were sent to tell that from chance"
    if leading is None:
        return "too few requests succeeded to tell a change from noise; hold each load for longer"
    if leading.high is None or leading.high > max(_MUST_SHOW, 2 * tolerance):
        most = "any" if leading.high is None else f"{leading.high:.0%}"
        return f"the runs are too noisy to rule out {most} more latency; hold each load for longer, or add runs"
    return None


def _regressions_in_words(changes: Sequence[Change]) -> list[str]:
    texts = [change_in_words(change) for change in changes if change.judgement == "regression"]
    unnamed = len(texts) - _NAMED_REGRESSIONS
    if unnamed > 1:
        return [*texts[:_NAMED_REGRESSIONS], f"{unnamed} more figures are worse"]
    return texts


def _outcome(pair: Pair, changes: Sequence[Change], leading: Change | None, tolerance: float) -> tuple[Outcome, str]:
    """Returns the outcome and its reason."""
    newly_misses_sla = pair.sla_verdicts == ("pass", "fail")
    newly_fails = newly_misses_sla or pair.verdicts == ("pass", "fail")
    b_plan = pair.b[0].plan
    why = f": {b_plan.reason}" if b_plan else ""
    if pair.is_another_model:
        reason = "its figures are shown but not judged, since the models differ"
        if newly_fails:
            reason += f"; it passed with A's model, and fails with B's{why}"
        return "another model", reason

    regressions = _regressions_in_words(changes)
    gates_may_explain_it = pair.other_gates and not newly_misses_sla
    same_terms = not (pair.other_work or pair.differs("SLA") or pair.other_prices or gates_may_explain_it)
    if newly_fails and same_terms:
        regressions.insert(0, f"it passed, and now fails{why or ' the SLA'}")
    if regressions:
        return "regression", "; ".join(regressions)
    if doubt := _doubt(pair, leading, tolerance):
        return "unproven", doubt
    if newly_fails:
        return "unproven", f"it passed, and now fails under different requirements{why}"
    assert leading
    return "no regression", f"no figure is worse by more than noise and the tolerance allow; {change_in_words(leading)}"


def _deviation_between_runs(pair: Pair) -> float | None:
    """Returns the standard deviation of one run's typical E2E, as a share. It takes repeats to know it."""
    contrast = next((contrast for contrast in pair.contrasts if contrast.figure == _LEADING_FIGURE), None)
    noise = noise_between_runs(contrast) if contrast else None
    if not noise:
        return None
    return math.sqrt(noise.variance / (1 / len(pair.a) + 1 / len(pair.b)))


def judge_pair(pair: Pair, risks: FalseAlarmRisks, tolerance: float) -> CandidateChange:
    leading = leading_contrast(pair)
    leading_change = None
    changes = []
    for contrast in pair.contrasts:
        if contrast is leading:
            leading_change = change_of(contrast, risks.leading, tolerance)
            changes.append(leading_change)
        else:
            changes.append(change_of(contrast, risks.other, tolerance))
    outcome, reason = _outcome(pair, changes, leading_change, tolerance)
    flaws = [f"Invalid: {flaw}." for entry in pair.entries for flaw in entry.flaws if flaw not in reason]
    return CandidateChange(
        name=pair.a[0].name,
        name_in_b=pair.b[0].name,
        outcome=outcome,
        reason=reason,
        runs=(len(pair.a), len(pair.b)),
        evidence=(pair.a[0].evidence, pair.b[0].evidence),
        sla_verdicts=pair.sla_verdicts,
        noise_between_runs=_deviation_between_runs(pair),
        differences=pair.differences,
        changes=changes,
        warnings=[*flaws, *pair.warnings, *_not_compared(pair)],
    )


def missing_from_b(entry: ComparedCandidate) -> CandidateChange:
    finding = "it passed in A, and is missing from B" if entry.verdict == "pass" else "it is missing from B"
    return CandidateChange(
        name=entry.name,
        name_in_b=None,
        outcome="unproven",
        reason=f"{finding}; if it has another name there, give --candidate OLD=NEW",
        runs=(1, 0),
        evidence=(entry.evidence, None),
        sla_verdicts=(entry.sla_verdict, None),
    )
