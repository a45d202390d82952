"""What came of a drill. These stand in JSON documents, so every key is public."""

from typing import Literal, get_args

import msgspec

from tokenplan.scenarios.records.stages import EvidenceKind
from tokenplan.scenarios.sla import Verdict

Drill = Literal[
    "burst", "long-context", "mix", "overload", "replica-loss", "zone-loss", "cold-start", "upgrade", "soak"
]
DRILLS: tuple[Drill, ...] = get_args(Drill)

Happening = Literal[
    "begins", "ends", "killed", "detected", "drained", "starting", "serving", "upgrading", "rolling back"
]


class Event(msgspec.Struct, frozen=True):
    at_s: float
    what: Happening
    replicas: tuple[int, ...] = ()
    routes: tuple[int, ...] | None = None  # the replicas that get new requests from now on


class Stretch(msgspec.Struct, frozen=True, kw_only=True):
    """The requests that arrived in a part of a drill. Latencies are of those that succeeded."""

    from_s: float
    to_s: float
    requests: int
    lost: int
    miss_share: float | None  # under the rule that is missed the most
    ttft_p99_ms: float | None
    e2e_p99_ms: float | None
    output_tokens_per_s: float | None


class DrillAccount(msgspec.Struct, frozen=True, kw_only=True):
    """The course of a drill as it was measured, or as the simulator has it."""

    verdict: Verdict
    reason: str
    lost: int
    recovery_s: float | None  # None if it did not recover
    before: Stretch
    during: Stretch
    after: Stretch
    timeline: list[Stretch]


class Rehearsal(msgspec.Struct, frozen=True, kw_only=True):
    format: int = 1
    drill: Drill
    candidate: str
    description: str
    started: str
    evidence: EvidenceKind
    engine: str | None
    sla: list[str]
    replicas: int
    rate: float | None
    verdict: Verdict
    reason: str
    events: list[Event]
    detection_s: float | None = None
    replacement_s: float | None = None  # from the order to start a replica until its first token
    own_balancer: bool  # tokenplan spread the load and checked the replicas' health
    launched: bool
    measured: DrillAccount | None
    predicted: DrillAccount | None
    warnings: list[str] = []
