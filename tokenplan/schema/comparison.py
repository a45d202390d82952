"""The JSON document of `compare`. Every key is public; docs/compare.md describes them."""

from typing import Literal

import msgspec

from tokenplan.loadgen.results.contrasts import Topic
from tokenplan.scenarios.sla import Verdict
from tokenplan.schema.documents import Versioned

Outcome = Literal["regression", "no regression", "unproven", "another model"]
Judgement = Literal[
    "regression",
    "improvement",
    "within tolerance",
    "may be worse",
    "may be better",
    "within noise",
    "too few samples",
    "not judged",
]


class Change(msgspec.Struct, frozen=True, kw_only=True):
    """One figure on both sides, with the interval of its change."""

    topic: Topic
    figure: str
    load: str | None
    unit: str
    a: float
    b: float
    change: float  # B over A, less one; of a share, B less A
    low: float | None  # None where nothing bounds it
    high: float | None
    tolerance: float
    judgement: Judgement


class Difference(msgspec.Struct, frozen=True):
    """An aspect of the setup, like the engine, that is not the same on both sides."""

    aspect: str
    a: str | None
    b: str | None


class CandidateChange(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    name_in_b: str | None  # None if it is missing there
    outcome: Outcome
    reason: str
    runs: tuple[int, int]  # of A and of B
    evidence: tuple[str | None, str | None]
    sla_verdicts: tuple[Verdict | None, Verdict | None] = (None, None)
    noise_between_runs: float | None = None  # the standard deviation of typical E2E, as a share; None is unknown
    differences: list[Difference] = []
    changes: list[Change] = []
    warnings: list[str] = []


class Winner(msgspec.Struct, frozen=True, kw_only=True):
    """The candidate that each side's plans recommend."""

    a: str | None
    b: str | None
    holds: bool | None  # None is unknown
    reason: str


class Comparison(Versioned, frozen=True, kw_only=True):
    a: list[str]  # the run folders
    b: list[str]
    outcome: Outcome
    exit_status: int
    tolerance: float
    unlike: list[str]  # what a reader must know first
    winner: Winner | None
    warnings: list[str]
    candidates: list[CandidateChange]
