"""What a candidate costs. Money is in the study's one currency; recurring amounts are held per month."""

import re
from dataclasses import dataclass
from typing import Annotated, Literal, Self

from pydantic import Field, PlainSerializer, PlainValidator, model_validator

from tokenplan.scenarios import units
from tokenplan.scenarios.settings import Amount, Count, Duration, Kilowatts, Monthly, Positive, Settings, refuse


@dataclass(frozen=True)
class Rent:
    per_month: float
    basis: Literal["device", "node"] | None

    def __str__(self) -> str:
        return f"{self.per_month / units.MONTH_HOURS:.10g}/h" + (f" per {self.basis}" if self.basis else "")


def parse_rent(value: object) -> Rent:
    match = re.fullmatch(r"(.*?)\s*(?:per\s|/)\s*(device|gpu|node)", str(value).strip().lower())
    per_month = units.positive(units.per_month(match[1] if match else value))
    if match is None:
        return Rent(per_month, None)
    return Rent(per_month, "node" if match[2] == "node" else "device")


class Ownership(Settings):
    purchase: Annotated[Amount, Positive]
    life_s: Duration = Field(alias="life")
    resale: Amount = 0

    @model_validator(mode="after")
    def _plausible(self) -> Self:
        if self.resale > self.purchase:
            raise refuse("is more than the purchase price", "resale")
        if self.life_s < units.MONTH_S:
            raise refuse("must be at least a month; write it like 4y or 36 months", "life")
        return self


class Power(Settings):
    idle_kw: Kilowatts = Field(alias="idle")
    busy_kw: Kilowatts = Field(alias="busy")
    pue: Annotated[float, Field(ge=1, le=5)]
    per_kwh: Amount

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.busy_kw < self.idle_kw:
            raise refuse("is less than idle", "busy")
        return self


class OneOff(Settings):
    once: Amount
    over_s: Duration = Field(alias="over")

    @model_validator(mode="after")
    def _plausible(self) -> Self:
        if self.over_s < units.MONTH_S:
            raise refuse("must be at least a month; write it like 2y or 18 months", "over")
        return self


class TokenPrices(Settings):
    input: Amount
    output: Amount
    cached: Amount | None = None


class Price(Settings):
    rent: Annotated[Rent, PlainValidator(parse_rent), PlainSerializer(str)] | None = None
    own: Ownership | None = None
    per_million: TokenPrices | None = None
    devices_per_node: Count | None = None
    hosting: Monthly | None = None
    software: Monthly | None = None
    power: Power | None = None
    networking: Monthly | None = None
    operations: Monthly | None = None
    engineering: OneOff | None = None

    @model_validator(mode="after")
    def _one_basis(self) -> Self:
        if sum(basis is not None for basis in (self.rent, self.own, self.per_million)) != 1:
            raise ValueError("give exactly one of rent, own and per_million")
        for key in ("devices_per_node", "hosting", "software", "power"):
            if self.per_million and getattr(self, key) is not None:
                raise refuse("belongs to a node, and a per-token API has none", key)
        return self

    def check_rent_basis(self, devices_per_replica: int) -> None:
        if self.rent and self.rent.basis is None and max(devices_per_replica, self.devices_per_node or 1) > 1:
            raise ValueError(f'more than one device is involved: write "{self.rent} per device" or "... per node"')
