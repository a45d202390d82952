"""A replica that the kernel plays, held at each load as the load generator would hold it.

The time counts warm-ups, drains and the CPU time that the search takes to choose a load, since the devices wait then.
"""

import bisect
import math
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.searching.either_tree import (
    RequestRecord,
    RowCollector,
    Stage,
    StudySearch,
    closed_loop,
    expected_e2e_s,
    later_keys,
    open_loop,
    recorded_of,
)
from tokenplan.loadgen.load import Load
from tokenplan.loadgen.results.folder import Facts
from tokenplan.loadgen.results.recorded import Recorded
from tokenplan.scenarios.profile import Profile
from tokenplan.scenarios.sla import Rule

_BETWEEN_STAGES_S = 0.5
_CLEARING_S = 1.5  # until the engine's metrics show that it has let go of abandoned answers
_LOOK_AGAIN_AFTER = 1.02
_MOST_REQUESTS = 40_000
_TRUTH_REQUESTS = 200_000


def facts_of(name: str, profile: Profile) -> Facts:
    """The facts of a launched engine, whose limits are known."""
    return Facts(
        candidate=name,
        model="made-up",
        url=None,
        protocol="openai-chat",
        engine=None,
        evidence="emulated",
        started="2026-01-01",
        tokenplan="",
        workload="",
        workload_signature="",
        request_fields=(),
        max_batch=profile.max_batch,
        token_budget=profile.token_budget,
    )


def _record(row: np.void, abandoned_s: float = math.inf) -> RequestRecord:
    start_s, first_s, last_s = (int(row[name]) / 1e9 for name in ("arrival_ns", "first_ns", "last_ns"))
    asked = int(row["output_tokens"])
    gap_s = (last_s - first_s) / max(asked - 1, 1)
    is_whole = last_s <= abandoned_s
    tokens = asked if is_whole else int(max(abandoned_s - first_s, 0) / max(gap_s, 1e-9))
    return RequestRecord(
        start_s=start_s,
        ttft_s=first_s - start_s if tokens else None,
        ended_s=min(last_s, abandoned_s) - start_s,
        outcome="ok" if is_whole else "unfinished",
        gaps_us=(round(gap_s * 1e6),) * max(tokens - 1, 0),
        asked_input_tokens=int(row["input_tokens"]),
        asked_output_tokens=asked,
        input_tokens=int(row["input_tokens"]),
        output_tokens=tokens,
    )


class SimulatedReplica:
    def __init__(self, study: Path, name: str, profile: Profile, seed: int) -> None:
        self.profile = profile
        self.facts = facts_of(name, profile)
        self._rng = np.random.default_rng(seed)
        self.lengths = StudySearch(study, name, self.facts, 0).file.study.workload.lengths
        alone = closed_loop(profile.engine, np.zeros(1), self.lengths.draw(100, self._rng))
        self._alone_s = float(alone.latencies_s("e2e").mean())
        self.search = StudySearch(study, name, self.facts, self._alone_s)
        self.history = self.search.history
        self.rules: Sequence[Rule] = self.search.file.study.sla
        self.seconds = 0.0
        self.proven_after_s: float | None = None  # both the batch and the rate

    def _stage(self, load: Load, opens_s: float, closes_s: float, duration_s: float, **more: Any) -> Stage:
        return Stage(
            purpose=load.purpose,
            concurrency=load.concurrency,
            rate=load.rate,
            beside=load.beside,
            opens_s=opens_s,
            closes_s=closes_s,
            duration_s=duration_s + _BETWEEN_STAGES_S,
            sla=tuple(map(str, self.rules)),
            **later_keys(load),
            **more,
        )

    def _hold_cell(self, load: Load) -> Recorded:
        lengths = load.lengths.draw(load.requests, self._rng)
        rows = closed_loop(self.profile.engine, np.zeros(load.concurrency), lengths).requests
        end_s = rows["last_ns"].max() / 1e9 + 1e-6
        decoding_s = (rows["first_ns"].max() / 1e9, rows["last_ns"].min() / 1e9)
        stage = self._stage(load, 0, end_s, end_s, lengths=load.lengths.pair(0), decoding_s=decoding_s)
        return recorded_of(stage, [list(map(_record, rows))], self.rules)

    def _played(self, load: Load, settle_s: float) -> np.ndarray:
        lengths = self.lengths.draw(_MOST_REQUESTS, self._rng)
        if load.rate:
            arrivals_s = np.cumsum(self._rng.exponential(1 / load.rate, _MOST_REQUESTS))
            return open_loop(self.profile.engine, arrivals_s, lengths).requests
        starts_s = settle_s * np.arange(load.concurrency) / load.concurrency
        return closed_loop(self.profile.engine, starts_s, lengths).requests

    def _hold(self, load: Load) -> Recorded:
        level = load.concurrency or self.history.limit.max_observed_concurrency or 1
        settle_s = 0 if load.concurrency == 1 else expected_e2e_s(self.history.trials, level, self._alone_s)
        rows = self._played(load, settle_s)
        by_end = rows[np.argsort(rows["last_ns"], kind="stable")]
        ends_s = by_end["last_ns"] / 1e9
        # Every request that was due before this moment has ended, once so many have.
        settled_s = np.minimum.accumulate(by_end["arrival_ns"][::-1])[::-1] / 1e9
        opens_s = max(settle_s, float(ends_s[(load.concurrency or 1) - 1]))
        collector = RowCollector(self.rules)
        looked_at = 0
        while True:
            ended = max(int(looked_at * _LOOK_AGAIN_AFTER) + 1, int(np.searchsorted(ends_s, opens_s)))
            collector.add(list(map(_record, by_end[looked_at:ended])))
            looked_at = ended
            now_s = min(float(ends_s[ended - 1]), load.time_limit_s)
            is_late = now_s >= load.time_limit_s
            closes_s = now_s if is_late else min(float(settled_s[ended]), now_s)
            if is_late or load.enough(collector.recorded(self._stage(load, opens_s, closes_s, now_s))):
                break
        sent = rows[rows["arrival_ns"] < now_s * 1e9]
        is_cut = is_late or getattr(load, "skips_drain", False)
        duration_s = now_s + _CLEARING_S if is_cut else sent["last_ns"].max() / 1e9
        records = [_record(row, now_s if is_cut else math.inf) for row in sent]
        stage = self._stage(load, min(opens_s, closes_s), closes_s, duration_s, cut_short=is_late)
        return recorded_of(stage, [records], self.rules)

    def think(self, thought: Callable[[], Any]) -> Any:
        began_s = time.process_time()
        answer = thought()
        self.seconds += time.process_time() - began_s
        return answer

    def go_on(self, wants: Callable[[Load], bool] = lambda _: True) -> None:
        while (load := self.think(self.search.next_load)) and wants(load):
            recorded = self._hold_cell(load) if load.requests else self._hold(load)
            self.history.add(recorded)
            self.seconds += recorded.stage.duration_s + getattr(load, "rest_s", 0)
            if self.proven_after_s is None and self.is_proven:
                self.proven_after_s = self.seconds

    @property
    def is_proven(self) -> bool:
        rate = self.history.rate_limit
        return self.history.limit.verdict == "pass" and rate is not None and rate.verdict == "pass"

    def _holds(self, run: Any) -> bool:
        latencies = [(rule, run.latencies_s(rule.metric)[1000:]) for rule in self.rules]
        return all((values_s > rule.limit_s).mean() <= rule.tolerance for rule, values_s in latencies)

    def true_limits(self) -> tuple[int, float]:
        """Returns the highest concurrency and arrival rate that keep the SLA in a long run."""
        rng = np.random.default_rng(0)
        lengths = self.lengths.draw(_TRUTH_REQUESTS, rng)
        points = np.cumsum(rng.exponential(1, _TRUTH_REQUESTS))
        engine = self.profile.engine
        levels = range(1, 512)

        def misses_at_level(users: int) -> bool:
            return not self._holds(closed_loop(engine, self._alone_s * np.arange(users) / users, lengths))

        level = levels[bisect.bisect(levels, False, key=misses_at_level) - 1]
        rates = np.geomspace(0.05, 50, 2000)
        place = bisect.bisect(rates, False, key=lambda rate: not self._holds(open_loop(engine, points / rate, lengths)))
        return level, float(rates[place - 1])
