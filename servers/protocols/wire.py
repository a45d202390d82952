"""What every wire protocol offers to the transports."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import msgspec

from tokenplan.scenarios.errors import InputError
from tokenplan.scenarios.merging import laid_over
from tokenplan.scenarios.workload.scripts import Message
from tokenplan.servers.protocols.answer import Answer, message_in

Fields = dict[str, Any]


class Dialect(msgspec.Struct, frozen=True):
    """The optional request fields that a server accepts, as the probe found them."""

    fields: tuple[str, ...] = ()
    least_output: int = 1  # the lowest cap that it takes


def only(wanted: Collection[str], **fields: Any) -> Fields:
    return {name: value for name, value in fields.items() if name in wanted}


def as_text(messages: Sequence[Message]) -> str:
    """For a route that applies no chat template."""
    return "\n".join(text for _, text in messages)


def as_chat(messages: Sequence[Message]) -> list[Fields]:
    return [{"role": role, "content": text} for role, text in messages]


def system_apart(messages: Sequence[Message]) -> tuple[list[str], list[Message]]:
    """For an API whose turns are only the user's and the assistant's."""
    system = [text for role, text in messages if role in ("system", "developer")]
    return system, [(role, text) for role, text in messages if role not in ("system", "developer")]


def _unremoved(ours: Mapping[str, Any], extra: Mapping[str, Any]) -> Fields:
    kept = {name: value for name, value in ours.items() if extra.get(name, True) is not None}
    blocks = (name for name in kept if isinstance(kept[name], dict) and isinstance(extra.get(name), dict))
    return kept | {name: _unremoved(kept[name], extra[name]) for name in blocks}


class Wire(ABC):
    path: str  # the route, which may hold {model}
    base: str | None = None  # where the route hangs unless the URL says; None is the server's root
    key_env: str | None = None  # the only key that is sent unasked
    aws_service: str | None = None  # whose signature a request needs
    needs_model = True
    lists_models = True  # whether to look for a model list and the pages of known engines
    forcing: tuple[str, ...] = ()  # optional fields that force the length
    optional: tuple[str, ...] = ()  # the others, the least needed first
    greedy: Mapping[str, Any] | None = {"temperature": 0}  # None where we know of no way to ask

    @abstractmethod
    def fields(self, model: str, messages: Sequence[Message], output_tokens: int, wanted: Collection[str]) -> Fields:
        """A request, with those optional fields that are `wanted`."""

    @abstractmethod
    def answer(self, keep_text: bool = False) -> Answer: ...

    def headers(self, key: str) -> dict[str, str]:
        return {"Authorization": f"Bearer {key}"} if key else {}

    def first_dialect(self, force_length: bool) -> Dialect:
        """Everything that we would like to send."""
        return Dialect((*(self.forcing if force_length else ()), *self.optional))

    def unforced(self, dialect: Dialect) -> Dialect:
        return Dialect(tuple(name for name in dialect.fields if name not in self.forcing), dialect.least_output)

    def plainer_dialect(self, refused: Dialect, complaint: str) -> Dialect | None:
        """What to try after a server refused a request, or None when nothing is left to drop."""
        optional = [name for name in refused.fields if not name.startswith("max_")]
        dropped = [name for name in optional if name in complaint] or optional[:1]
        kept = tuple(name for name in refused.fields if name not in dropped)
        return Dialect(kept, refused.least_output) if dropped else None

    def request(
        self,
        model: str,
        prompt: str | Sequence[Message],
        output_tokens: int,
        dialect: Dialect,
        extra: Mapping[str, Any] | None = None,
        greedy: bool = False,
    ) -> bytes:
        """`extra` are the user's own fields, where None removes one of ours."""
        messages = [("user", prompt)] if isinstance(prompt, str) else prompt
        wanted = (self.unforced(dialect) if greedy else dialect).fields
        fields = self.fields(model, messages, max(output_tokens, dialect.least_output), wanted)
        if extra:
            fields = laid_over(fields, extra)
        if greedy:
            if self.greedy is None:
                raise InputError('this protocol has no "greedy" fields, which say how to ask for temperature 0')
            fields = laid_over(fields, _unremoved(self.greedy, extra or {}))
        return msgspec.json.encode(fields)

    def complaint(self, body: bytes) -> str:
        """The message in an error reply."""
        return message_in(body)
