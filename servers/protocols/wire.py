"""What every wire protocol offers to the transports."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import msgspec

from tokenplan.scenarios.scripts import Message


class Dialect(msgspec.Struct, frozen=True):
    """The optional request fields that a server accepts, as the probe found them."""

    fields: tuple[str, ...] = ()


class Answer(Protocol):
    """One streamed reply, read as it arrives."""

    error: str | None
    input_tokens: int | None
    cached_tokens: int | None
    output_tokens: int | None
    reasoning_events: int  # before the first event of the answer itself
    said: list[tuple[str, bool]]  # each piece of text, and whether it was reasoning; only if asked to keep it

    def feed(self, chunk: bytes) -> int:
        """Take body bytes, and return how many output events they completed."""

    def finish(self) -> int:
        """The body has ended. Return any last output events, and set `error` unless the end was clean."""


class Wire(Protocol):
    @property
    def path(self) -> str:
        """The route, below the base URL."""

    def first_dialect(self, force_length: bool) -> Dialect:
        """Everything that we would like to send."""

    def plainer_dialect(self, refused: Dialect, complaint: str) -> Dialect | None:
        """What to try after a server refused a request, or None when nothing is left to drop."""

    def request(
        self,
        model: str,
        prompt: str | Sequence[Message],
        output_tokens: int,
        dialect: Dialect,
        extra: Mapping[str, Any],
    ) -> bytes:
        """`extra` are the user's own fields, where None removes one of ours."""

    def answer(self, keep_text: bool = False) -> Answer: ...

    def complaint(self, body: bytes) -> str:
        """The message in an error reply."""
