"""A trace's requests with what they share, and the sessions that they make."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from tokenplan.scenarios.tables.cells import Floats
from tokenplan.scenarios.traces.runs import NO_RUN, Integers, Runs, with_histories
from tokenplan.scenarios.traces.sessions import SessionClass, Sessions
from tokenplan.scenarios.traces.trace import Lengths


@dataclass(frozen=True, eq=False)
class SharedBlocks:
    """What the ids of the prompts' blocks say."""

    runs: Runs
    last_runs: Integers
    block_tokens: int
    seen_share: float  # of the ids, those that had come before
    across_sessions: bool = True  # whether an id means the same in every session


def carried_tokens(lengths: Lengths, goes_on: NDArray[np.bool_]) -> Integers:
    """Returns what each prompt is taken to repeat of the turn before it, where a log has sessions and no ids.

    That is the last prompt and its answer if there is room for both, or else the prompt if there is room for that.
    """
    prompts = np.roll(lengths.input_tokens, 1)
    with_answers = prompts + np.roll(lengths.output_tokens, 1)
    carried = np.select([lengths.input_tokens > with_answers, lengths.input_tokens > prompts], [with_answers, prompts])
    return np.asarray(carried * np.append(False, goes_on[:-1]))


def _implied_conversations(blocks: SharedBlocks, input_tokens: Integers) -> Integers:
    """Numbers the conversations of a log that has ids alone.

    A request continues the conversation that first sent the last text that it repeats, if it is longer than that
    conversation's latest prompt and repeats nearly all of it. A shared system prompt is too little for that.
    """
    runs = blocks.runs
    parents = runs.parents.tolist()
    ends = runs.ends.tolist()
    first_senders: dict[int, int] = {}  # the conversation of each run that has been sent
    latest_prompts: list[int] = []
    numbers = []
    for last_run, tokens in zip(blocks.last_runs.tolist(), input_tokens.tolist(), strict=True):
        new_runs = []
        run = last_run
        while run != NO_RUN and run not in first_senders:
            new_runs.append(run)
            run = parents[run]
        number = len(latest_prompts)
        if run != NO_RUN:
            latest = latest_prompts[first_senders[run]]
            if latest < tokens and ends[run] > max(latest - 2 * blocks.block_tokens, latest / 2):
                number = first_senders[run]
        if number == len(latest_prompts):
            latest_prompts.append(tokens)
        latest_prompts[number] = tokens
        first_senders |= dict.fromkeys(new_runs, number)
        numbers.append(number)
    return np.array(numbers, np.int64)


@dataclass(frozen=True, eq=False)
class SharedLog:
    """Requests in order of time, or in the file's order where it has no times. It has blocks, sessions or both."""

    lengths: Lengths
    starts_s: Floats | None
    blocks: SharedBlocks | None = None
    numbers: Integers | None = None  # of each request's session
    think_s: Floats | None = None  # after each answer, where the log knows when that ended and else NaN
    has_own_clocks: bool = False  # whether each session's times count from its own start

    def __len__(self) -> int:
        return len(self.lengths)

    def __getitem__(self, rows: slice | Integers) -> "SharedLog":
        return replace(
            self,
            lengths=self.lengths[rows],
            starts_s=None if self.starts_s is None else self.starts_s[rows],
            blocks=replace(self.blocks, last_runs=self.blocks.last_runs[rows]) if self.blocks else None,
            numbers=None if self.numbers is None else self.numbers[rows],
            think_s=None if self.think_s is None else self.think_s[rows],
        )

    def faster(self, speed: float) -> "SharedLog":
        assert self.starts_s is not None
        return replace(
            self, starts_s=self.starts_s / speed, think_s=None if self.think_s is None else self.think_s / speed
        )

    def scaled(self, factor: float) -> "SharedLog":
        """Multiplies every length, and makes one of zero a token."""
        inputs = np.maximum(np.rint(self.lengths.input_tokens * factor), 1).astype(np.int64)
        outputs = np.maximum(np.rint(self.lengths.output_tokens * factor), 1).astype(np.int64)
        if self.blocks is None or factor == 1:
            return replace(self, lengths=Lengths(inputs, outputs))
        stretched = replace(self.blocks.runs, ends=np.rint(self.blocks.runs.ends * factor).astype(np.int64))
        runs, last_runs = stretched.only(stretched.tokens > 0, self.blocks.last_runs)
        block_tokens = max(round(self.blocks.block_tokens * factor), 1)
        blocks = replace(self.blocks, runs=runs, last_runs=last_runs, block_tokens=block_tokens)
        return replace(self, lengths=Lengths(inputs, outputs), blocks=blocks)

    @property
    def rows_by_session(self) -> Integers:
        """The log's rows in the order of those of `sessions`: session by session, as the sessions start."""
        if self.numbers is None:
            return np.arange(len(self))
        _, first_rows, numbers = np.unique(self.numbers, return_index=True, return_inverse=True)
        return np.argsort(first_rows[numbers], kind="stable")

    def _waits_s(self, rows: Integers, goes_on: NDArray[np.bool_]) -> tuple[Floats, Floats]:
        """Returns the think time after each of these rows, and where that is not known the gap to the next."""
        think_s = np.full(len(self), np.nan) if self.think_s is None else self.think_s[rows]
        gap_s = np.zeros(len(self)) if self.starts_s is None else np.diff(self.starts_s[rows], append=0)
        return np.nan_to_num(think_s) * goes_on, np.where(goes_on & np.isnan(think_s), gap_s, 0)

    def _as_a_class(self, first_rows: Integers) -> SessionClass:
        in_order = self.blocks is not None and self.blocks.across_sessions
        span_s = 0 if self.starts_s is None or self.has_own_clocks else float(np.ptp(self.starts_s))
        return SessionClass(first_rows, 1, in_order, len(first_rows) / span_s if in_order and span_s else None)

    def sessions(self) -> Sessions:
        """With ids alone every request arrives by itself, since a log does not say what a request waited for."""
        rows = self.rows_by_session
        lengths = self.lengths[rows]
        if self.numbers is None:
            assert self.blocks
            numbers = _implied_conversations(self.blocks, lengths.input_tokens)
            goes_on = np.zeros(len(self), bool)
        else:
            goes_on = np.append(np.diff(self.numbers[rows]) == 0, False)
            numbers = np.cumsum(np.append(False, ~goes_on[:-1]))
        if self.blocks:
            runs = self.blocks.runs
            last_runs = self.blocks.last_runs[rows]
            shared = runs.seen_tokens(self.blocks.last_runs, np.zeros(len(self), np.int64))[rows]
        else:
            shared = carried_tokens(lengths, goes_on)
            runs, last_runs = with_histories(Runs.none(), np.full(len(self), NO_RUN), shared)
        think_s, gap_s = self._waits_s(rows, goes_on)
        lengths = replace(lengths, shared_tokens=shared if shared.any() else None)
        sessions = Sessions(lengths, runs, last_runs, numbers, goes_on, think_s, gap_s)
        return replace(sessions, stated_classes=(self._as_a_class(sessions.first_rows),))

    @property
    def session_starts_s(self) -> Floats:
        """When each session starts in the log, in rising order."""
        assert self.starts_s is not None
        if self.numbers is None:
            return self.starts_s
        _, first_rows = np.unique(self.numbers, return_index=True)
        return self.starts_s[np.sort(first_rows)]
