"""Control calls to a server: its model list, version and metrics page. Never load."""

import functools
import ipaddress
import ssl
import urllib.request
from typing import Any
from urllib.parse import urlsplit

import httpx
import msgspec

from tokenplan.servers.endpoint import Endpoint

_MAX_PAGE_BYTES = 16 * 2**20


@functools.cache
def tls_context(ca_pem: str | None) -> ssl.SSLContext:
    """Verifies certificates, against `ca_pem` and the usual authorities, or SSL_CERT_FILE where that is set."""
    context = httpx.create_ssl_context()
    if ca_pem:
        context.load_verify_locations(cadata=ca_pem)
    return context


def proxy_for(url: str) -> str | None:
    """The proxy that the environment names for this URL. Loopback never uses one."""
    parts = urlsplit(url)
    host = parts.hostname or ""
    try:
        loopback = ipaddress.ip_address(host).is_loopback
    except ValueError:
        loopback = host == "localhost"
    proxies = urllib.request.getproxies()
    if loopback or not proxies or urllib.request.proxy_bypass(host):
        return None
    return proxies.get(parts.scheme) or proxies.get("all")


def http_client(endpoint: Endpoint, timeout: httpx.Timeout | float) -> httpx.Client:
    return httpx.Client(
        headers=endpoint.headers(),
        timeout=timeout,
        verify=tls_context(endpoint.ca_pem),
        proxy=proxy_for(endpoint.base_url),
        trust_env=False,
    )


def get_page(client: httpx.Client, url: str) -> bytes | None:
    """The body of an optional page, or None if the server does not serve it."""
    body = bytearray()
    try:
        with client.stream("GET", url) as reply:
            for chunk in reply.iter_bytes() if reply.status_code == 200 else ():
                body += chunk
                if len(body) > _MAX_PAGE_BYTES:
                    return None
            return bytes(body) if reply.status_code == 200 else None
    except httpx.HTTPError:
        return None


def _get_object(client: httpx.Client, url: str) -> dict[str, Any]:
    try:
        return msgspec.json.decode(get_page(client, url) or b"{}", type=dict[str, Any])
    except ValueError:
        return {}


class ServedModel(msgspec.Struct, frozen=True):
    id: str
    owned_by: str | None = None
    max_model_len: int | None = None


def served_models(client: httpx.Client, endpoint: Endpoint) -> list[ServedModel]:
    try:
        return msgspec.convert(_get_object(client, endpoint.url("/models")).get("data"), list[ServedModel])
    except msgspec.ValidationError:
        return []


def engine_version(client: httpx.Client, endpoint: Endpoint, models: list[ServedModel]) -> str | None:
    owners = {model.owned_by for model in models}
    for owner, engine, route in (("vllm", "vLLM", "/version"), ("library", "Ollama", "/api/version")):
        if owner in owners and (version := _get_object(client, endpoint.url(route, from_root=True)).get("version")):
            return endpoint.quote(f"{engine} {version}")
    return None
