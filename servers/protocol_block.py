"""A study's `protocol`, which is a name or a mapping. Workers never import this."""

from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from tokenplan.scenarios.errors import InputError
from tokenplan.scenarios.files.settings import Document, Settings, refuse
from tokenplan.scenarios.workload.access_settings import typed
from tokenplan.servers.plugins import wire_named
from tokenplan.servers.protocols.mapping import StreamMapping

Template = Annotated[dict[str, Any], BeforeValidator(typed)]


class _Mapping(Settings):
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
    end: str | None = None
    error: str = "error"

    @property
    def mapping(self) -> StreamMapping:
        return StreamMapping(**typed(self.model_dump()))

    @model_validator(mode="after")
    def _sound(self) -> Self:
        for key, problem in self.mapping.problems():
            raise refuse(problem, key)
        return self


def protocol_in(document: Document, at: tuple[str, ...], *, installed: bool = True) -> str | StreamMapping | None:
    """With `installed`, a name must be one that can be spoken here."""
    given: Any = document.data
    for key in at:
        given = given.get(key)
    if isinstance(given, dict):
        return document.parse(_Mapping, at).mapping
    if not isinstance(given, str | None):
        raise document.error(at, "expected a name like openai-chat, or a block that maps a stream")
    try:
        if given is not None and installed:
            wire_named(given)
    except InputError as error:
        raise document.error(at, str(error)) from None
    return None if given is None else str(given)
