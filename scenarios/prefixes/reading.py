"""Reading a trace with whatever it says of shared prefixes: block ids, a column of sessions, or both."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tokenplan.scenarios.prefixes.agent_files import holds_agent_sessions, read_agent_sessions
from tokenplan.scenarios.prefixes.block_ids import BlockIds, checked_block_tokens, runs_of_blocks, without_ids
from tokenplan.scenarios.prefixes.shared_log import SharedBlocks, SharedLog, carried_tokens
from tokenplan.scenarios.tables.builder import place, shown
from tokenplan.scenarios.tables.cells import BLANKS, Floats
from tokenplan.scenarios.tables.reader import Table
from tokenplan.scenarios.tables.table_file import TableFile, setting
from tokenplan.scenarios.traces.buckets import holds_buckets
from tokenplan.scenarios.traces.runs import NO_RUN, Integers
from tokenplan.scenarios.traces.trace import LENGTHS, SHARING, Lengths, Log, lengths_and_rows, log_in, open_traffic

_MOST_SAMPLED = 300_000  # requests
_LEAST_TO_TELL = 20  # later turns
_LEAST_GROWING = 2 / 3  # of later turns; half of them are longer than the last if the requests are unrelated


@dataclass(frozen=True, eq=False)
class Traced:
    """All of a trace's requests, and those of which it says what they share."""

    lengths: Lengths
    starts_s: Floats | None = None
    shared: SharedLog | None = None


def sharing_columns(source: TableFile) -> tuple[str, ...]:
    return () if source.prefixes == "ignore" else SHARING


def _rows_read(table: Table) -> int:
    """Of a large file, the reader keeps the ids and the sessions of the first rows alone."""
    return min(len(table.cells[column]) for column in SHARING if column in table.cells)


def _cells_at(table: Table, column: str, rows: Integers) -> pa.ChunkedArray:
    return table.cells[column].take(pa.array(rows, mask=rows >= _rows_read(table))).fill_null("")


def _blocks(table: Table, source: TableFile, rows: Integers, input_tokens: Integers) -> SharedBlocks | None:
    if "hash_ids" not in table.cells:
        return None
    ids = BlockIds.in_cells(_cells_at(table, "hash_ids", rows))
    if not len(ids.ids):
        table.doubts.append(f"hash_ids of {table.path.name} holds no lists of block ids, so it is left out.")
        return None
    if ids.counts.max() == 1 and not source.block_tokens:
        table.doubts.append(
            f"hash_ids of {table.path.name} has one id for each request, so at most whole prompts are shared. "
            "If an id names a conversation, call its column session."
        )
    block_tokens = checked_block_tokens(
        input_tokens, ids.counts, source.block_tokens, lambda at: place(table.path, table.unit, table.lines[rows[at]])
    )
    lacking = np.count_nonzero((rows < _rows_read(table)) & (ids.counts == 0) & (input_tokens >= block_tokens))
    if lacking:
        table.doubts.append(without_ids(int(lacking), table.path))
    return SharedBlocks(*runs_of_blocks(ids, input_tokens, block_tokens), block_tokens, ids.seen_share)


def _session_numbers(table: Table, rows: Integers) -> Integers | None:
    """Returns None if no session has two requests. A request with no session is one by itself."""
    if "session" not in table.cells:
        return None
    encoded = _cells_at(table, "session", rows).dictionary_encode().combine_chunks()
    numbers = encoded.indices.to_numpy()
    is_blank = np.asarray(pc.is_in(pc.utf8_lower(encoded.dictionary), pa.array(BLANKS)))[numbers]
    numbers = np.where(is_blank, len(encoded.dictionary) + np.arange(len(rows)), numbers)
    return numbers if np.bincount(numbers).max() > 1 else None


def _are_conversations(table: Table, log: SharedLog) -> bool:
    """Whether the prompts of a session grow, as those of a conversation do. Either way the user is told."""
    assert log.numbers is not None
    rows = log.rows_by_session
    goes_on = np.append(np.diff(log.numbers[rows]) == 0, False)
    later_turns = int(goes_on.sum())
    growing = np.count_nonzero(carried_tokens(log.lengths[rows], goes_on))
    column = f'"{shown(table.headers["session"])}" of {table.path.name}'
    if later_turns >= _LEAST_TO_TELL and growing < _LEAST_GROWING * later_turns:
        table.doubts.append(
            f"Only {growing / later_turns:.0%} of later prompts are longer than the one before with the same {column}, "
            "so these are not taken for conversations. Input tokens must include the history."
        )
        return False
    table.doubts.append(
        f"Requests with the same {column} are taken for a conversation, in which a longer prompt repeats the one "
        f"before it; if they are not, set {setting('prefixes', 'ignore')}."
    )
    return True


def _shared_in(
    table: Table, source: TableFile, rows: Integers, lengths: Lengths, starts_s: Floats | None
) -> SharedLog | None:
    """Returns what the requests in these rows of the table share. It is None if the table does not say."""
    blocks = _blocks(table, source, rows, lengths.input_tokens)
    log = SharedLog(lengths, starts_s, blocks, _session_numbers(table, rows))
    return log if blocks or (log.numbers is not None and _are_conversations(table, log)) else None


def _sample(
    table: Table, source: TableFile, rows: Integers | None, lengths: Lengths, starts_s: Floats | None
) -> SharedLog | None:
    """Returns what the requests share, or in a large file the first of them."""
    if rows is None:
        return None
    first = np.flatnonzero(rows < _rows_read(table))[:_MOST_SAMPLED]
    if not len(first):
        return None
    log = _shared_in(table, source, rows[first], lengths[first], None if starts_s is None else starts_s[first])
    if log and len(first) < len(rows):
        table.doubts.append(f"What the prompts of {table.path.name} share is read from {len(first):,} of its requests.")
    return log


def _if_any_is_shared(log: SharedLog | None) -> SharedLog | None:
    if log is None or log.numbers is not None:
        return log
    return log if log.blocks and (log.blocks.last_runs != NO_RUN).any() else None


def _of_agents(source: TableFile, notes: list[str]) -> Traced:
    log = read_agent_sessions(source, notes)
    return Traced(log.lengths, log.starts_s, None if source.prefixes == "ignore" else log)


def sample_in(table: Table, source: TableFile, log: Log) -> SharedLog | None:
    """Returns the requests of a log of which it says what they share."""
    if log.lengths is None:
        return None
    return _sample(table, source, log.rows, log.lengths, log.starts_s)


def read_timed(source: TableFile, notes: list[str]) -> Traced:
    """Returns the requests in order of time. What was skipped or in doubt is added to `notes`."""
    if holds_agent_sessions(source.file):
        return _of_agents(source, notes)
    table = open_traffic(source, ["start_s", *LENGTHS], ["date", "count", *sharing_columns(source)])
    log = log_in(table, source)
    assert log.lengths is not None
    shared = None if log.rows is None else _shared_in(table, source, log.rows, log.lengths, log.starts_s)
    if shared and _rows_read(table) < len(table.lines):
        table.doubts.append(
            f"Block ids and sessions are read from the first {_rows_read(table):,} rows of {table.path.name}, "
            "so later requests share nothing."
        )
    notes += table.warnings
    return Traced(log.lengths, log.starts_s, _if_any_is_shared(shared))


def read_workload(source: TableFile, notes: list[str]) -> Traced:
    """Returns the requests of a trace that need have no times. They are read only beside ids or sessions."""
    if holds_agent_sessions(source.file):
        return _of_agents(source, notes)
    table = open_traffic(source, list(LENGTHS), ["count", *sharing_columns(source)])
    may_share = not table.cells.keys().isdisjoint(SHARING) and not holds_buckets(table, source)
    if may_share and source.file.is_file():  # a pipe cannot be read again
        table = open_traffic(source, list(LENGTHS), ["start_s", "date", "count", *SHARING])
    if "start_s" in table.cells:
        log = log_in(table, source)
        assert log.lengths is not None
        lengths = log.lengths
        shared = sample_in(table, source, log)
    else:
        lengths, rows = lengths_and_rows(table, source)
        shared = _sample(table, source, rows, lengths, None)
    notes += table.warnings
    return Traced(lengths, None, _if_any_is_shared(shared))
