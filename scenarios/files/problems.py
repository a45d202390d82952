"""What pydantic finds wrong with a value, in our own words. None of its text reaches a user."""

import re
from contextlib import suppress
from typing import Any

from pydantic_core import ErrorDetails

from tokenplan.scenarios import units
from tokenplan.scenarios.files.trees import Location

_BOUNDS = {
    "greater_than": ("gt", "more than"),
    "greater_than_equal": ("ge", "at least"),
    "less_than": ("lt", "less than"),
    "less_than_equal": ("le", "at most"),
}
_BLOCK = 'a block of "key: value" lines'
_LIST = "a list, like [a, b]"
# What was expected, by the first word of an error's type.
_EXPECTED = {
    "int": "a whole number with no unit or separator",
    "float": "a number with no unit or separator",
    "finite": "a finite number",
    "bool": "true or false",
    "string": "text",
    "path": "the path of a file",
    "date": "a date, like 2026-10-24",
    "model": _BLOCK,
    "dict": _BLOCK,
    "mapping": _BLOCK,
    "tuple": _LIST,
    "list": _LIST,
    "set": _LIST,
    "frozen": _LIST,
}


def place_and_value(detail: ErrorDetails, block: Any) -> tuple[Location, Any]:
    """Returns where in the block the error lies, and what was written there.

    pydantic's location also has the names of a union's members, and keys that a short form stands for.
    """
    at: list[str | int] = []
    for part in detail["loc"]:
        is_a_key = isinstance(block, dict) and part in block
        is_an_index = isinstance(block, list | tuple) and isinstance(part, int) and part < len(block)
        if is_a_key or is_an_index:
            at.append(part)
            block = block[part]
    if detail["type"] == "missing":
        at.append(detail["loc"][-1])
    return (*at, *detail.get("ctx", {}).get("at", ())), block


def _span(span_s: float) -> str:
    for unit_s, name in ((units.MONTH_S, "months"), (units.DAY_S, "days")):
        if span_s > unit_s and span_s % unit_s == 0:
            return f"{span_s / unit_s:,.0f} {name}"
    return units.write_duration(span_s)


def _bound(limit: float, written: Any) -> str:
    """Returns a limit in the kind of unit that the value was written in."""
    if str(written).endswith("%"):
        return f"{100 * limit:,.10g}%"
    with suppress(ValueError):
        units.seconds(written)
        return _span(limit)
    return f"{limit:,.16g}"


def _expected(what: str, given: Any) -> str:
    if isinstance(given, dict):
        return f"expected {what}, not a block; put text that holds a colon or braces in quotes"
    if isinstance(given, list | tuple):
        return f"expected {what}, not a list"
    if what in (_BLOCK, _LIST):
        return f"expected {what}"  # the text in its place may be a header with its secret
    advice = "; write a decimal point for a decimal comma" if re.search(r"\d,\d", str(given)) else ""
    return f'expected {what}, not "{given}"{advice}'


def _about_size(detail: ErrorDetails) -> str:
    limits = detail["ctx"]
    unit = "characters" if detail["type"].startswith("string") else "entries"
    if "max_length" in limits:
        return f"takes at most {limits['max_length']:,} {unit}"
    return "must not be empty" if limits["min_length"] == 1 else f"needs at least {limits['min_length']:,} {unit}"


def problem_in(detail: ErrorDetails, written: Any) -> str:
    kind = detail["type"]
    given = detail["input"]
    if kind == "missing":
        return "this key is required"
    if given is None:
        return "has no value; give one, or remove the key"
    if kind == "refused":
        return detail["msg"]
    if kind == "value_error":
        return str(detail["ctx"]["error"])
    if kind in _BOUNDS:
        key, words = _BOUNDS[kind]
        return f"must be {words} {_bound(detail['ctx'][key], written)}"
    if kind.endswith(("too_short", "too_long")):
        return _about_size(detail)
    if kind in ("literal_error", "enum"):
        return _expected(detail["ctx"]["expected"].replace("'", ""), given)
    if kind == "string_pattern_mismatch":
        return "is not a name that can be used here"
    what = _EXPECTED.get(kind.partition("_")[0])
    return _expected(what, given) if what else "is not a value that this key takes; see docs/study.md"
