"""An endpoint: where requests go, in which protocol, and with which key."""

import base64
import os
import re
import ssl
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit, urlunsplit

import msgspec

from tokenplan.scenarios.errors import InputError
from tokenplan.scenarios.scripts import Message
from tokenplan.scenarios.secrets import (
    HARMLESS_PARAMETERS,
    VARIABLE,
    is_secret_header,
    public_url,
    redact,
    secrets_in_fields,
    secrets_in_url,
)
from tokenplan.scenarios.text import read_text
from tokenplan.servers.protocols.openai import OpenAI
from tokenplan.servers.protocols.wire import Dialect, Wire

WIRES: dict[str, Wire] = {"openai-chat": OpenAI(chat=True), "openai-completions": OpenAI(chat=False)}
DEFAULT_KEY_ENV = "OPENAI_API_KEY"
EMULATOR_HEADER = "x-tokenplan-emulated"
_MAX_MESSAGE_CHARS = 400


class Endpoint(msgspec.Struct, frozen=True, kw_only=True):
    """Holds the name of the key's variable, never the key, so each worker reads its own environment."""

    base_url: str
    protocol: str = "openai-chat"
    model: str = ""
    api_key_env: str | None = None
    dialect: Dialect = Dialect()
    extra_headers: tuple[tuple[str, str], ...] = ()  # a value may name variables, as ${NAME}
    extra_body: dict[str, Any] = {}
    ca_pem: str | None = None
    compresses: bool = False  # though asked not to

    def __repr__(self) -> str:
        return public_url(self.base_url)

    @property
    def wire(self) -> Wire:
        return WIRES[self.protocol]

    @property
    def key(self) -> str:
        return os.environ.get(self.api_key_env, "").strip() if self.api_key_env else ""

    def url(self, path: str, *, from_root: bool = False) -> str:
        """A route below the base URL or, with `from_root`, beside its /v1."""
        parts = urlsplit(self.base_url)
        base = parts.path.removesuffix("/v1") if from_root else parts.path
        return urlunsplit((parts.scheme, parts.netloc.rpartition("@")[2], base + path, parts.query, ""))

    def headers(self) -> dict[str, str]:
        # A compressed stream is buffered, which would falsify every timing.
        headers = {"Content-Type": "application/json", "Accept-Encoding": "identity", "User-Agent": "tokenplan"}
        parts = urlsplit(self.base_url)
        if parts.username or parts.password:
            login = f"{unquote(parts.username or '')}:{unquote(parts.password or '')}"
            headers["Authorization"] = f"Basic {base64.b64encode(login.encode()).decode()}"
        elif self.key:
            headers["Authorization"] = f"Bearer {self.key}"
        for name, value in self.extra_headers:
            headers[name.title()] = VARIABLE.sub(lambda named: os.environ.get(named[1], "").strip(), value)
        return headers

    @property
    def variables(self) -> list[str]:
        """Those that requests are made with here, and so must be set for every worker."""
        named = [name for _, value in self.extra_headers for name in VARIABLE.findall(value)]
        return [*named, *([self.api_key_env] if self.api_key_env and self.key else [])]

    @property
    def holds_a_secret(self) -> bool:
        """In itself, rather than by naming a variable."""
        literal = any(is_secret_header(name) and not VARIABLE.search(value) for name, value in self.extra_headers)
        parts = urlsplit(self.base_url)
        queried = any(name not in HARMLESS_PARAMETERS for name, _ in parse_qsl(parts.query))
        return literal or queried or "@" in parts.netloc or bool(secrets_in_fields(self.extra_body))

    def request(self, prompt: str | Sequence[Message], output_tokens: int) -> bytes:
        return self.wire.request(self.model, prompt, output_tokens, self.dialect, self.extra_body)

    def quote(self, text: str) -> str:
        """A server's words as one short line with our secrets removed."""
        headers = self.headers()
        values = [headers.get("Authorization", ""), *(headers[name.title()] for name, _ in self.extra_headers)]
        values += secrets_in_fields(self.extra_body)
        secrets = [self.key, *values, *(value.partition(" ")[2] for value in values), *secrets_in_url(self.base_url)]
        line = " ".join(redact(text, [*secrets, *(os.environ.get(name, "") for name in self.variables)]).split())
        return line if len(line) <= _MAX_MESSAGE_CHARS else line[:_MAX_MESSAGE_CHARS] + "…"


def _read_certificates(path: Path) -> str:
    """Only the certificates, since the file may hold a private key too and this text goes to the workers."""
    found = re.findall(r"-----BEGIN CERTIFICATE-----.*?-----END CERTIFICATE-----", read_text(path, 10), re.DOTALL)
    try:
        ssl.create_default_context(cadata=(pem := "\n".join(found)) or "none")
    except (ssl.SSLError, TypeError):
        raise InputError(f"{path}: holds no certificate in PEM form") from None
    return pem


def endpoint_at(
    url: str,
    *,
    protocol: str | None,
    model: str | None,
    api_key_env: str | None,
    headers: Iterable[tuple[str, str]] = (),
    extra_body: dict[str, Any] | None = None,
    ca_file: Path | None = None,
) -> Endpoint:
    """Accept a URL as people give it: the bare host, its /v1, or the whole route."""
    parts = urlsplit(url)
    path = parts.path.rstrip("/")
    for name, wire in WIRES.items():
        if path.endswith(wire.path):
            path, protocol = path.removesuffix(wire.path), protocol or name
            break
    else:
        path = path or "/v1"
    if protocol is not None and protocol not in WIRES:
        raise InputError(f'unknown protocol "{protocol}"; choose from {", ".join(WIRES)}')
    endpoint = Endpoint(
        base_url=urlunsplit((parts.scheme, parts.netloc, path, parts.query, "")),
        protocol=protocol or "openai-chat",
        model=model or "",
        api_key_env=api_key_env or DEFAULT_KEY_ENV,
        extra_headers=tuple(headers),
        extra_body=extra_body or {},
        ca_pem=_read_certificates(ca_file) if ca_file else None,
    )
    if api_key_env and not endpoint.key:
        raise InputError(f"the environment variable {api_key_env} should hold the API key, but it is not set")
    for name in endpoint.variables:
        if not (value := os.environ.get(name, "").strip()):
            raise InputError(f"a header needs the environment variable {name}, but it is not set")
        if not re.fullmatch(r"[ -~]*", value):
            raise InputError(f"the key in {name} holds characters that cannot go in a header")
    return endpoint
