"""A stage's records as columns.

A record's gaps are what is large, so they are counted as they stream past and then dropped. What stays is
about 160 bytes a request, however long the answers are.
"""

import itertools
import math
from array import array
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokenplan.scenarios.records.requests import BURST_GAP_US, RequestRecord, burst_gap_us
from tokenplan.scenarios.records.stages import Stage
from tokenplan.scenarios.sla import Rule

Rows = NDArray[Any]
Floats = NDArray[np.float64]

OK, FAILED, UNFINISHED = range(3)
NEAR_STALL = 0.8  # of an ITL rule's limit

_OUTCOMES = {"ok": OK, "failed": FAILED, "unfinished": UNFINISHED}
_MAX_CAUSES = 200
_BUCKET = 2e-4  # the relative width of a bucket of gaps
# An undefined time is NaN, and an unknown count -1. A last column, `stalls`, has for each ITL limit the number of
# gaps above it and the number near it.
_COLUMNS = [
    ("start_s", "f8"),
    ("ended_s", "f8"),
    ("ttft_s", "f8"),
    ("tpot_s", "f8"),
    ("e2e_s", "f8"),
    ("first_answer_s", "f8"),
    ("slowest_tpot_s", "f4"),
    ("queued_s", "f4"),
    ("lag_s", "f4"),
    ("connect_s", "f4"),
    ("inside_share", "f4"),  # of its output events, those inside the window
    ("asked_input", "i4"),
    ("asked_output", "i4"),
    ("input", "i4"),
    ("output", "i4"),
    ("shared", "i4"),
    ("cached", "i4"),
    ("cache_writes", "i4"),
    ("stated_output", "i4"),
    ("reasoning", "i4"),
    ("hidden", "i4"),
    ("timed", "i4"),  # the tokens that TPOT is taken over
    ("first_piece", "i8"),  # a place in `Recorded.pieces`
    ("pieces", "i4"),
    ("gaps", "i4"),
    ("in_bursts", "i4"),  # gaps between events that were let out together; counted only for a rule on ITL
    ("merged", "i4"),  # gaps that were not seen, because two events came in one read
    ("outcome", "i1"),
    ("kind", "i1"),
    ("own_prompt", "i1"),
    ("first_inside", "i1"),  # whether its first token came inside the window
    ("counted_events", "i1"),
    ("counted_locally", "i1"),
    ("shows_reasoning", "i1"),
    ("cause", "i2"),  # a place in `Recorded.causes`
]


def nearest_rank(count: int, rank: float) -> int:
    return max(math.ceil(round(count * rank / 100, 9)), 1)


def percentile(values: Floats, rank: float) -> float:
    """Goes by the nearest rank: always a value that was seen, and within a limit exactly when the rule holds."""
    return float(np.sort(values)[nearest_rank(len(values), rank) - 1])


@dataclass(frozen=True)
class Gaps:
    """Pooled gaps, in buckets 0.02% wide. Each bucket keeps the largest gap seen in it."""

    largest_us: NDArray[np.int64]
    counts: NDArray[np.int64]
    sum_us: int

    @classmethod
    def pooled(cls, gaps_us: NDArray[np.int64], *earlier: "Gaps") -> "Gaps":
        """Pools these gaps with earlier ones."""
        values = np.concatenate([gaps_us, *(gaps.largest_us for gaps in earlier)])
        counts = np.concatenate([np.ones(len(gaps_us), np.int64), *(gaps.counts for gaps in earlier)])
        order = np.argsort(values)
        values = values[order]
        running = np.cumsum(counts[order])
        bucket_ends = np.flatnonzero(np.diff(np.log1p(values) // _BUCKET, append=np.inf))
        total_us = int(gaps_us.sum()) + sum(gaps.sum_us for gaps in earlier)
        return cls(values[bucket_ends], np.diff(running[bucket_ends], prepend=0), total_us)

    def __len__(self) -> int:
        return int(self.counts.sum())

    def percentile_s(self, rank: float) -> float:
        bucket = np.searchsorted(np.cumsum(self.counts), nearest_rank(len(self), rank))
        return int(self.largest_us[bucket]) / 1e6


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
        self._pieces = array("q")

    def _inside(self, record: RequestRecord, e2e_s: float) -> tuple[float, bool]:
        """Returns the share of the record's output events inside the window, and whether the first was."""
        if self._stage is None or record.ttft_s is None:
            return 0, False
        opens_s = self._stage.opens_s - record.start_s
        closes_s = self._stage.closes_s - record.start_s
        first_inside = opens_s <= record.ttft_s <= closes_s
        if first_inside and e2e_s <= closes_s:
            return 1, True
        moments_s = record.ttft_s + np.cumsum((0, *record.gaps_us)) / 1e6
        return float(((moments_s >= opens_s) & (moments_s <= closes_s)).mean()), first_inside

    def _stalls(self, record: RequestRecord, e2e_s: float) -> NDArray[np.int64]:
        if not self._limits_s:
            return np.zeros((0, 2), np.int64)
        gaps_us: Sequence[float] = record.gaps_us
        if record.outcome == "unfinished" and record.ttft_s is not None:
            still_waiting_us = (record.ended_s - e2e_s) * 1e6
            gaps_us = (*gaps_us, still_waiting_us)
        return np.asarray((np.array(gaps_us) > self._thresholds_us[:, :, None] + 1e-6).sum(axis=2), np.int64)

    def _gaps_in_bursts(self, record: RequestRecord) -> int:
        if not self._limits_s or min(record.gaps_us, default=math.inf) > BURST_GAP_US:
            return 0
        if record.timed_tokens == 0:
            return len(record.gaps_us)
        return int((np.array(record.gaps_us) <= burst_gap_us(record.gaps_us)).sum())

    def _cause_number(self, error: str | None) -> int:
        if error not in self._causes and len(self._causes) >= _MAX_CAUSES:
            error = "other causes"
        return self._causes.setdefault(error, len(self._causes))

    def _keep_pieces(self, record: RequestRecord) -> tuple[int, int]:
        """Returns where the record's pieces start, and how many they are."""
        if self._stage is None:
            return 0, 0
        first = len(self._pieces) // 2
        self._pieces.extend(itertools.chain.from_iterable(record.pieces))
        return first, len(record.pieces)

    def _row(self, record: RequestRecord) -> tuple[Any, ...]:
        """Returns the record's values, in the order of the columns."""
        e2e_s = _or_nan(record.e2e_s)
        inside_share, first_inside = self._inside(record, e2e_s)
        return (
            record.start_s,
            record.ended_s,
            _or_nan(record.ttft_s),
            _or_nan(record.tpot_s),
            e2e_s,
            _or_nan(record.first_answer_s),
            _or_nan(record.slowest_tpot_s),
            record.queued_s,
            record.lag_s,
            record.connect_s,
            inside_share,
            record.asked_input_tokens,
            record.asked_output_tokens,
            record.prompt_tokens,
            record.output_tokens,
            record.shared_tokens,
            -1 if record.cached_tokens is None else record.cached_tokens,
            record.cache_write_tokens or 0,
            -1 if record.stated_output_tokens is None else record.stated_output_tokens,
            -1 if record.reasoning_tokens is None else record.reasoning_tokens,
            record.hidden_tokens,
            record.tokens_in_tpot,
            *self._keep_pieces(record),
            len(record.gaps_us),
            self._gaps_in_bursts(record),
            record.gaps_us.count(0),
            _OUTCOMES[record.outcome],
            record.kind,
            record.own_prompt,
            first_inside,
            record.counted_events,
            record.counted_locally,
            record.reasoning_events > 0,
            self._cause_number(record.error),
            self._stalls(record, e2e_s),
        )

    def _pool_gaps(self, stage: Stage, records: Sequence[RequestRecord]) -> None:
        judged = [
            record for record in records if record.outcome == "ok" and stage.opens_s <= record.start_s < stage.closes_s
        ]
        for kind in {record.kind for record in judged}:
            gaps_by_record = (_pooled_gaps_us(record, stage) for record in judged if record.kind == kind)
            gaps_us = np.fromiter(itertools.chain.from_iterable(gaps_by_record), np.int64)
            self._gaps[kind] = Gaps.pooled(gaps_us, self._gaps.get(kind, Gaps.pooled(_NO_GAPS)))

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
        in_order = rows[np.argsort(rows["start_s"], kind="stable")]
        pieces = np.array(self._pieces, np.int64).reshape(-1, 2)
        return Recorded(stage, in_order, causes, self._limits_s, self._gaps, pieces)


def _or_nan(time_s: float | None) -> float:
    return math.nan if time_s is None else time_s


def _pooled_gaps_us(record: RequestRecord, stage: Stage) -> Sequence[int]:
    """Returns the gaps that count. In a decode stage, those are from while the whole batch was decoding."""
    if stage.purpose != "decode":
        return record.gaps_us
    first_s, last_s = stage.decoding_s or (0, 0)
    moments_s = record.start_s + (record.ttft_s or 0) + np.cumsum((0, *record.gaps_us)) / 1e6
    inside = (moments_s[:-1] >= first_s - 1e-6) & (moments_s[1:] <= last_s + 1e-6)
    return list(itertools.compress(record.gaps_us, inside))


@dataclass(frozen=True, eq=False)
class Recorded:
    """A stage with a row for each request in order of start, warm-up and drain included."""

    stage: Stage
    rows: Rows
    causes: Sequence[str]
    stall_limits_s: Sequence[float]  # what the rows' `stalls` were counted against
    gaps_by_kind: dict[int, Gaps]  # of the successful requests in the window
    pieces: NDArray[np.int64]  # of shared text, as in the records: a key and an end for each

    @classmethod
    def from_records(
        cls, stage: Stage, batches: Iterable[Sequence[RequestRecord]], rules: Sequence[Rule]
    ) -> "Recorded":
        collector = RowCollector(rules, stage)
        for batch in batches:
            collector.add(batch)
        return collector.recorded(stage)

    @cached_property
    def judged(self) -> Rows:
        """The rows of the requests that were due inside the window."""
        first, end = np.searchsorted(self.rows["start_s"], [self.stage.opens_s, self.stage.closes_s])
        return self.rows[first:end]

    @property
    def successful(self) -> Rows:
        return np.asarray(self.judged[self.judged["outcome"] == OK])

    def pieces_of(self, row: np.void) -> list[tuple[int, int]]:
        first = int(row["first_piece"])
        return [(key, end) for key, end in self.pieces[first : first + int(row["pieces"])].tolist()]

    def kind_of(self, scope: str | None) -> int | None:
        return None if scope is None else self.stage.kinds.index(scope)

    def judged_of(self, kind: int | None) -> Rows:
        return self.judged if kind is None else self.judged[self.judged["kind"] == kind]

    def gaps_of(self, kind: int | None) -> Gaps:
        pools = [gaps for its_kind, gaps in self.gaps_by_kind.items() if kind is None or its_kind == kind]
        return Gaps.pooled(_NO_GAPS, *pools)

    @property
    def window_s(self) -> float:
        return max(self.stage.closes_s - self.stage.opens_s, 0)

    def times_inside_s(self, *, from_sending: bool = False) -> Floats:
        """Returns how long each request was in the window, from when it was due or else from when it was sent."""
        starts_s = self.rows["start_s"]
        if from_sending:
            starts_s = starts_s + self.rows["queued_s"]
        ends_s = np.minimum(self.rows["start_s"] + self.rows["ended_s"], self.stage.closes_s)
        return np.asarray(np.maximum(ends_s - np.maximum(starts_s, self.stage.opens_s), 0), np.float64)

    @cached_property
    def mean_in_flight(self) -> float | None:
        return float(self.times_inside_s(from_sending=True).sum()) / self.window_s if self.window_s else None

    @property
    def offered_rate(self) -> float | None:
        """The number of requests that fell due in a second."""
        starts_s = self.judged["start_s"]
        if not len(starts_s):
            return None
        if self.stage.purpose in ("counted", "replay"):
            # The window of an exact load goes on after its last request, so the gaps between requests are counted.
            span_s = float(starts_s[-1] - starts_s[0])
            return (len(starts_s) - 1) / span_s if span_s else None
        return len(starts_s) / self.window_s if self.window_s else None

    @property
    def round_size(self) -> int:
        """The number of requests that run at once."""
        asked = None if self.stage.thinks else self.stage.concurrency
        return asked or max(round(self.mean_in_flight or 1), 1)


def defined(values: Floats) -> Floats:
    return values[~np.isnan(values)]
