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
    word = str(value).lower()
    if word in (*LIBRARY_OF.values(), "none"):
        return word
    try:
        return parse_url(value)
    except ValueError:
        raise ValueError("write nvml, amdsmi, none, or an exporter's URL like http://10.0.0.5:9400/metrics") from None


def _device_id(value: object) -> str:
    device_id = str(value).strip()
    if not re.fullmatch(r"[\w-]{1,80}", device_id, re.ASCII):
        raise ValueError("a device is an index or a UUID; write several like [0, 1]")
    return device_id


def _split_at_commas(given: Any) -> Any:
    """Accepts ids written like "0,1", as the visible-devices variables have them."""
    return str(given).split(",") if isinstance(given, str | int) else given


_PageUrl = Annotated[str, PlainValidator(_page_url), PlainSerializer(public_url)]
_DeviceSource = Annotated[str, PlainValidator(_device_source), PlainSerializer(public_url)]
_DeviceId = Annotated[str, PlainValidator(_device_id)]
_DeviceIds = Annotated[tuple[_DeviceId, ...], OneOrMore, BeforeValidator(_split_at_commas)]


class TelemetrySettings(Settings):
    metrics: Annotated[tuple[_PageUrl, ...], OneOrMore] | None = Field(None, repr=False)
    devices: _DeviceSource | None = Field(None, repr=False)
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


def port_of(url: str) -> int:
    parts = urlsplit(url)
    return parts.port or (443 if parts.scheme == "https" else 80)


def _origin(url: str) -> tuple[str, str | None, int]:
    parts = urlsplit(url)
    return parts.scheme, parts.hostname, port_of(url)


def _access_to(url: str, endpoints: Sequence[Endpoint]) -> Endpoint:
    """Returns what to read a page with. An endpoint's key and headers go only to its own scheme, host and port."""
    has_own_login = bool(urlsplit(url).username)
    for endpoint in endpoints:
        if _origin(endpoint.base_url) == _origin(url) and not has_own_login:
            return endpoint
    return Endpoint(base_url=url, ca_pem=endpoints[0].ca_pem)


def _named_page(url: str, endpoints: Sequence[Endpoint]) -> Page:
    parts = urlsplit(url)
    path = parts.path if parts.path.strip("/") else "/metrics"
    host_without_login = parts.netloc.rpartition("@")[2]
    address = parts._replace(netloc=host_without_login, path=path).geturl()
    return Page(address, _access_to(url, endpoints), named=True)


def _metrics_pages(settings: TelemetrySettings, endpoints: Sequence[Endpoint]) -> tuple[Page, ...]:
    """Returns the pages that the user named, or else the /metrics of each distinct server."""
    if settings.metrics:
        return tuple(_named_page(url, endpoints) for url in settings.metrics)
    pages = {}
    for endpoint in endpoints:
        url = endpoint.url("/metrics", from_root=True)
        pages[url] = Page(url, endpoint, named=False)
    return tuple(pages.values())


def _exporter_or_library(source: str, endpoints: Sequence[Endpoint]) -> Page | str | None:
    if source == "none":
        return None
    return _named_page(source, endpoints) if "://" in source else source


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
    def for_endpoints(
        cls,
        settings: TelemetrySettings | None,
        endpoints: Sequence[Endpoint],
        platform: str | None = None,
        devices: int = 1,
        pid: int | None = None,
    ) -> Self:
        """Works out the sources from a `telemetry` block, or from the endpoints alone where there is none.

        `devices` is how many each endpoint has. `platform` and `pid` are those of a launched engine.
        """
        settings = settings or TelemetrySettings()
        count = devices * len(endpoints)
        source = settings.devices or LIBRARY_OF.get(platform or "", "none")
        if settings.device_ids and source == "none":
            raise InputError("telemetry.device_ids: say where to read them, with devices: nvml, amdsmi or a URL")
        if settings.device_ids and len(settings.device_ids) != count:
            raise InputError(
                f"telemetry.device_ids: names {len(settings.device_ids)}, but by devices_per_replica the candidate "
                f"has {count}; name each of its devices once"
            )
        return cls(
            pages=_metrics_pages(settings, endpoints),
            devices=_exporter_or_library(source, endpoints),
            device_ids=settings.device_ids or (),
            device_count=count,
            pid=pid,
            urls=tuple(public_url(endpoint.base_url) for endpoint in endpoints),
        )
