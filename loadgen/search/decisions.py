"""The search's decisions where no model leads: which level to try next. Also, when any stage has seen enough.

For the batch it brackets, narrows and confirms. Short stages double the level until one misses, then halve
the gap. Only the answer gets the hundreds of requests that a proof takes. A level at the very edge can take
any number, so the first proof is sought a little below it, and the time left then goes into climbing.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from tokenplan.loadgen.results.limit import Levels
from tokenplan.loadgen.results.rate_limit import STEPS
from tokenplan.loadgen.results.recorded import Recorded
from tokenplan.loadgen.results.trial import Trial, first_look
from tokenplan.loadgen.results.verdict import (
    MIN_ROUNDS,
    decide,
    is_undefined,
    judge,
    least_requests,
    overall,
    samples_to_prove,
)
from tokenplan.scenarios.records.stages import Purpose, RuleResult
from tokenplan.scenarios.sla import Rule

_NARROW_UNTIL = 0.55  # of the time budget; the rest is for the proof
_CLOSE_CALL = 0.9  # of a rule's limit
_MARGIN = 0.08  # below a close call, for the first proof; a plan accepts a proof within 10%
_RESOLUTION = 0.02
_FIRST_RATE_STEP = 14
_PATIENCE = 4  # a level is given up after this many times the requests of a clean proof
_LONG_PATIENCE = 24  # while nothing has missed, or once a lower level is proven but too far below to plan on


class NextStage(NamedTuple):
    purpose: Purpose
    level: int


def next_step(trials: Sequence[Trial], top: int, time_used: float) -> NextStage | None:
    """Returns the stage to run next, or None when the search is over.

    `top` is the highest level that may be tried, and `time_used` the share of the time budget that is spent.
    """
    levels = Levels([trial for trial in trials if 0 < trial.level <= top])
    trials = levels.trials
    if not levels.observed and any(trial.undefined for trial in levels.by_level.values()):
        return None
    if any(trial.ended_invalid for trial in trials):
        top = levels.observed  # the client can drive no more than this

    if repeat := _repeat_of_stray(trials, levels):
        return repeat
    if levels.bound is None and levels.observed < top:
        doubled = max(2 * levels.observed, 1)
        return _short_look(levels, "bracket", min(doubled, top))

    roof = min(levels.bound or top + 1, top + 1)  # the lowest level that is out of the question
    confirms = [trial for trial in trials if trial.summary.purpose == "confirm" and trial.complete]
    if roof == 1:
        undecided = top > 0 and levels.by_level[1].summary.verdict != "fail" and not confirms
        return NextStage("confirm", 1) if undecided else None

    given_up = [trial.level for trial in confirms if trial.summary.verdict != "pass"]
    if given_up:
        return _climb(levels, min(roof, *given_up), top, given_up)
    return _narrow_or_prove(levels, roof, time_used) or _climb(levels, roof, top, given_up)


def _repeat_of_stray(trials: Sequence[Trial], levels: Levels) -> NextStage | None:
    """Repeats the stage that made the bound, once, if it was short and a minority missed."""
    if levels.bound is None:
        return None
    failed = levels.by_level[levels.bound]
    looks = sum(trial.level == failed.level and trial.summary.valid for trial in trials)
    if failed.is_stray and looks == 1 and not failed.missed_as_expected:
        return NextStage(failed.summary.purpose, failed.level)
    return None


def _short_look(levels: Levels, purpose: Purpose, level: int) -> NextStage:
    if level in levels.by_level:
        # A level that an earlier, unfinished stage left in doubt is not settled by a short one.
        return NextStage("confirm", level)
    return NextStage(purpose, level)


def _narrow_or_prove(levels: Levels, roof: int, time_used: float) -> NextStage | None:
    """Halves the gap above the highest level seen to hold, and then seeks a proof at or just below that level."""
    observed = levels.observed
    # Stages that were run under another SLA may leave no level seen to hold, and then `observed` is 0.
    if observed > 0 and levels.by_level[observed].pressure > _CLOSE_CALL:
        narrow_enough = max(1, _MARGIN * roof)
        safe = max(observed - max(1, int(_MARGIN * observed)), 1)
    else:
        narrow_enough = 1
        safe = observed
    if roof - observed > narrow_enough and time_used < _NARROW_UNTIL:
        return _short_look(levels, "narrow", (observed + roof) // 2)
    if levels.proven < observed:
        return NextStage("confirm", safe if levels.proven < safe else observed)
    return None


def _climb(levels: Levels, roof: int, top: int, given_up: Sequence[int]) -> NextStage | None:
    """Closes the gap between the proven level and the roof with full stages."""
    if roof - levels.proven <= max(1, _RESOLUTION * roof):
        if roof <= top and levels.proven and roof not in given_up and levels.by_level[roof].is_glimpse:
            return NextStage("confirm", roof)
        return None
    halfway = (levels.proven + roof) // 2
    if given_up and not levels.proven:
        # The stride doubles while levels plainly miss. Under one that held, the answer is near.
        strides = 1 if levels.observed >= roof else 2 ** (len(given_up) - 1)
        stride = max(1, round(_MARGIN * roof))
        return NextStage("confirm", max(halfway, roof - stride * strides))
    return NextStage("confirm", halfway)


def next_rate_step(trials: Sequence[Trial]) -> int | None:
    """Returns the step of arrival rate to confirm next, or None when the search is over.

    A short look at a queue says little, so every stage is a full one.
    """
    levels = Levels(trials)
    trials = levels.trials
    if any(trial.ended_invalid for trial in trials):
        return None
    given_up = {trial.level for trial in trials if trial.complete and trial.summary.verdict != "pass"}
    given_up_above = [level for level in given_up if level > levels.proven]
    roof = min([levels.bound or STEPS, *given_up_above])
    if roof - levels.proven <= 1:
        return None
    if levels.proven:
        passes = sum(trial.summary.verdict == "pass" for trial in trials)
        return min(levels.proven + 2 ** (passes - 1), (levels.proven + roof) // 2)
    if given_up:
        return max(roof - 2 ** len(given_up), roof // 2, 1)
    return min(_FIRST_RATE_STEP, roof - 1)


def proof_size(rules: Sequence[Rule]) -> int:
    """Returns how many requests prove every rule, if none misses."""
    return max(samples_to_prove(rule, watched=True) for rule in rules)


def typical_requests(rules: Sequence[Rule], limit: int) -> int:
    """Returns about how many requests it takes to find and prove this limit, warm-ups and drains included."""
    rounds = 4 * 4 + 5 * math.floor(math.log2(limit))  # doubling to twice the limit, then halving the gap
    return rounds * limit + max(proof_size(rules), MIN_ROUNDS * limit)


def _provable(rule: Rule, result: RuleResult, growth: float) -> bool:
    """Returns whether the sample would pass if it grew by this factor with no further miss."""
    misses = result.misses * result.effective_samples / result.samples
    return not misses or decide(misses, result.effective_samples * growth, rule.tolerance, watched=True) == "pass"


def _size_in_proofs(rules: Sequence[Rule], recorded: Recorded) -> float:
    """Returns the sample's size as a multiple of a clean proof's. In a mix, the rarest class with a rule counts."""
    rarest = min(len(recorded.judged_of(recorded.kind_of(rule.scope))) for rule in rules)
    return min(rarest / proof_size(rules), len(recorded.judged) / least_requests(recorded))


def seen_enough(
    rules: Sequence[Rule], recorded: Recorded, *, patient: bool = False, give_up_s: float = math.inf
) -> bool:
    """Returns whether a search stage may end."""
    level = recorded.round_size
    purpose = recorded.stage.purpose
    if len(recorded.judged) < first_look(level):
        return False
    results = [judge(recorded, rule) for rule in rules]
    if overall(results) != "unproven" or any(map(is_undefined, results)):
        return True
    if recorded.stage.kinds and len(recorded.judged) * MIN_ROUNDS < least_requests(recorded):
        return False  # not yet one round of the slowest class
    if any(result.samples == 0 for result in results):
        return False
    if purpose == "narrow":
        return len(recorded.judged) >= max(24, 3 * level)

    proofs = _size_in_proofs(rules, recorded)
    if not all(result.holds for result in results):
        return proofs >= 1
    if purpose == "bracket":
        return True
    if proofs < 1:
        return False
    has_missed = any(result.misses for result in results)
    patience = _PATIENCE if has_missed and not patient else _LONG_PATIENCE
    if proofs >= patience or recorded.stage.duration_s > give_up_s:
        return True
    growth = patience / proofs
    return not all(_provable(rule, result, growth) for rule, result in zip(rules, results, strict=True))
