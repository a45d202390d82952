"""Whether B is worse than A, over all candidates. docs/compare.md states the rule.

One risk of a false alarm is shared out among all figures of all candidates. Half goes to typical E2E, which any general
slowdown moves, so that a few repeats can show one however many figures there are.
"""

from collections.abc import Sequence

from tokenplan.commands.compare.changes import can_alarm
from tokenplan.commands.compare.outcomes import FalseAlarmRisks, judge_pair, leading_contrast, missing_from_b
from tokenplan.commands.compare.pairs import Pair, pair_up
from tokenplan.commands.compare.runs import Run
from tokenplan.commands.compare.winners import winner_of
from tokenplan.loadgen.results.verdict import RISK
from tokenplan.scenarios.errors import Exit
from tokenplan.schema.comparison import CandidateChange, Comparison, Outcome, Winner

TOLERANCE = 0.05
UNKNOWN_NOISE = (
    "Without repeated runs, noise between runs is unknown. The ranges shown cover only the noise inside each run, "
    "and the tolerance has to allow for the rest. To measure it, give a folder of repeated runs for each side."
)
_WORST_FIRST: tuple[Outcome, ...] = ("regression", "unproven", "another model", "no regression")


def _shared_risks(pairs: Sequence[Pair]) -> FalseAlarmRisks:
    alarming = [contrast for pair in pairs for contrast in pair.contrasts if can_alarm(contrast)]
    leading = [pair for pair in pairs if leading_contrast(pair)]
    return FalseAlarmRisks(
        leading=RISK / 2 / max(len(leading), 1),
        other=RISK / 2 / max(len(alarming) - len(leading), 1),
    )


def _unlike(pairs: Sequence[Pair]) -> list[str]:
    """Returns the ways in which the sides are not alike, which a reader must know first."""
    texts = []
    for pair in pairs:
        if model := pair.differs("model"):
            text = f"The models differ (A: {model.a}; B: {model.b})."
            if pair.is_another_model:
                text += " If B is the same model under another name, add --same-model."
            texts.append(text)
        if precision := pair.differs("precision"):
            texts.append(f"The precision of {pair.a[0].name} differs (A: {precision.a}; B: {precision.b}).")
        if pair.other_work:
            texts.append(f"Speed and cost are not judged: {pair.other_work}.")
        if sla := pair.differs("SLA"):
            texts.append(f"The SLAs differ (A: {sla.a}; B: {sla.b}), so capacity and cost are not judged.")
    return list(dict.fromkeys(texts))


def _warnings(runs: Sequence[Run], candidates: Sequence[CandidateChange], names_only_in_b: Sequence[str]) -> list[str]:
    warnings = []
    if any(candidate.runs == (1, 1) for candidate in candidates):
        warnings.append(UNKNOWN_NOISE)
    if names_only_in_b:
        warnings.append(f"Only B has {', '.join(names_only_in_b)}.")
    warnings += [f"{run.path} holds nothing that was measured." for run in runs if not run.entries]
    if any("emulated" in candidate.evidence for candidate in candidates):
        warnings.append("Emulated: these figures describe a profile, not real hardware.")
    return warnings


def _exit_status(outcome: Outcome, winner: Winner | None) -> Exit:
    if outcome == "regression":
        return Exit.SLA_MISSED
    if outcome == "no regression":
        return Exit.DONE
    if outcome == "another model" and winner and winner.holds is not None:
        return Exit.DONE  # with another model, the question is whether the winner holds
    return Exit.UNPROVEN


def compare(
    a: Sequence[Run],
    b: Sequence[Run],
    *,
    names: tuple[str, str] | None = None,
    tolerance: float = TOLERANCE,
    same_model: bool = False,
) -> Comparison:
    """With `names`, only those two candidates are compared: the first in A, and the second in B."""
    pairing = pair_up(a, b, names, same_model=same_model)
    risks = _shared_risks(pairing.pairs)
    candidates = [judge_pair(pair, risks, tolerance) for pair in pairing.pairs]
    candidates += [missing_from_b(entry) for entry in pairing.only_in_a]
    outcome: Outcome = "unproven"
    if candidates:
        outcome = min((candidate.outcome for candidate in candidates), key=_WORST_FIRST.index)
    winner = None if names else winner_of(a, b)
    return Comparison(
        a=[str(run.path) for run in a],
        b=[str(run.path) for run in b],
        outcome=outcome,
        exit_status=_exit_status(outcome, winner),
        tolerance=tolerance,
        unlike=_unlike(pairing.pairs),
        winner=winner,
        warnings=_warnings([*a, *b], candidates, pairing.names_only_in_b),
        candidates=candidates,
    )
