"""How much of a trace's prompts a cache would find, from the ids of their blocks.

A block is found if it was last sent within the cache's lifetime, and so was every block before it in its prompt.
Each use starts the lifetime again. A prompt's tokens are taken to be spread evenly over its blocks.
"""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tokenplan.scenarios.tables.cells import MAX_TOKENS, Floats, read_moments
from tokenplan.scenarios.tables.decimals import read_numbers
from tokenplan.scenarios.tables.table_file import TableFile
from tokenplan.scenarios.traces.trace import open_traffic


@dataclass(frozen=True, eq=False)
class BlockIds:
    """Every block of every prompt, in the file's order."""

    ids: NDArray[np.int64]  # numbered from zero
    rows: NDArray[np.int64]


def block_ids(cells: pa.ChunkedArray) -> BlockIds:
    """Reads a column whose cells are lists of ids, like `[0, 1, 2]`."""
    lists = pc.split_pattern(cells.combine_chunks(), ",")
    texts = pc.ascii_trim(lists.flatten(), '[] "')
    is_an_id = pc.not_equal(texts, "")
    ids = texts.filter(is_an_id).dictionary_encode().indices
    rows = pc.list_parent_indices(lists).filter(is_an_id)
    return BlockIds(np.asarray(ids, np.int64), np.asarray(rows, np.int64))


@dataclass(frozen=True, eq=False)
class Reuse:
    rows: NDArray[np.int64]  # of each block
    tokens: Floats
    waits_s: Floats  # since the block was last sent; infinite the first time
    all_tokens: float  # with those of prompts that have no ids

    def share_within(self, lifetime_s: float) -> float:
        """Returns the share of the prompts' tokens that a cache with this lifetime would find."""
        # Rows rise through the file, so a prompt has had a miss if the latest miss so far is in its own row.
        row_of_latest_miss = np.maximum.accumulate(np.where(self.waits_s > lifetime_s, self.rows, -1))
        return float(self.tokens[row_of_latest_miss != self.rows].sum() / self.all_tokens)


def _waits_s(ids: NDArray[np.int64], sent_s: Floats) -> Floats:
    order = np.lexsort((sent_s, ids))
    was_sent_before = np.diff(ids[order], prepend=-1) == 0
    waits_s = np.empty(len(ids))
    waits_s[order] = np.where(was_sent_before, np.diff(sent_s[order], prepend=0), np.inf)
    return np.nan_to_num(waits_s, nan=np.inf, posinf=np.inf)


def read_reuse(source: TableFile) -> Reuse | None:
    """Returns None for a trace that lacks the blocks' ids or the requests' times."""
    table = open_traffic(source, ["input_tokens"], ["start_s", "date", "blocks"])
    if "blocks" not in table.cells or "start_s" not in table.cells:
        return None
    blocks = block_ids(table.cells["blocks"])
    prompts = np.nan_to_num(read_numbers(table, "input_tokens", most=MAX_TOKENS, whole=True, decimal=source.decimal))
    tokens = prompts[blocks.rows] / np.bincount(blocks.rows)[blocks.rows]
    if not tokens.sum():
        return None
    waits_s = _waits_s(blocks.ids, read_moments(table, source).seconds[blocks.rows])
    rows_read = len(table.cells["blocks"])  # of a large file, the reader keeps the ids of the first rows alone
    return Reuse(blocks.rows, tokens, waits_s, float(prompts[:rows_read].sum()))
