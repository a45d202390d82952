"""What can go wrong in a fleet: losses to survive, incidents to rehearse, and failures at random."""

import re
from dataclasses import dataclass
from typing import Annotated, Literal, cast, get_args

from pydantic import Field, PlainSerializer, PlainValidator, model_validator

from tokenplan.scenarios.files.settings import Duration, Interval, Settings, refuse
from tokenplan.scenarios.units import DAY_S, HOUR_S

Unit = Literal["replica", "node", "zone", "region"]
UNITS: tuple[Unit, ...] = get_args(Unit)


@dataclass(frozen=True)
class Loss:
    count: int
    unit: Unit

    def __str__(self) -> str:
        if not self.count:
            return "nothing"
        return f"{self.count} {self.unit}s" if self.count > 1 else f"{self.count} {self.unit}"


NOTHING = Loss(0, "replica")


def parse_loss(value: object) -> Loss:
    text = str(value).strip().lower()
    if text == "nothing":
        return NOTHING
    match = re.fullmatch(r"(\d{1,4})\s*(replica|node|zone|region)s?", text)
    if not match or (match[2] == "region" and int(match[1]) != 1):
        raise ValueError(f'"{value}" is not a loss; write nothing, N replicas, N nodes, N zones or 1 region')
    count = int(match[1])
    return Loss(count, cast(Unit, match[2])) if count else NOTHING


WrittenLoss = Annotated[Loss, PlainValidator(parse_loss), PlainSerializer(str)]
Repair = Annotated[Duration, Field(le=366 * DAY_S)]


class Incident(Settings):
    lose: WrittenLoss
    at_s: Annotated[Duration, Field(le=366 * DAY_S)] | None = Field(None, alias="at")  # None is at the peak
    repair_s: Repair = Field(HOUR_S / 2, alias="repair")


class Hazard(Settings):
    """Each unit of one kind fails by itself, after running for `every` on average."""

    every_s: Annotated[Interval, Field(ge=60)] = Field(alias="every")
    repair_s: Repair = Field(alias="repair")


class Failures(Settings):
    detection_s: Annotated[Duration, Field(le=HOUR_S)] = Field(30, alias="detection")
    retries: Annotated[int, Field(ge=0, le=10)] = 0
    replica: Hazard | None = None
    node: Hazard | None = None
    zone: Hazard | None = None
    region: Hazard | None = None
    incidents: Annotated[tuple[Incident, ...], Field(max_length=20)] = ()

    @property
    def hazards(self) -> dict[Unit, Hazard]:
        return {unit: getattr(self, unit) for unit in UNITS if getattr(self, unit)}

    def with_interruptions(self, every_s: float) -> "Failures":
        """Returns these failures with each node also interrupted so often, and then replaced at once."""
        failure_rate = 1 / self.node.every_s if self.node else 0
        repair_s = self.node.repair_s if self.node else 0
        rate = failure_rate + 1 / every_s
        node = Hazard.model_construct(every_s=1 / rate, repair_s=repair_s * failure_rate / rate)
        return self.model_copy(update={"node": node})


class Maintenance(Settings):
    """Nodes that are drained on purpose. The loss in `survive` may strike meanwhile."""

    nodes: Annotated[int, Field(ge=1, le=1000)] = 1
    length_s: Annotated[Duration, Field(ge=60)] = Field(alias="length")
    every_s: Interval = Field(alias="every")

    @model_validator(mode="after")
    def _fits(self) -> "Maintenance":
        if self.length_s >= self.every_s:
            raise refuse('must be shorter than "every"', "length")
        return self
