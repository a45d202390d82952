"""A candidate's whole search: the batch limit, then prefill and decode apart, any staircase, and the arrival rate.

What comes next is a pure function of the stages so far, so a search resumes from its folder. The batch may take
the whole time budget to reach a proof; once it has one, it leaves half for the rest.
"""

import dataclasses
import math
from collections.abc import Callable, Sequence
from functools import partial

from tokenplan.loadgen.load import Load, Rig
from tokenplan.loadgen.results.limit import CLOSE_ENOUGH, Levels, Limit, Trial, conclude, trial_of
from tokenplan.loadgen.results.rate_limit import STEPS, RateLimit, conclude_rate, is_rate_trial, rate_trials
from tokenplan.loadgen.results.recorded import Recorded
from tokenplan.loadgen.results.summary import summarize
from tokenplan.loadgen.search.decisions import next_rate_step, next_step, seen_enough
from tokenplan.loadgen.search.grid import DecodePoint, PrefillPoint, cells, decode_point, prefill_point
from tokenplan.loadgen.search.staircase import next_round
from tokenplan.loadgen.stage import hold
from tokenplan.scenarios.records.stages import GRID, EvidenceKind, StageSummary
from tokenplan.scenarios.sla import Rule
from tokenplan.scenarios.study.study import Search
from tokenplan.scenarios.traces.trace import Lengths

_BATCH_SHARE = 0.5
_GRID_SHARE = 0.1  # and as much again for the staircase
_LEAST_STAGE_S = 1.0
_MIDDLE_STEP = 14  # of arrival rate, where there is no better guess


def _middle_step() -> int:
    return _MIDDLE_STEP


class History:
    def __init__(
        self,
        stages: Sequence[Recorded],
        rules: Sequence[Rule],
        settings: Search,
        evidence: EvidenceKind,
        lengths: Lengths,
    ) -> None:
        self._rules, self._settings, self._evidence, self._lengths = rules, settings, evidence, lengths
        self.stages: list[Recorded] = []
        self.trials: list[Trial] = []
        for recorded in stages:
            self.add(recorded)

    def add(self, recorded: Recorded) -> None:
        self.stages.append(recorded)
        self.trials.append(trial_of(recorded.stage, summarize(recorded, self._rules, self._evidence)))

    @property
    def _pairs(self) -> list[tuple[Recorded, Trial]]:
        return list(zip(self.stages, self.trials, strict=True))

    @property
    def summaries(self) -> list[StageSummary]:
        return [trial.summary for trial in self.trials if trial.summary.purpose not in GRID]

    @property
    def limit(self) -> Limit:
        return conclude(self.trials)

    @property
    def operating(self) -> Recorded | None:
        summary = self.limit.operating
        return next((stage for stage, trial in self._pairs if trial.summary is summary), None)

    @property
    def _open_loop(self) -> list[Trial]:
        return [trial for recorded, trial in self._pairs if is_rate_trial(recorded.stage)]

    @property
    def closed_rate(self) -> float | None:
        operating = self.limit.operating
        return operating.requests_per_s if operating else None

    @property
    def rate_limit(self) -> RateLimit | None:
        return (
            conclude_rate(self._open_loop, rate) if self._settings.arrival_rate and (rate := self.closed_rate) else None
        )

    def _grid(self, purpose: str) -> list[tuple[Recorded, StageSummary]]:
        whole = [
            (r, t.summary)
            for r, t in self._pairs
            if r.stage.purpose == purpose and t.summary.valid and t.summary.requests.ok
        ]
        return sorted(whole, key=lambda pair: ((pair[0].stage.lengths or (0, 0))[0], pair[0].stage.concurrency or 0))

    @property
    def prefill(self) -> list[PrefillPoint]:
        return [prefill_point(summary) for _, summary in self._grid("prefill")]

    @property
    def decode(self) -> list[DecodePoint]:
        return [decode_point(*pair) for pair in self._grid("decode")]

    def _spent_s(self, counts: Callable[[Recorded], object] = bool) -> float:
        """Under today's rules, since a new SLA is a new search."""
        sla = tuple(map(str, self._rules))
        return sum(
            recorded.stage.duration_s for recorded in self.stages if recorded.stage.sla == sla and counts(recorded)
        )

    def _batch_load(self, limit: Limit) -> Load | None:
        settings = self._settings
        asides = settings.prefill_decode + settings.staircase
        share = _BATCH_SHARE if settings.arrival_rate else 1 - _GRID_SHARE * asides
        budget_s = settings.time_budget_s * share
        spent_s = self._spent_s(lambda recorded: recorded.stage.concurrency and recorded.stage.purpose not in GRID)
        left_s = budget_s - spent_s if limit.verdict == "pass" else math.inf
        step = next_step(self.trials, settings.max_concurrency, spent_s / budget_s)
        if step is None or left_s < _LEAST_STAGE_S:
            return None
        has_proof = limit.max_concurrency is not None
        # The first attempt at a proof leaves time for one at a lower level.
        give_up_s = math.inf if has_proof or step[1] == 1 else (settings.time_budget_s - self._spent_s()) / 2
        enough = partial(seen_enough, self._rules, patient=has_proof and limit.verdict != "pass", give_up_s=give_up_s)
        return Load(purpose=step[0], concurrency=step[1], time_limit_s=left_s, enough=enough)

    def _aside_s(self, *purposes: str) -> float:
        return self._settings.time_budget_s * _GRID_SHARE - self._spent_s(lambda r: r.stage.purpose in purposes)

    def _grid_load(self, operating: StageSummary) -> Load | None:
        left_s = self._aside_s("prefill", "decode")
        batch = min(
            operating.concurrency or 1, max(trial.summary.engine_batch or 0 for trial in self.trials) or math.inf
        )
        # A stage that was killed is run again.
        tried = [r.stage for r in self.stages if not (r.stage.invalid and r.stage.cut_short)]
        wanted = (cell for cell in cells(self._lengths, int(batch)) if not any(map(cell.matches, tried)))
        cell = next(wanted, None) if self._settings.prefill_decode and left_s > _LEAST_STAGE_S else None
        return cell.load(left_s) if cell else None

    def _wanted(self, guess: Callable[[], int]) -> Load | None:
        limit = self.limit
        if load := self._batch_load(limit):
            return load
        if limit.operating is None or not (closed_rate := self.closed_rate):
            return None
        if load := self._grid_load(limit.operating):
            return load
        left_s = self._aside_s("staircase") * self._settings.staircase
        if left_s > _LEAST_STAGE_S and (load := next_round(self.stages, self._lengths, left_s)):
            return load
        step = self._settings.arrival_rate and next_rate_step(rate_trials(self._open_loop, closed_rate), guess)
        enough = partial(seen_enough, self._rules)
        beside = (limit.operating.concurrency or 1, closed_rate)
        return Load(purpose="confirm", rate=closed_rate * step / STEPS, beside=beside, enough=enough) if step else None

    def next_load(self, guess: Callable[[], int] = _middle_step) -> Load | None:
        budget_s = self._settings.time_budget_s
        left_s = budget_s - self._spent_s()
        load = self._wanted(guess) if left_s > min(_LEAST_STAGE_S, budget_s / 2) else None
        return load and dataclasses.replace(load, time_limit_s=min(load.time_limit_s, left_s))

    @property
    def is_over(self) -> bool:
        return self.next_load() is None

    def warnings(self, budget_name: str, top_name: str) -> list[str]:
        """Why the answer may be below the true limit. The names are what the user calls the two settings."""
        levels, rate = Levels(self.trials), self.rate_limit
        if invalid := [trial.summary for trial in self.trials if trial.complete and not trial.summary.valid]:
            return [f"The search could go no higher. {invalid[0].warnings[0]}"]
        warnings = []
        if at_top := levels.bound is None and levels.observed >= self._settings.max_concurrency:
            warnings.append(f"The top level passed, so a replica may take more; raise {top_name} to find its limit.")
        close = (
            levels.proven >= (1 - CLOSE_ENOUGH) * (levels.bound - 1) > 0 if levels.bound else at_top and levels.proven
        )
        settled = close and (not self._settings.arrival_rate or (rate and rate.verdict == "pass"))
        if self._wanted(_middle_step) and not settled:
            out_of_time = f"The time ran out before the search was over; raise {budget_name}."
            warnings.append(out_of_time if self.is_over else "The search stopped before it was over.")
        return warnings


def expected_e2e_s(trials: Sequence[Trial], level: int, alone_s: float) -> float:
    """Latency grows somewhere between not at all and in step with the level; this guesses the middle."""
    known = [(trial.level, ms / 1000) for trial in trials if trial.level and (ms := trial.summary.e2e_ms.mean)]
    nearest, e2e_s = min(reversed(known or [(1, alone_s)]), key=lambda point: abs(math.log(point[0] / level)))
    return e2e_s * math.sqrt(level / nearest)


def settled(rig: Rig, history: History, load: Load) -> Load:
    """The load with the warm-up that it needs."""
    if load.requests or load.ramp_from is not None or load.concurrency == 1:
        return load
    level = load.concurrency or history.limit.max_observed_concurrency or 1
    e2e_s = expected_e2e_s(history.trials, level, rig.target.e2e_s)
    return dataclasses.replace(load, settle_s=rig.workload.settling_s(e2e_s, thinks=load.thinks))


def run_load(rig: Rig, history: History, load: Load) -> None:
    for recorded in hold(rig, load, len(history.trials)):
        history.add(recorded)
        rig.progress.stage_ended(history.trials[-1].summary)


def search(rig: Rig, history: History, guess: Callable[[], int] = _middle_step) -> None:
    """`guess` gives the first step of arrival rate to try."""
    while not rig.allowance.is_spent and (load := history.next_load(guess)):
        run_load(rig, history, settled(rig, history, load))
