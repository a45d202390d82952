"""How requests to one server differ from the usual: extra headers and body fields."""

import json
import re
from typing import Any

_OUR_HEADERS = ("content-length", "content-type", "transfer-encoding", "accept-encoding", "connection")
_OUR_FIELDS = ("model", "messages", "prompt", "stream", "max_tokens", "max_completion_tokens", "n")
_OUR_CAPS = ("max_output_tokens", "max_new_tokens", "num_predict", "maxTokens", "sampling_param_max_tokens")


def check_header(name: str, value: str) -> tuple[str, str]:
    """No message quotes the text, which may be a secret."""
    if not re.fullmatch(r"[A-Za-z0-9_-]+", name) or not re.fullmatch(r"[ -~]+", value):
        raise ValueError('write a header like "X-Team: search", in plain ASCII on one line')
    if name.lower() in _OUR_HEADERS:
        raise ValueError(f"tokenplan sets {name} itself")
    return name, value


def parse_header(text: object) -> tuple[str, str]:
    name, _, value = str(text).partition(":")
    return check_header(name.strip(), value.strip())


def check_body(fields: Any) -> dict[str, Any]:
    if not isinstance(fields, dict):
        raise ValueError('expected fields, like {"temperature": 0}')
    nested = [name for block in fields.values() if isinstance(block, dict) for name in block]
    ours = set(_OUR_FIELDS).intersection(fields) | set(_OUR_CAPS).intersection([*fields, *nested])
    if ours:
        raise ValueError(f'tokenplan sets "{min(ours)}" itself')
    return fields


def parse_body(text: object) -> dict[str, Any]:
    try:
        return check_body(json.loads(str(text)))
    except (json.JSONDecodeError, RecursionError):
        raise ValueError("not valid JSON; write it like '{\"temperature\": 0}'") from None
