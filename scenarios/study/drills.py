"""A study's drills, and what each candidate needs for them."""

from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, PlainSerializer, model_validator

from tokenplan.scenarios import units
from tokenplan.scenarios.files.settings import Count, Duration, OneOrMore, Positive, Settings, refuse
from tokenplan.scenarios.records.rehearsals import Drill
from tokenplan.scenarios.study.urls import Urls

Span = Annotated[Duration, Field(ge=0.5, le=units.HOUR_S)]
Share = Annotated[float, BeforeValidator(units.share)]


class Drills(Settings):
    only: Annotated[tuple[Drill, ...], OneOrMore] = ()
    load: Share = 0.7  # of what the replicas that must carry it can take within the SLA
    before_s: Span = Field(30, alias="before")
    length_s: Span = Field(60, alias="length")  # of a burst, a mix or an overload
    after_s: Span = Field(60, alias="after")
    recover_within_s: Annotated[Duration, Positive] | None = Field(None, alias="recover_within")
    burst_height: Annotated[float, Field(gt=1, le=100)] | None = None
    overload_height: Annotated[float, Field(gt=1, le=10)] = 1.5  # times what the replicas serve flat out
    long_input_tokens: Count | None = None
    long_share: Annotated[Share, Field(le=0.5)] = 0.1
    soak_s: Annotated[Duration, Field(ge=2, le=7 * units.DAY_S)] = Field(units.HOUR_S, alias="soak")


Words = Annotated[tuple[str, ...], OneOrMore]


class Commands(Settings):
    """The user's own commands, each a list of words. They run only where a flag allows it."""

    stop_replica: Words = ()
    start_replica: Words = ()
    stop_zone: Words = ()
    start_zone: Words = ()
    upgrade: Words = ()
    rollback: Words = ()
    timeout_s: Annotated[Duration, Positive] = Field(900, alias="timeout")


class DrillSite(Settings):
    """Where a candidate is drilled, if not on the servers that it is measured on."""

    urls: Urls = Field((), alias="url", repr=False)
    failover_urls: Urls = Field((), alias="failover_url", repr=False)
    launch: dict[str, Any] | None = None
    replicas: Annotated[int, Field(ge=1, le=64)] | None = None  # to launch, or behind the one URL
    upgrade: dict[str, Any] | None = None  # the launch settings that change
    commands: Annotated[Commands, PlainSerializer(lambda given: sorted(given.model_fields_set))] = Commands()

    @model_validator(mode="after")
    def _one_place(self) -> Self:
        if self.urls and (self.launch or self.upgrade):
            raise refuse("does not go with url; keep one", "launch" if self.launch else "upgrade")
        if self.replicas and len(self.urls) > 1:
            raise refuse("is the number of URLs; remove it", "replicas")
        return self
