"""Logs that write one request on several rows: one for each block of its answer, or one at each of its ends.

Rows are of one request if they have the same id and the same prompt length, and follow each other within half an hour.
An id alone is not enough, since some clients give one to all the calls of a task. The request begins at its first row,
and has the largest count of each kind, since the counts in such rows are running totals.
"""

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tokenplan.scenarios.tables.builder import plain_name, shown
from tokenplan.scenarios.tables.cells import BLANKS, Floats, Mask, is_blank
from tokenplan.scenarios.tables.decimals import any_matches
from tokenplan.scenarios.tables.reader import Table
from tokenplan.scenarios.tables.table_file import setting
from tokenplan.scenarios.traces import column_names

_ID = "request_id"
_LONGEST_PAUSE_S = 1800

Rows = NDArray[np.int64]


def id_column(header: Sequence[str], places: Mapping[str, int]) -> dict[str, int]:
    """Returns the place of the likeliest column of request ids, if there is one."""
    free = {name: at for at, name in enumerate(header) if at not in places.values()}
    by_plain_name = {plain_name(name): at for name, at in free.items()}
    for name in column_names.REQUEST_ID:
        at = free.get(name, by_plain_name.get(plain_name(name)))
        if at is not None:
            return {_ID: at}
    return {}


def rows_of_requests(table: Table) -> Mask:
    """Returns which rows may be requests. In a log of all events, the others have neither an id nor tokens."""
    if not {_ID, "input_tokens", "output_tokens"} <= table.cells.keys():
        return np.ones(len(table.lines), bool)
    is_other = is_blank(table, "input_tokens")
    if is_other.any():
        is_other = is_other & is_blank(table, "output_tokens") & is_blank(table, _ID)
    if is_other.all():
        return is_other  # so that the missing tokens are reported
    if is_other.any():
        table.skips.add("no request id and no tokens", np.asarray(table.lines)[is_other].tolist())
    return ~is_other


def _id_numbers(table: Table) -> Rows:
    """Returns a number for each row's id, and -1 where it has none. It uses up the column."""
    cells = table.cells.pop(_ID)
    none = np.full(len(cells), -1, np.int64)
    counts_rows = plain_name(table.headers[_ID]) == "id" and not any_matches(cells.slice(0, 1000), r"\D")
    if counts_rows:
        return none
    encoded = cells.dictionary_encode().combine_chunks()
    if len(encoded.dictionary) == 1:  # a placeholder
        return none
    is_an_id = ~np.asarray(pc.is_in(pc.utf8_lower(encoded.dictionary), pa.array(BLANKS)))
    numbers = encoded.indices.to_numpy()
    return np.where(is_an_id[numbers], numbers, none)


def _openings(ids: Rows, times_s: Floats, inputs: Floats) -> Mask:
    """Returns which rows begin a request. They are in order of id, and then of time."""
    opens: Mask = np.diff(ids, prepend=-1) != 0
    opens[1:] |= np.diff(times_s) > _LONGEST_PAUSE_S
    stating = np.flatnonzero(inputs > 0)
    of_one_id = np.diff(np.cumsum(opens)[stating]) == 0
    opens[stating[1:][of_one_id & (np.diff(inputs[stating]) != 0)]] = True
    return opens


def join_repeats(table: Table, kept: Mask, times_s: Floats | None, inputs: Floats, outputs: Floats) -> None:
    """Gives each request's first row its whole counts, and takes its other rows out of `kept`."""
    if _ID not in table.cells:
        return
    ids = _id_numbers(table)
    rows = np.flatnonzero(kept & (ids >= 0))
    rows = rows[np.bincount(ids[rows])[ids[rows]] > 1]
    row_times_s = np.zeros(len(rows)) if times_s is None else times_s[rows]
    order = np.lexsort((row_times_s, ids[rows]))
    rows = rows[order]
    opens = _openings(ids[rows], row_times_s[order], inputs[rows])
    if opens.all():
        del table.headers[_ID]  # nothing was made of it
        return

    firsts = np.flatnonzero(opens)
    for counts in (inputs, outputs):
        counts[rows[firsts]] = np.fmax.reduceat(counts[rows], firsts)
    later = np.sort(rows[~opens])
    kept[later] = False
    table.skips.add("more of a request on another row", np.asarray(table.lines)[later].tolist())
    table.doubts.append(
        f'Rows of {table.path.name} with the same "{shown(table.headers[_ID])}" and prompt length are counted as one '
        f"request, with the first time and the largest counts; {setting('values', 'rows')} would count each row."
    )
