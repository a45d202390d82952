"""An endpoint: where requests go, in which protocol, and with which key."""

import base64
import os
import re
from urllib.parse import unquote, urlsplit, urlunsplit

import msgspec

from tokenplan.scenarios.errors import InputError
from tokenplan.scenarios.secrets import public_url, redact, secrets_in_url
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
        return headers

    def quote(self, text: str) -> str:
        """A server's words as one short line with our secrets removed."""
        credential = self.headers().get("Authorization", "").partition(" ")[2]
        line = " ".join(redact(text, [self.key, credential, *secrets_in_url(self.base_url)]).split())
        return line if len(line) <= _MAX_MESSAGE_CHARS else line[:_MAX_MESSAGE_CHARS] + "…"


def endpoint_at(url: str, *, protocol: str | None, model: str | None, api_key_env: str | None) -> Endpoint:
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
    )
    if api_key_env and not endpoint.key:
        raise InputError(f"the environment variable {api_key_env} should hold the API key, but it is not set")
    if not re.fullmatch(r"[ -~]*", endpoint.key):
        raise InputError(f"the key in {endpoint.api_key_env} holds characters that cannot go in a header")
    return endpoint
