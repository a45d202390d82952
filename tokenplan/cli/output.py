"""Results, on stdout."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import msgspec
from rich.console import Console

T = TypeVar("T")


def print_json(document: object) -> None:
    sys.stdout.buffer.write(msgspec.json.format(msgspec.json.encode(document), indent=2) + b"\n")
    sys.stdout.flush()


def show(document: T, as_json: bool, as_text: Callable[[Console, T], None]) -> None:
    if as_json:
        print_json(document)
    else:
        as_text(Console(highlight=False), document)


def print_beside(text: str, as_json: bool) -> None:
    """Prints a line that goes with a result. With --json, stdout holds the document alone."""
    print(text, file=sys.stderr if as_json else sys.stdout)


def name_reports(out: Path, as_json: bool) -> None:
    others = "report.xlsx, report.md, record.html and tables/"
    print_beside(f"Report: {out / 'report.html'}, with {others} beside it", as_json)
