"""Whether two sides' studies recommend the same candidate."""

from collections.abc import Sequence

from tokenplan.commands.compare.runs import Run
from tokenplan.schema.comparison import Winner


def winner_of(a: Sequence[Run], b: Sequence[Run]) -> Winner | None:
    ours, theirs = ([run.plan for run in side if run.plan] for side in (a, b))
    if (len(ours), len(theirs)) != (len(a), len(b)) or max(len(plan.candidates) for plan in ours + theirs) < 2:
        return None
    picks = [list(dict.fromkeys(plan.recommended for plan in side)) for side in (ours, theirs)]
    before, after = (names[0] if len(names) == 1 else None for names in picks)
    failed = [one for plan in theirs for one in plan.candidates if one.name == before and one.verdict == "fail"]
    if picks[1] == [None] and len(failed) == len(theirs):
        reason = f"The winner does not hold, and B recommends nothing. Of {before} in B: {failed[0].reason}."
        return Winner(a=before, b=None, holds=False, reason=reason)
    if before is None or after is None:
        label, names = ("A", picks[0]) if before is None else ("B", picks[1])
        cause = f"{label}'s runs recommend {' or '.join(name or 'nothing' for name in names)}"
        return Winner(a=before, b=after, holds=None, reason=f"Whether the winner holds is unknown: {cause}.")
    old = next((one for one in theirs[0].candidates if one.name == before), None)
    if old is None or old.exit_status is None:
        cause = f"{before}, which wins in A, was not tried in B"
        return Winner(a=before, b=after, holds=None, reason=f"Whether the winner holds is unknown: {cause}.")
    reason = f"The winner holds: {before} is recommended in both."
    if before != after:
        reason = f"The winner changes from {before} to {after}. Of {before} in B: {old.lost_because or old.reason}."
    for label, side in (("A", ours), ("B", theirs)):
        reason += f" In {label} it is too close to call." * any(plan.too_close_to_call for plan in side)
        reason += f" {label}'s winner is unproven." * any(plan.verdict != "pass" for plan in side)
    if untried := sorted({one.name for one in ours[0].candidates} ^ {one.name for one in theirs[0].candidates}):
        reason += f" Only one side has {', '.join(untried)}."
    return Winner(a=before, b=after, holds=before == after, reason=reason)
