"""YAML files into frozen, typed values, with errors that give the file, the line and the nearest valid key."""

import difflib
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any, Self, TypeVar, get_args, get_origin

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
from pydantic_core import PydanticCustomError

from tokenplan.scenarios import units
from tokenplan.scenarios.errors import InputError
from tokenplan.scenarios.files import trees
from tokenplan.scenarios.files.problems import place_and_value, problem_in
from tokenplan.scenarios.merging import laid_over
from tokenplan.scenarios.secrets import without_likely_keys
from tokenplan.scenarios.sla import Rule, parse_rule

Location = trees.Location


def refuse(message: str, *at: str) -> PydanticCustomError:
    """Returns a validator's objection to the key `at`, below the block being validated."""
    return PydanticCustomError("refused", "{message}", {"message": message, "at": at})


def _takes_whole_numbers(annotation: Any) -> bool:
    if get_origin(annotation) is Annotated:
        return _takes_whole_numbers(get_args(annotation)[0])
    return annotation is int or any(map(_takes_whole_numbers, get_args(annotation)))


def _unknown_key(key: str, value: Any, valid: list[str]) -> str:
    """What follows a colon or an equals sign is a value, and a key with no value may be a part of one."""
    name, *stuck = re.split("([:=])", key, maxsplit=1)
    if stuck and stuck[0] == ":":
        return f'unknown key; put a space after the colon in "{trees.key_name(name)}:"'
    if stuck:
        return f'unknown key; write "{trees.key_name(name.strip())}: value", with a colon'
    close = difflib.get_close_matches(key.lower(), valid, n=1)
    if close:
        return f'unknown key "{trees.key_name(key)}"; did you mean "{close[0]}"?'
    shown = "with no value" if value is None else f'"{trees.key_name(key)}"'
    return f"unknown key {shown}; valid keys here: {', '.join(valid)}"


class Settings(BaseModel):
    """A block of a user's file."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, serialize_by_alias=True, hide_input_in_errors=True
    )

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        fields = {field.alias or name: field for name, field in cls.model_fields.items()}
        for key, value in given.items():
            if key not in fields:
                raise refuse(_unknown_key(key, value, list(fields)), key)
            for item in value if isinstance(value, list) else [value]:
                # pydantic would read 400.000 as 400, where its writer may mean thousands.
                has_point = isinstance(item, str) and units.may_be_thousands(item) and item[-4] == "."
                if has_point and _takes_whole_numbers(fields[key].annotation):
                    raise refuse(f'expected a whole number with no unit or separator, not "{item}"', key)
        return given


def beside_the_file(path: Path, info: ValidationInfo) -> Path:
    """Returns the path as counted from the folder of the file that is being read."""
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


def _write_monthly(amount: float) -> str:
    return f"{units.write_number(amount, 12)}/month"


def _as_list(given: Any) -> Any:
    if given == []:
        raise ValueError("must not be empty")
    return [given] if isinstance(given, str) else given


def _printable(name: str) -> str:
    # The zero-width joiners are part of ordinary Persian, Indic and emoji text.
    without_joiners = re.sub("[\u200c\u200d]", "", name)
    if not 1 <= len(name) <= 200 or not without_joiners.isprintable():
        raise ValueError("must be one line of 1 to 200 characters")
    return name


Name = Annotated[str, AfterValidator(_printable)]
Positive = AfterValidator(units.positive)
AsDuration = PlainSerializer(units.write_duration, return_type=str)
Duration = Annotated[float, BeforeValidator(units.seconds), AsDuration]
Timeout = Annotated[float, BeforeValidator(units.timeout), AsDuration]
Pause = Annotated[float, BeforeValidator(units.wait), AsDuration]
Interval = Annotated[float, BeforeValidator(units.interval), AsDuration]
Rate = Annotated[float, BeforeValidator(units.per_second), Positive, _written("/s")]
Monthly = Annotated[float, BeforeValidator(units.per_month), PlainSerializer(_write_monthly, return_type=str)]
Kilowatts = Annotated[float, BeforeValidator(units.kilowatts), _written("kW")]
NodeKilowatts = Annotated[float, BeforeValidator(units.node_kilowatts), _written("kW")]
Amount = Annotated[float, Field(ge=0)]
Count = Annotated[int, Field(ge=1, le=10**9)]
FilePath = Annotated[Path, AfterValidator(beside_the_file)]
OneOrMore = BeforeValidator(_as_list)
Rules = Annotated[tuple[Annotated[Rule, PlainValidator(parse_rule), PlainSerializer(str)], ...], OneOrMore]

S = TypeVar("S", bound=Settings)
T = TypeVar("T")


_BLOCK_TYPE = "__type__"  # the key under which a block, taken apart, keeps its class


def _taken_apart(block: Settings) -> dict[str, Any]:
    """Returns the stated fields with their parsed values, where `model_dump` would round them into text."""
    fields: dict[str, Any] = {_BLOCK_TYPE: type(block)}
    for name in block.model_fields_set:
        value = getattr(block, name)
        fields[name] = _taken_apart(value) if isinstance(value, Settings) else value
    return fields


def _put_together(value: Any) -> Any:
    if not isinstance(value, dict) or _BLOCK_TYPE not in value:
        return value
    fields = {name: _put_together(item) for name, item in value.items() if name != _BLOCK_TYPE}
    return value[_BLOCK_TYPE].model_construct(**fields)


def overridden(base: S, other: S) -> S:
    """Returns `base` with what `other` states laid over it."""
    merged: S = _put_together(laid_over(_taken_apart(base), _taken_apart(other)))
    return merged


def parse_option(name: str, parse: Callable[[object], T], value: object) -> T:
    """Parse one flag's value, naming the flag if it is wrong."""
    try:
        return parse(value)
    except ValueError as error:
        raise InputError(f"{name}: {without_likely_keys(str(error))}") from None


def parse_options(model: type[S], given: dict[str, Any]) -> S:
    """Validate a block whose keys were flags, naming the flag if one is wrong."""
    try:
        return model.model_validate({key: value for key, value in given.items() if value is not None})
    except ValidationError as error:
        detail = error.errors()[0]
        at, written = place_and_value(detail, given)
        flag = f"--{at[0]}: ".replace("_", "-") if at else ""
        raise InputError(flag + without_likely_keys(problem_in(detail, written))) from None


class Document:
    """A user's settings, not yet validated, that remember where each key was written."""

    def __init__(self, path: Path, tree: trees.Tree | None = None) -> None:
        """Reads the YAML file at `path`, unless its `tree` is given."""
        tree = tree or trees.tree_of_file(path)
        self.path = path
        self.data = tree.data
        self._lines = tree.lines

    @classmethod
    def of_mapping(cls, mapping: Mapping[str, Any], folder: Path = Path()) -> Self:
        """Reads a study given as a dict, as the same study in a YAML file in `folder` would be read."""
        return cls(Path(folder) / trees.MAPPING_NAME, trees.tree_of_mapping(mapping))

    def parse(self, model: type[S], at: tuple[str, ...] = (), over: dict[str, Any] | None = None) -> S:
        """Validate the block at `at`, or the whole file. It changes `over` key by key, and an empty value removes."""
        block = self.data
        for key in at:
            block = block[key]
        if over is not None and isinstance(block, dict):
            inherited = laid_over(over, over)  # without its own empty values
            block = laid_over(inherited, block)
        try:
            return model.model_validate(block, context={"folder": self.path.parent})
        except ValidationError as error:
            detail = error.errors()[0]
            within, written = place_and_value(detail, block)
            raise self.error((*at, *within), problem_in(detail, written)) from None

    def parse_part(self, model: type[S], key: str) -> S:
        """Validate the block `key` of a study, or a file that holds that block alone."""
        return self.parse(model, (key,) if key in self.data else ())

    def error(self, at: Location, message: str) -> InputError:
        """Returns an error that names the key at `at`, and its line if it has one."""
        # The message names an unknown key itself, without the secret that may be stuck to it.
        is_unknown_key = message.startswith("unknown key")
        if self._lines:
            return trees.located(f"{self.path}:{self._nearest_line(at)}", () if is_unknown_key else at, message)
        return trees.located(trees.MAPPING_NAME, at[:-1] if is_unknown_key else at, message)

    def _nearest_line(self, at: Location) -> int:
        """Returns the line of the key, or of the nearest block around it if the key is absent."""
        while at not in self._lines:
            at = at[:-1]
        return self._lines[at]
