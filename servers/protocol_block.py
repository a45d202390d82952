"""A study's `protocol`, which is a name or a mapping. Workers never import this."""

from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from tokenplan.scenarios.errors import InputError
from tokenplan.scenarios.files.settings import Document, Settings, refuse
from tokenplan.scenarios.workload.access_settings import typed
from tokenplan.servers.plugins import wire_named
from tokenplan.servers.protocols.mapping import StreamMapping

Template = Annotated[dict[str, Any], BeforeValidator(typed)]


class _MappingBlock(Settings):
    """The keys of a `StreamMapping`, read as a study's settings so that a mistake is reported with its line."""

    path: str
    request: Template
    force_length: Template = Field(default_factory=dict)
    greedy: Template | None = None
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
    def mapping(self) -> StreamMapping:
        return StreamMapping(**typed(self.model_dump()))

    @model_validator(mode="after")
    def _has_no_problem(self) -> Self:
        if first_problem := next(self.mapping.problems(), None):
            key, problem = first_problem
            raise refuse(problem, key)
        return self


def protocol_in(document: Document, at: tuple[str, ...], *, installed: bool = True) -> str | StreamMapping | None:
    """Returns the protocol at the keys `at`. With `installed`, a name must be one that can be spoken here."""
    given: Any = document.data
    for key in at:
        given = given.get(key)
    if isinstance(given, dict):
        return document.parse(_MappingBlock, at).mapping
    if given is None:
        return None
    if not isinstance(given, str):
        raise document.error(at, "expected a name like openai-chat, or a block that maps a stream")
    if installed:
        try:
            wire_named(given)
        except InputError as error:
            raise document.error(at, str(error)) from None
    return str(given)
