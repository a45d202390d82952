"""Whether two sides' studies recommend the same candidate."""

from collections.abc import Sequence

from tokenplan.commands.compare.plans import SavedCandidate, SavedPlan
from tokenplan.commands.compare.runs import Run
from tokenplan.schema.comparison import Winner


def _recommendations(plans: Sequence[SavedPlan]) -> list[str | None]:
    return list(dict.fromkeys(plan.recommended for plan in plans))


def _named(name: str | None, plans: Sequence[SavedPlan]) -> list[SavedCandidate]:
    return [candidate for plan in plans for candidate in plan.candidates if candidate.name == name]


def _unknown(a_winner: str | None, b_winner: str | None, cause: str) -> Winner:
    return Winner(a=a_winner, b=b_winner, holds=None, reason=f"Whether the winner holds is unknown: {cause}.")


def _no_single_winner(label: str, picks: Sequence[str | None]) -> str:
    return f"{label}'s runs recommend {' or '.join(name or 'nothing' for name in picks)}"


def _caveats(a_plans: Sequence[SavedPlan], b_plans: Sequence[SavedPlan]) -> list[str]:
    caveats = []
    for label, plans in (("A", a_plans), ("B", b_plans)):
        if any(plan.too_close_to_call for plan in plans):
            caveats.append(f"In {label} it is too close to call.")
        if any(plan.verdict != "pass" for plan in plans):
            caveats.append(f"{label}'s winner is unproven.")
    a_names = {candidate.name for candidate in a_plans[0].candidates}
    b_names = {candidate.name for candidate in b_plans[0].candidates}
    if a_names != b_names:
        caveats.append(f"Only one side has {', '.join(sorted(a_names ^ b_names))}.")
    return caveats


def winner_of(a: Sequence[Run], b: Sequence[Run]) -> Winner | None:
    """Returns None unless every run has a plan, and some plan had a choice to make."""
    if not all(run.plan for run in (*a, *b)):
        return None
    a_plans = [run.plan for run in a if run.plan]
    b_plans = [run.plan for run in b if run.plan]
    if max(len(plan.candidates) for plan in a_plans + b_plans) < 2:
        return None
    a_picks = _recommendations(a_plans)
    b_picks = _recommendations(b_plans)
    a_winner = a_picks[0] if len(a_picks) == 1 else None
    b_winner = b_picks[0] if len(b_picks) == 1 else None

    failures = [candidate for candidate in _named(a_winner, b_plans) if candidate.verdict == "fail"]
    if b_picks == [None] and len(failures) == len(b_plans):
        reason = f"The winner does not hold, and B recommends nothing. Why {a_winner} lost in B: {failures[0].reason}."
        return Winner(a=a_winner, b=None, holds=False, reason=reason)
    if a_winner is None:
        return _unknown(a_winner, b_winner, _no_single_winner("A", a_picks))
    if b_winner is None:
        return _unknown(a_winner, b_winner, _no_single_winner("B", b_picks))
    a_winner_in_b = next(iter(_named(a_winner, b_plans[:1])), None)
    if a_winner_in_b is None or a_winner_in_b.exit_status is None:
        return _unknown(a_winner, b_winner, f"{a_winner}, which wins in A, was not tried in B")

    holds = a_winner == b_winner
    if holds:
        finding = f"The winner holds: {a_winner} is recommended in both."
    else:
        why = a_winner_in_b.lost_because or a_winner_in_b.reason
        finding = f"The winner changes from {a_winner} to {b_winner}. Why {a_winner} lost in B: {why}."
    return Winner(a=a_winner, b=b_winner, holds=holds, reason=" ".join([finding, *_caveats(a_plans, b_plans)]))
