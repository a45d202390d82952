"""Extra headers and body fields, as a study holds them and as a run folder may show them."""

import json
import re
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, PlainSerializer

from tokenplan.scenarios.files.trees import Unquoted
from tokenplan.scenarios.secrets import VARIABLE, is_secret_header, names_a_secret
from tokenplan.scenarios.workload.access import check_body, check_header

_JSON_SCALAR = re.compile(r"true|false|-?(0|[1-9]\d*)(\.\d+)?(e[-+]?\d+)?")


def _stored_headers(headers: dict[str, str]) -> dict[str, str]:
    for name, value in headers.items():
        check_header(name, value)
        if is_secret_header(name) and not VARIABLE.search(value):
            raise ValueError(f"{name} is a secret; take it from the environment, like ${{MY_KEY}}")
    return headers


def typed(value: Any) -> Any:
    """Returns a block of YAML as the JSON that its writer meant."""
    if isinstance(value, dict):
        return {key: typed(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(typed, value))
    if isinstance(value, Unquoted) and _JSON_SCALAR.fullmatch(value.lower()):
        return json.loads(value.lower())
    return str(value) if isinstance(value, str) else value


def _public_body(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: "[hidden]" if names_a_secret(key) else _public_body(item) for key, item in value.items()}
    return list(map(_public_body, value)) if isinstance(value, list) else value


Headers = Annotated[
    dict[str, str], AfterValidator(_stored_headers), PlainSerializer(lambda given: dict.fromkeys(given, "[hidden]"))
]
Body = Annotated[dict[str, Any], BeforeValidator(typed), AfterValidator(check_body), PlainSerializer(_public_body)]
