"""Figures written as ranges: `2.8..3.6/h`, or `2.8..3..3.6/h` with the likeliest in the middle."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from tokenplan.scenarios.files.settings import Document, Location

MAX_RANGES = 60
_END = re.compile(r"(-?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)(?![\d.,])\s*(.*)", re.DOTALL)
_FREE_TEXT = ("source", "currency")


@dataclass(frozen=True)
class Written:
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
    ends = [_END.fullmatch(part.strip()) for part in text.split("..")]
    if len(ends) > 3 or not all(ends):
        raise document.error(at, f'"{text}" is not a range; write it like 2.8..3.6/h, or 2.8..3..3.6/h')
    numbers, written = [float(end[1]) for end in ends if end], [end[2] for end in ends if end]
    if not all(written[-1].startswith(unit) for unit in written) or numbers != sorted(numbers):
        raise document.error(at, f'"{text}" must rise from low to high, in one unit')
    low, middle, high = numbers if len(numbers) == 3 else (numbers[0], sum(numbers) / 2, numbers[1])
    return Written(at, text, *(f"{number:.15g}{written[-1]}" for number in (low, middle, high)))


def put(document: Document, at: Location, text: str) -> None:
    block: Any = document.data
    for key in at[:-1]:
        block = block[key]
    block[at[-1]] = text


def take_ranges(document: Document, blocks: list[Location]) -> list[Written]:
    """Leaves the middle of each range in its place. `blocks` are where ranges may stand, and need not exist."""
    found = []
    for at in blocks:
        block: Any = document.data
        for key in at:
            block = block.get(key) if isinstance(block, dict) else None
        found += [_read(document, *leaf) for leaf in _leaves(block, at)]
    if len(found) > MAX_RANGES:
        raise document.error(found[MAX_RANGES].at, f"a study takes at most {MAX_RANGES} ranges")
    for written in found:
        put(document, written.at, written.middle)
    return found
