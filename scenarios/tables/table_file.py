"""A file of requests or rates as a study names it: its path, or a block that also says how to read it."""

import difflib
from pathlib import Path
from typing import Annotated, Any, Literal
from zoneinfo import available_timezones

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    SerializerFunctionWrapHandler,
    model_serializer,
    model_validator,
)

from tokenplan.scenarios import units
from tokenplan.scenarios.files.settings import FilePath, Name, Settings


def _hyphenated(given: object) -> str:
    """Reads "Day first" and "day_first" as "day-first"."""
    return "-".join(str(given).lower().replace("_", " ").split())


_Word = BeforeValidator(_hyphenated)


def _zone(name: str) -> str:
    known = {zone.lower(): zone for zone in available_timezones() - {"localtime", "Factory"}}
    if name.lower() not in known:
        close = difflib.get_close_matches(name.lower(), known, n=1)
        example = known[close[0]] if close else "Europe/Berlin"
        raise ValueError(f'"{name}" is not a time zone; write it like {example}')
    return known[name.lower()]


class Headers(Settings):
    time: Name | None = None
    input_tokens: Name | None = None
    output_tokens: Name | None = None
    requests: Name | None = None  # of a rate series; `all` adds up every series
    hash_ids: Name | None = None
    session: Name | None = None


class TableOptions(Settings):
    """How to read a table. What is left out is found from the file, if it can be."""

    columns: Headers = Headers()
    time_unit: Annotated[Literal["ns", "us", "ms", "s", "min", "h", "d"], _Word] | None = None
    dates: Annotated[Literal["day-first", "month-first"], _Word] | None = None
    time_zone: Annotated[str, AfterValidator(_zone)] | None = None
    values: Annotated[Literal["count", "per-second", "per-minute", "per-hour", "counter", "rows"], _Word] | None = None
    decimal: Annotated[Literal["point", "comma"], _Word] | None = None
    gaps: Annotated[Literal["hold", "zero"], _Word] = "hold"
    cached_tokens: Annotated[Literal["apart", "included"], _Word] | None = None  # in the input tokens
    block_tokens: Annotated[int, Field(ge=1, le=10**7)] | None = None  # that each of hash_ids stands for
    prefixes: Annotated[Literal["read", "ignore"], _Word] = "read"  # from hash_ids and sessions
    sheet: Name | None = None
    max_skipped: Annotated[float, BeforeValidator(units.portion)] = 0.1


class TableFile(TableOptions):
    file: FilePath

    @model_validator(mode="before")
    @classmethod
    def _path_alone(cls, given: Any) -> Any:
        return {"file": given} if isinstance(given, str | Path) else given

    @model_serializer(mode="wrap")
    def _as_written(self, whole: SerializerFunctionWrapHandler) -> Any:
        return whole(self) if self.model_fields_set - {"file"} else str(self.file)

    @property
    def name(self) -> str:
        return self.file.name


def setting(key: str, *choices: str) -> str:
    """Returns how a message names the setting that decides a doubt, with its flag."""
    flag = key.partition(".")[2] + "-column" if "." in key else key
    written = f"{key}: {' or '.join(choices)}" if choices else key
    return f"{written} (--{flag.replace('_', '-')} for `tokenplan trace`)"
