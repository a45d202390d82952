"""The search's decisions: which level to try next, and when a stage has seen enough.

For the batch it brackets, narrows and confirms. Short stages double the level until one misses, then halve
the gap. Only the answer gets the hundreds of requests that a proof takes. A level at the very edge can take
any number, so the first proof is sought a little below it, and the time left then goes into climbing.
"""

import math
from collections.abc import Callable, Sequence

from tokenplan.loadgen.results.limit import Levels, Trial, first_look
from tokenplan.loadgen.results.rate_limit import STEPS
from tokenplan.loadgen.results.recorded import Recorded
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
_PATIENCE = 4  # a level is given up after this many times the requests of a clean proof
_LONG_PATIENCE = 24  # while nothing has missed, or once a lower level is proven but too far below to plan on


def next_step(trials: Sequence[Trial], top: int, time_used: float) -> tuple[Purpose, int] | None:
    """The stage to run next, or None when the search is over."""
    trials = [trial for trial in trials if 0 < trial.level <= top]
    levels = Levels(trials)
    if any(trial.undefined for trial in levels.by_level.values()):
        return None
    if any(trial.complete and not trial.summary.valid for trial in trials):
        top = levels.observed  # the client can drive no more than this
    roof = min(levels.bound or top + 1, top + 1)
    confirms = [trial for trial in trials if trial.summary.purpose == "confirm" and trial.complete]
    given_up = [trial.level for trial in confirms if trial.summary.verdict != "pass"]

    def look(purpose: Purpose, level: int) -> tuple[Purpose, int]:
        # A level that an earlier, unfinished stage left in doubt is not settled by a short one.
        return "confirm" if level in levels.by_level else purpose, level

    if levels.bound and (failed := levels.by_level[levels.bound]).is_stray:
        looks = sum(trial.level == failed.level and trial.summary.valid for trial in trials)
        if looks == 1:
            return failed.summary.purpose, failed.level
    if levels.bound is None and levels.observed < top:
        return look("bracket", min(max(2 * levels.observed, 1), top))
    if roof == 1:
        undecided = top > 0 and levels.by_level[1].summary.verdict != "fail" and not confirms
        return ("confirm", 1) if undecided else None
    if not given_up:
        observed = levels.observed
        # Stages that were run under another SLA may leave no level seen to hold, and then `observed` is 0.
        close_call = observed > 0 and levels.by_level[observed].pressure > _CLOSE_CALL
        if roof - observed > max(1, close_call * _MARGIN * roof) and time_used < _NARROW_UNTIL:
            return look("narrow", (observed + roof) // 2)
        safe = max(observed - close_call * max(1, int(_MARGIN * observed)), 1)
        if levels.proven < observed:
            return "confirm", safe if levels.proven < safe else observed
    roof = min([roof, *given_up])
    if roof - levels.proven <= max(1, _RESOLUTION * roof):
        doubtful = roof <= top and levels.proven and roof not in given_up and levels.by_level[roof].is_glimpse
        return ("confirm", roof) if doubtful else None
    halfway = (levels.proven + roof) // 2
    if given_up and not levels.proven:
        # The stride doubles while levels plainly miss. Under one that held, the answer is near.
        strides = 1 if levels.observed >= roof else 2 ** (len(given_up) - 1)
        return "confirm", max(halfway, roof - max(1, round(_MARGIN * roof)) * strides)
    return "confirm", halfway


def next_rate_step(trials: Sequence[Trial], guess: Callable[[], int]) -> int | None:
    """The step of arrival rate to confirm next. A short look at a queue says little, so every stage is a full one."""
    levels = Levels(trials)
    if any(trial.complete and not trial.summary.valid for trial in trials):
        return None
    given_up = {trial.level for trial in trials if trial.complete and trial.summary.verdict != "pass"}
    roof = min([levels.bound or STEPS, *(level for level in given_up if level > levels.proven)])
    if roof - levels.proven <= 1:
        return None
    if levels.proven:
        passes = sum(trial.summary.verdict == "pass" for trial in trials)
        return min(levels.proven + 2 ** (passes - 1), (levels.proven + roof) // 2)
    return max(roof - 2 ** len(given_up), roof // 2, 1) if given_up else min(guess(), roof - 1)


def proof_size(rules: Sequence[Rule]) -> int:
    return max(samples_to_prove(rule, watched=True) for rule in rules)


def typical_requests(rules: Sequence[Rule], limit: int) -> int:
    """About how many requests it takes to find and prove this limit, warm-ups and drains included."""
    rounds = 4 * 4 + 5 * math.floor(math.log2(limit))  # doubling to twice the limit, then halving the gap
    return rounds * limit + max(proof_size(rules), MIN_ROUNDS * limit)


def _provable(rule: Rule, result: RuleResult, growth: float) -> bool:
    """Whether the sample would pass if it grew by this factor with no further miss."""
    misses = result.misses * result.effective_samples / result.samples
    return not misses or decide(misses, result.effective_samples * growth, rule.tolerance, watched=True) == "pass"


def seen_enough(
    rules: Sequence[Rule], recorded: Recorded, *, patient: bool = False, give_up_s: float = math.inf
) -> bool:
    """Whether a search stage may end. In a mix, the rarest class with a rule sets the pace."""
    level, purpose = recorded.round_size, recorded.stage.purpose
    if len(recorded.judged) < first_look(level):
        return False
    results = [judge(recorded, rule) for rule in rules]
    if overall(results) != "unproven" or any(map(is_undefined, results)):
        return True
    if recorded.stage.kinds and len(recorded.judged) * MIN_ROUNDS < least_requests(recorded):
        return False  # not yet one round of the slowest class
    rarest = min(len(recorded.judged_of(recorded.kind_of(rule.scope))) for rule in rules)
    if any(result.samples == 0 for result in results):
        return False
    if purpose == "narrow":
        return len(recorded.judged) >= max(24, 3 * level)
    proofs = min(
        rarest / proof_size(rules), len(recorded.judged) / least_requests(recorded)
    )  # the sample, in clean proofs
    if not all(result.holds for result in results):
        return proofs >= 1
    patience = _LONG_PATIENCE if patient or not any(result.misses for result in results) else _PATIENCE
    if purpose == "bracket" or proofs >= patience or (proofs >= 1 and recorded.stage.duration_s > give_up_s):
        return True
    return proofs >= 1 and not all(_provable(*pair, patience / proofs) for pair in zip(rules, results, strict=True))
