"""YAML files into frozen, typed values, with errors that give the file, the line and the nearest valid key."""

import difflib
import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, TypeVar

import yaml
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    PlainValidator,
    ValidationError,
    ValidationInfo,
    model_validator,
)
from pydantic_core import ErrorDetails, PydanticCustomError

from tokenplan.scenarios import units
from tokenplan.scenarios.errors import InputError
from tokenplan.scenarios.files.text import read_text
from tokenplan.scenarios.sla import Rule, parse_rule

MAX_FILE_MB = 1
MAX_VALUES = 50_000  # counted with aliases expanded
MAX_DEPTH = 20
_BEYOND = f"beyond the limit of {MAX_VALUES:,} values or {MAX_DEPTH} levels, with each alias counted in full"

Location = tuple[str | int, ...]


def refuse(message: str, *at: str) -> PydanticCustomError:
    """A validator's objection to the key `at`, below the block being validated."""
    return PydanticCustomError("refused", "{message}", {"message": message, "at": at})


class Settings(BaseModel):
    """A block of a user's file."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, serialize_by_alias=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: Any) -> Any:
        if isinstance(given, dict):
            valid = [field.alias or name for name, field in cls.model_fields.items()]
            for key in given:
                if ":" in key:
                    # What follows the colon is a value, which may be a secret.
                    raise refuse(f'unknown key; put a space after the colon in "{key.partition(":")[0]}:"', key)
                if given[key] is None and re.fullmatch(r"\d{3}\b.*", key):
                    raise refuse("a comma ends a value inside braces; write the number with no separator", key)
                if key not in valid:
                    close = difflib.get_close_matches(key.lower(), valid, n=1)
                    hint = f'did you mean "{close[0]}"?' if close else f"valid keys here: {', '.join(valid)}"
                    raise refuse(f'unknown key "{key}"; {hint}', key)
        return given


def beside_the_file(path: Path, info: ValidationInfo) -> Path:
    folder: Path = (info.context or {}).get("folder", Path())
    try:
        return folder / path.expanduser()
    except RuntimeError:
        raise ValueError(f'"{path}" starts with a home folder that does not exist') from None


def format_version(latest: int) -> AfterValidator:
    def check(version: int) -> int:
        if not 1 <= version <= latest:
            raise ValueError(f"this tokenplan reads format {latest}, not {version}; upgrade tokenplan")
        return version

    return AfterValidator(check)


def _written(unit: str) -> PlainSerializer:
    return PlainSerializer(lambda value: f"{value:.12g}{unit}", return_type=str)


def _without_a_point(given: Any) -> Any:
    """pydantic would read 400.000 as 400, where its writer may mean thousands."""
    if isinstance(given, str) and re.fullmatch(r"\d+\.000", given):
        raise ValueError(f'expected a whole number with no unit or separator, not "{given}"')
    return given


def _as_list(given: Any) -> Any:
    if given == []:
        raise ValueError("must not be empty")
    return [given] if isinstance(given, str) else given


def _printable(name: str) -> str:
    # The zero-width joiners are part of ordinary Persian, Indic and emoji text.
    if not name or not re.sub("[\u200c\u200d]", "", name).isprintable() or len(name) > 200:
        raise ValueError("must be one line of 1 to 200 characters")
    return name


Name = Annotated[str, AfterValidator(_printable)]
Whole = BeforeValidator(_without_a_point)
Positive = AfterValidator(units.positive)
Duration = Annotated[float, BeforeValidator(units.seconds), PlainSerializer(units.write_duration, return_type=str)]
Rate = Annotated[float, BeforeValidator(units.per_second), Positive, _written("/s")]
Monthly = Annotated[float, BeforeValidator(units.per_month), _written("/month")]
Kilowatts = Annotated[float, BeforeValidator(units.kilowatts), _written("kW")]
Amount = Annotated[float, Field(ge=0)]
Count = Annotated[int, Field(ge=1, le=10**9), Whole]
FilePath = Annotated[Path, AfterValidator(beside_the_file)]
OneOrMore = BeforeValidator(_as_list)
Rules = Annotated[tuple[Annotated[Rule, PlainValidator(parse_rule), PlainSerializer(str)], ...], OneOrMore]

S = TypeVar("S", bound=Settings)
T = TypeVar("T")


def overridden(base: S, other: S) -> S:
    """Key by key, also within blocks."""
    changes = {name: getattr(other, name) for name in other.model_fields_set}
    for name, value in changes.items():
        if isinstance(value, Settings) and isinstance(inherited := getattr(base, name), Settings):
            changes[name] = overridden(inherited, value)
    return base.model_copy(update=changes)


def _laid_over(base: Any, block: Any) -> Any:
    if not (isinstance(base, dict) and isinstance(block, dict)):
        return block
    return {key: _laid_over(base.get(key), value) for key, value in (base | block).items() if value is not None}


def parse_option(name: str, parse: Callable[[object], T], value: object) -> T:
    """Parse one flag's value, naming the flag if it is wrong."""
    try:
        return parse(value)
    except ValueError as error:
        raise InputError(f"{name}: {error}") from None


def parse_options(model: type[S], given: dict[str, Any]) -> S:
    """Validate a block whose keys were flags, naming the flag if one is wrong."""
    try:
        return model.model_validate({key: value for key, value in given.items() if value is not None})
    except ValidationError as error:
        detail = error.errors()[0]
        at = (*detail["loc"], *detail.get("ctx", {}).get("at", ()))
        flag = f"--{at[0]}: ".replace("_", "-") if at else ""
        raise InputError(flag + detail["msg"].removeprefix("Value error, ").replace("Input should", "should")) from None


class Unquoted(str):
    """A scalar written without quotes, for blocks that have no field to give it a type."""


class _TooLarge(Exception):
    pass


class _Loader(yaml.SafeLoader):
    """Stops at the limit, since parsing a megabyte of values takes many seconds."""

    values = 0

    def fetch_flow_collection_start(self, TokenClass: Any) -> None:
        if self.flow_level > 2 * MAX_DEPTH:
            raise _TooLarge
        super().fetch_flow_collection_start(TokenClass)

    def compose_node(self, parent: yaml.Node | None, index: Any) -> Any:
        self.values += not isinstance(parent, yaml.MappingNode) or index is not None
        if self.values > MAX_VALUES:
            raise _TooLarge
        return super().compose_node(parent, index)


class Document:
    """A parsed YAML file that remembers the line of every key.

    Scalars stay text until a field gives them a type, so a candidate called `no` or `1.10` keeps its name.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._lines: dict[Location, int] = {}
        try:
            root = yaml.compose(read_text(path, MAX_FILE_MB), Loader=_Loader)
        except yaml.MarkedYAMLError as error:
            # The library's own text quotes the line, which may hold a secret.
            line = error.problem_mark.line + 1 if error.problem_mark else 1
            hint = "; indent with spaces, not tabs" if "'\\t'" in str(error.problem) else ""
            raise InputError(f"{path}:{line}: not valid YAML: {error.problem}{hint}") from None
        except yaml.YAMLError:
            raise InputError(f"{path}: not valid YAML: it holds control characters") from None
        except (_TooLarge, RecursionError):
            raise InputError(f"{path}: {_BEYOND}") from None
        if not isinstance(root, yaml.MappingNode):
            raise InputError(f'{path}: expected YAML lines of "key: value"' + ("" if root else ", but it is empty"))
        self._values = 0
        self.data: dict[str, Any] = self._build(root, ())

    def _build(self, node: yaml.Node, at: Location) -> Any:
        self._lines.setdefault(at, node.start_mark.line + 1)
        self._values += 1
        if self._values > MAX_VALUES or len(at) > MAX_DEPTH:
            raise InputError(f"{self.path}: {_BEYOND}")
        if isinstance(node, yaml.SequenceNode):
            return [self._build(item, (*at, index)) for index, item in enumerate(node.value)]
        if isinstance(node, yaml.MappingNode):
            return self._build_mapping(node, at)
        if node.tag.endswith(":null"):
            return None
        in_a_mapping = "protocol" in (*at[:-1][:1], *at[:-1][2:3])
        if "extra_body" in at or in_a_mapping:  # sent to a server as it stands, spaces included
            return node.value if getattr(node, "style", None) else Unquoted(node.value)
        return node.value.strip()

    def _build_mapping(self, node: yaml.MappingNode, at: Location) -> dict[str, Any]:
        own: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        for key_node, value_node in node.value:
            key, line = key_node.value, key_node.start_mark.line + 1
            if not isinstance(key, str) or key in own:
                problem = f'"{key}" is given twice' if isinstance(key, str) else "a key must be plain text"
                raise InputError(f"{self.path}:{line}: {problem}")
            self._lines[(*at, key)] = line
            value = self._build(value_node, (*at, key))
            if key != "<<":
                own[key] = value
                continue
            for source in value if isinstance(value, list) else [value]:
                if not isinstance(source, dict):
                    raise InputError(f'{self.path}:{line}: "<<" must merge a block of keys')
                merged = source | merged
        return merged | own

    def parse(self, model: type[S], at: tuple[str, ...] = (), over: dict[str, Any] | None = None) -> S:
        """Validate the block at `at`, or the whole file. It changes `over` key by key, and an empty value removes."""
        block = self.data
        for key in at:
            block = block[key]
        try:
            return model.model_validate(_laid_over(over, block), context={"folder": self.path.parent})
        except ValidationError as error:
            raise self._explain(error.errors()[0], at) from None

    def parse_part(self, model: type[S], key: str) -> S:
        """A file that holds one block of a study, or a whole study."""
        return self.parse(model, (key,) if key in self.data else ())

    def error(self, at: Location, message: str) -> InputError:
        known = next(at[:length] for length in range(len(at), -1, -1) if at[:length] in self._lines)
        name = ".".join(part for part in at if isinstance(part, str) and part != "[key]")
        named = message if not name or message.startswith("unknown key") else f"{name}: {message}"
        return InputError(f"{self.path}:{self._lines[known]}: {named}")

    def _explain(self, detail: ErrorDetails, block: Location) -> InputError:
        at = (*block, *detail["loc"], *detail.get("ctx", {}).get("at", ()))
        match detail["type"]:
            case "missing":
                message = "this key is required"
            case _ if detail["input"] is None:
                message = "has no value; give one, or remove the key"
            case "model_type" | "dict_type":
                message = 'expected a block of "key: value" lines'
            case "tuple_type":
                message = "expected a list, like [a, b]"
            case "int_parsing" | "float_parsing":
                kind = "a whole number" if detail["type"] == "int_parsing" else "a number"
                message = f'expected {kind} with no unit or separator, not "{detail["input"]}"'
            case _:
                message = detail["msg"].removeprefix("Value error, ").replace("Input should", "should")
        return self.error(at, message)
