"""From the ids of each prompt's blocks to the runs of text that prompts share.

Two prompts share a block only if they share every block before it, as in an engine's cache. So it does not matter
whether an id stands for a block's own text or for the whole prompt up to it. A last block that is not full may have an
id or not, and is shared only with one of the same length.
"""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tokenplan.scenarios.errors import InputError
from tokenplan.scenarios.tables.cells import BLANKS
from tokenplan.scenarios.tables.table_file import setting
from tokenplan.scenarios.traces.runs import NO_RUN, Integers, Runs

_ROUND_SIZES = (1000, 100, 10)


@dataclass(frozen=True, eq=False)
class BlockIds:
    """Every block of every prompt, prompt by prompt."""

    ids: Integers
    counts: Integers  # of each prompt

    @classmethod
    def in_cells(cls, cells: pa.ChunkedArray) -> "BlockIds":
        """Reads a column whose cells are lists of ids, like `[0, 1, 2]` or `0 1 2`."""
        lists = pc.ascii_split_whitespace(pc.replace_substring_regex(cells.combine_chunks(), r"""[\[\](),;|"']""", " "))
        texts = lists.flatten()
        encoded = texts.dictionary_encode()
        numbers = np.asarray(encoded.indices, np.int64)
        is_an_id = ~np.asarray(pc.is_in(pc.utf8_lower(encoded.dictionary), pa.array(BLANKS)))[numbers]
        rows = np.asarray(pc.list_parent_indices(lists))[is_an_id]
        return cls(numbers[is_an_id], np.bincount(rows, minlength=len(cells)))

    @property
    def seen_share(self) -> float:
        """The share of the ids that had come before."""
        return 1 - len(pc.unique(self.ids)) / len(self.ids) if len(self.ids) else 0


def _votes(least: Integers, most: Integers, size: int) -> Integers:
    """Returns for each block size below `size` how many of these ranges hold it."""
    holds_any = least <= most
    opened = np.bincount(least[holds_any], minlength=size + 1)
    closed = np.bincount(np.minimum(most[holds_any] + 1, size), minlength=size + 1)
    return np.cumsum(opened - closed)[:size]


def _likeliest(sizes: Integers) -> int:
    powers_of_two = sizes[sizes & (sizes - 1) == 0]
    for choice in (powers_of_two, *(sizes[sizes % unit == 0] for unit in _ROUND_SIZES)):
        if len(choice):
            return int(choice[0])
    return int(sizes[0])


def implied_block_tokens(input_tokens: Integers, counts: Integers) -> int:
    """Returns the block size that explains most prompts' counts of ids, whether a partial block has an id or not."""
    tokens = np.maximum(input_tokens[counts > 0], 1)
    counts = counts[counts > 0]
    exact = tokens[0] // counts[0]
    if (tokens == exact * counts).all():
        return int(exact)
    size = 2 * int(tokens.max()) + 1
    below_one_block_less = np.where(counts > 1, (tokens - 1) // np.maximum(counts - 1, 1), size)
    with_partial = _votes(-(-tokens // counts), below_one_block_less, size)
    full_only = _votes(tokens // (counts + 1) + 1, tokens // counts, size)
    votes = np.concatenate([with_partial, full_only])
    return _likeliest(np.flatnonzero(votes == votes.max()) % size)


def checked_block_tokens(
    input_tokens: Integers, counts: Integers, stated: int | None, place: Callable[[int], str]
) -> int:
    """Returns the block size, and refuses the first prompt whose ids contradict it. `place` names a prompt's line."""
    block_tokens = stated or implied_block_tokens(input_tokens, counts)
    fewest = input_tokens // block_tokens
    most = -(-input_tokens // block_tokens)
    wrong = np.flatnonzero((counts > 0) & ((counts < fewest) | (counts > most)))
    if not len(wrong):
        return block_tokens
    row = int(wrong[0])
    expected = f"{fewest[row]:,}" if fewest[row] == most[row] else f"{fewest[row]:,} or {most[row]:,}"
    size = "the stated size" if stated else "the size that fits most requests"
    others = f", and {len(wrong) - 1:,} more requests are like it" if len(wrong) > 1 else ""
    raise InputError(
        f"{place(row)}: hash_ids has {counts[row]:,} ids for {input_tokens[row]:,} input tokens, where blocks of "
        f"{block_tokens:,} tokens ({size}) make {expected}{others}; correct the file, check {setting('block_tokens')}, "
        f"or leave the ids out with {setting('prefixes', 'ignore')}"
    )


def without_ids(requests: int, path: Path) -> str:
    """Returns the warning for requests that have no ids, in a trace whose other requests do."""
    if requests == 1:
        return f"1 request of {path.name} has no block ids, and so shares nothing."
    return f"{requests:,} requests of {path.name} have no block ids, and so share nothing."


def _scrambled(values: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """Spreads numbers over all 64 bits, with SplitMix64's constants."""
    values = (values ^ (values >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ (values >> 27)) * np.uint64(0x94D049BB133111EB)
    return np.asarray(values ^ (values >> 31), np.uint64)


def _prefix_numbers(ids: Integers, ends: Integers, firsts: Integers) -> Integers:
    """Returns a number for each block that is equal where the prompts are equal up to its end.

    `firsts` is where each block's prompt starts among the blocks.
    """
    own = _scrambled(_scrambled(ids.view(np.uint64)) + ends.view(np.uint64))
    sums = np.cumsum(own)
    return np.asarray(pa.array(sums - (sums - own)[firsts]).dictionary_encode().indices, np.int64)


def runs_of_blocks(blocks: BlockIds, input_tokens: Integers, block_tokens: int) -> tuple[Runs, Integers]:
    """Returns the runs that two prompts or more have, and the last of them in each prompt."""
    rows = np.repeat(np.arange(len(blocks.counts)), blocks.counts)
    firsts = (np.cumsum(blocks.counts) - blocks.counts)[rows]
    ends = np.minimum((np.arange(len(rows)) - firsts + 1) * block_tokens, input_tokens[rows])
    prefixes = _prefix_numbers(blocks.ids, ends, firsts)
    holders = np.bincount(prefixes)[prefixes]
    # A run ends where some prompt that holds it ends or goes another way, so that the next block has fewer holders.
    ends_a_run = (np.diff(rows, append=-1) != 0) | (np.diff(holders, append=0) != 0)
    marks = np.flatnonzero(ends_a_run & (holders > 1))
    rows = rows[marks]

    # Prefixes are numbered as they first appear, so a parent comes before its children.
    _, first_marks, runs = np.unique(prefixes[marks], return_index=True, return_inverse=True)
    parents = np.where(np.diff(rows, prepend=-1) != 0, NO_RUN, np.roll(runs, 1))
    last_runs = np.full(len(blocks.counts), NO_RUN)
    np.maximum.at(last_runs, rows, runs)
    return Runs(parents[first_marks], ends[marks][first_marks], np.zeros(len(first_marks), bool)), last_runs
