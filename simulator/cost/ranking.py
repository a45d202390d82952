"""Ranking candidates: by how well each is proven, and then by the present cost of the same requests.

The cost per token would not do, since tokenizers differ.
"""

from enum import IntEnum
from typing import NamedTuple

from tokenplan.scenarios.records.stages import EvidenceKind
from tokenplan.scenarios.sla import Verdict


class Proof(IntEnum):
    """How far a candidate can be relied on, the best first."""

    ON_A_REAL_SERVER = 0
    UNPROVEN = 1  # or proven only on the emulator, which says nothing of real hardware
    POOR_FIT = 2  # it comes first only where no other candidate can be planned on
    NO_COST = 3
    FAILS = 4


class RankKey(NamedTuple):
    """Sorts the best first. A stable sort leaves ties in the study's order."""

    proof: Proof
    cost: float = 0

    @property
    def can_lead(self) -> bool:
        return self.proof <= Proof.POOR_FIT


def rank_key(verdict: Verdict, evidence: EvidenceKind | None, cost: float | None, *, poor_fit: bool) -> RankKey:
    if verdict == "fail":
        return RankKey(Proof.FAILS)
    if cost is None:
        return RankKey(Proof.NO_COST)
    # A real server's limit comes from its load test and not from the fit, whose error only widens its range.
    if verdict == "pass" and evidence == "measured":
        return RankKey(Proof.ON_A_REAL_SERVER, cost)
    return RankKey(Proof.POOR_FIT if poor_fit else Proof.UNPROVEN, cost)
