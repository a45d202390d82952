"""A candidate's `telemetry` block, and the sources that it comes to."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Self
from urllib.parse import urlsplit

from pydantic import BeforeValidator, Field, PlainSerializer, PlainValidator, model_validator

from tokenplan.scenarios.errors import InputError
from tokenplan.scenarios.files.settings import OneOrMore, Settings, refuse
from tokenplan.scenarios.secrets import public_url
from tokenplan.scenarios.study.urls import parse_url
from tokenplan.servers.endpoint import Endpoint

LIBRARY_OF = {"cuda": "nvml", "rocm": "amdsmi"}
MAX_PAGES = 256


def _page_url(value: object) -> str:
    try:
        return parse_url(value)
    except ValueError:
        raise ValueError("not a valid URL; write it like http://10.0.0.5:8002/metrics") from None


def _device_source(value: object) -> str:
    if str(value).lower() in (*LIBRARY_OF.values(), "none"):
        return str(value).lower()
    try:
        return parse_url(value)
    except ValueError:
        raise ValueError("write nvml, amdsmi, none, or an exporter's URL like http://10.0.0.5:9400/metrics") from None


def _device_id(value: object) -> str:
    if not re.fullmatch(r"[\w-]{1,80}", str(value).strip(), re.ASCII):
        raise ValueError("a device is an index or a UUID; write several like [0, 1]")
    return str(value).strip()


def _split(given: Any) -> Any:
    """Also as the visible-devices variables write them."""
    return str(given).split(",") if isinstance(given, str | int) else given


_PageUrl = Annotated[str, PlainValidator(_page_url), PlainSerializer(public_url)]
_DeviceIds = Annotated[tuple[Annotated[str, PlainValidator(_device_id)], ...], OneOrMore, BeforeValidator(_split)]


class TelemetrySettings(Settings):
    metrics: Annotated[tuple[_PageUrl, ...], OneOrMore] | None = Field(None, repr=False)
    devices: Annotated[str, PlainValidator(_device_source), PlainSerializer(public_url)] | None = Field(
        None, repr=False
    )
    device_ids: _DeviceIds | None = None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if len(self.metrics or ()) > MAX_PAGES:
            raise refuse(f"more than the limit of {MAX_PAGES} pages", "metrics")
        for key, named in (("metrics", self.metrics or ()), ("device_ids", self.device_ids or ())):
            if len(set(named)) < len(named):
                raise refuse("one is given twice, and would count twice", key)
        if self.device_ids and self.devices == "none":
            raise refuse("does not apply with devices: none", "device_ids")
        return self


@dataclass(frozen=True, repr=False)
class Page:
    """A Prometheus page, with the headers and certificates to read it by."""

    url: str
    access: Endpoint
    named: bool  # by the user, who should then hear if it cannot be read

    def __repr__(self) -> str:
        return public_url(self.url)


def _origin(url: str) -> tuple[str, str | None, int]:
    parts = urlsplit(url)
    return parts.scheme, parts.hostname, parts.port or (443 if parts.scheme == "https" else 80)


def _named_page(url: str, endpoints: Sequence[Endpoint]) -> Page:
    """An endpoint's key and headers go only to its own scheme, host and port."""
    bare = Endpoint(base_url=url, ca_pem=endpoints[0].ca_pem)
    own = next((endpoint for endpoint in endpoints if _origin(endpoint.base_url) == _origin(url)), None)
    parts = urlsplit(url)
    path = parts.path if parts.path.strip("/") else "/metrics"
    address = parts._replace(netloc=parts.netloc.rpartition("@")[2], path=path).geturl()
    return Page(address, bare if own is None or parts.username else own, named=True)


@dataclass(frozen=True, kw_only=True)
class Sources:
    """Where one candidate's telemetry comes from."""

    pages: tuple[Page, ...]
    devices: Page | str | None = None  # an exporter, or "nvml" or "amdsmi"
    device_ids: tuple[str, ...] = ()
    device_count: int = 1  # behind all of the URLs
    pid: int | None = None
    urls: tuple[str, ...] = ()  # to tell whether the server is on this host

    @classmethod
    def of(
        cls,
        settings: TelemetrySettings | None,
        endpoints: Sequence[Endpoint],
        platform: str | None = None,
        devices: int = 1,
        pid: int | None = None,
    ) -> Self:
        """`devices` is how many each endpoint has. `platform` and `pid` are those of a launched engine."""
        settings, count = settings or TelemetrySettings(), devices * len(endpoints)
        source = settings.devices or LIBRARY_OF.get(platform or "", "none")
        if settings.device_ids and source == "none":
            raise InputError("telemetry.device_ids: say where to read them, with devices: nvml, amdsmi or a URL")
        if settings.device_ids and len(settings.device_ids) != count:
            raise InputError(
                f"telemetry.device_ids: names {len(settings.device_ids)}, but by devices_per_replica the candidate "
                f"has {count}; name each of its devices once"
            )
        own = {(url := one.url("/metrics", from_root=True)): Page(url, one, named=False) for one in endpoints}
        return cls(
            pages=tuple([_named_page(url, endpoints) for url in settings.metrics or ()] or own.values()),
            devices=_named_page(source, endpoints) if "://" in source else None if source == "none" else source,
            device_ids=settings.device_ids or (),
            device_count=count,
            pid=pid,
            urls=tuple(public_url(endpoint.base_url) for endpoint in endpoints),
        )
