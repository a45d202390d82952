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
_PLACEHOLDER_NAMES = ("prompt", "messages", "max_tokens", "model")


def path_problem(path: object) -> str | None:
    """Returns advice if `path` is not a plain route, and otherwise None."""
    if isinstance(path, str) and re.fullmatch(r"/[\w./:@%~+=,-]*", path.replace("{model}", "m"), re.ASCII):
        return None
    return "write a route like /generate or /models/{model}/stream; a query goes in the URL"


def _placeholders(template: Any) -> Iterator[str]:
    """Yields the name of each $placeholder, at any depth of a template."""
    if isinstance(template, str):
        yield from (name for name in _PLACEHOLDER.findall(template) if name != "$")
    elif isinstance(template, dict):
        for item in template.values():
            yield from _placeholders(item)
    elif isinstance(template, list):
        for item in template:
            yield from _placeholders(item)


def _filled(template: Any, values: Fields) -> Any:
    """Returns the template with its placeholders replaced. One that stands alone keeps its type, such as a number."""
    if isinstance(template, dict):
        return {key: _filled(item, values) for key, item in template.items()}
    if isinstance(template, list):
        return [_filled(item, values) for item in template]
    if not isinstance(template, str):
        return template
    if template.startswith("$") and template[1:] in _PLACEHOLDER_NAMES:
        return values[template[1:]]
    return _PLACEHOLDER.sub(lambda match: str(values.get(match[1], "$")), template)


def _template_problems(template: Any, allowed_names: Sequence[str]) -> Iterator[str]:
    if secrets_in_fields(template):
        yield "has a field named like a secret, and is saved with the run; move it to extra_body"
    allowed = ", ".join(f"${name}" for name in allowed_names) or "none"
    for name in _placeholders(template):
        if name not in allowed_names:
            yield f"${name} is not a placeholder here; it takes {allowed}, and $$ is a dollar sign"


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
    """A user's description of a protocol: templates for the request, and where an event holds each value."""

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
    reasoning_tokens: str | None = None
    total_tokens: str | None = None
    usage: str | None = None
    end: str | None = None
    error: str = "error"

    @property
    def expressions(self) -> dict[str, str]:
        """The JMESPath expressions that were given, by the field of `EventContent` that each one fills."""
        expressions = {key: getattr(self, key) for key in EventContent.__struct_fields__}
        return {key: expression for key, expression in expressions.items() if expression is not None}

    def problems(self) -> Iterator[tuple[str, str]]:
        """Yields each mistake, as its key and what is wrong with it."""
        if problem := path_problem(self.path):
            yield "path", problem
        if self.framing not in FRAMINGS:
            yield "framing", f"choose from {', '.join(FRAMINGS)}"
        names_by_template = {"request": _PLACEHOLDER_NAMES, "force_length": _PLACEHOLDER_NAMES, "greedy": ()}
        for key, allowed_names in names_by_template.items():
            for problem in _template_problems(getattr(self, key), allowed_names):
                yield key, problem
        used = set(_placeholders(self.request))
        if not used & {"prompt", "messages"}:
            yield "request", "needs $prompt or $messages somewhere"
        for key, expression in self.expressions.items():
            if problem := _expression_problem(expression):
                yield key, problem


class Mapped(Wire):
    """The protocol that a `StreamMapping` describes."""

    lists_models = False

    def __init__(self, mapping: StreamMapping) -> None:
        self._mapping = mapping
        self.path = mapping.path
        self.greedy = mapping.greedy
        self.forcing = ("force_length",) if mapping.force_length else ()
        self.needs_model = "{model}" in mapping.path or "model" in _placeholders(mapping.request)
        self._searches = {key: jmespath.compile(given).search for key, given in mapping.expressions.items()}

    def fields(self, model: str, messages: Sequence[Message], output_tokens: int, wanted: Collection[str]) -> Fields:
        values = {
            "prompt": as_text(messages),
            "messages": as_chat(messages),
            "max_tokens": output_tokens,
            "model": model,
        }
        template = self._mapping.request
        if "force_length" in wanted:
            template = laid_over(template, self._mapping.force_length)
        return dict(_filled(template, values))

    def _read(self, event: Any) -> EventContent:
        try:
            return msgspec.convert({key: search(event) for key, search in self._searches.items()}, EventContent)
        except TypeError as error:  # JMESPath lets a comparison of unlike values through
            raise ValueError(error) from None

    def answer(self, keep_text: bool = False) -> DescribedAnswer:
        return DescribedAnswer(
            keep_text,
            self._read,
            framing=self._mapping.framing,
            cumulative=self._mapping.cumulative,
            marks_its_end=bool(self._mapping.end),
        )
