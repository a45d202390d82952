"""Figures written as ranges: `2.8..3.6/h`, or `2.8..3..3.6/h` with the likeliest in the middle."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from tokenplan.scenarios.files.settings import Document, Location, S
from tokenplan.scenarios.units import may_be_thousands, write_number

MAX_RANGES = 60
_END = re.compile(r"(-?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)(?![\d.,])\s*(.*)", re.DOTALL)
_FREE_TEXT = ("source", "currency")


@dataclass(frozen=True)
class Written:
    """A range in a study, with its ends and its middle as a study would write them."""

    at: Location
    text: str
    low: str
    middle: str
    high: str


def _leaves(block: Any, at: Location) -> Iterator[tuple[Location, str]]:
    if isinstance(block, dict):
        for key, value in block.items():
            yield from _leaves(value, (*at, key))
    elif isinstance(block, str) and ".." in block and at[-1] not in _FREE_TEXT:
        yield at, block


def _read(document: Document, at: Location, text: str) -> Written:
    parts = text.split("..")
    matches = (_END.fullmatch(part.strip()) for part in parts)
    ends = [match for match in matches if match]
    if len(parts) > 3 or len(ends) < len(parts):
        raise document.error(at, f'"{text}" is not a range; with no commas, write it like 2.8..3.6/h, or 2.8..3..3.6/h')
    numbers = [float(end[1]) for end in ends]
    unit = ends[-1][2]  # the others may leave out all of it, or its end
    if not all(unit.startswith(end[2]) for end in ends) or numbers != sorted(numbers):
        raise document.error(at, f'"{text}" must rise from low to high, in one unit')
    # An end that may mean thousands stays as it was typed, for its key to judge.
    texts = [end[1] if may_be_thousands(end[1]) else write_number(float(end[1]), 15) for end in ends]
    if len(texts) == 2:
        texts.insert(1, write_number(sum(numbers) / 2, 15))
    low, middle, high = (number + unit for number in texts)
    return Written(at, text, low, middle, high)


def put(document: Document, at: Location, text: str) -> None:
    block: Any = document.data
    for key in at[:-1]:
        block = block[key]
    block[at[-1]] = text


def parsed_with(document: Document, model: type[S], written: Written, end: str) -> S:
    """Returns the document as it would be with one end of the range in the place of its middle."""
    put(document, written.at, end)
    parsed = document.parse(model)
    put(document, written.at, written.middle)
    return parsed


def take_ranges(document: Document, blocks: list[Location]) -> list[Written]:
    """Returns the ranges, and leaves the middle of each in its place. `blocks` may hold them, and need not exist."""
    ranges = []
    for at in blocks:
        block: Any = document.data
        for key in at:
            block = block.get(key) if isinstance(block, dict) else None
        ranges += [_read(document, *leaf) for leaf in _leaves(block, at)]
    if len(ranges) > MAX_RANGES:
        raise document.error(ranges[MAX_RANGES].at, f"a study takes at most {MAX_RANGES} ranges")
    for written in ranges:
        put(document, written.at, written.middle)
    return ranges
