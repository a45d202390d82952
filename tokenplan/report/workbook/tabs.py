"""A worksheet that is written row by row, and the formulas over ranges of its cells."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from xlsxwriter.utility import xl_rowcol_to_cell

from tokenplan.simulator.cost.arithmetic import Formula


class TextFormula(NamedTuple):
    """A formula that gives words, with those that it gives as planned."""

    text: str
    words: str


Content = Formula | TextFormula | str | float | None

_FORMATS: dict[str, dict[str, Any]] = {
    "text": {},
    "title": {"bold": True, "font_size": 14},
    "heading": {"bold": True, "bottom": 1, "text_wrap": True, "valign": "bottom"},
    "input": {"font_color": "#0000c0", "bg_color": "#fff8e5"},
    "money": {"num_format": "#,##0.00", "align": "right"},
    "total": {"num_format": "#,##0.00", "bold": True, "top": 1},
    "price": {"num_format": "0.0000", "align": "right"},
    "quantity": {"num_format": "#,##0.00", "font_color": "#595959"},
}
_STYLES_OF_WHOLE_ROWS = ("title", "heading", "total")
_LAST_SIZED_COLUMN = 200
_MOST_CHARACTERS = 32_000  # A cell holds 32,767.


def add_styles(book: Any) -> dict[str, Any]:
    """Adds the cells' formats to an XlsxWriter workbook, and returns them by name."""
    return {name: book.add_format(properties) for name, properties in _FORMATS.items()}


class Tab:
    """A worksheet whose rows are added one after another. Text is always written as text, never as a formula."""

    def __init__(self, book: Any, styles: dict[str, Any], name: str, widths: Sequence[int]) -> None:
        """The last of the `widths` holds for all later columns too."""
        self._sheet = book.add_worksheet(name)
        self._styles = styles
        self._name = name
        self._row = 0
        for column, width in enumerate(widths[:-1]):
            self._sheet.set_column(column, column, width)
        self._sheet.set_column(len(widths) - 1, _LAST_SIZED_COLUMN, widths[-1])
        self._sheet.set_landscape()
        self._sheet.fit_to_pages(1, 0)

    def put(self, column: int, content: Content, style: str = "money") -> Formula:
        """Writes one cell of the current row, and returns a reference to it. Text and empty cells count as 0."""
        cell_format = self._styles[style]
        value: float = 0
        if isinstance(content, Formula):
            value = content.value
            self._sheet.write_formula(self._row, column, f"={content.text}", cell_format, value)
        elif isinstance(content, TextFormula):
            self._sheet.write_formula(self._row, column, f"={content.text}", cell_format, content.words)
        elif isinstance(content, str):
            self._sheet.write_string(self._row, column, content[:_MOST_CHARACTERS], cell_format)
        elif content is not None:
            value = content
            self._sheet.write_number(self._row, column, value, cell_format)
        address = xl_rowcol_to_cell(self._row, column, row_abs=True, col_abs=True)
        return Formula(f"{self._name}!{address}", value)

    def add_row(self, label: str, contents: Iterable[Content] = (), style: str = "money") -> list[Formula]:
        """Writes a label and the cells after it, ends the row, and returns references to those cells."""
        self.put(0, label, style if style in _STYLES_OF_WHOLE_ROWS else "text")
        references = [self.put(column, content, style) for column, content in enumerate(contents, start=1)]
        self._row += 1
        return references

    def add_headings(self, first: str, *others: str) -> None:
        """Adds a row of headings, which stays in view with the first column."""
        self.add_row(first, others, "heading")
        self._sheet.freeze_panes(self._row, 1)


def _range(cells: Sequence[Formula]) -> str:
    """Writes the range of cells that lie side by side, like Months!$C$2:$C$9."""
    _, _, last_address = cells[-1].text.partition("!")
    return f"{cells[0].text}:{last_address}"


def sum_of(cells: Sequence[Formula]) -> Formula:
    return Formula(f"SUM({_range(cells)})", float(sum(cell.value for cell in cells)))


def average_of(cells: Sequence[Formula]) -> Formula:
    return Formula(f"AVERAGE({_range(cells)})", sum(cell.value for cell in cells) / len(cells))


def least_of(cells: Sequence[Formula]) -> Formula:
    return Formula(f"MIN({_range(cells)})", min(cell.value for cell in cells))


def column_sums(rows: Sequence[Sequence[Formula]]) -> list[Formula]:
    return [sum_of(column) for column in zip(*rows, strict=True)]
