"""An endpoint: where requests go, in which protocol, and with which key."""

import base64
import os
import re
import ssl
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit, urlunsplit

import msgspec

from tokenplan.scenarios.errors import InputError
from tokenplan.scenarios.files.text import read_text
from tokenplan.scenarios.secrets import (
    HARMLESS_PARAMETERS,
    VARIABLE,
    is_secret_header,
    public_url,
    redact,
    secrets_in_fields,
    secrets_in_url,
)
from tokenplan.scenarios.workload.scripts import Message
from tokenplan.servers.plugins import wire_named
from tokenplan.servers.protocols.mapping import Mapped, StreamMapping
from tokenplan.servers.protocols.routes import DEFAULT, WIRES, base_for, part, plain_protocol, with_model
from tokenplan.servers.protocols.vendors.azure import API_VERSION, Azure
from tokenplan.servers.protocols.vendors.sagemaker import SageMaker
from tokenplan.servers.protocols.wire import Dialect, Wire
from tokenplan.servers.signing import USED_SECRETS, Signer, require_botocore

EMULATOR_HEADER = "x-tokenplan-emulated"
_MAX_MESSAGE_CHARS = 400
_SHARED_ROUTES = ("sglang", "triton")  # another protocol has the same one


def _wire(protocol: str, mapping: StreamMapping | None) -> Wire:
    if mapping is None:
        return wire_named(protocol)
    return SageMaker(Mapped(mapping), mapping.path, sends_model=True) if mapping.sagemaker else Mapped(mapping)


class Endpoint(msgspec.Struct, frozen=True, kw_only=True, dict=True):
    """Holds the name of the key's variable, never the key, so each worker reads its own environment."""

    base_url: str
    protocol: str = DEFAULT
    mapping: StreamMapping | None = None
    protocol_is_open: bool = False  # neither the user nor the URL chose it, so the probe may
    route: str = ""  # where the URL gave it, and so perhaps a model or an endpoint of its own
    model: str = ""
    api_key_env: str | None = None
    key_is_default: bool = False  # the protocol's own variable, which no other protocol may be given
    dialect: Dialect = Dialect()
    extra_headers: tuple[tuple[str, str], ...] = ()  # a value may name variables, as ${NAME}
    extra_body: dict[str, Any] = {}
    ca_pem: str | None = None
    compresses: bool = False  # though asked not to
    hangs_up: bool = False  # after each stream, though it says that it will not; llama.cpp does

    def __repr__(self) -> str:
        return public_url(self.base_url)

    @cached_property
    def wire(self) -> Wire:
        return _wire(self.protocol, self.mapping)

    def speaking(self, protocol: str) -> "Endpoint":
        """The same server, in one of our own protocols."""
        wire, parts = WIRES[protocol], urlsplit(self.base_url)
        return msgspec.structs.replace(
            self,
            base_url=urlunsplit(parts._replace(path=base_for(wire, parts.path, self.model))),
            protocol=protocol,
            route=self.route if wire.path == self.wire.path else "",
            api_key_env=self.api_key_env and (wire.key_env if self.key_is_default else self.api_key_env),
        )

    @property
    def key(self) -> str:
        return os.environ.get(self.api_key_env, "").strip() if self.api_key_env else ""

    def url(self, path: str, *, from_root: bool = False) -> str:
        """A route below the base URL or, with `from_root`, beside its /v1."""
        parts = urlsplit(self.base_url)
        base = re.sub(r"/v[13]$" if self.wire.base else r"/v1$", "", parts.path) if from_root else parts.path
        return urlunsplit((parts.scheme, parts.netloc.rpartition("@")[2], base + path, parts.query, ""))

    @property
    def request_url(self) -> str:
        if self.route:
            return self.url(self.route)
        return self.url(with_model(self.wire.path, self.model), from_root=self.wire.base is None)

    @property
    def models_url(self) -> str:
        return self.url("/models") if self.wire.base else self.url("/v1/models", from_root=True)

    @property
    def named_in_route(self) -> str:
        return part(self.route, {self.protocol: self.wire}).model

    def headers(self) -> dict[str, str]:
        # A compressed stream is buffered, which would falsify every timing.
        headers = {"Content-Type": "application/json", "Accept-Encoding": "identity", "User-Agent": "tokenplan"}
        headers |= self.wire.headers(self.key) | ({"Connection": "close"} if self.hangs_up else {})
        parts = urlsplit(self.base_url)
        if parts.username or parts.password:
            login = f"{unquote(parts.username or '')}:{unquote(parts.password or '')}"
            headers["Authorization"] = f"Basic {base64.b64encode(login.encode()).decode()}"
        for name, value in self.extra_headers:
            headers[name.title()] = VARIABLE.sub(lambda named: os.environ.get(named[1], "").strip(), value)
        return headers

    def signer(self) -> Signer | None:
        """For AWS, unless a key stands in for the signature. Each process finds its own credentials."""
        headers, service = self.headers(), self.wire.aws_service
        return Signer(service, self.request_url, headers) if service and "Authorization" not in headers else None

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

    def request(self, prompt: str | Sequence[Message], output_tokens: int, greedy: bool = False) -> bytes:
        """`greedy` asks for temperature 0, and lets the answer end by itself."""
        return self.wire.request(self.model, prompt, output_tokens, self.dialect, self.extra_body, greedy)

    @property
    def secrets(self) -> list[str]:
        headers = self.headers()
        values = [headers.get("Authorization", ""), *(headers[name.title()] for name, _ in self.extra_headers)]
        values += [*secrets_in_fields(self.extra_body), *USED_SECRETS]
        secrets = [self.key, *values, *(value.partition(" ")[2] for value in values), *secrets_in_url(self.base_url)]
        return [*secrets, *(os.environ.get(name, "") for name in self.variables)]

    def quote(self, text: str) -> str:
        """A server's words as one short line with our secrets removed."""
        line = " ".join(redact(text, self.secrets).split())
        return line if len(line) <= _MAX_MESSAGE_CHARS else line[:_MAX_MESSAGE_CHARS] + "…"


def _read_certificates(path: Path) -> str:
    """Only the certificates, since the file may hold a private key too and this text goes to the workers."""
    found = re.findall(r"-----BEGIN CERTIFICATE-----.*?-----END CERTIFICATE-----", read_text(path, 10), re.DOTALL)
    try:
        ssl.create_default_context(cadata=(pem := "\n".join(found)) or "none")
    except (ssl.SSLError, TypeError):
        raise InputError(f"{path}: holds no certificate in PEM form") from None
    return pem


def _checked(given: StreamMapping | Mapping[str, Any]) -> StreamMapping:
    try:
        mapping = given if isinstance(given, StreamMapping) else msgspec.convert(given, StreamMapping)
    except msgspec.ValidationError as error:
        raise InputError(f"protocol: {error}") from None
    for key, problem in mapping.problems():
        raise InputError(f"protocol.{key}: {problem}")
    return mapping


def endpoint_at(
    url: str,
    *,
    protocol: str | StreamMapping | Mapping[str, Any] | None,
    model: str | None,
    api_key_env: str | None,
    headers: Iterable[tuple[str, str]] = (),
    extra_body: dict[str, Any] | None = None,
    ca_file: Path | None = None,
) -> Endpoint:
    """Accept a URL as people give it: the bare host, its /v1, or the whole route."""
    parts = urlsplit(url)
    mapping = None if protocol is None or isinstance(protocol, str) else _checked(protocol)
    name = "mapping" if mapping else None if protocol is None else str(protocol)
    parted = part(parts.path.rstrip("/"), WIRES if name is None or name in WIRES else {name: _wire(name, mapping)})
    plain = plain_protocol(parts.hostname or "", parted)
    wire = _wire(name := name or plain or DEFAULT, mapping)
    if wire.aws_service:
        require_botocore()
    route = parted.route if part(parted.route, {name: wire}).route == parted.route else ""
    is_exact = route or (parted.protocol in WIRES and WIRES[parted.protocol].base)
    base, query = parted.base if is_exact else base_for(wire, parted.base, model or ""), parts.query
    if isinstance(wire, Azure) and "/deployments/" in base and "api-version" not in dict(parse_qsl(query)):
        query = f"{query}&api-version={API_VERSION}".lstrip("&")
    endpoint = Endpoint(
        base_url=urlunsplit((parts.scheme, parts.netloc, base, query, "")),
        protocol=name,
        mapping=mapping,
        protocol_is_open=protocol is None and plain in (None, *_SHARED_ROUTES),
        route=route,
        model=model or parted.model,
        api_key_env=api_key_env or wire.key_env,
        key_is_default=not api_key_env,
        dialect=wire.first_dialect(force_length=False),
        extra_headers=tuple(headers),
        extra_body=extra_body or {},
        ca_pem=_read_certificates(ca_file) if ca_file else None,
    )
    if api_key_env and not endpoint.key:
        raise InputError(f"the environment variable {api_key_env} should hold the API key, but it is not set")
    for variable in endpoint.variables:
        if not (value := os.environ.get(variable, "").strip()):
            raise InputError(f"a header needs the environment variable {variable}, but it is not set")
        if not re.fullmatch(r"[ -~]*", value):
            raise InputError(f"the key in {variable} holds characters that cannot go in a header")
    return endpoint
