"""One load as another tool measured it, in our definitions and units. Unknown is None."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import msgspec
import numpy as np
from msgspec.structs import asdict, replace

from tokenplan.loadgen.importers.fields import Unreadable, ratio
from tokenplan.loadgen.results.recorded import Floats, defined, percentile
from tokenplan.scenarios.records.requests import Outcome
from tokenplan.scenarios.traces.timings import FAILED, OK, OUTCOMES, TIMED, UNFINISHED, Timings

_RANKS = (50, 90, 95, 99, 100)
_LENGTHS_ALIKE = 1.25


class Origin(msgspec.Struct, frozen=True, kw_only=True):
    """Where a result comes from, as far as its file states it."""

    tool: str
    version: str | None = None
    file: str = ""
    date: str | None = None
    model: str | None = None
    engine: str | None = None
    hardware: str | None = None
    devices: int | None = None


class Result(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    origin: Origin
    concurrency: int | None = None  # beside a rate, a cap on requests in flight
    rate: float | None = None
    gap_cv: float = 1
    flat_out: bool = False  # requests were sent as fast as the tool could
    ok: int | None = None
    failed: int | None = None
    unfinished: int | None = None
    duration_s: float | None = None
    input_tokens: float | None = None  # means, of the successful requests
    output_tokens: float | None = None
    requests_per_s: float | None = None
    output_tokens_per_s: float | None = None
    in_flight: float | None = None  # the mean, as the tool counted it
    late_s: float | None = None  # how long after it was due a request was sent, on average
    latencies_ms: dict[str, float] = {}  # by names like ttft_mean and ttft_p99
    timings: Timings | None = None
    pooled: bool = False  # may cover several loads
    fault: str | None = None  # why it says nothing of the server
    notes: tuple[str, ...] = ()

    @property
    def sent(self) -> int | None:
        if self.ok is None or self.failed is None:
            return None
        return self.ok + self.failed + (self.unfinished or 0)

    @property
    def throughput(self) -> float | None:
        """The requests a second, by whichever figures the file has."""
        return (
            self.requests_per_s
            or ratio(self.ok, self.duration_s)
            or ratio(self.output_tokens_per_s, self.output_tokens)
        )

    def typical_s(self, metric: str) -> float | None:
        """Returns the metric's mean, or else its median."""
        value_ms = self.latencies_ms.get(f"{metric}_mean", self.latencies_ms.get(f"{metric}_p50"))
        return value_ms / 1000 if value_ms and value_ms > 0 else None

    @property
    def stay_s(self) -> float | None:
        """The time that a typical request took."""
        if e2e_s := self.typical_s("e2e"):
            return e2e_s
        ttft_s = self.typical_s("ttft")
        tpot_s = self.typical_s("tpot")
        if ttft_s and tpot_s and self.output_tokens:
            return ttft_s + tpot_s * (self.output_tokens - 1)
        return None

    def percentiles_ms(self, metric: str) -> dict[float, float]:
        """Returns the metric's percentiles by their ranks, lowest first."""
        prefix = f"{metric}_p"
        by_rank = {}
        for name, value_ms in self.latencies_ms.items():
            if name.startswith(prefix):
                by_rank[float(name.removeprefix(prefix))] = value_ms
        return dict(sorted(by_rank.items()))

    def distance(self, input_tokens: float | None, output_tokens: float | None) -> float:
        """Returns the larger of the factors by which its lengths differ from these."""
        input_times = ratio(self.input_tokens, input_tokens)
        output_times = ratio(self.output_tokens, output_tokens)
        if not input_times or not output_times:
            return math.inf
        return max(input_times, 1 / input_times, output_times, 1 / output_times)

    def is_like(self, input_tokens: float | None, output_tokens: float | None) -> bool:
        return self.distance(input_tokens, output_tokens) <= _LENGTHS_ALIKE


class Row(NamedTuple):
    """One request, as a tool saved it."""

    start_s: float | None
    input_tokens: float | None
    output_tokens: float | None
    ttft_s: float | None
    e2e_s: float | None
    outcome: Outcome = "ok"


def statistics_ms(metric: str, values_s: Floats) -> dict[str, float]:
    values_ms = defined(values_s) * 1000
    if not len(values_ms):
        return {}
    ranked = {f"{metric}_p{rank}": percentile(values_ms, rank) for rank in _RANKS}
    return {f"{metric}_mean": float(values_ms.mean())} | ranked


def _mean_length(tokens: Floats) -> float | None:
    known = defined(tokens)
    if not len(known):
        return None
    return float(known.mean()) or None


def _duration_s(timings: Timings) -> float | None:
    ends_s = defined(timings.starts_s + timings.e2e_s)
    if not len(ends_s):
        return None
    return float(ends_s.max() - defined(timings.starts_s).min()) or None


def from_timings(origin: Origin, timings: Timings, gaps_s: Iterable[float] = ()) -> Result:
    """Sums up single requests. Throughput is from the first start to the last end, as other tools have it."""
    succeeded = timings.outcomes == OK
    ok = int(succeeded.sum())
    outputs = timings.output_tokens[succeeded]
    latencies_ms = statistics_ms("itl", np.fromiter(gaps_s, np.float64))
    for metric in TIMED:
        latencies_ms |= statistics_ms(metric, timings.each_s(metric))
    duration_s = _duration_s(timings)
    untimed = int((succeeded & np.isnan(timings.ttft_s) & np.isnan(timings.e2e_s)).sum())
    whole_s = None if untimed else duration_s
    return Result(
        origin=origin,
        ok=ok,
        failed=int((timings.outcomes == FAILED).sum()),
        unfinished=int((timings.outcomes == UNFINISHED).sum()),
        duration_s=duration_s,
        input_tokens=_mean_length(timings.input_tokens[succeeded]),
        output_tokens=_mean_length(outputs),
        requests_per_s=ratio(ok, whole_s),
        output_tokens_per_s=ratio(float(outputs.sum()), whole_s),
        latencies_ms=latencies_ms,
        timings=timings,
        notes=(f"{untimed:,} of {ok:,} requests have no latency.",) if untimed else (),
    )


def from_rows(origin: Origin, rows: Sequence[Row], gaps_s: Iterable[float] = ()) -> Result:
    if not rows:
        raise Unreadable("it holds no measured request")
    figures = [(row.start_s, row.input_tokens, row.output_tokens, row.ttft_s, row.e2e_s) for row in rows]
    starts_s, inputs, outputs, ttft_s, e2e_s = np.array(figures, np.float64).T
    outcomes = np.array([OUTCOMES.index(row.outcome) for row in rows], np.float64)
    timings = Timings(
        starts_s=starts_s - np.fmin.reduce(starts_s),
        input_tokens=np.where(inputs >= 0, inputs, np.nan),
        output_tokens=np.where(outputs >= 0, outputs, np.nan),
        ttft_s=np.where((outcomes == OK) & (ttft_s > 0), ttft_s, np.nan),
        e2e_s=np.where((outcomes == OK) & (e2e_s > 0), e2e_s, np.nan),
        outcomes=outcomes,
    )
    return from_timings(origin, timings[np.argsort(starts_s, kind="stable")], gaps_s)


def with_load_reached(result: Result, sent: int | None = None) -> Result:
    """A concurrency above the number of requests was only a cap, which the run never reached."""
    if sent is None and result.ok:
        sent = result.ok + (result.failed or 0) + (result.unfinished or 0)
    cap = result.concurrency
    if not cap or not sent or sent >= cap:
        return result
    load = "its rate alone" if result.rate else f"{sent:,} at once"
    note = f"It allowed {cap:,} requests at once but had only {sent:,}, so its load is taken as {load}."
    return replace(result, concurrency=None if result.rate else sent, notes=(*result.notes, note))


def completed_by(summary: Result, other: Result) -> Result:
    """Joins two accounts of one run. The first stands, and the second fills in what it lacks."""
    origin = asdict(other.origin) | {key: value for key, value in asdict(summary.origin).items() if value}
    lacking = {key: getattr(other, key) for key, value in asdict(summary).items() if value is None}
    return replace(
        summary,
        **lacking,
        origin=Origin(**origin),
        latencies_ms=other.latencies_ms | summary.latencies_ms,
        notes=tuple(dict.fromkeys([*summary.notes, *other.notes])),
    )


def with_rows(summary: Result, rows: Sequence[Row], gaps_s: Iterable[float] = ()) -> Result:
    """Completes a summary by its requests, unless they are only a sample, as some tools save."""
    succeeded = sum(row.outcome == "ok" for row in rows)
    if not rows or succeeded != summary.ok:
        return summary
    return completed_by(summary, from_rows(summary.origin, rows, gaps_s))
