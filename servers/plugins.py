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
    """Turns any failure into an error that names the plug-in, whose own fault must never pass for the server's."""
    try:
        yield
    except (Exception, SystemExit) as error:
        cause = " ".join(f"{type(error).__name__}: {error}".split())
        raise InputError(f"{plugin} failed {doing} ({cause}); mend, upgrade or remove its package") from None


def _check_adapter(adapter: Any) -> None:
    for name in ("request", "read"):
        if not callable(getattr(adapter, name, None)):
            raise TypeError(f'it has no function "{name}"')
    if problem := path_problem(getattr(adapter, "path", None)):
        raise ValueError(f"path: {problem}")
    if getattr(adapter, "framing", None) not in FRAMINGS:
        raise ValueError(f"framing: choose from {', '.join(FRAMINGS)}")


class _PluginWire(Wire):
    lists_models = False
    forcing = ("force_length",)

    def __init__(self, title: str, adapter: Any) -> None:
        _check_adapter(adapter)
        self._title = title
        self._adapter = adapter
        self.path = adapter.path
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


def _hint_for(unknown: str, names: list[str]) -> str:
    same_family = [name for name in names if name.startswith(f"{unknown}-")]
    close = same_family or difflib.get_close_matches(unknown, names, n=1)
    if close:
        return f"did you mean {' or '.join(close)}?"
    return f"choose from {', '.join(names)}"


@functools.cache
def wire_named(name: str) -> Wire:
    """Returns the protocol of this name. Our own come first, and only the plug-in that is asked for is loaded."""
    if name in WIRES:
        return WIRES[name]
    from importlib.metadata import entry_points

    installed = entry_points(group=GROUP)
    entries = {entry.value: entry for entry in installed if entry.name == name}
    sources = sorted(entries)
    if not sources:
        names = [*WIRES, *sorted(installed.names - set(WIRES))]
        raise InputError(f'unknown protocol "{name}"; {_hint_for(name, names)}')
    if len(sources) > 1:
        raise InputError(f'the protocol "{name}" is offered by both {sources[0]} and {sources[1]}; remove one')
    [(source, entry)] = entries.items()
    title = f'the plug-in for the protocol "{name}" ({source})'
    with _blaming(title, "to load"):
        return _PluginWire(title, entry.load())
