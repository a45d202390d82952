"""The URLs of a study. No message quotes one, since it may hold a key."""

import re
from typing import Annotated
from urllib.parse import urlsplit

from pydantic import Field, PlainSerializer, PlainValidator

from tokenplan.scenarios.files.settings import OneOrMore
from tokenplan.scenarios.secrets import public_url

MAX_UNDER_TEST = 64


def parse_url(value: object) -> str:
    url = str(value).strip()
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        valid = False
    if not valid or not re.fullmatch(r"[!-~]+", url):
        raise ValueError("not a valid URL; write it like http://127.0.0.1:8000/v1")
    return url


def _shown(urls: tuple[str, ...]) -> str | list[str] | None:
    if not urls:
        return None
    if len(urls) == 1:
        return public_url(urls[0])
    return [public_url(url) for url in urls]


Url = Annotated[str, PlainValidator(parse_url)]
Urls = Annotated[tuple[Url, ...], OneOrMore, Field(max_length=MAX_UNDER_TEST), PlainSerializer(_shown)]
