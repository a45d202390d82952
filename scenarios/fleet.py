"""How a fleet is laid out, and which loss it must survive."""

import re
from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field, PlainSerializer, PlainValidator

from tokenplan.scenarios.settings import Duration, Settings
from tokenplan.scenarios.units import DAY_S, HOUR_S

Unit = Literal["replica", "node", "zone", "region"]
Routing = Literal["least-outstanding", "round-robin"]
_UNITS: dict[str, Unit] = {"replica": "replica", "node": "node", "zone": "zone", "region": "region"}


@dataclass(frozen=True)
class Loss:
    count: int
    unit: Unit

    def __str__(self) -> str:
        return f"{self.count} {self.unit}{'s' if self.count > 1 else ''}" if self.count else "nothing"


def parse_loss(value: object) -> Loss:
    text = str(value).strip().lower()
    if text == "nothing":
        return Loss(0, "replica")
    match = re.fullmatch(r"(\d{1,4})\s*(replica|node|zone|region)s?", text)
    if not match or (match[2] == "region" and int(match[1]) != 1):
        raise ValueError(f'"{value}" is not a loss; write nothing, N replicas, N nodes, N zones or 1 region')
    return Loss(int(match[1]), _UNITS[match[2]])


class Fleet(Settings):
    zones: Annotated[int, Field(ge=1, le=100)] = 1
    survive: Annotated[Loss, PlainValidator(parse_loss), PlainSerializer(str)] = Loss(0, "replica")
    routing: Routing = "least-outstanding"
    window_s: Annotated[Duration, Field(ge=60, le=DAY_S)] = Field(HOUR_S, alias="window")

    def overridden_by(self, other: "Fleet | None") -> "Fleet":
        if other is None:
            return self
        return self.model_copy(update={name: getattr(other, name) for name in other.model_fields_set})
