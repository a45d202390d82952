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
    ON_THE_EMULATOR = 1
    UNPROVEN = 2
    NO_COST = 3
    FAILS = 4


class RankKey(NamedTuple):
    """Sorts the best first. A stable sort leaves ties in the study's order."""

    proof: Proof
    cost: float = 0

    @property
    def can_lead(self) -> bool:
        return self.proof <= Proof.UNPROVEN


def rank_key(verdict: Verdict, evidence: EvidenceKind | None, cost: float | None) -> RankKey:
    if verdict == "fail":
        return RankKey(Proof.FAILS)
    if cost is None:
        return RankKey(Proof.NO_COST)
    if verdict == "unproven":
        return RankKey(Proof.UNPROVEN, cost)
    if evidence == "measured":
        return RankKey(Proof.ON_A_REAL_SERVER, cost)
    return RankKey(Proof.ON_THE_EMULATOR, cost)
