"""The study: one model, workload, SLA and traffic forecast, tried on several candidates."""

import re
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, PlainSerializer, PlainValidator, model_validator

from tokenplan.scenarios.fleet import Fleet
from tokenplan.scenarios.prices import Price
from tokenplan.scenarios.secrets import public_url
from tokenplan.scenarios.settings import Count, Duration, FilePath, Positive, Settings, format_version, refuse
from tokenplan.scenarios.sla import Rule, parse_rule
from tokenplan.scenarios.traffic import Traffic
from tokenplan.scenarios.workload import Workload

FORMAT = 1
MAX_CONCURRENCY = 16_384
MAX_CANDIDATES = 100


def parse_url(value: object) -> str:
    """Check a base URL. The message never quotes it, since it may hold a key."""
    url = str(value).strip()
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        valid = False
    if not valid or not re.fullmatch(r"[!-~]+", url):
        raise ValueError("not a valid URL; write it like http://127.0.0.1:8000/v1")
    return url


def parse_variable_name(value: object) -> str:
    if not re.fullmatch(r"[A-Z_][A-Z0-9_]*", str(value)):
        raise ValueError("give the name of an environment variable, like MY_API_KEY, never the key itself")
    return str(value)


def _printable(name: str) -> str:
    # The zero-width joiners are part of ordinary Persian, Indic and emoji text.
    if not name or not re.sub("[\u200c\u200d]", "", name).isprintable() or len(name) > 200:
        raise ValueError("must be one line of 1 to 200 characters")
    return name


def _as_list(given: Any) -> Any:
    if given == []:
        raise ValueError("must not be empty")
    return [given] if isinstance(given, str) else given


Name = Annotated[str, AfterValidator(_printable)]
Rules = Annotated[
    tuple[Annotated[Rule, PlainValidator(parse_rule), PlainSerializer(str)], ...], BeforeValidator(_as_list)
]


class Search(Settings):
    max_concurrency: Annotated[int, Field(ge=1, le=MAX_CONCURRENCY)] = 512
    time_budget_s: Annotated[Duration, Positive] = Field(1800, alias="time_budget")
    request_timeout_s: Annotated[Duration, Positive] = Field(300, alias="request_timeout")
    workers: Annotated[int, Field(ge=1, le=64)] = 1


class Candidate(Settings):
    url: Annotated[str, PlainValidator(parse_url), PlainSerializer(public_url)] | None = Field(None, repr=False)
    launch: dict[str, Any] | None = None  # `servers.launch` validates this block
    results: Annotated[tuple[FilePath, ...], BeforeValidator(_as_list)] | None = None
    profile: FilePath | None = None
    model: Name | None = None
    protocol: Literal["openai-chat", "openai-completions"] | None = None
    api_key_env: Annotated[str, PlainValidator(parse_variable_name)] | None = None
    force_length: bool = True
    devices_per_replica: Count = 1
    price: Price
    fleet: Fleet | None = None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        sources = [key for key in ("url", "launch", "results", "profile") if getattr(self, key) is not None]
        if self.price.per_million:
            if sources not in ([], ["url"]):
                raise refuse("a per-token API has no replicas to launch or model", sources[-1])
        elif len(sources) != 1:
            raise ValueError("give exactly one of url, launch, results and profile")
        try:
            self.price.check_rent_basis(self.devices_per_replica)
        except ValueError as error:
            raise refuse(str(error), "price", "rent") from None
        return self

    @property
    def is_live(self) -> bool:
        """Whether `run` sends it load."""
        return (self.url is not None or self.launch is not None) and self.price.per_million is None


class Study(Settings):
    format: Annotated[int, format_version(FORMAT)] = FORMAT
    name: Name = "Untitled study"
    model: Name
    currency: Name | None = None
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    workload: Workload
    sla: Rules
    traffic: Traffic
    fleet: Fleet = Fleet()
    search: Search = Search()
    candidates: Annotated[dict[Name, Candidate], Field(min_length=1, max_length=MAX_CANDIDATES)]

    @model_validator(mode="after")
    def _a_zone_is_left(self) -> Self:
        for name, candidate in self.candidates.items():
            fleet = self.fleet_of(name)
            if fleet.survive.unit == "zone" and fleet.survive.count >= fleet.zones:
                at = ("candidates", name, "fleet") if candidate.fleet else ("fleet", "survive")
                raise refuse(f"surviving {fleet.survive} needs more zones than that, and zones is {fleet.zones}", *at)
        return self

    def fleet_of(self, name: str) -> Fleet:
        return self.fleet.overridden_by(self.candidates[name].fleet)

    def model_of(self, name: str) -> str:
        return self.candidates[name].model or self.model

    @property
    def warnings(self) -> list[str]:
        warnings = self.workload.warnings + self.traffic.warnings
        if len({self.model_of(name) for name in self.candidates}) > 1:
            warnings.append("The candidates name different models. Their answers are not compared, only their speed.")
        return warnings
