"""A candidate's whole search: which load comes next, and when it is over.

First comes a proof of the batch, then prefill and decode apart, any staircase, and a proof of the arrival rate. Only
then does the search climb. A model leads where one explains the stages (`aims.py`), and otherwise the search brackets
(`decisions.py`). What comes next is a function of the stages so far, so a search resumes from its folder.
"""

import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial

from tokenplan.loadgen.load import Load
from tokenplan.loadgen.results.limit import CLOSE_ENOUGH, Levels, Limit
from tokenplan.loadgen.results.rate_limit import STEPS, rate_trials
from tokenplan.loadgen.results.recorded import Recorded
from tokenplan.loadgen.search.aims import Aim, Lead, Predict
from tokenplan.loadgen.search.caution import highest_safe_step
from tokenplan.loadgen.search.decisions import NextStage, next_rate_step, next_step, proof_size, seen_enough
from tokenplan.loadgen.search.grid import cells
from tokenplan.loadgen.search.guide import Guide
from tokenplan.loadgen.search.history import History, look_needed, rate_search
from tokenplan.loadgen.search.staircase import next_round
from tokenplan.loadgen.search.trend import Trend
from tokenplan.scenarios.records.stages import GRID, EvidenceKind, Stage, StageSummary
from tokenplan.scenarios.sla import Rule
from tokenplan.scenarios.study.study import Search
from tokenplan.scenarios.traces.trace import Lengths

_SLOW_S = 1.0  # a request alone, above which stages take longer than a fit, and their drain is worth skipping
_SCOUTS = 8  # users in a slow server's first stage, who give its few requests sooner than one user would
_LEAST_STAGE_S = 1.0
_WORTH_A_REST = 0.25  # of the time of a proof, which a blip above its level would waste
_OVERRUN = 3  # times its predicted length, after which a proof is given up
# Shares of the time budget.
_BATCH_SHARE = 0.5
_GRID_SHARE = 0.1  # and as much again for the staircase
_QUICK_RATE = 0.13
_CLIMB = 0.7  # of the time left, within which a larger batch's proof should fit


def _is_batch_stage(stage: Stage) -> bool:
    return bool(stage.concurrency) and stage.purpose not in GRID


class Searcher(History):
    def __init__(
        self,
        stages: Sequence[Recorded],
        rules: Sequence[Rule],
        settings: Search,
        evidence: EvidenceKind,
        lengths: Lengths,
        guide: Guide | None = None,
        alone_s: float = 0,
    ) -> None:
        """`alone_s` is the time of one request in the probe."""
        super().__init__(stages, rules, settings, evidence, lengths)
        self.guide = guide or Guide()
        self._alone_s = alone_s

    @property
    def left_s(self) -> float:
        return self.settings.time_budget_s - self.spent_s()

    @property
    def _is_slow(self) -> bool:
        lightest = min((trial for trial in self.trials if trial.level), key=lambda trial: trial.level, default=None)
        e2e_ms = lightest.summary.e2e_ms.mean if lightest else None
        return (e2e_ms / 1000 if e2e_ms else self._alone_s) >= _SLOW_S

    # The models.

    def _batch_models(self, levels: Levels) -> Iterator[Predict]:
        if self._is_slow or not levels.trials:
            yield from filter(None, [self.guide.at_concurrency(self)])
        if trend := Trend.of(levels, self.rules, dict(zip(self.trials, self.stages, strict=True))):
            yield cache(trend.at_concurrency)

    @property
    def batch_lead(self) -> Lead | None:
        """The best model of the batch that explains the stages."""
        top = self.settings.max_concurrency
        trials = [trial for trial in self.trials if 0 < trial.level <= top]
        if any(trial.ended_invalid or trial.undefined for trial in trials):
            return None
        levels = Levels(trials)
        leads = (Lead(levels, predict, top, self.settings.precision) for predict in self._batch_models(levels))
        return next((lead for lead in leads if lead.agrees), None)

    @property
    def rate_lead(self) -> Lead | None:
        closed_rate = self.closed_rate
        if not (closed_rate and self.settings.arrival_rate) or any(one.ended_invalid for one in self._open_loop):
            return None
        at_rate = self.guide.at_rate(self)
        if at_rate is None:
            return None
        levels = Levels(rate_trials(self._open_loop, closed_rate))
        lead = Lead(levels, lambda step: at_rate(closed_rate * step / STEPS), STEPS - 1, self.settings.precision)
        return lead if lead.agrees else None

    def _led(self, aim: Aim, give_up_s: float, *, is_a_climb: bool) -> Load:
        """Returns the load of an aim, without its level."""
        if aim.purpose != "confirm":
            enough = partial(seen_enough, self.rules)
            return Load(purpose=aim.purpose, enough=enough, expected_to_miss=aim.expected.plainly_misses)
        expected_s = aim.expected.proof_s
        if not is_a_climb:
            give_up_s = min(give_up_s, _OVERRUN * expected_s)
        patient = is_a_climb or aim.expected.proof_requests > 2 * proof_size(self.rules)
        enough = partial(seen_enough, self.rules, patient=patient, give_up_s=give_up_s)
        return Load(purpose="confirm", enough=enough, expected_s=expected_s if math.isfinite(expected_s) else None)

    # The batch.

    def _batch_budget_s(self) -> float:
        settings = self.settings
        if settings.arrival_rate:
            return settings.time_budget_s * _BATCH_SHARE
        asides = [settings.prefill_decode, settings.staircase].count(True)
        return settings.time_budget_s * (1 - _GRID_SHARE * asides)

    def _batch_look(self, limit: Limit, step: NextStage | Aim | None) -> Load | None:
        """Returns a second look at the level that bounds the batch, if it should come before this step.

        The stages in between set it apart in time at no cost. But a long proof is not begun under a possible blip.
        """
        look = look_needed(self._searches[0])
        if look is None or look.first.undefined:
            return None
        if step is not None:
            rate = limit.operating.requests_per_s if limit.operating else None
            proof_s = proof_size(self.rules) / rate if rate else 0
            if step.purpose != "confirm" or not look.may_be_a_blip or look.rest_s > _WORTH_A_REST * proof_s:
                return None
        enough = partial(seen_enough, self.rules)
        return Load(purpose="narrow", concurrency=look.first.level, rest_s=look.rest_s, enough=enough)

    def _batch_step(self, limit: Limit) -> NextStage | Aim | None:
        settings = self.settings
        is_proven = limit.verdict == "pass"
        lead = None if is_proven and settings.tightest else self.batch_lead
        if lead:
            look = lead.look()
            if look and look.level not in lead.levels.by_level:
                return look
            if is_proven:
                return None
            if proof := lead.first_proof(self.left_s / 2):
                return proof
        if self._is_slow and not any(trial.level for trial in self.trials):
            return NextStage("bracket", min(_SCOUTS, settings.max_concurrency))
        return next_step(self.trials, settings.max_concurrency, self.spent_s(_is_batch_stage) / self._batch_budget_s())

    def _batch_load(self, limit: Limit) -> Load | None:
        """The batch may take the whole time budget to reach a proof. Once it has one, it leaves half for the rest."""
        levels = Levels(self.trials)
        is_making_up = bool(levels.blips) and not self._is_close(levels)
        left_s = math.inf
        if limit.verdict == "pass" and not is_making_up:
            left_s = self._batch_budget_s() - self.spent_s(_is_batch_stage)
        step = self._batch_step(limit) if left_s >= _LEAST_STAGE_S else None
        if load := self._batch_look(limit, step):
            return load
        if step is None:
            return None
        has_proof = limit.max_concurrency is not None
        # The first attempt at a proof leaves time for one at a lower level.
        give_up_s = self.left_s / 2 if not has_proof and step.level > 1 else math.inf
        if isinstance(step, Aim):
            load = self._led(step, give_up_s, is_a_climb=has_proof)
            return dataclasses.replace(load, concurrency=step.level, time_limit_s=left_s)
        enough = partial(seen_enough, self.rules, patient=has_proof and limit.verdict != "pass", give_up_s=give_up_s)
        return Load(purpose=step.purpose, concurrency=step.level, time_limit_s=left_s, enough=enough)

    def size_at_batch(self, lead: Lead) -> Callable[[int], float | None]:
        """Returns the fleet for each batch. That sizes the fleet only where no lower arrival rate does."""
        rate = self.rate_limit
        closed_rate = self.closed_rate or 0
        if rate and rate.rate and rate.rate < (STEPS - 1.5) / STEPS * closed_rate:
            size = self.guide.fleet_size(self, rate.rate)
            return lambda _: size
        return lambda level: self.guide.fleet_size(self, lead.predict(level).requests_per_s)

    def _batch_climb(self) -> Load | None:
        """It leaves half of the time to the arrival rate."""
        lead = None if self.settings.tightest else self.batch_lead
        if lead is None:
            return None
        left_s = self.left_s / 2 if self.settings.arrival_rate else self.left_s
        size_at = self.size_at_batch(lead)
        if lead.climb(math.inf, size_at) is None:
            return None
        # It is worth the way, even if no single hop shrinks the fleet.
        aim = lead.climb(_CLIMB * left_s, lambda _: None, lead.safe_hop)
        return dataclasses.replace(self._led(aim, left_s, is_a_climb=True), concurrency=aim.level) if aim else None

    # Prefill and decode apart.

    def _aside_left_s(self, *purposes: str) -> float:
        """Returns what is left of the time for the grid, or of that for the staircase."""
        return self.settings.time_budget_s * _GRID_SHARE - self.spent_s(lambda stage: stage.purpose in purposes)

    def _grid_load(self, batch: int) -> Load | None:
        left_s = self._aside_left_s("prefill", "decode")
        if not self.settings.prefill_decode or left_s <= _LEAST_STAGE_S:
            return None
        if engine_batch := max((trial.summary.engine_batch or 0 for trial in self.trials), default=0):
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
        if not self.settings.staircase or left_s <= _LEAST_STAGE_S:
            return None
        return next_round(self.stages, self._lengths, left_s)

    # The arrival rate.

    def size_at_step(self, step: int) -> float | None:
        """The proven step stands for the very rate that was proven, which a new batch may have put between two."""
        rate = (self.closed_rate or 0) * step / STEPS
        proven = self.rate_limit
        if proven and proven.rate and round(proven.rate / (self.closed_rate or 1) * STEPS) == step:
            rate = proven.rate
        return self.guide.fleet_size(self, rate)

    def _unled_rate_step(self, closed_rate: float) -> int | None:
        """With no model, a step is still left out if the proven one shows it to be too near a limit, or of no use."""
        trials = rate_trials(self._open_loop, closed_rate)
        step = next_rate_step(trials)
        levels = Levels(trials)
        if not (step and levels.proven) or self.settings.tightest:
            return step
        size = self.size_at_step(levels.proven)
        if size is not None and size == self.size_at_step(min(levels.bound or STEPS, STEPS) - 1):
            return None
        passed = [trial.stage for trial in levels.by_level.values() if trial.summary.verdict == "pass"]
        proofs = [one for one in self.stages if any(one.stage is stage for stage in passed)]
        return highest_safe_step(step, levels.proven, proofs, closed_rate, self.rules)

    def _rate_step(self, closed_rate: float) -> Aim | int | None:
        lead = self.rate_lead
        if lead and not lead.levels.proven:
            return lead.first_rate(_QUICK_RATE * self.settings.time_budget_s) or self._unled_rate_step(closed_rate)
        if lead and not self.settings.tightest:
            return lead.climb(self.left_s, self.size_at_step)
        return self._unled_rate_step(closed_rate)

    def _rate_load(self, operating: StageSummary) -> Load | None:
        closed_rate = operating.requests_per_s
        if not (self.settings.arrival_rate and closed_rate):
            return None
        step = self._rate_step(closed_rate)
        load = Load(purpose="confirm", enough=partial(seen_enough, self.rules))
        # A short look at a queue says little, so a rate gets a whole second stage, and only where that could matter.
        look = look_needed(rate_search(self.trials))
        if look and look.may_be_a_blip and not (step and look.rest_s):
            load = dataclasses.replace(load, rest_s=look.rest_s)
            step = look.first.level
        elif isinstance(step, Aim):
            give_up_s = math.inf if self._has_a_rate else self.left_s / 2
            load = self._led(step, give_up_s, is_a_climb=self._has_a_rate)
            step = step.level
        if not step:
            return None
        return dataclasses.replace(
            load, rate=closed_rate * step / STEPS, beside=(operating.concurrency or 1, closed_rate)
        )

    @property
    def _has_a_rate(self) -> bool:
        rate = self.rate_limit
        return rate is not None and rate.verdict == "pass"

    # The whole.

    def _loads(self) -> Iterator[Load | None]:
        """Yields what each part of the search still wants, the most pressing first."""
        limit = self.limit
        operating = limit.operating if limit.operating and limit.operating.requests_per_s else None
        if self._is_slow and not any(trial.level for trial in self.trials):
            yield self._grid_load(1)  # in seconds, these tell a fit the cost of a step from that of its batch
        is_overdue = limit.verdict != "pass" and self.spent_s(_is_batch_stage) >= self._batch_budget_s()
        if operating and is_overdue and not self._open_loop:
            yield self._rate_load(operating)  # which sizes the fleet, so it waits no longer for the batch's proof
        yield self._batch_load(limit)
        if operating is None:
            return
        if not self._has_a_rate:
            yield self._grid_load(operating.concurrency or 1)
            yield self._staircase_load()
            yield self._rate_load(operating)
        if limit.verdict == "pass":
            yield self._batch_climb()
        yield self._rate_load(operating)
        yield self._grid_load(operating.concurrency or 1)
        yield self._staircase_load()

    def _wanted(self) -> Load | None:
        """Returns the load that would come next, if the whole time budget were no object."""
        return next(filter(None, self._loads()), None)

    @property
    def is_out_of_time(self) -> bool:
        return self.left_s <= min(_LEAST_STAGE_S, self.settings.time_budget_s / 2)

    def next_load(self) -> Load | None:
        load = None if self.is_out_of_time else self._wanted()
        if load is None:
            return None
        rest_s = min(load.rest_s, self.left_s / 2)
        time_limit_s = min(load.time_limit_s, self.left_s - rest_s)
        skips_drain = self._is_slow and load.enough is not None and load.concurrency != 1
        return dataclasses.replace(load, rest_s=rest_s, time_limit_s=time_limit_s, skips_drain=skips_drain)

    @property
    def is_over(self) -> bool:
        return self.next_load() is None

    def _is_at_top(self, levels: Levels) -> bool:
        return levels.bound is None and levels.observed >= self.settings.max_concurrency

    def _is_close(self, levels: Levels) -> bool:
        """Returns whether the proven batch is so near a level that missed that more search would change little."""
        if levels.bound is None:
            return self._is_at_top(levels) and levels.proven > 0
        highest_possible = levels.bound - 1
        return highest_possible > 0 and levels.proven >= (1 - CLOSE_ENOUGH) * highest_possible

    def _is_settled(self, levels: Levels) -> bool:
        is_close = self._is_close(levels) and not self._doubts
        return is_close and (self._has_a_rate or not self.settings.arrival_rate)

    def warnings(self, budget_name: str, top_name: str, *, has_ended: bool = False) -> list[str]:
        """Returns why the answer may be below the true limit. The names are what the user calls the two settings.

        A search `has_ended` if it is known to have run until it wanted no more, or had no more time.
        """
        if invalid := [trial.summary for trial in self.trials if trial.ended_invalid]:
            return [f"The search could go no higher. {invalid[0].warnings[0]}"]
        warnings = []
        levels = Levels(self.trials)
        if self._is_at_top(levels):
            warnings.append(
                "The highest concurrency that was tried met the SLA, so a replica may take more; "
                f"raise {top_name} to find its limit."
            )
        if self._is_settled(levels) or (has_ended and not self.is_out_of_time) or not self._wanted():
            return warnings
        if self.is_out_of_time:
            return [*warnings, f"The time ran out before the search was over; raise {budget_name}."]
        return [*warnings, "The search stopped before it was over."]
