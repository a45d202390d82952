"""One class of a workload that is a trace with block ids or sessions."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from tokenplan.scenarios.prefixes.shared_log import SharedLog
from tokenplan.scenarios.traces.runs import NO_RUN, Integers, Runs
from tokenplan.scenarios.traces.sessions import Sessions
from tokenplan.scenarios.traces.starts import SessionStream, Starts
from tokenplan.scenarios.traces.trace import Lengths
from tokenplan.scenarios.workload.api_cache import ApiCacheUse, CacheRules, of_log
from tokenplan.scenarios.workload.scripts import Carries, Message, Script, Turn
from tokenplan.scenarios.workload.sharing import NO_PAUSE, ThinkTime


@dataclass(frozen=True, eq=False)
class TracedSessions:
    log: SharedLog
    think_time: ThinkTime = NO_PAUSE  # in place of the log's own pauses
    whole: Lengths | None = None  # every request of a trace of which only the first rows' ids were read

    @cached_property
    def sessions(self) -> Sessions:
        sessions = self.log.sessions()
        if not self.think_time:
            return sessions
        return replace(sessions, think_s=self.think_time.draw(len(sessions)), gap_s=np.zeros(len(sessions)))

    @cached_property
    def lengths(self) -> Lengths:
        """The lengths are sorted, as those of any trace are."""
        lengths = self.sessions.lengths
        if self.whole is None:
            return lengths[np.lexsort((lengths.input_tokens, lengths.output_tokens))]
        share = 0 if lengths.shared_tokens is None else lengths.shared_tokens.sum() / lengths.input_tokens.sum()
        return replace(self.whole, shared_tokens=(self.whole.input_tokens * share).astype(np.int64))

    @property
    def mean_turns(self) -> float:
        return self.sessions.mean_turns

    @property
    def texts(self) -> list[list[Message]]:
        return []

    @property
    def written_runs(self) -> Runs:
        """With no ids there is no text to write ahead: a turn repeats what was really said."""
        return self.sessions.runs if self.log.blocks else Runs.none()

    def api_cache_use(self, rules: CacheRules, rate: float) -> ApiCacheUse:
        """More traffic is more sessions at the same pace, so the rate counts only for ids with no times or sessions."""
        sessions = self.sessions
        if self.log.starts_s is not None and not (self.think_time and sessions.goes_on.any()):
            use = of_log(self.log, rules)
        elif sessions.goes_on.any():
            # With no times but the stated pauses, the sessions are played one after another.
            clock_s = np.cumsum(sessions.think_s) - sessions.think_s
            use = of_log(replace(self.log[self.log.rows_by_session], starts_s=clock_s), rules)
        else:
            use = of_log(replace(self.log, starts_s=np.arange(len(self.log)) / rate), rules)
        to_the_whole = float(self.lengths.input_tokens.mean() / self.log.lengths.input_tokens.mean())
        return ApiCacheUse(
            use.read_tokens * to_the_whole, use.stored_tokens * to_the_whole, use.traced_tokens * to_the_whole
        )

    def __str__(self) -> str:
        sessions = self.sessions
        shared = sessions.lengths.shared_tokens
        share = 0 if shared is None else shared.sum() / sessions.lengths.input_tokens.sum()
        sent_before = f"{share:.0%} of prompt tokens sent before"
        if not sessions.goes_on.any():
            return sent_before
        return f"sessions of {self.mean_turns:.3g} turns on average, with {sent_before}"

    def pause_s(self, e2e_s: float) -> float:
        return float(self.sessions.waits_s(e2e_s).mean() - e2e_s)

    def _turns_by_ids(self, rows: Integers, copies: Integers) -> list[Turn]:
        sessions = self.sessions
        last_runs = sessions.last_runs[rows]
        columns = (
            sessions.lengths.input_tokens[rows],
            sessions.lengths.output_tokens[rows],
            sessions.think_s[rows],
            sessions.gap_s[rows],
            last_runs,
            sessions.runs.seen_tokens(last_runs, copies),
        )
        return [
            Turn(prompt, answer, None, think_s, gap_s, Carries.NOTHING, None if run == NO_RUN else run, seen)
            for prompt, answer, think_s, gap_s, run, seen in zip(*(column.tolist() for column in columns), strict=True)
        ]

    def _turns_by_history(self, rows: Integers) -> list[Turn]:
        sessions = self.sessions
        lengths = sessions.lengths
        carried = np.zeros_like(rows) if lengths.shared_tokens is None else lengths.shared_tokens[rows]
        is_the_prompt = carried == lengths.input_tokens[rows - 1]
        columns = (
            lengths.input_tokens[rows] - carried,
            lengths.output_tokens[rows],
            sessions.think_s[rows],
            sessions.gap_s[rows],
            np.select([carried == 0, is_the_prompt], [Carries.NOTHING, Carries.PROMPT], Carries.ANSWER),
        )
        return [
            Turn(new_tokens, answer, None, think_s, gap_s, Carries(carries))
            for new_tokens, answer, think_s, gap_s, carries in zip(
                *(column.tolist() for column in columns), strict=True
            )
        ]

    def scripts(self, starts: Starts, kind: int) -> list[Script]:
        rows, which = starts.every_turn()
        turns = self._turns_by_ids(rows, starts.copies[which]) if self.log.blocks else self._turns_by_history(rows)
        firsts = np.searchsorted(which, np.arange(len(starts) + 1)).tolist()
        return [
            Script(kind, turns[firsts[at] : firsts[at + 1]], copy=copy)
            for at, copy in enumerate(starts.copies.tolist())
        ]

    def draw(self, count: int, rng: np.random.Generator, kind: int, rate: float | None) -> list[Script]:
        return self.scripts(SessionStream(self.sessions, rate, rng).take(count), kind)
