"""Protocols from other packages, found by the entry point group `tokenplan.protocols`."""

import difflib
import functools
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import msgspec

from tokenplan.scenarios.errors import InputError
from tokenplan.scenarios.workload.scripts import Message
from tokenplan.servers.protocols.described import DescribedAnswer, EventContent
from tokenplan.servers.protocols.framing import FRAMINGS
from tokenplan.servers.protocols.mapping import path_problem
from tokenplan.servers.protocols.routes import WIRES
from tokenplan.servers.protocols.wire import Fields, Wire, as_chat

GROUP = "tokenplan.protocols"


@contextmanager
def _blaming(plugin: str, doing: str) -> Iterator[None]:
    """A plug-in's own fault must never pass for the server's."""
    try:
        yield
    except (Exception, SystemExit) as error:
        cause = " ".join(f"{type(error).__name__}: {error}".split())
        raise InputError(f"{plugin} failed {doing} ({cause}); mend, upgrade or remove its package") from None


def _check(adapter: Any) -> None:
    for name in ("request", "read"):
        if not callable(getattr(adapter, name, None)):
            raise TypeError(f'it has no function "{name}"')
    if problem := path_problem(getattr(adapter, "path", None)):
        raise ValueError(f"path: {problem}")
    if getattr(adapter, "framing", None) not in FRAMINGS:
        raise ValueError(f"framing: choose from {', '.join(FRAMINGS)}")


class _Plugged(Wire):
    lists_models = False
    forcing = ("force_length",)

    def __init__(self, title: str, adapter: Any) -> None:
        _check(adapter)
        self._title, self._adapter, self.path = title, adapter, adapter.path
        self.needs_model = "{model}" in self.path
        self.greedy = msgspec.convert(getattr(adapter, "greedy", None), dict[str, Any] | None)

    def fields(self, model: str, messages: Sequence[Message], output_tokens: int, wanted: Collection[str]) -> Fields:
        with _blaming(self._title, "to make a request"):
            body = self._adapter.request(model, as_chat(messages), output_tokens, "force_length" in wanted)
            return msgspec.convert(msgspec.to_builtins(body), dict[str, Any])

    def _read(self, event: Any) -> EventContent:
        with _blaming(self._title, "to read an event"):
            return msgspec.convert(self._adapter.read(event) or {}, EventContent)

    def answer(self, keep_text: bool = False) -> DescribedAnswer:
        return DescribedAnswer(
            keep_text,
            self._read,
            framing=self._adapter.framing,
            cumulative=bool(getattr(self._adapter, "cumulative", False)),
            marks_its_end=bool(getattr(self._adapter, "marks_its_end", True)),
        )


@functools.cache
def wire_named(name: str) -> Wire:
    """Our own names come first, and only the plug-in that is asked for is loaded."""
    if name in WIRES:
        return WIRES[name]
    from importlib.metadata import entry_points

    installed = entry_points(group=GROUP)
    found = sorted({entry.value: entry for entry in installed if entry.name == name}.items())
    if not found:
        names = [*WIRES, *sorted(installed.names - set(WIRES))]
        close = [each for each in names if each.startswith(f"{name}-")] or difflib.get_close_matches(name, names, n=1)
        hint = f"did you mean {' or '.join(close)}?" if close else f"choose from {', '.join(names)}"
        raise InputError(f'unknown protocol "{name}"; {hint}')
    if len(found) > 1:
        raise InputError(f'the protocol "{name}" is offered by both {found[0][0]} and {found[1][0]}; remove one')
    [(source, entry)] = found
    title = f'the plug-in for the protocol "{name}" ({source})'
    with _blaming(title, "to load"):
        return _Plugged(title, entry.load())
