"""A tool's own CSV, which has several header rows or several blocks, and may have been through a spreadsheet."""

import csv
import io
import re

MAX_SHEET_BYTES = 20 * 2**20

_DELIMITERS = ",;\t|"
_HEADER = re.compile(r"(?im)^\W*metric\W+(avg|value)\b|successful.requests\W|^\W*run.info\W")
# Numbers that are not written plainly, by the sheet's decimal mark.
_LOCAL_NUMBER = {
    ".": re.compile(r"-?[1-9]\d{0,2}(?:[, '\u202f]\d{3})+(?:\.\d+)?"),
    ",": re.compile(r"-?(?:\d+|[1-9]\d{0,2}(?:[. '\u202f]\d{3})+)(?:,\d+)?(?:[eE][-+]?\d+)?"),
}
_COMMA_DECIMAL = re.compile(r"-?[\d. ]+,(?:\d{1,2}|\d{4,})")


def is_sheet(text: str) -> bool:
    return bool(_HEADER.search(text))


def _delimiter(header: str) -> str:
    """Returns the mark that cuts the header into the most cells."""

    def cells_with(mark: str) -> int:
        return len(next(csv.reader([header], delimiter=mark)))

    return max(_DELIMITERS, key=cells_with)


def _plain(cell: str, decimal_mark: str) -> str:
    if not _LOCAL_NUMBER[decimal_mark].fullmatch(cell):
        return cell
    return re.sub(rf"[^\deE+{decimal_mark}-]", "", cell).replace(",", ".")


def sheet_rows(text: str) -> list[list[str]]:
    """Returns the rows that are neither empty nor comments, with their numbers made plain."""
    header = next(line for line in text.split("\n") if is_sheet(line))
    csv.field_size_limit(max(csv.field_size_limit(), MAX_SHEET_BYTES))
    rows = []
    for row in csv.reader(io.StringIO(text), delimiter=_delimiter(header), skipinitialspace=True):
        if any(cell.strip() for cell in row):
            rows.append([cell.replace("\xa0", " ").strip() for cell in row])
    has_decimal_commas = any(_COMMA_DECIMAL.fullmatch(cell) for row in rows for cell in row)
    decimal_mark = "," if has_decimal_commas else "."
    return [[_plain(cell, decimal_mark) for cell in row] for row in rows if not row[0].startswith("#")]
