"""A candidate's whole search: the batch limit, then prefill and decode apart, any staircase, and the arrival rate.

What comes next is a pure function of the stages so far, so a search resumes from its folder. The batch may take
the whole time budget to reach a proof; once it has one, it leaves half for the rest.
"""

import dataclasses
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from tokenplan.loadgen.load import Load, Rig
from tokenplan.loadgen.results.blips import SecondLook, blips_among, second_look
from tokenplan.loadgen.results.limit import CLOSE_ENOUGH, Levels, Limit, conclude
from tokenplan.loadgen.results.rate_limit import STEPS, RateLimit, conclude_rate, is_rate_trial, rate_trials
from tokenplan.loadgen.results.recorded import Recorded
from tokenplan.loadgen.results.trial import Trial, trial_of
from tokenplan.loadgen.search.decisions import NextStage, next_rate_step, next_step, proof_size, seen_enough
from tokenplan.loadgen.search.grid import DecodePoint, PrefillPoint, cells, decode_point, prefill_point
from tokenplan.loadgen.search.notices import blip_notice, doubt_notice
from tokenplan.loadgen.search.staircase import next_round
from tokenplan.loadgen.stage import hold
from tokenplan.scenarios.records.stages import GRID, WATCHED, EvidenceKind, Stage, StageSummary
from tokenplan.scenarios.sla import Rule, parse_rule
from tokenplan.scenarios.study.study import Search
from tokenplan.scenarios.traces.trace import Lengths

_BATCH_SHARE = 0.5
_GRID_SHARE = 0.1  # and as much again for the staircase
_LEAST_STAGE_S = 1.0
_SET_ASIDE = "This stage was a blip, and is set aside: the SLA held when the load was tried again."
_WORTH_A_REST = 0.25  # of the time of a proof, which a blip above its level would waste
_MIDDLE_STEP = 14  # of arrival rate, where there is no better guess


def _middle_step() -> int:
    return _MIDDLE_STEP


def _is_batch_stage(stage: Stage) -> bool:
    return bool(stage.concurrency) and stage.purpose not in GRID


def _rate_search(trials: Sequence[Trial]) -> list[Trial]:
    """Returns the open-loop trials below the throughput at the batch limit, each with its step as its level."""
    operating = conclude(trials).operating
    if not (operating and operating.requests_per_s):
        return []
    open_loop = [trial for trial in trials if is_rate_trial(trial.stage)]
    return [trial for trial in rate_trials(open_loop, operating.requests_per_s) if trial.level < STEPS]


def without_blips(stages: Sequence[Recorded]) -> list[Recorded]:
    """Returns the stages that show the server as it usually is, going by the SLA that they were last searched under."""
    if not stages:
        return []
    last = stages[-1]
    rules = list(map(parse_rule, last.stage.sla))
    # Gaps are counted as the records are read, against the limits that were asked for then.
    rules = [rule for rule in rules if rule.metric != "itl" or rule.limit_s in last.stall_limits_s]
    searched = [recorded for recorded in stages if recorded.stage.purpose in WATCHED]
    trials = [trial_of(recorded, rules, "measured") for recorded in searched]
    blips = blips_among(trials) + blips_among(_rate_search(trials))
    return [recorded for recorded in stages if not any(blip.stage is recorded.stage for blip in blips)]


def _look_needed(trials: Sequence[Trial]) -> SecondLook | None:
    return second_look(trials, Levels(trials).lowest_given_up)


class JudgedStage(NamedTuple):
    recorded: Recorded
    trial: Trial


class History:
    """The stages so far, each judged by the present rules, and what they say should come next."""

    def __init__(
        self,
        stages: Sequence[Recorded],
        rules: Sequence[Rule],
        settings: Search,
        evidence: EvidenceKind,
        lengths: Lengths,
    ) -> None:
        self._rules = rules
        self._settings = settings
        self._evidence = evidence
        self._lengths = lengths
        self.stages: list[Recorded] = []
        self.trials: list[Trial] = []
        for recorded in stages:
            self.add(recorded)

    def add(self, recorded: Recorded) -> None:
        self.stages.append(recorded)
        self.trials.append(trial_of(recorded, self._rules, self._evidence))

    @property
    def _judged_stages(self) -> list[JudgedStage]:
        return [JudgedStage(recorded, trial) for recorded, trial in zip(self.stages, self.trials, strict=True)]

    @property
    def summaries(self) -> list[StageSummary]:
        blips = self._blips
        summaries = []
        for trial in self.trials:
            summary = trial.summary
            if any(blip.stage is trial.stage for blip in blips):
                summary = replace(summary, warnings=[_SET_ASIDE, *summary.warnings])
            if summary.purpose not in GRID:
                summaries.append(summary)
        return summaries

    @property
    def _searches(self) -> list[list[Trial]]:
        """The trials of each thing that is searched for, with their levels."""
        batches = [trial for trial in self.trials if trial.level <= self._settings.max_concurrency]
        return [batches, _rate_search(self.trials)] if self._settings.arrival_rate else [batches]

    @property
    def _blips(self) -> list[Trial]:
        return [blip for trials in self._searches for blip in blips_among(trials)]

    @property
    def _doubts(self) -> list[Trial]:
        """The stages of a search under these rules that bound an answer, could be blips, and had no second look."""
        sla = tuple(map(str, self._rules))
        looks = [look for look in map(_look_needed, self._searches) if look and look.may_be_a_blip]
        return [look.first for look in looks if look.first.stage.sla == sla]

    @property
    def blip_warnings(self) -> list[str]:
        """Tells of each blip that was set aside, and of any limit that could still be one."""
        return [*map(blip_notice, self._blips), *map(doubt_notice, self._doubts)]

    @property
    def limit(self) -> Limit:
        return conclude(self.trials)

    @property
    def operating(self) -> Recorded | None:
        """The stage to plan on."""
        summary = self.limit.operating
        return next((recorded for recorded, trial in self._judged_stages if trial.summary is summary), None)

    @property
    def _open_loop(self) -> list[Trial]:
        return [trial for recorded, trial in self._judged_stages if is_rate_trial(recorded.stage)]

    @property
    def closed_rate(self) -> float | None:
        """The requests a second that were served in the stage to plan on."""
        operating = self.limit.operating
        return operating.requests_per_s if operating else None

    @property
    def rate_limit(self) -> RateLimit | None:
        if not self._settings.arrival_rate:
            return None
        closed_rate = self.closed_rate
        return conclude_rate(self._open_loop, closed_rate) if closed_rate else None

    def _grid(self, purpose: str) -> list[JudgedStage]:
        """Returns the usable stages of this purpose, by prompt length and then by batch."""

        def place(judged: JudgedStage) -> tuple[int, int]:
            stage = judged.recorded.stage
            prompt_tokens = stage.lengths[0] if stage.lengths else 0
            return prompt_tokens, stage.concurrency or 0

        usable = []
        for judged in self._judged_stages:
            summary = judged.trial.summary
            if judged.recorded.stage.purpose == purpose and summary.valid and summary.requests.ok:
                usable.append(judged)
        return sorted(usable, key=place)

    @property
    def prefill(self) -> list[PrefillPoint]:
        return [prefill_point(trial.summary) for _, trial in self._grid("prefill")]

    @property
    def decode(self) -> list[DecodePoint]:
        return [decode_point(recorded, trial.summary) for recorded, trial in self._grid("decode")]

    def _spent_s(self, counts: Callable[[Stage], bool] = lambda _: True) -> float:
        """Returns the time spent under the present rules, since a new SLA is a new search."""
        sla = tuple(map(str, self._rules))
        stages = (recorded.stage for recorded in self.stages)
        return sum(stage.rested_s + stage.duration_s for stage in stages if stage.sla == sla and counts(stage))

    def _batch_budget_s(self) -> float:
        settings = self._settings
        if settings.arrival_rate:
            return settings.time_budget_s * _BATCH_SHARE
        asides = [settings.prefill_decode, settings.staircase].count(True)
        return settings.time_budget_s * (1 - _GRID_SHARE * asides)

    def _aside_left_s(self, *purposes: str) -> float:
        """Returns what is left of the time for the grid, or of that for the staircase."""
        return self._settings.time_budget_s * _GRID_SHARE - self._spent_s(lambda stage: stage.purpose in purposes)

    def _batch_look(self, limit: Limit, step: NextStage | None) -> Load | None:
        """Returns a second look at the level that bounds the batch, if it should come before this step.

        The stages in between set it apart in time at no cost. But a long proof is not begun under a possible blip.
        """
        look = _look_needed(self._searches[0])
        if look is None or look.first.undefined:
            return None
        if step is not None:
            rate = limit.operating.requests_per_s if limit.operating else None
            proof_s = proof_size(self._rules) / rate if rate else 0
            if step.purpose != "confirm" or not look.may_be_a_blip or look.rest_s > _WORTH_A_REST * proof_s:
                return None
        enough = partial(seen_enough, self._rules)
        return Load(purpose="narrow", concurrency=look.first.level, rest_s=look.rest_s, enough=enough)

    def _batch_load(self, limit: Limit) -> Load | None:
        budget_s = self._batch_budget_s()
        spent_s = self._spent_s(_is_batch_stage)
        levels = Levels(self.trials)
        is_making_up = bool(levels.blips) and not self._is_close(levels)
        left_s = budget_s - spent_s if limit.verdict == "pass" and not is_making_up else math.inf
        step = next_step(self.trials, self._settings.max_concurrency, spent_s / budget_s)
        if left_s < _LEAST_STAGE_S:
            step = None
        if load := self._batch_look(limit, step):
            return load
        if step is None:
            return None
        has_proof = limit.max_concurrency is not None
        give_up_s = math.inf
        if not has_proof and step.level > 1:
            # The first attempt at a proof leaves time for one at a lower level.
            give_up_s = (self._settings.time_budget_s - self._spent_s()) / 2
        enough = partial(seen_enough, self._rules, patient=has_proof and limit.verdict != "pass", give_up_s=give_up_s)
        return Load(purpose=step.purpose, concurrency=step.level, time_limit_s=left_s, enough=enough)

    def _grid_load(self, operating: StageSummary) -> Load | None:
        left_s = self._aside_left_s("prefill", "decode")
        if not self._settings.prefill_decode or left_s <= _LEAST_STAGE_S:
            return None
        batch = operating.concurrency or 1
        if engine_batch := max(trial.summary.engine_batch or 0 for trial in self.trials):
            batch = min(batch, engine_batch)
        # A stage that was killed is run again.
        stages = (recorded.stage for recorded in self.stages)
        tried = [stage for stage in stages if not (stage.invalid and stage.cut_short)]
        for cell in cells(self._lengths, batch):
            if not any(map(cell.matches, tried)):
                return cell.load(left_s)
        return None

    def _staircase_load(self) -> Load | None:
        left_s = self._aside_left_s("staircase")
        if not self._settings.staircase or left_s <= _LEAST_STAGE_S:
            return None
        return next_round(self.stages, self._lengths, left_s)

    def _rate_load(self, operating: StageSummary, closed_rate: float, guess: Callable[[], int]) -> Load | None:
        if not self._settings.arrival_rate:
            return None
        step = next_rate_step(rate_trials(self._open_loop, closed_rate), guess)
        rest_s = 0.0
        # A short look at a queue says little, so a rate gets a whole second stage, and only where that could matter.
        look = _look_needed(_rate_search(self.trials))
        if look and look.may_be_a_blip and not (step and look.rest_s):
            step = look.first.level
            rest_s = look.rest_s
        if not step:
            return None
        return Load(
            purpose="confirm",
            rate=closed_rate * step / STEPS,
            rest_s=rest_s,
            beside=(operating.concurrency or 1, closed_rate),
            enough=partial(seen_enough, self._rules),
        )

    def _wanted(self, guess: Callable[[], int]) -> Load | None:
        """Returns the load that would come next, if the whole time budget were no object."""
        limit = self.limit
        if load := self._batch_load(limit):
            return load
        operating = limit.operating
        if operating is None or not operating.requests_per_s:
            return None
        return (
            self._grid_load(operating)
            or self._staircase_load()
            or self._rate_load(operating, operating.requests_per_s, guess)
        )

    def next_load(self, guess: Callable[[], int] = _middle_step) -> Load | None:
        budget_s = self._settings.time_budget_s
        left_s = budget_s - self._spent_s()
        if left_s <= min(_LEAST_STAGE_S, budget_s / 2):
            return None
        load = self._wanted(guess)
        if load is None:
            return None
        rest_s = min(load.rest_s, left_s / 2)
        return dataclasses.replace(load, rest_s=rest_s, time_limit_s=min(load.time_limit_s, left_s - rest_s))

    @property
    def is_over(self) -> bool:
        return self.next_load() is None

    def _is_at_top(self, levels: Levels) -> bool:
        return levels.bound is None and levels.observed >= self._settings.max_concurrency

    def _is_close(self, levels: Levels) -> bool:
        """Returns whether the proven batch is so near the limit that more search would change little."""
        if levels.bound is None:
            return self._is_at_top(levels) and levels.proven > 0
        highest_possible = levels.bound - 1
        return highest_possible > 0 and levels.proven >= (1 - CLOSE_ENOUGH) * highest_possible

    def _is_settled(self, levels: Levels) -> bool:
        is_close = self._is_close(levels) and not self._doubts
        if not self._settings.arrival_rate:
            return is_close
        rate = self.rate_limit
        return is_close and rate is not None and rate.verdict == "pass"

    def warnings(self, budget_name: str, top_name: str) -> list[str]:
        """Returns why the answer may be below the true limit. The names are what the user calls the two settings."""
        if invalid := [trial.summary for trial in self.trials if trial.ended_invalid]:
            return [f"The search could go no higher. {invalid[0].warnings[0]}"]
        warnings = []
        levels = Levels(self.trials)
        if self._is_at_top(levels):
            warnings.append(
                "The highest concurrency that was tried met the SLA, so a replica may take more; "
                f"raise {top_name} to find its limit."
            )
        if self._wanted(_middle_step) and not self._is_settled(levels):
            if self.is_over:
                warnings.append(f"The time ran out before the search was over; raise {budget_name}.")
            else:
                warnings.append("The search stopped before it was over.")
        return warnings


def expected_e2e_s(trials: Sequence[Trial], level: int, alone_s: float) -> float:
    """Guesses a level's latency from the latest trial at the nearest level.

    Latency grows somewhere between not at all and in step with the level; this takes the middle.
    """
    known = []
    for trial in reversed(trials):
        e2e_ms = trial.summary.e2e_ms.mean
        if trial.level and e2e_ms:
            known.append((trial.level, e2e_ms / 1000))
    nearest, e2e_s = min(known, key=lambda point: abs(math.log(point[0] / level)), default=(1, alone_s))
    return e2e_s * math.sqrt(level / nearest)


def settled(rig: Rig, history: History, load: Load) -> Load:
    """Returns the load with the warm-up that it needs."""
    if load.requests or load.ramp_from is not None or load.concurrency == 1:
        return load
    level = load.concurrency or history.limit.max_observed_concurrency or 1
    e2e_s = expected_e2e_s(history.trials, level, rig.target.e2e_s)
    settle_s = rig.workload.settling_s(e2e_s, thinks=load.thinks)
    return dataclasses.replace(load, settle_s=settle_s, expected_e2e_s=e2e_s)


def run_load(rig: Rig, history: History, load: Load) -> None:
    for recorded in hold(rig, load, len(history.trials)):
        history.add(recorded)
        rig.progress.stage_ended(history.trials[-1].summary)


def search(rig: Rig, history: History, guess: Callable[[], int] = _middle_step) -> None:
    """Runs stages until the search is over. `guess` gives the first step of arrival rate to try."""
    while not rig.allowance.is_spent:
        load = history.next_load(guess)
        if load is None:
            return
        run_load(rig, history, settled(rig, history, load))
