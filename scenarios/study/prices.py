"""What a candidate costs, as a study states it. Recurring amounts are held per month."""

import re
from dataclasses import dataclass
from datetime import date, timedelta
from typing import Annotated, Literal, Self, get_args

from pydantic import AfterValidator, BeforeValidator, Field, PlainSerializer, PlainValidator, model_validator

from tokenplan.scenarios import units
from tokenplan.scenarios.files.settings import (
    Count,
    Duration,
    Monthly,
    Name,
    NodeKilowatts,
    OneOrMore,
    Positive,
    Settings,
    refuse,
)

Line = Literal["hardware", "hosting", "software", "energy", "networking", "operations", "engineering"]
LINES: tuple[Line, ...] = get_args(Line)
AfterHorizon = Literal["continues", "ends"]  # what becomes of the demand
_PER_NODE = ("devices_per_node", "hosting", "software", "power", "storage", "billing_increment_s")
_OF_A_CACHE = ("cache_lifetime_s", "cache_minimum")
_OF_A_BILL = ("billing_increment_s", "minimum", "regional_premium")


@dataclass(frozen=True)
class Rent:
    per_month: float
    basis: Literal["device", "node"] | None

    def __str__(self) -> str:
        return f"{self.per_month / units.MONTH_HOURS:.10g}/h" + (f" per {self.basis}" if self.basis else "")


def parse_rent(value: object) -> Rent:
    match = re.fullmatch(r"(.*?)\s*(?:per\s|/)\s*(device|gpu|chip|node)", str(value).strip().lower())
    per_month = units.positive(units.per_month(match[1] if match else value))
    if match is None:
        return Rent(per_month, None)
    return Rent(per_month, "node" if match[2] == "node" else "device")


def parse_date(value: object) -> date:
    try:
        day = date.fromisoformat(str(value))
    except ValueError:
        raise ValueError(f'"{value}" is not a date; write it like 2026-10-24') from None
    if day > date.today() + timedelta(days=1):
        raise ValueError(f"{day} is in the future")
    return day


Money = Annotated[float, Field(ge=0, le=units.MOST_MONEY), AfterValidator(units.not_tiny)]
Sum = Annotated[Money, BeforeValidator(units.whole_sum)]  # unlike a price for each unit, which has decimals
Months = Annotated[float, BeforeValidator(units.long_span), PlainSerializer(units.write_duration, return_type=str)]
Rented = Annotated[Rent, PlainValidator(parse_rent), PlainSerializer(str)]
Share = Annotated[float, BeforeValidator(units.portion)]
Yearly = Annotated[float, BeforeValidator(units.yearly_rate), PlainSerializer(lambda rate: f"{100 * rate:.10g}%/y")]
Gigabytes = Annotated[float, BeforeValidator(units.gigabytes), PlainSerializer(lambda gb: f"{gb:.10g}GB")]
Day = Annotated[date, PlainValidator(parse_date), PlainSerializer(str)]


def _at_least_a_month(span_s: float, key: str) -> None:
    if not units.MONTH_S <= span_s <= 1200 * units.MONTH_S:
        raise refuse("must be from a month to 100 years; write it like 4y or 18 months", key)


class Ownership(Settings):
    purchase: Annotated[Sum, Positive]
    life_s: Months = Field(alias="life")
    resale: Sum = 0
    cost_of_capital: Yearly | None = None
    spare_parts: Share | None = None  # of the purchase
    lead_time_s: Annotated[Months, Field(le=36 * units.MONTH_S)] = Field(0, alias="lead_time")
    until_delivery: Name | None = None  # the candidate that serves during the first lead time

    @model_validator(mode="after")
    def _plausible(self) -> Self:
        if self.resale > self.purchase:
            raise refuse("is more than the purchase price", "resale")
        if self.until_delivery and not self.lead_time_s:
            raise refuse("needs a lead_time, like 3 months", "until_delivery")
        _at_least_a_month(self.life_s, "life")
        return self


class Committed(Settings):
    rent: Rented
    term_s: Months = Field(alias="term")
    upfront: Share = 0
    nodes: Count | None = None  # by default the number that costs least

    @model_validator(mode="after")
    def _plausible(self) -> Self:
        _at_least_a_month(self.term_s, "term")
        return self


class Spot(Settings):
    rent: Rented
    share: Annotated[Share, Positive]  # of the nodes that are not committed
    interrupted_every_s: Annotated[Duration, Field(ge=600)] = Field(alias="interrupted_every")


class Power(Settings):
    """What one node draws. Without `busy`, it is measured."""

    idle_kw: NodeKilowatts | None = Field(None, alias="idle")
    busy_kw: Annotated[NodeKilowatts, Positive] | None = Field(None, alias="busy")
    pue: Annotated[float, Field(ge=1, le=5)]
    per_kwh: Money

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.busy_kw and self.idle_kw is None:
            raise refuse("this key is required", "idle")
        if self.busy_kw and self.busy_kw < (self.idle_kw or 0):
            raise refuse("is less than idle", "busy")
        return self


class Storage(Settings):
    size_gb: Gigabytes = Field(alias="size")
    per_gb: Monthly


class Egress(Settings):
    per_gb: Money
    bytes_per_token: Annotated[float, Field(gt=0, le=10**6)]  # of output, with its framing


class OneOff(Settings):
    once: Sum
    over_s: Months = Field(alias="over")

    @model_validator(mode="after")
    def _plausible(self) -> Self:
        _at_least_a_month(self.over_s, "over")
        return self


class Risk(Settings):
    """Something that may happen within the horizon. With no price it is only listed."""

    probability: Share | None = None
    amount: Sum | None = None

    @property
    def is_priced(self) -> bool:
        return self.probability is not None and self.amount is not None


class TokenPrices(Settings):
    input: Money
    output: Annotated[Money, Positive]
    cached: Money | None = None
    cache_write: Money | None = None  # in place of the input price, for tokens that are written to the cache

    @model_validator(mode="after")
    def _writes_are_read(self) -> Self:
        if self.cache_write is not None and self.cached is None:
            raise refuse('goes with "cached", the price of reading what was written', "cache_write")
        return self


class Price(Settings):
    rent: Rented | None = None
    committed: Committed | None = None
    spot: Spot | None = None
    managed: Rented | None = None
    own: Ownership | None = None
    per_million: TokenPrices | None = None
    cache_lifetime_s: Annotated[Duration, Field(le=31 * units.DAY_S)] = Field(300, alias="cache_lifetime")
    cache_minimum: Annotated[int, Field(ge=0, le=10**7)] = 0  # the tokens of the shortest prefix that is cached
    devices_per_node: Count | None = None
    billing_increment_s: Annotated[Duration, Field(le=31 * units.DAY_S)] | None = Field(None, alias="billing_increment")
    minimum: Monthly | None = None
    regional_premium: Annotated[float, BeforeValidator(units.percentage), Field(le=10)] | None = None
    hosting: Monthly | None = None
    storage: Storage | None = None
    software: Monthly | None = None
    power: Power | None = None
    networking: Monthly | None = None
    egress: Egress | None = None
    operations: Monthly | None = None
    engineering: OneOff | None = None
    one_off: Annotated[dict[Name, OneOff], Field(max_length=50)] = Field(default_factory=dict)
    risks: Annotated[dict[Name, Risk | None], Field(max_length=50)] = Field(default_factory=dict)
    exit: Sum | None = None
    includes: Annotated[tuple[Line, ...], OneOrMore] = ()
    currency: Name | None = None
    as_of: Day | None = None
    source: Name | None = None

    @model_validator(mode="after")
    def _one_basis(self) -> Self:
        bases = [basis for basis in (self.rent or self.committed, self.managed, self.own, self.per_million) if basis]
        if len(bases) != 1:
            raise ValueError("give exactly one of rent, managed, own and per_million; committed may stand for rent")
        if self.rent is None and (self.spot or (self.committed and self.committed.nodes)):
            raise refuse("needs rent too, for the other nodes", "spot" if self.spot else "committed")
        if self.per_million:
            self._refuse_any(_PER_NODE, "belongs to a node, and a per-token API has none")
        for field in _OF_A_CACHE:
            if field in self.model_fields_set and not self.has_cached_price:
                raise refuse("applies to a per_million price with a price for cached tokens", field.removesuffix("_s"))
        if self.own:
            self._refuse_any(_OF_A_BILL, "belongs to a provider's bill, and owned nodes have none")
        return self

    def _refuse_any(self, fields: tuple[str, ...], problem: str) -> None:
        for field in fields:
            if getattr(self, field) is not None:
                raise refuse(problem, field.removesuffix("_s"))

    @property
    def has_cached_price(self) -> bool:
        return self.per_million is not None and self.per_million.cached is not None

    @property
    def rents(self) -> dict[str, Rent]:
        """Every stated rent, by its key."""
        rents = {
            "rent": self.rent,
            "committed": self.committed.rent if self.committed else None,
            "spot": self.spot.rent if self.spot else None,
            "managed": self.managed,
        }
        return {key: rent for key, rent in rents.items() if rent}

    @property
    def on_demand(self) -> bool:
        """Whether it can be had for a few months, with nothing bought or committed to."""
        return bool(self.rent or self.managed or self.per_million)

    @property
    def awaits_delivery(self) -> bool:
        return self.own is not None and self.own.lead_time_s > 0

    @property
    def counts_nodes(self) -> bool:
        """Whether any amount is for a node, rather than for a device or the fleet."""
        by_node = [rent for rent in self.rents.values() if rent.basis == "node"]
        return bool(by_node or self.own or self.hosting or self.software or self.storage or self.power)

    @property
    def included(self) -> list[Line]:
        """Lines that another one covers, so that their absence is no gap."""
        by_nature = ("hardware", "software", "energy") if self.per_million or self.managed else ()
        return [line for line in LINES if line in (*by_nature, *self.includes)]

    def unclear_rent(self, devices_per_replica: int) -> tuple[str, str] | None:
        """Returns the key of a rent that must say whether it is for a device or a node, and the message."""
        for key, rent in self.rents.items():
            if rent.basis is None and max(devices_per_replica, self.devices_per_node or 1) > 1:
                return key, f'more than one device is involved: write "{rent} per device" or "... per node"'
        return None


class Finance(Settings):
    baseline: Name | None = None  # a candidate
    baseline_cost: Annotated[Monthly, Positive] | None = None  # or what is paid today
    discount_rate: Yearly | None = None
    after_horizon: AfterHorizon = "continues"
    exchange_rates: dict[Name, Annotated[Money, Positive]] = Field(default_factory=dict)  # what one unit is worth
    output_to_input: Annotated[float, Field(ge=0.01, le=1000)] = 4

    @model_validator(mode="after")
    def _one_baseline(self) -> Self:
        if self.baseline and self.baseline_cost:
            raise refuse("does not go with baseline; keep one", "baseline_cost")
        return self
