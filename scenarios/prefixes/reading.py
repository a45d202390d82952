"""Reading a trace with whatever it says of shared prefixes: block ids, a column of sessions, or both."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from tokenplan.scenarios.prefixes.agent_files import holds_agent_sessions, read_agent_sessions
from tokenplan.scenarios.prefixes.block_ids import BlockIds, checked_block_tokens, runs_of_blocks
from tokenplan.scenarios.prefixes.shared_log import SharedBlocks, SharedLog, carried_tokens
from tokenplan.scenarios.tables.builder import place, shown
from tokenplan.scenarios.tables.cells import Floats, is_blank
from tokenplan.scenarios.tables.reader import Table
from tokenplan.scenarios.tables.table_file import TableFile, setting
from tokenplan.scenarios.traces.buckets import holds_buckets
from tokenplan.scenarios.traces.runs import NO_RUN, Integers
from tokenplan.scenarios.traces.trace import LENGTHS, SHARING, Lengths, Log, lengths_and_rows, log_in, open_traffic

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


def _blocks(table: Table, source: TableFile, rows: Integers, input_tokens: Integers) -> SharedBlocks | None:
    if "hash_ids" not in table.cells:
        return None
    cells = table.cells["hash_ids"]
    was_read = rows < len(cells)  # of a large file, the reader keeps the ids of the first rows alone
    ids = BlockIds.in_cells(cells.take(pa.array(rows, mask=~was_read)).fill_null(""))
    if not len(ids.ids):
        return None
    block_tokens = checked_block_tokens(
        input_tokens, ids.counts, source.block_tokens, lambda at: place(table.path, table.unit, table.lines[rows[at]])
    )
    if not was_read.all():
        table.doubts.append(
            f"Only the first {len(cells):,} rows of {table.path.name} have their block ids read. They stand for the "
            "rest in a workload, and in a replay the rest share nothing."
        )
    if lacking := int((was_read & (ids.counts == 0) & (input_tokens >= block_tokens)).sum()):
        table.doubts.append(
            f"{lacking:,} requests of {table.path.name} have no block ids, and are taken to share nothing."
        )
    return SharedBlocks(*runs_of_blocks(ids, input_tokens, block_tokens), block_tokens, ids.seen_share)


def _session_numbers(table: Table, rows: Integers) -> Integers | None:
    """Returns None if no session has two requests. A request with no session is one by itself."""
    if "session" not in table.cells:
        return None
    encoded = table.cells["session"].dictionary_encode().combine_chunks()
    alone = len(encoded.dictionary) + np.arange(len(encoded))
    numbers = np.where(is_blank(table, "session"), alone, encoded.indices.to_numpy())[rows]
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
    table: Table, source: TableFile, rows: Integers | None, lengths: Lengths, starts_s: Floats | None
) -> SharedLog | None:
    """Returns what the requests in these rows of the table share. It is None if the table does not say."""
    if rows is None:
        return None
    blocks = _blocks(table, source, rows, lengths.input_tokens)
    log = SharedLog(lengths, starts_s, blocks, _session_numbers(table, rows))
    return log if blocks or (log.numbers is not None and _are_conversations(table, log)) else None


def _with_ids_read(table: Table, log: SharedLog | None, rows: Integers | None) -> SharedLog | None:
    """Leaves out the requests of a large file whose ids were not read."""
    if log is None or log.blocks is None or rows is None:
        return log
    return log[np.flatnonzero(rows < len(table.cells["hash_ids"]))]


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
    return _with_ids_read(table, _shared_in(table, source, log.rows, log.lengths, log.starts_s), log.rows)


def read_timed(source: TableFile, notes: list[str]) -> Traced:
    """Returns the requests in order of time. What was skipped or in doubt is added to `notes`."""
    if holds_agent_sessions(source.file):
        return _of_agents(source, notes)
    table = open_traffic(source, ["start_s", *LENGTHS], ["date", "count", *sharing_columns(source)])
    log = log_in(table, source)
    assert log.lengths is not None
    shared = _shared_in(table, source, log.rows, log.lengths, log.starts_s)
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
        shared = _with_ids_read(table, _shared_in(table, source, rows, lengths, None), rows)
    notes += table.warnings
    return Traced(lengths, None, _if_any_is_shared(shared))
