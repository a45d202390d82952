"""A per-token API's test: open-loop, in a few steps up to the forecast's peak. It has no batch to search for."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from tokenplan.loadgen.load import Load
from tokenplan.loadgen.results.blips import second_look
from tokenplan.loadgen.results.limit import Levels, shortfall
from tokenplan.loadgen.results.recorded import FAILED, Recorded
from tokenplan.loadgen.results.trial import Trial
from tokenplan.loadgen.search.decisions import seen_enough
from tokenplan.loadgen.search.searcher import Searcher
from tokenplan.scenarios.records.stages import EvidenceKind
from tokenplan.scenarios.sla import Rule, Verdict
from tokenplan.scenarios.study.study import Search
from tokenplan.scenarios.traces.trace import Lengths

_SHARES = (0.25, 0.5, 1.0)  # of the peak, so that a low quota is found cheaply
_SAME = 0.999  # rates within this factor of each other are one rate
_QUOTA_PERIOD_S = 60.0


def _rate(trial: Trial) -> float:
    return trial.summary.rate or 0


def _over_quota(recorded: Recorded) -> bool:
    """Returns whether most of the stage's failures were HTTP 429."""
    causes = recorded.judged["cause"][recorded.judged["outcome"] == FAILED].tolist()
    return sum(recorded.causes[cause].startswith("HTTP 429") for cause in causes) > len(causes) / 2


def _seen_a_quotas_period(rules: Sequence[Rule], recorded: Recorded) -> bool:
    """A quota refills while the test waits, so only a whole period without them shows that 429s were a blip."""
    return seen_enough(rules, recorded) and (recorded.window_s >= _QUOTA_PERIOD_S or _over_quota(recorded))


class PeakHistory(Searcher):
    def __init__(
        self,
        stages: Sequence[Recorded],
        rules: Sequence[Rule],
        settings: Search,
        evidence: EvidenceKind,
        lengths: Lengths,
        peak: float,
    ) -> None:
        super().__init__(stages, rules, settings, evidence, lengths)
        self._peak = peak

    @property
    def _searches(self) -> list[list[Trial]]:
        """Levels are multiples of the lowest share. Closed-loop stages, from under a fleet's price, do not count."""
        lowest = _SHARES[0] * self._peak
        return [[replace(trial, level=max(round(_rate(trial) / lowest), 1)) for trial in self._open_loop]]

    @property
    def _counted(self) -> list[Trial]:
        return Levels(self._searches[0]).trials

    def _records_of(self, trial: Trial) -> Recorded:
        return next(recorded for recorded in self.stages if recorded.stage is trial.stage)

    def _at_least(self, rate: float) -> list[Trial]:
        return [trial for trial in self._counted if _rate(trial) >= _SAME * rate]

    @property
    def _failed(self) -> Trial | None:
        """The first stage that failed at or below the peak."""
        for trial in self._counted:
            if _SAME * _rate(trial) <= self._peak and trial.summary.verdict == "fail":
                return trial
        return None

    @property
    def _is_proven(self) -> bool:
        return any(trial.summary.verdict == "pass" for trial in self._at_least(self._peak))

    @property
    def conclusion(self) -> tuple[Verdict, str]:
        """The verdict on the peak, and its reason."""
        peak = f"the forecast's busiest minute of {self._peak:.3g} requests/s"
        if self._is_proven:
            return "pass", f"{peak} is proven under random arrivals"
        failed = self._failed
        if failed is None:
            return "unproven", f"the test did not prove {peak}"
        rate = f"{_rate(failed):.3g} requests/s"
        if _over_quota(self._records_of(failed)):
            return "unproven", f"at {rate} it answers 429, which is your quota and not its capacity; {peak} needs more"
        return "fail", f"at {rate} it misses {shortfall(failed)}"

    def _next_share(self) -> Load | None:
        for share in _SHARES:
            if not any(trial.complete for trial in self._at_least(share * self._peak)):
                enough = partial(seen_enough, self.rules)
                return Load(purpose="confirm" if share == 1 else "bracket", rate=share * self._peak, enough=enough)
        return None

    def _second_look(self) -> Load | None:
        [trials] = self._searches
        failed = self._failed
        look = second_look(trials, failed.level if failed else Levels(trials).lowest_given_up)
        if look is None or not (failed or look.may_be_a_blip):
            return None
        first = look.first
        enough = _seen_a_quotas_period if _over_quota(self._records_of(first)) else seen_enough
        return Load(
            purpose=first.stage.purpose, rate=_rate(first), rest_s=look.rest_s, enough=partial(enough, self.rules)
        )

    def _wanted(self) -> Load | None:
        if self._is_proven or any(trial.ended_invalid for trial in self._counted):
            return None
        if self._failed:
            return self._second_look()
        return self._next_share() or self._second_look()
