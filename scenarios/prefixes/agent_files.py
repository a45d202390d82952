"""Sessions of coding agents, in the format of kv-cache-tester: a JSON object for each, in a file or a folder of files.

A session's times count from its own start, and its block ids mean nothing in another unless `hash_id_scope` is global.
The requests of a sub-agent are taken as turns of its session, in order of time.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Annotated, Literal

import msgspec
import numpy as np

from tokenplan.scenarios.errors import InputError
from tokenplan.scenarios.files.text import joined, line_blocks, read_pieces
from tokenplan.scenarios.prefixes.block_ids import BlockIds, checked_block_tokens, runs_of_blocks, without_ids
from tokenplan.scenarios.prefixes.shared_log import SharedBlocks, SharedLog
from tokenplan.scenarios.tables.builder import listed, shown
from tokenplan.scenarios.tables.cells import MAX_TOKENS, Floats
from tokenplan.scenarios.tables.json_lines import as_object
from tokenplan.scenarios.tables.table_file import TableFile
from tokenplan.scenarios.traces.runs import Integers, side_by_side
from tokenplan.scenarios.traces.trace import Lengths, joined_lengths

MAX_FILES = 100_000
MAX_IDS_AT_ONCE = 20_000_000  # of one session, or of all that have global ids

_OPENS_A_SESSION = re.compile(rb'"requests"\s*:\s*\[\s*\{[^{}]*"(?:in|requests)"\s*:').search
_NOT_JSON = re.compile(rb"(?m)^[ \t]*(?:#|//).*$")

_Seconds = Annotated[float, msgspec.Meta(ge=0, le=1e10)]
_Tokens = Annotated[int, msgspec.Meta(ge=0, le=MAX_TOKENS)]


class _AgentRequest(msgspec.Struct):
    t: _Seconds
    input_tokens: _Tokens | None = msgspec.field(default=None, name="in")
    output_tokens: _Tokens | None = msgspec.field(default=None, name="out")
    hash_ids: list[int] | None = None
    api_time: _Seconds | None = None
    think_time: float | None = None  # before this request
    requests: "list[_AgentRequest] | None" = None  # of a sub-agent


class _AgentSession(msgspec.Struct):
    requests: list[_AgentRequest]
    block_size: Annotated[int, msgspec.Meta(ge=1, le=MAX_TOKENS)] | None = None
    hash_id_scope: Literal["local", "global"] = "local"


@dataclass(frozen=True, eq=False)
class _ReadSession:
    starts_s: Floats
    lengths: Lengths
    think_s: Floats
    ids: BlockIds
    block_tokens: int
    is_global: bool


def _blocks_of_lines(path: Path) -> Iterator[bytes]:
    pieces = read_pieces(path)
    return line_blocks(path, next(pieces, b""), pieces)


def holds_agent_sessions(path: Path) -> bool:
    """Whether this is a folder or a file of sessions. A pipe is not looked into, since that would use it up."""
    if not path.is_file():
        return path.is_dir()
    start = next(read_pieces(path), b"")
    return bool(_OPENS_A_SESSION(start.replace(b"\0", b"")))  # without which UTF-16 would not match


def _documents(path: Path) -> Iterator[tuple[str, bytes]]:
    """Yields the file's one JSON document, or each line of JSON Lines, with its place."""
    blocks = (_NOT_JSON.sub(b"", block) for block in _blocks_of_lines(path))
    first = next(blocks)
    if not as_object(first.lstrip().partition(b"\n")[0]):
        yield str(path), joined(path, chain([first], blocks), "one JSON document; save a session on each line")
        return
    lines = (line for block in chain([first], blocks) for line in block.splitlines())
    for number, line in enumerate(lines, 1):
        if line.strip():
            yield f"{path}:{number}", line


def _sessions_in(path: Path) -> Iterator[tuple[str, _AgentSession]]:
    for place, text in _documents(path):
        try:
            found = msgspec.json.decode(text, type=_AgentSession | list[_AgentSession], strict=False)
        except (msgspec.DecodeError, RecursionError) as error:
            raise InputError(f"{place}: not a session of a coding agent: {shown(str(error), 200)}") from None
        if isinstance(found, list):
            yield from ((f"{place}: session {number}", one) for number, one in enumerate(found, 1))
        else:
            yield place, found


def _flattened(requests: list[_AgentRequest], since_s: float = 0) -> Iterator[tuple[float, _AgentRequest]]:
    """Yields each request with its time. A sub-agent's times count from its own start in some files."""
    for request in requests:
        at_s = since_s + request.t
        if request.requests is None:
            yield at_s, request
        elif request.requests:
            counts_from_its_start = request.requests[0].t < request.t
            yield from _flattened(request.requests, at_s if counts_from_its_start else since_s)


def _think_s(starts_s: Floats, requests: list[_AgentRequest], *, has_sub_agents: bool) -> Floats:
    """Returns the pause after each answer. A stated one is since the same agent's last, so sub-agents have none."""
    answering_s = np.array([request.api_time for request in requests], float)
    implied_s = np.diff(starts_s, append=np.nan) - answering_s
    stated_s = np.array([*(request.think_time for request in requests[1:]), None], float)
    return np.maximum(implied_s if has_sub_agents else np.where(np.isnan(stated_s), implied_s, stated_s), 0)


def _read_session(place: str, session: _AgentSession, source: TableFile) -> _ReadSession | None:
    timed = list(_flattened(session.requests))
    if not timed:
        return None
    for number, (_, request) in enumerate(timed, 1):
        if request.input_tokens is None or request.output_tokens is None:
            raise InputError(f'{place}: request {number} needs "in" and "out", its input and output tokens')
    order = np.argsort([at_s for at_s, _ in timed], kind="stable")
    starts_s = np.array([at_s for at_s, _ in timed])[order]
    requests = [timed[at][1] for at in order]
    inputs = np.array([request.input_tokens for request in requests], np.int64)
    outputs = np.array([request.output_tokens for request in requests], np.int64)

    lists = [[] if source.prefixes == "ignore" else request.hash_ids or [] for request in requests]
    counts = np.array([len(ids) for ids in lists], np.int64)
    block_tokens = source.block_tokens or session.block_size
    if counts.any():
        block_tokens = checked_block_tokens(
            inputs, counts, block_tokens, lambda at: f"{place}: request {order[at] + 1}"
        )
    has_sub_agents = any(request.requests for request in session.requests)
    return _ReadSession(
        starts_s=starts_s - starts_s[0],
        lengths=Lengths(inputs, outputs),
        think_s=_think_s(starts_s, requests, has_sub_agents=has_sub_agents),
        ids=BlockIds(np.fromiter(map(hash, chain.from_iterable(lists)), np.int64), counts),  # an id may have 64 bits
        block_tokens=block_tokens or 1,
        is_global=session.hash_id_scope == "global",
    )


def _files_in(folder: Path, notes: list[str]) -> list[Path]:
    files = sorted(path for path in folder.iterdir() if path.is_file() and not path.name.startswith("."))
    if len(files) > MAX_FILES:
        raise InputError(f"{folder}: has more than the limit of {MAX_FILES:,} files")
    are_sessions = [holds_agent_sessions(path) for path in files]
    if not any(are_sessions):
        raise InputError(f"{folder}: is a folder with no sessions of a coding agent in it; name the trace's file")
    if others := [path.name for path, is_session in zip(files, are_sessions, strict=True) if not is_session]:
        notes.append(
            f"These files of {folder.name} hold no session of a coding agent, and are left out: {listed(others)}."
        )
    return [path for path, is_session in zip(files, are_sessions, strict=True) if is_session]


def _blocks_of(sessions: list[_ReadSession], path: Path) -> tuple[SharedBlocks, int]:
    """Returns what sessions with the same ids share, and how many ids they have."""
    if len({session.block_tokens for session in sessions}) > 1:
        raise InputError(
            f"{path}: sessions with global ids have blocks of different sizes, so the ids cannot be the same"
        )
    ids = BlockIds(
        np.concatenate([session.ids.ids for session in sessions]),
        np.concatenate([session.ids.counts for session in sessions]),
    )
    inputs = np.concatenate([session.lengths.input_tokens for session in sessions])
    block_tokens = sessions[0].block_tokens
    return SharedBlocks(*runs_of_blocks(ids, inputs, block_tokens), block_tokens, ids.seen_share), len(ids.ids)


class _Gathered:
    """The sessions read so far. The ids of each are turned into runs at once, unless they are global."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._starts_s: list[Floats] = []
        self._lengths: list[Lengths] = []
        self._think_s: list[Floats] = []
        self._blocks: list[tuple[SharedBlocks, int]] = []
        self._with_global_ids: list[_ReadSession] = []
        self._global_ids = 0
        self._lacking_ids = 0  # requests

    def _keep(self, sessions: list[_ReadSession]) -> None:
        self._starts_s += [session.starts_s for session in sessions]
        self._lengths += [session.lengths for session in sessions]
        self._think_s += [session.think_s for session in sessions]
        self._blocks.append(_blocks_of(sessions, self._path))

    def add(self, session: _ReadSession) -> None:
        if self._global_ids + len(session.ids.ids) > MAX_IDS_AT_ONCE:
            raise InputError(
                f"{self._path}: has more than the limit of {MAX_IDS_AT_ONCE:,} block ids in one session, "
                "or in those with global ids together; take fewer sessions"
            )
        fills_a_block = session.lengths.input_tokens >= session.block_tokens
        self._lacking_ids += int(np.count_nonzero(fills_a_block & (session.ids.counts == 0)))
        if session.is_global:
            self._with_global_ids.append(session)
            self._global_ids += len(session.ids.ids)
        else:
            self._keep([session])

    def _all_blocks(self) -> SharedBlocks | None:
        parts = [blocks for blocks, _ in self._blocks]
        id_counts = [count for _, count in self._blocks]
        if not any(id_counts):
            return None
        runs, last_runs = side_by_side([part.runs for part in parts], [part.last_runs for part in parts])
        seen_share = float(np.average([part.seen_share for part in parts], weights=id_counts))
        block_tokens = parts[int(np.argmax(id_counts))].block_tokens
        return SharedBlocks(runs, last_runs, block_tokens, seen_share, across_sessions=bool(self._with_global_ids))

    def log(self, notes: list[str]) -> SharedLog:
        if self._with_global_ids:
            self._keep(self._with_global_ids)
        if not self._lengths:
            raise InputError(f"{self._path}: its sessions have no requests")
        starts_s = np.concatenate(self._starts_s)
        numbers: Integers = np.repeat(np.arange(len(self._lengths)), [len(lengths) for lengths in self._lengths])
        think_s = np.concatenate(self._think_s)
        blocks = self._all_blocks()
        if blocks and self._lacking_ids:
            notes.append(without_ids(self._lacking_ids, self._path))
        log = SharedLog(joined_lengths(self._lengths), starts_s, blocks, numbers, think_s, True)
        return log[np.argsort(starts_s, kind="stable")]


def read_agent_sessions(source: TableFile, notes: list[str]) -> SharedLog:
    """Returns the requests of all sessions, as if every session began at time zero."""
    gathered = _Gathered(source.file)
    for path in _files_in(source.file, notes) if source.file.is_dir() else [source.file]:
        for place, session in _sessions_in(path):
            if read := _read_session(place, session, source):
                gathered.add(read)
    return gathered.log(notes)
