"""Keeping keys out of everything that is shown or saved."""

import os
import re
from collections.abc import Iterable
from urllib.parse import parse_qsl, unquote, urlsplit, urlunsplit

VARIABLE = re.compile(r"\$\{([A-Za-z_][A-Za-z0-9_]*)\}")  # in a header's value
_SECRET_NAME = re.compile(r"(^|[_-])(api[_-]?)?(key|token|secret|password|credentials?)$", re.IGNORECASE)
# Of a query's parameters and of headers, beyond those above: Azure's signatures and function keys, and signed URLs.
_CREDENTIAL = re.compile(
    r"auth(?!or$|ority)|cookie|(access|session|id)token|(subscription|access)key|passw|signature"
    r"|^(sig|se|st|code|jwt|pwd|expires)$|^x-(amz|goog)-(date|expires)$",
    re.IGNORECASE,
)
_ROUTING = re.compile(r"rout(e|ing)|shard|partition|affinity|cache|pool|backend|model|deployment", re.IGNORECASE)
HARMLESS_PARAMETERS = ("api-version", "alt")
_SHORTEST_SECRET = 4  # replacing anything shorter would garble messages and protect nothing
_SHORTEST_IN_ENVIRONMENT = 8  # a shorter value is a switch or a placeholder, like EMPTY
# What is a key wherever it stands: vendors' prefixes, what follows a scheme, and what is stuck to a secret's name.
_KEY = re.compile(
    r"(?<![\w./-])(?:sk-[\w-]{3,}|(?:xai|nvapi|pplx|xox[a-z])-[\w-]{24,})"
    r"|(?<![\w./-])(?:sk|hf|gsk|gh[pousr]|github_pat)_[a-z]*[A-Z\d]\w{8,}"
    r"|\b(?:AKIA|ASIA|AIza|ABSK|eyJ)[\w.+/=-]{12,}"
    r"|(?:(?<=\bBearer )|(?<=\bBasic ))(?![a-z]{1,14}\b(?!-))[\w.~+/=-]+"
)
_STUCK_TO_ITS_NAME = re.compile(r"(?i)((?:key|token|secret|password|authorization|cookie)[:=])[^\s\"'$\[][^\s\"']*")
# Sixteen letters and digits in a row, both kinds among them, or a UUID. Names have separators sooner.
_RANDOM = re.compile(r"(?i)(?=[a-z]{0,60}\d)(?=\d{0,60}[a-z])[a-z\d]{16}|[\da-f]{8}(?:-[\da-f]{4}){3}-|[a-z]{28}")


def names_a_secret(name: str) -> bool:
    return bool(_SECRET_NAME.search(name))


def is_secret_header(name: str) -> bool:
    return names_a_secret(name) or any(word in name.lower() for word in ("auth", "cookie"))


def is_credential(name: str) -> bool:
    """Returns whether the value under this name only proves who asks, unlike a `routing_key`, which picks who answers.

    This decides what may change without a new measurement. It never decides what is shown.
    """
    routes = bool(_ROUTING.search(name)) and not re.search(r"api[_-]?key|secret|token|router", name, re.IGNORECASE)
    return not routes and (names_a_secret(name) or bool(_CREDENTIAL.search(name)))


def secrets_in_fields(value: object, *, is_secret: bool = False) -> list[str]:
    """Returns the texts under a secret's name, at any depth."""
    secrets = []
    if isinstance(value, dict):
        for name, item in value.items():
            secrets += secrets_in_fields(item, is_secret=is_secret or names_a_secret(str(name)))
    elif isinstance(value, list):
        for item in value:
            secrets += secrets_in_fields(item, is_secret=is_secret)
    elif is_secret and isinstance(value, str):
        secrets.append(value)
    return secrets


def public_url(url: str) -> str:
    """Returns the URL without its user, password and query."""
    parts = urlsplit(url)
    return urlunsplit((parts.scheme, parts.netloc.rpartition("@")[2], parts.path, "", ""))


def with_public_urls(text: str) -> str:
    """Returns the text with the user, password and query cut from each URL in it."""
    without_logins = re.sub(r"://(?:[^\s/:]*:(?!\d*/)\S*|[^\s/]*)@", "://", text)
    return re.sub(r"(://[^\s?]*)\?[^\s'\")]*", r"\1", without_logins)


def secrets_in_url(url: str) -> list[str]:
    parts = urlsplit(url)
    values = [value for name, value in parse_qsl(parts.query) if name not in HARMLESS_PARAMETERS]
    return [*values, parts.query, unquote(parts.password or parts.username or "")]


def redact(text: str, secrets: Iterable[str]) -> str:
    """Make a server's words safe to show: no secrets, and no control characters for a terminal to obey."""
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) >= _SHORTEST_SECRET:
            text = text.replace(secret, "[hidden]")
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", " ", text)


def without_keys(message: str) -> str:
    """Hides what is plainly a secret in a message, whoever put it there."""
    for name, value in os.environ.items():
        if names_a_secret(name) and len(value.strip()) >= _SHORTEST_IN_ENVIRONMENT:
            message = message.replace(value.strip(), "[hidden]")
    message = _KEY.sub("[hidden]", with_public_urls(message))
    return _STUCK_TO_ITS_NAME.sub(r"\1[hidden]", message)


def may_be_a_key(word: str) -> bool:
    return bool(_KEY.search(word) or _RANDOM.search(word))


def without_likely_keys(message: str) -> str:
    """Also hides any word that looks random. It is for messages that quote what a user typed, and name no hash."""
    return re.sub(r"[\w+/=~-]+", lambda word: "[hidden]" if may_be_a_key(word[0]) else word[0], without_keys(message))
