"""A stage's records as columns.

A record's gaps are what is large, so they are counted as they stream past and then dropped. What stays is
about 130 bytes a request, however long the answers are.
"""

import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokenplan.scenarios.records.requests import RequestRecord
from tokenplan.scenarios.records.stages import Stage
from tokenplan.scenarios.sla import Rule

Rows = NDArray[Any]
Floats = NDArray[np.float64]

OK, FAILED, UNFINISHED = range(3)
NEAR_STALL = 0.8  # of an ITL rule's limit

_OUTCOMES = {"ok": OK, "failed": FAILED, "unfinished": UNFINISHED}
_MAX_CAUSES = 200
_BUCKET = 2e-4  # the relative width of a bucket of gaps
# An undefined time is NaN, and an unknown count -1.
_COLUMNS = [
    *((name, "f8") for name in ("start_s", "ended_s", "ttft_s", "tpot_s", "e2e_s", "first_answer_s")),
    *((name, "f4") for name in ("queued_s", "lag_s", "connect_s", "inside_share")),
    *(
        (name, "i4")
        for name in ("asked_input", "asked_output", "input", "output", "shared", "cached", "gaps", "merged")
    ),
    *((name, "i1") for name in ("outcome", "kind", "own_prompt", "first_inside", "counted_events", "counted_locally")),
    ("cause", "i2"),
]


def nearest_rank(count: int, rank: float) -> int:
    return max(math.ceil(round(count * rank / 100, 9)), 1)


def percentile(values: Floats, rank: float) -> float:
    """Nearest rank: always a value that was seen, and within a limit exactly when the rule holds."""
    return float(np.sort(values)[nearest_rank(len(values), rank) - 1])


@dataclass(frozen=True)
class Gaps:
    """Pooled gaps, in buckets 0.02% wide. Each bucket keeps the largest gap seen in it."""

    largest_us: NDArray[np.int64]
    counts: NDArray[np.int64]
    sum_us: int

    @classmethod
    def of(cls, gaps_us: NDArray[np.int64], *earlier: "Gaps") -> "Gaps":
        values = np.concatenate([gaps_us, *(gaps.largest_us for gaps in earlier)])
        counts = np.concatenate([np.ones(len(gaps_us), np.int64), *(gaps.counts for gaps in earlier)])
        order = np.argsort(values)
        values, running = values[order], np.cumsum(counts[order])
        lasts = np.flatnonzero(np.diff(np.log1p(values) // _BUCKET, append=np.inf))
        total_us = int(gaps_us.sum()) + sum(gaps.sum_us for gaps in earlier)
        return cls(values[lasts], np.diff(running[lasts], prepend=0), total_us)

    def __len__(self) -> int:
        return int(self.counts.sum())

    def percentile_s(self, rank: float) -> float:
        return int(self.largest_us[np.searchsorted(np.cumsum(self.counts), nearest_rank(len(self), rank))]) / 1e6


_NO_GAPS = np.zeros(0, np.int64)


class RowCollector:
    """Takes records batch by batch. While a stage runs its window is unknown, and what needs it is left out."""

    def __init__(self, rules: Sequence[Rule], stage: Stage | None = None) -> None:
        self._stage = stage
        self._limits_s = sorted({rule.limit_s for rule in rules if rule.metric == "itl"})
        self._thresholds_us = np.array([(1, NEAR_STALL)]) * np.array(self._limits_s)[:, None] * 1e6
        self._rows = np.zeros(0, [*_COLUMNS, ("stalls", "i4", (len(self._limits_s), 2))])
        self._count = 0
        self._causes: dict[str | None, int] = {None: 0}
        self._gaps: dict[int, Gaps] = {}

    def _inside(self, record: RequestRecord, e2e_s: float) -> tuple[float, bool]:
        """The share of its output events inside the window, and whether the first was."""
        if self._stage is None or record.ttft_s is None:
            return 0, False
        opens_s, closes_s = self._stage.opens_s - record.start_s, self._stage.closes_s - record.start_s
        first_inside = opens_s <= record.ttft_s <= closes_s
        if first_inside and e2e_s <= closes_s:
            return 1, True
        moments_s = record.ttft_s + np.cumsum((0, *record.gaps_us)) / 1e6
        return float(((moments_s >= opens_s) & (moments_s <= closes_s)).mean()), first_inside

    def _stalls(self, record: RequestRecord, e2e_s: float) -> NDArray[np.int64]:
        if not self._limits_s:
            return np.zeros((0, 2), np.int64)
        waiting = record.outcome == "unfinished" and record.ttft_s is not None
        gaps_us = np.array([*record.gaps_us, *([(record.ended_s - e2e_s) * 1e6] if waiting else [])])
        return np.asarray((gaps_us > self._thresholds_us[:, :, None] + 1e-6).sum(axis=2), np.int64)

    def _row(self, r: RequestRecord) -> tuple[Any, ...]:
        times_s = [math.nan if value is None else value for value in (r.ttft_s, r.tpot_s, r.e2e_s, r.first_answer_s)]
        inside_share, first_inside = self._inside(r, times_s[2])
        cause = r.error if r.error in self._causes or len(self._causes) < _MAX_CAUSES else "other causes"
        return (
            *(r.start_s, r.ended_s, *times_s),
            *(r.queued_s, r.lag_s, r.connect_s, inside_share),
            *(r.asked_input_tokens, r.asked_output_tokens, r.prompt_tokens, r.output_tokens, r.shared_tokens),
            *(-1 if r.cached_tokens is None else r.cached_tokens, len(r.gaps_us), r.gaps_us.count(0)),
            *(_OUTCOMES[r.outcome], r.kind, r.own_prompt, first_inside, r.counted_events, r.counted_locally),
            self._causes.setdefault(cause, len(self._causes)),
            self._stalls(r, times_s[2]),
        )

    def _pool_gaps(self, stage: Stage, records: Sequence[RequestRecord]) -> None:
        judged = [r for r in records if r.outcome == "ok" and stage.opens_s <= r.start_s < stage.closes_s]
        for kind in {record.kind for record in judged}:
            own = (_pooled_gaps_us(record, stage) for record in judged if record.kind == kind)
            gaps_us = np.fromiter(itertools.chain.from_iterable(own), np.int64)
            self._gaps[kind] = Gaps.of(gaps_us, self._gaps.get(kind, Gaps.of(_NO_GAPS)))

    def add(self, records: Sequence[RequestRecord]) -> None:
        end = self._count + len(records)
        if end > len(self._rows):
            self._rows = np.concatenate([self._rows, np.zeros(max(end // 4, len(records)), self._rows.dtype)])
        self._rows[self._count : end] = list(map(self._row, records))
        self._count = end
        if self._stage:
            self._pool_gaps(self._stage, records)

    def recorded(self, stage: Stage) -> "Recorded":
        rows = self._rows[: self._count]
        causes = [cause or "" for cause in self._causes]
        return Recorded(stage, rows[np.argsort(rows["start_s"], kind="stable")], causes, self._limits_s, self._gaps)


def _pooled_gaps_us(record: RequestRecord, stage: Stage) -> Sequence[int]:
    if stage.purpose != "decode":
        return record.gaps_us
    first_s, last_s = stage.decoding_s or (0, 0)
    moments_s = record.start_s + (record.ttft_s or 0) + np.cumsum((0, *record.gaps_us)) / 1e6
    return list(
        itertools.compress(record.gaps_us, (moments_s[:-1] >= first_s - 1e-6) & (moments_s[1:] <= last_s + 1e-6))
    )


@dataclass(frozen=True, eq=False)
class Recorded:
    """A stage with a row for each request in order of start, warm-up and drain included."""

    stage: Stage
    rows: Rows
    causes: Sequence[str]
    stall_limits_s: Sequence[float]  # what the rows' `stalls` were counted against
    gaps_by_kind: dict[int, Gaps]  # of the successful requests in the window

    @classmethod
    def of(cls, stage: Stage, batches: Iterable[Sequence[RequestRecord]], rules: Sequence[Rule]) -> "Recorded":
        tally = RowCollector(rules, stage)
        for batch in batches:
            tally.add(batch)
        return tally.recorded(stage)

    @cached_property
    def judged(self) -> Rows:
        first, end = np.searchsorted(self.rows["start_s"], [self.stage.opens_s, self.stage.closes_s])
        return self.rows[first:end]

    @property
    def successful(self) -> Rows:
        return np.asarray(self.judged[self.judged["outcome"] == OK])

    def kind_of(self, scope: str | None) -> int | None:
        return None if scope is None else self.stage.kinds.index(scope)

    def judged_of(self, kind: int | None) -> Rows:
        return self.judged if kind is None else self.judged[self.judged["kind"] == kind]

    def gaps_of(self, kind: int | None) -> Gaps:
        return Gaps.of(_NO_GAPS, *(gaps for own, gaps in self.gaps_by_kind.items() if kind in (None, own)))

    @property
    def window_s(self) -> float:
        return max(self.stage.closes_s - self.stage.opens_s, 0)

    def times_inside_s(self, *, from_sending: bool = False) -> Floats:
        starts_s = self.rows["start_s"] + from_sending * self.rows["queued_s"]
        ends_s = np.minimum(self.rows["start_s"] + self.rows["ended_s"], self.stage.closes_s)
        return np.asarray(np.maximum(ends_s - np.maximum(starts_s, self.stage.opens_s), 0), np.float64)

    @cached_property
    def mean_in_flight(self) -> float | None:
        return float(self.times_inside_s(from_sending=True).sum()) / self.window_s if self.window_s else None

    @property
    def offered_rate(self) -> float | None:
        """Requests that fell due in a second. The window of an exact load goes on after its last."""
        starts_s, is_exact = self.judged["start_s"], self.stage.purpose in ("counted", "replay")
        span_s = float(starts_s[-1] - starts_s[0]) if is_exact and len(starts_s) else self.window_s
        return (len(starts_s) - is_exact) / span_s if span_s and len(starts_s) else None

    @property
    def round_size(self) -> int:
        """How many requests run at once."""
        asked = None if self.stage.thinks else self.stage.concurrency
        return asked or max(round(self.mean_in_flight or 1), 1)


def defined(values: Floats) -> Floats:
    return values[~np.isnan(values)]
