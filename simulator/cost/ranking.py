"""Ranking candidates: by the mean monthly cost of the same requests, since tokenizers differ."""

from collections.abc import Sequence
from typing import Protocol, TypeVar

from tokenplan.scenarios.records.stages import EvidenceKind
from tokenplan.scenarios.sla import Verdict


class Ranked(Protocol):
    @property
    def verdict(self) -> Verdict: ...

    @property
    def evidence(self) -> EvidenceKind | None: ...

    @property
    def mean_cost_per_month(self) -> float | None: ...


R = TypeVar("R", bound=Ranked)


def standing(candidate: Ranked) -> tuple[int, float]:
    if candidate.mean_cost_per_month is None or candidate.verdict == "fail":
        return 3 + (candidate.verdict == "fail"), 0
    # A proof on a real server outranks a proof on the emulator, which outranks no proof.
    return (2 if candidate.verdict != "pass" else candidate.evidence != "measured"), candidate.mean_cost_per_month


def rank(candidates: Sequence[R]) -> list[R]:
    """Best first. Ties keep the study's order."""
    return sorted(candidates, key=standing)
