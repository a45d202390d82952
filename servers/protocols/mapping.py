"""Any other HTTP stream, from a request template and JMESPath expressions."""

import re
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import jmespath
import msgspec
from jmespath.exceptions import JMESPathError, UnknownFunctionError

from tokenplan.scenarios.merging import laid_over
from tokenplan.scenarios.secrets import secrets_in_fields
from tokenplan.scenarios.workload.scripts import Message
from tokenplan.servers.protocols.described import DescribedAnswer, EventContent
from tokenplan.servers.protocols.framing import FRAMINGS
from tokenplan.servers.protocols.wire import Fields, Wire, as_chat, as_text

_PLACEHOLDER = re.compile(r"\$(\$|\w+|\{\w*\})")
_NAMES = ("prompt", "messages", "max_tokens", "model")


def path_problem(path: object) -> str | None:
    plain = isinstance(path, str) and re.fullmatch(r"/[\w./:@%~+=,-]*", path.replace("{model}", "m"), re.ASCII)
    return None if plain else "write a route like /generate or /models/{model}/stream; a query goes in the URL"


def _placeholders(template: Any) -> Iterator[str]:
    if isinstance(template, str):
        yield from (name for name in _PLACEHOLDER.findall(template) if name != "$")
    elif isinstance(template, dict | list):
        for item in template.values() if isinstance(template, dict) else template:
            yield from _placeholders(item)


def _filled(template: Any, values: Fields) -> Any:
    """A placeholder alone keeps its type, so a count stays a number."""
    if isinstance(template, dict):
        return {key: _filled(item, values) for key, item in template.items()}
    if isinstance(template, list):
        return [_filled(item, values) for item in template]
    if not isinstance(template, str):
        return template
    if template.startswith("$") and template[1:] in _NAMES:
        return values[template[1:]]
    return _PLACEHOLDER.sub(lambda found: str(values.get(found[1], "$")), template)


def _expression_problem(expression: str) -> str | None:
    try:
        compiled = jmespath.compile(expression)
    except (JMESPathError, RecursionError):
        return "not a JMESPath expression; write it like choices[0].text"
    try:
        compiled.search({})
    except UnknownFunctionError as error:
        return str(error)
    except (JMESPathError, TypeError, RecursionError):
        pass  # it may well suit a real event
    return None


class StreamMapping(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    path: str
    request: dict[str, Any]
    force_length: dict[str, Any] = {}
    greedy: dict[str, Any] | None = None
    framing: str = "sse"
    sagemaker: bool = False
    cumulative: bool = False
    text: str
    reasoning: str | None = None
    input_tokens: str | None = None
    cached_tokens: str | None = None
    output_tokens: str | None = None
    new_tokens: str | None = None
    end: str | None = None
    error: str = "error"

    @property
    def expressions(self) -> dict[str, str]:
        return {key: given for key in EventContent.__struct_fields__ if (given := getattr(self, key)) is not None}

    def problems(self) -> Iterator[tuple[str, str]]:
        """Each as its key and what is wrong with it."""
        if problem := path_problem(self.path):
            yield "path", problem
        if self.framing not in FRAMINGS:
            yield "framing", f"choose from {', '.join(FRAMINGS)}"
        for key in ("request", "force_length", "greedy"):
            if secrets_in_fields(getattr(self, key)):
                yield key, "has a field named like a secret, and is saved with the run; move it to extra_body"
            for name in _placeholders(getattr(self, key)):
                if key == "greedy" or name not in _NAMES:
                    known = "none" if key == "greedy" else ", ".join(f"${each}" for each in _NAMES)
                    yield key, f"${name} is not a placeholder here; it takes {known}, and $$ is a dollar sign"
        used = set(_placeholders(self.request))
        if not used & {"prompt", "messages"}:
            yield "request", "needs $prompt or $messages somewhere"
        for key, expression in self.expressions.items():
            if problem := _expression_problem(expression):
                yield key, problem


class Mapped(Wire):
    lists_models = False

    def __init__(self, mapping: StreamMapping) -> None:
        self._mapping, self.path, self.greedy = mapping, mapping.path, mapping.greedy
        self.forcing = ("force_length",) if mapping.force_length else ()
        self.needs_model = "{model}" in mapping.path or "model" in _placeholders(mapping.request)
        self._searches = {key: jmespath.compile(given).search for key, given in mapping.expressions.items()}

    def fields(self, model: str, messages: Sequence[Message], output_tokens: int, wanted: Collection[str]) -> Fields:
        values = {"prompt": as_text(messages), "messages": as_chat(messages), "max_tokens": output_tokens}
        template = laid_over(self._mapping.request, self._mapping.force_length if "force_length" in wanted else {})
        return dict(_filled(template, values | {"model": model}))

    def _read(self, event: Any) -> EventContent:
        try:
            return msgspec.convert({key: search(event) for key, search in self._searches.items()}, EventContent)
        except TypeError as error:  # JMESPath lets a comparison of unlike values through
            raise ValueError(error) from None

    def answer(self, keep_text: bool = False) -> DescribedAnswer:
        given = self._mapping
        return DescribedAnswer(
            keep_text, self._read, framing=given.framing, cumulative=given.cumulative, marks_its_end=bool(given.end)
        )
