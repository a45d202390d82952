"""Lines and tables on a terminal. Everything is printed as plain text, never as Rich's markup."""

from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

COLOURS = {"pass": "green", "fail": "red", "unproven": "yellow", "invalid": "red"}
_ANY_WIDTH = 1000


def say(console: Console, text: str | None, style: str = "", indent: int = 0) -> None:
    """Prints a line, unless it is empty or None. Only a terminal gets it styled and wrapped."""
    if not text:
        return
    if console.is_terminal:
        console.print(Padding(Text(text, style), (0, 0, 0, indent), expand=False))
    else:
        console.print(Text(" " * indent + text), soft_wrap=True)


def warn(console: Console, warnings: Iterable[str], indent: int = 0) -> None:
    for warning in warnings:
        say(console, f"! {warning}", "yellow", indent)


def table(console: Console, headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    grid = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True, padding=(0, 1, 0, 0))
    for index, heading in enumerate(headings):
        grid.add_column(Text(heading), justify="left" if index == 0 else "right", no_wrap=True)
    for row in rows:
        grid.add_row(*(Text(cell, COLOURS.get(cell, "")) for cell in row))
    # A narrow terminal wraps the lines; it never gets a figure with its digits cut off.
    wide_console = Console(file=console.file, width=_ANY_WIDTH, force_terminal=console.is_terminal)
    console.print()
    wide_console.print(grid)
    console.print()
