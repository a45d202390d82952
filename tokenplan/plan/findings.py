"""Findings: the facts that each step reports beside its value. `verdict.py` alone says what they add up to."""

from collections.abc import Iterable

import msgspec

from tokenplan.scenarios.sla import Verdict


class _Finding(msgspec.Struct, frozen=True, tag=True):
    pass


class Caveat(_Finding, frozen=True):
    """Something that a reader must know, and that changes no verdict."""

    text: str


# Of one replica. A candidate's findings hold exactly one of these five.


class Concluded(_Finding, frozen=True):
    """What a load test concluded."""

    verdict: Verdict
    reason: str


class HoldsInSimulation(_Finding, frozen=True):
    reason: str
    held_to_results: bool = False  # the simulation was kept within what a real server showed


class MissesInSimulation(_Finding, frozen=True):
    reason: str


class CannotBeJudged(_Finding, frozen=True):
    reason: str


class NeverMeasured(_Finding, frozen=True):
    pass


# Of the evidence.


class Unsupported(_Finding, frozen=True):
    """The evidence does not bear out what was found of one replica."""

    reason: str


class PoorFit(_Finding, frozen=True):
    """The profile that sizes the fleet is too poor to plan on. That changes the rank, and no verdict."""

    flaw: str


class NoSafeRate(_Finding, frozen=True):
    """No arrival rate that was tried is within the SLA."""


class MeasuringFailed(_Finding, frozen=True):
    message: str
    exit_status: int
    has_stages: bool


# Of the fleet.


class NoFleetMeetsSla(_Finding, frozen=True):
    """No number of simulated replicas is enough, though one replica alone was."""

    reason: str


class FleetCannotBeHad(_Finding, frozen=True):
    """It would break a limit that the study sets, such as the autoscaler's."""

    reason: str


class OverThePowerCap(_Finding, frozen=True):
    reason: str


# Of the reviews.


class AnswersWrongly(_Finding, frozen=True):
    reason: str


class AnswersUnproven(_Finding, frozen=True):
    reason: str


class FailsGates(_Finding, frozen=True):
    reason: str


class GatesUnknown(_Finding, frozen=True):
    reason: str


class OverflowFails(_Finding, frozen=True):
    api: str


class OverflowUnproven(_Finding, frozen=True):
    api: str


class StandInUnproven(_Finding, frozen=True):
    """The candidate that serves until owned nodes arrive is not proven to meet the SLA."""

    name: str


Finding = (
    Caveat
    | Concluded
    | HoldsInSimulation
    | MissesInSimulation
    | CannotBeJudged
    | NeverMeasured
    | Unsupported
    | PoorFit
    | NoSafeRate
    | MeasuringFailed
    | NoFleetMeetsSla
    | FleetCannotBeHad
    | OverThePowerCap
    | AnswersWrongly
    | AnswersUnproven
    | FailsGates
    | GatesUnknown
    | OverflowFails
    | OverflowUnproven
    | StandInUnproven
)


def caveats(texts: Iterable[str]) -> list[Finding]:
    return [Caveat(text) for text in texts]
