"""The search for the largest concurrency within the SLA: bracket, narrow, confirm.

Short stages double the level until one misses, then halve the gap. Only the answer gets the hundreds of
requests that a proof takes. A level at the very edge can take any number, so the first proof is sought a
little below it, and the time left then goes into climbing. The next step is a pure function of the stages
so far, so a search resumes from its folder, also under a changed SLA.
"""

import math
from collections.abc import Sequence
from functools import partial

from tokenplan.loadgen.results.limit import CLOSE_ENOUGH, Levels, Trial, first_look, trial_of
from tokenplan.loadgen.results.summary import Recorded, summarize
from tokenplan.loadgen.results.verdict import MIN_ROUNDS, decide, overall, samples_to_prove
from tokenplan.loadgen.stage import Load, Rig, hold
from tokenplan.scenarios.sla import Rule
from tokenplan.scenarios.stages import Evidence, Purpose, RuleResult
from tokenplan.scenarios.study import Search

_NARROW_UNTIL = 0.55  # of the time budget; the rest is for the proof
_CLOSE_CALL = 0.9  # of a rule's limit
_MARGIN = 0.08  # below a close call, for the first proof; a plan accepts a proof within 10%
_RESOLUTION = 0.02
_PATIENCE = 4  # a level is given up after this many times the requests of a clean proof
_LEAST_STAGE_S = 1.0


def next_step(trials: Sequence[Trial], top: int, time_used: float) -> tuple[Purpose, int] | None:
    """The stage to run next, or None when the search is over."""
    levels = Levels([trial for trial in trials if trial.level <= top])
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

    if levels.bound is None and levels.observed < top:
        return look("bracket", min(max(2 * levels.observed, 1), top))
    if roof == 1:
        undecided = top > 0 and levels.by_level[1].summary.verdict != "fail" and not confirms
        return ("confirm", 1) if undecided else None
    if not given_up:
        observed = levels.observed
        close_call = levels.by_level[observed].pressure > _CLOSE_CALL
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
        return "confirm", max(halfway, roof - max(1, round(_MARGIN * roof)) * 2 ** (len(given_up) - 1))
    return "confirm", halfway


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


def seen_enough(rules: Sequence[Rule], recorded: Recorded) -> bool:
    """Whether a search stage may end."""
    level, count = recorded.stage.concurrency or 1, len(recorded.judged)
    if count < first_look(level):
        return False
    results = recorded.judge(rules)
    if overall(results) != "unproven" or any(result.samples == 0 for result in results):
        return True
    proof = proof_size(rules)
    if recorded.stage.purpose == "narrow":
        return count >= max(24, 3 * level)
    full = max(proof, MIN_ROUNDS * level)
    if not all(result.holds for result in results):
        return count >= full
    if recorded.stage.purpose == "bracket" or count >= _PATIENCE * full:
        return True
    growth = _PATIENCE * full / count
    return count >= full and not all(_provable(*pair, growth) for pair in zip(rules, results, strict=True))


class History:
    """A search's stages so far, and the time that they took."""

    def __init__(self, stages: Sequence[Recorded], rules: Sequence[Rule], settings: Search, evidence: Evidence) -> None:
        self._rules, self._settings, self._evidence = rules, settings, evidence
        self.trials: list[Trial] = []
        self.time_left_s = settings.time_budget_s
        for recorded in stages:
            self.add(recorded)

    def add(self, recorded: Recorded) -> None:
        stage = recorded.stage
        self.trials.append(trial_of(stage, summarize(recorded, self._rules, self._evidence), self._settings.workers))
        if stage.sla == tuple(map(str, self._rules)):
            self.time_left_s -= stage.duration_s

    def wanted_step(self) -> tuple[Purpose, int] | None:
        used = 1 - self.time_left_s / self._settings.time_budget_s
        return next_step(self.trials, self._settings.max_concurrency, used)

    def next_step(self) -> tuple[Purpose, int] | None:
        return self.wanted_step() if self.time_left_s > min(_LEAST_STAGE_S, self._settings.time_budget_s / 2) else None

    def warnings(self, budget_name: str, top_name: str) -> list[str]:
        """Why the answer may be below the true limit. The names are what the user calls the two settings."""
        levels = Levels(self.trials)
        if levels.bound and levels.proven >= (1 - CLOSE_ENOUGH) * (levels.bound - 1) > 0:
            return []
        if self.wanted_step() and not self.next_step():
            return [f"The time ran out before the search was over; raise {budget_name}."]
        if self.wanted_step():
            return ["The search is not over; `tokenplan run` continues it."]
        if invalid := [trial for trial in self.trials if trial.complete and not trial.summary.valid]:
            return [f"At concurrency {invalid[0].level}: {invalid[0].summary.warnings[0]}"]
        if levels.bound is None and levels.observed >= self._settings.max_concurrency:
            return [f"The top level passed, so a replica may take more; raise {top_name} to find its limit."]
        return []


def expected_e2e_s(trials: Sequence[Trial], level: int, alone_s: float) -> float:
    """Latency grows somewhere between not at all and in step with the level; this guesses the middle."""
    known = [(trial.level, ms / 1000) for trial in trials if trial.level and (ms := trial.summary.e2e_ms.mean)]
    nearest, e2e_s = min(reversed(known or [(1, alone_s)]), key=lambda point: abs(math.log(point[0] / level)))
    return e2e_s * math.sqrt(level / nearest)


def search(rig: Rig, history: History, settings: Search) -> None:
    while step := history.next_step():
        purpose, level = step
        load = Load(
            purpose=purpose,
            concurrency=level,
            ramp_s=expected_e2e_s(history.trials, level, rig.target.e2e_s) * (level > 1),
            timeout_s=settings.request_timeout_s,
            time_limit_s=history.time_left_s,
            enough=partial(seen_enough, rig.rules),
        )
        history.add(hold(rig, load, len(history.trials)))
        rig.progress.stage_ended(history.trials[-1].summary)
