"""A YAML file, or a Python mapping, as a tree of dictionaries, lists and text.

Scalars stay text until a field gives them a type, so a candidate called `no` or `1.10` keeps its name. A mapping is
first turned into the nodes that YAML would have parsed, so that both are read by the same code.
"""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date
from pathlib import Path, PurePath
from typing import Any, NamedTuple

import yaml

from tokenplan.scenarios.errors import InputError
from tokenplan.scenarios.files.slips import slip_in_braces, slip_in_brackets, syntax_problem
from tokenplan.scenarios.files.text import read_text
from tokenplan.scenarios.secrets import without_likely_keys
from tokenplan.scenarios.units import Exact, may_be_thousands

MAX_FILE_MB = 1
MAX_VALUES = 50_000  # counted with aliases expanded
MAX_DEPTH = 20
MAPPING_NAME = "study"  # what errors call a mapping, which has no file name
_HOLD_SECRETS = ("headers", "env")  # blocks in which a slip can turn a value into a key
_TAG = "tag:yaml.org,2002:"

Location = tuple[str | int, ...]


class SizeLimit(NamedTuple):
    file_mb: int = MAX_FILE_MB
    values: int = MAX_VALUES

    @property
    def problem(self) -> str:
        return f"beyond the limit of {self.values:,} values or {MAX_DEPTH} levels, with each alias counted in full"


USUAL_LIMIT = SizeLimit()


class Unquoted(str):
    """A scalar written without quotes, for blocks that have no field to give it a type."""


@dataclass(frozen=True)
class Tree:
    data: dict[str, Any]
    lines: dict[Location, int]  # of each key and list item; empty for a mapping


def dotted(at: Location) -> str:
    """Returns a location as errors name it, like `traffic.mean_rate`."""
    keys = []
    for part in at:
        if isinstance(part, str):
            keys.append(key_name(part))
        if part in _HOLD_SECRETS:
            break
    return without_likely_keys(".".join(keys))


def key_name(key: str) -> str:
    """Returns a key without a secret that is stuck to it for want of a colon and a space."""
    return re.sub(r"(?is)((?:key|token|secret|password|authorization)[\s:=]).+", r"\1[hidden]", key)


def located(place: str, at: Location, problem: str) -> InputError:
    """Returns the error for the key at `at`. Whatever the problem quotes that could be a secret is hidden."""
    parts = (place, dotted(at), without_likely_keys(problem))
    return InputError(": ".join(part for part in parts if part))


def tree_of_file(path: Path, limit: SizeLimit = USUAL_LIMIT) -> Tree:
    return _TreeBuilder(str(path), limit).tree(_parse_yaml(path, limit))


def tree_of_mapping(mapping: Mapping[Any, Any]) -> Tree:
    if not isinstance(mapping, Mapping):
        raise InputError(f"{MAPPING_NAME}: expected a dict of keys and values, not {type(mapping).__name__}")
    return _TreeBuilder(MAPPING_NAME, USUAL_LIMIT).tree(_NodeMaker().node(mapping, ()))


def _is_sent_as_written(at: Location) -> bool:
    """Whether the value goes to a server as it stands, spaces included."""
    blocks = at[:-1]
    in_own_protocol_file = blocks[:1] == ("protocol",)
    in_a_candidates_protocol = blocks[2:3] == ("protocol",)
    return "extra_body" in at or in_own_protocol_file or in_a_candidates_protocol


class _TooLarge(Exception):
    pass


class _Loader(yaml.SafeLoader):
    """Stops at the limit, since parsing a megabyte of values takes many seconds."""

    def __init__(self, text: str, most_values: int) -> None:
        super().__init__(text)
        self._values_left = most_values

    def fetch_flow_collection_start(self, TokenClass: Any) -> None:
        if self.flow_level > 2 * MAX_DEPTH:
            raise _TooLarge
        super().fetch_flow_collection_start(TokenClass)

    def compose_node(self, parent: yaml.Node | None, index: Any) -> Any:
        is_key = isinstance(parent, yaml.MappingNode) and index is None
        if not is_key:
            self._values_left -= 1
        if self._values_left < 0:
            raise _TooLarge
        return super().compose_node(parent, index)


def _parse_yaml(path: Path, limit: SizeLimit) -> yaml.MappingNode:
    try:
        root = _Loader(read_text(path, limit.file_mb), limit.values).get_single_node()
    except yaml.MarkedYAMLError as error:
        line, cause = syntax_problem(error)
        raise InputError(f"{path}:{line}: not valid YAML: {cause}") from None
    except yaml.YAMLError:
        raise InputError(f"{path}: not valid YAML: it holds control characters") from None
    except (_TooLarge, RecursionError):
        raise InputError(f"{path}: {limit.problem}") from None
    if root is None:
        raise InputError(f'{path}: expected YAML lines of "key: value", but it is empty')
    if not isinstance(root, yaml.MappingNode):
        raise InputError(f'{path}: expected YAML lines of "key: value"')
    return root


def _mapping_error(at: Location, problem: str) -> InputError:
    return located(MAPPING_NAME, at, problem)


def _bare_text(value: object) -> str | None:
    """Returns a number, a truth value or a date as YAML holds it without quotes, and None for any other value."""
    import numpy as np  # slow to load, and a file does not need it

    if isinstance(value, bool | np.bool_):
        return "true" if value else "false"
    if isinstance(value, np.timedelta64):  # NumPy counts it as an integer, which would lose its unit
        return None
    if isinstance(value, int | np.integer):
        if abs(int(value)) > 10**308:
            raise ValueError("the number is too large")
        return str(int(value))
    if isinstance(value, float | np.floating):
        if not math.isfinite(value):
            raise ValueError(f"{value} is not a finite number")
        return str(value)
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, np.datetime64):
        return str(value)
    return None


class _NodeMaker:
    """Turns Python values into YAML's nodes, within the limits of a file. A value that holds itself meets them too."""

    def __init__(self) -> None:
        self._values = 0
        self._characters = 0

    def node(self, value: object, at: Location) -> yaml.Node:
        self._values += 1
        if self._values > MAX_VALUES or len(at) > MAX_DEPTH:
            raise InputError(f"{MAPPING_NAME}: beyond the limit of {MAX_VALUES:,} values or {MAX_DEPTH} levels")
        if isinstance(value, Mapping):
            return yaml.MappingNode(_TAG + "map", [self._entry(key, item, at) for key, item in value.items()])
        if isinstance(value, list | tuple):
            return yaml.SequenceNode(_TAG + "seq", [self.node(item, (*at, index)) for index, item in enumerate(value)])
        if value is None:
            return yaml.ScalarNode(_TAG + "null", "")
        if scalar := self._scalar(value, at):
            return scalar
        raise _mapping_error(at, f"expected text, a number, a date, a list or a dict, not {type(value).__name__}")

    def _entry(self, key: object, value: object, at: Location) -> tuple[yaml.Node, yaml.Node]:
        key_node = self._scalar(key, at)
        if key_node is None:
            raise _mapping_error(at, f"a key must be plain text, not {type(key).__name__}")
        return key_node, self.node(value, (*at, key_node.value))

    def _scalar(self, value: object, at: Location) -> yaml.ScalarNode | None:
        if isinstance(value, PurePath):
            value = str(value)
        if isinstance(value, str):
            text = str.__str__(value)  # the text itself, where `str` would give the name of an enum's member
            if not _is_sent_as_written(at):
                text = text.replace("\xa0", " ")
            return self._counted(text, quotes='"')
        try:
            bare = _bare_text(value)
        except ValueError as error:
            raise _mapping_error(at, str(error)) from None
        return None if bare is None else self._counted(bare, quotes=None)

    def _counted(self, text: str, quotes: str | None) -> yaml.ScalarNode:
        self._characters += len(text)
        if self._characters > MAX_FILE_MB * 2**20:
            raise InputError(f"{MAPPING_NAME}: larger than the limit of {MAX_FILE_MB} MB")
        return yaml.ScalarNode(_TAG + "str", text, style=quotes)


class _TreeBuilder:
    """Turns nodes into plain values, with aliases expanded and `<<` merged."""

    def __init__(self, source: str, limit: SizeLimit) -> None:
        self._source = source
        self._limit = limit
        self._lines: dict[Location, int] = {}
        self._values = 0

    def tree(self, root: yaml.Node) -> Tree:
        return Tree(self._value(root, ()), self._lines)

    def _value(self, node: yaml.Node, at: Location) -> Any:
        if node.start_mark:
            self._lines.setdefault(at, node.start_mark.line + 1)
        self._values += 1
        if self._values > self._limit.values or len(at) > MAX_DEPTH:
            raise InputError(f"{self._source}: {self._limit.problem}")
        if isinstance(node, yaml.SequenceNode):
            if not _is_sent_as_written(at):
                self._check(slip_in_brackets(node), at)
            return [self._value(item, (*at, index)) for index, item in enumerate(node.value)]
        if isinstance(node, yaml.MappingNode):
            return self._block(node, at)
        if node.tag.endswith(":null"):
            return None
        if not _is_sent_as_written(at):
            is_a_python_number = not node.start_mark and not getattr(node, "style", None)
            return Exact(node.value) if is_a_python_number and may_be_thousands(node.value) else node.value.strip()
        is_quoted = getattr(node, "style", None)
        return node.value if is_quoted else Unquoted(node.value)

    def _block(self, node: yaml.MappingNode, at: Location) -> dict[str, Any]:
        self._check(slip_in_braces(node, may_quote=not set(at) & set(_HOLD_SECRETS)), at)
        written: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        for key_node, value_node in node.value:
            key = key_node.value
            if not isinstance(key, str):
                raise self._error(key_node, at, "a key must be plain text")
            if key in written:
                raise self._error(key_node, at, f'"{key_name(key)}" is given twice')
            if key_node.start_mark:
                self._lines[(*at, key)] = key_node.start_mark.line + 1
            value = self._value(value_node, (*at, key))
            if key != "<<":
                written[key] = value
                continue
            sources = value if isinstance(value, list) else [value]
            for source in sources:
                if not isinstance(source, dict):
                    raise self._error(key_node, at, '"<<" must merge a block of keys')
                merged = source | merged
        return merged | written

    def _check(self, slip: tuple[yaml.Node, str] | None, at: Location) -> None:
        if slip:
            node, problem = slip
            raise located(f"{self._source}:{node.start_mark.line + 1}", at, problem)

    def _error(self, node: yaml.Node, at: Location, problem: str) -> InputError:
        if not node.start_mark:
            return _mapping_error(at, problem)
        return located(f"{self._source}:{node.start_mark.line + 1}", (), problem)
