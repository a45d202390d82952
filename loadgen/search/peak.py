"""A per-token API's test: open-loop, in a few steps up to the forecast's peak. It has no batch to search for."""

from collections.abc import Callable, Sequence
from functools import partial

from tokenplan.loadgen.load import Load
from tokenplan.loadgen.results.limit import Trial, shortfall
from tokenplan.loadgen.results.recorded import FAILED, Recorded
from tokenplan.loadgen.search.decisions import seen_enough
from tokenplan.loadgen.search.history import History, JudgedStage
from tokenplan.scenarios.records.stages import EvidenceKind
from tokenplan.scenarios.sla import Rule, Verdict
from tokenplan.scenarios.study.study import Search
from tokenplan.scenarios.traces.trace import Lengths

_SHARES = (0.25, 0.5, 1.0)  # of the peak, so that a low quota is found cheaply
_SAME = 0.999  # rates within this factor of each other are one rate


def _over_quota(recorded: Recorded) -> bool:
    """Returns whether most of the stage's failures were HTTP 429."""
    causes = recorded.judged["cause"][recorded.judged["outcome"] == FAILED].tolist()
    return sum(recorded.causes[cause].startswith("HTTP 429") for cause in causes) > len(causes) / 2


class PeakHistory(History):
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

    def _at_least(self, rate: float) -> list[Trial]:
        return [trial for trial in self.trials if (trial.summary.rate or 0) >= _SAME * rate]

    @property
    def _failed(self) -> JudgedStage | None:
        """The first stage that failed at or below the peak."""
        for judged in self._judged_stages:
            summary = judged.trial.summary
            if _SAME * (summary.rate or 0) <= self._peak and summary.verdict == "fail":
                return judged
        return None

    @property
    def _is_proven(self) -> bool:
        return any(trial.summary.verdict == "pass" for trial in self._at_least(self._peak))

    @property
    def conclusion(self) -> tuple[Verdict, str]:
        """The verdict on the peak, and its reason."""
        peak = f"the forecast's busiest minute of {self._peak:.3g} requests/s"
        if self._is_proven:
            return "pass", f"{peak} is proven open-loop"
        failed = self._failed
        if failed is None:
            return "unproven", f"the test did not prove {peak}"
        rate = f"{failed.trial.summary.rate:.3g} requests/s"
        if _over_quota(failed.recorded):
            return "unproven", f"at {rate} it answers 429, which is your quota and not its capacity; {peak} needs more"
        return "fail", f"at {rate} it misses {shortfall(failed.trial)}"

    def _wanted(self, guess: Callable[[], int]) -> Load | None:
        if self._failed or self._is_proven or any(trial.ended_invalid for trial in self.trials):
            return None
        for share in _SHARES:
            if not any(trial.complete for trial in self._at_least(share * self._peak)):
                enough = partial(seen_enough, self._rules)
                return Load(purpose="confirm" if share == 1 else "bracket", rate=share * self._peak, enough=enough)
        return None
