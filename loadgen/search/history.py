"""The stages of one candidate so far, each judged by the present rules, and what they add up to."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from tokenplan.loadgen.load import Load, Rig
from tokenplan.loadgen.results.blips import SecondLook, blips_among, second_look
from tokenplan.loadgen.results.limit import Levels, Limit, conclude
from tokenplan.loadgen.results.prospect import time_to_prove_s
from tokenplan.loadgen.results.rate_limit import STEPS, RateLimit, conclude_rate, is_rate_trial, rate_trials
from tokenplan.loadgen.results.recorded import Recorded
from tokenplan.loadgen.results.trial import Trial, trial_of
from tokenplan.loadgen.search.grid import DecodePoint, PrefillPoint, decode_point, prefill_point
from tokenplan.loadgen.search.notices import blip_notice, doubt_notice
from tokenplan.loadgen.stage import hold
from tokenplan.scenarios.records.stages import GRID, WATCHED, EvidenceKind, SearchEnd, Stage, StageSummary
from tokenplan.scenarios.sla import Rule, parse_rule
from tokenplan.scenarios.study.study import Search
from tokenplan.scenarios.traces.trace import Lengths

_SET_ASIDE = "This stage was a blip, and is set aside: the SLA held when the load was tried again."


def rate_search(trials: Sequence[Trial]) -> list[Trial]:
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
    blips = blips_among(trials) + blips_among(rate_search(trials))
    return [recorded for recorded in stages if not any(blip.stage is recorded.stage for blip in blips)]


def look_needed(trials: Sequence[Trial]) -> SecondLook | None:
    return second_look(trials, Levels(trials).lowest_given_up)


class JudgedStage(NamedTuple):
    recorded: Recorded
    trial: Trial


class History:
    def __init__(
        self,
        stages: Sequence[Recorded],
        rules: Sequence[Rule],
        settings: Search,
        evidence: EvidenceKind,
        lengths: Lengths,
    ) -> None:
        self.rules = rules
        self.settings = settings
        self._evidence = evidence
        self._lengths = lengths
        self.sla = tuple(map(str, rules))
        self.stages: list[Recorded] = []
        self.trials: list[Trial] = []
        for recorded in stages:
            self.add(recorded)

    def add(self, recorded: Recorded) -> None:
        self.stages.append(recorded)
        self.trials.append(trial_of(recorded, self.rules, self._evidence))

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
        batches = [trial for trial in self.trials if trial.level <= self.settings.max_concurrency]
        return [batches, rate_search(self.trials)] if self.settings.arrival_rate else [batches]

    @property
    def _blips(self) -> list[Trial]:
        return [blip for trials in self._searches for blip in blips_among(trials)]

    @property
    def _doubts(self) -> list[Trial]:
        """The stages of a search under these rules that bound an answer, could be blips, and had no second look."""
        looks = [look for look in map(look_needed, self._searches) if look and look.may_be_a_blip]
        return [look.first for look in looks if look.first.stage.sla == self.sla]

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
        if not self.settings.arrival_rate:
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

    def spent_s(self, counts: Callable[[Stage], bool] = lambda _: True) -> float:
        """Returns the time spent under the present rules, since a new SLA is a new search."""
        stages = (recorded.stage for recorded in self.stages)
        return sum(stage.rested_s + stage.duration_s for stage in stages if stage.sla == self.sla and counts(stage))

    def is_as_it_ended(self, end: SearchEnd | None) -> bool:
        """Returns whether this stored word on a search is about these stages and rules."""
        return end is not None and (end.sla, end.stages) == (self.sla, len(self.stages))

    @property
    def time_to_prove_s(self) -> float | None:
        """How long the proofs that are missing would take, going by the stages that the answer rests on."""
        limit = self.limit
        rate = self.rate_limit
        unproven = [limit.operating] if limit.verdict == "unproven" else []
        if rate and rate.verdict == "unproven":
            unproven.append(rate.stage)
        times_s = [time_to_prove_s(summary) if summary else None for summary in unproven]
        return sum(filter(None, times_s)) if times_s and all(times_s) else None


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
