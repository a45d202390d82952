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
    """Returns a context that trusts `ca_pem` and the usual authorities, or SSL_CERT_FILE's where that is set."""
    context = httpx.create_ssl_context()
    if ca_pem:
        context.load_verify_locations(cadata=ca_pem)
    return context


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def proxy_for(url: str) -> str | None:
    """Returns the proxy that the environment names for this URL. Loopback never uses one."""
    parts = urlsplit(url)
    host = parts.hostname or ""
    proxies = urllib.request.getproxies()
    if _is_loopback(host) or not proxies or urllib.request.proxy_bypass(host):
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


def get_page(client: httpx.Client, url: str, *, posting: object = None) -> bytes | None:
    """Returns the body of an optional page, or None if the server does not serve it. `posting` is JSON to POST."""
    method = "GET" if posting is None else "POST"
    body = bytearray()
    try:
        with client.stream(method, url, json=posting) as reply:
            for chunk in reply.iter_bytes():  # a refusal too, so that the connection can be used again
                body += chunk
                if len(body) > _MAX_PAGE_BYTES:
                    return None
            return bytes(body) if reply.status_code == 200 else None
    except httpx.HTTPError:
        return None


def get_json(client: httpx.Client, url: str, *, posting: object = None) -> Any:
    """Returns an optional page decoded, or None if it is missing or is not JSON."""
    try:
        body = get_page(client, url, posting=posting)
        return msgspec.json.decode(body) if body else None
    except (ValueError, RecursionError):
        return None


class ServedModel(msgspec.Struct, frozen=True):
    id: str
    owned_by: str | None = None
    max_model_len: int | None = None
    root: Any = None  # where its weights came from


class _Listing(msgspec.Struct):
    data: list[ServedModel]


def served_models(client: httpx.Client, endpoint: Endpoint) -> list[ServedModel]:
    try:
        return msgspec.convert(get_json(client, endpoint.models_url), _Listing).data
    except msgspec.ValidationError:
        return []
