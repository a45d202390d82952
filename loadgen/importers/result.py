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
    """Only what the file states."""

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
        return None if self.ok is None or self.failed is None else self.ok + self.failed + (self.unfinished or 0)

    @property
    def throughput(self) -> float | None:
        """Requests a second, by whichever figures the file has."""
        return (
            self.requests_per_s
            or ratio(self.ok, self.duration_s)
            or ratio(self.output_tokens_per_s, self.output_tokens)
        )

    def typical_s(self, metric: str) -> float | None:
        value_ms = self.latencies_ms.get(f"{metric}_mean", self.latencies_ms.get(f"{metric}_p50"))
        return value_ms / 1000 if value_ms and value_ms > 0 else None

    @property
    def stay_s(self) -> float | None:
        """About how long a request took."""
        ttft_s, tpot_s = self.typical_s("ttft"), self.typical_s("tpot")
        parts_s = ttft_s + tpot_s * (self.output_tokens - 1) if ttft_s and tpot_s and self.output_tokens else None
        return self.typical_s("e2e") or parts_s

    def percentiles_ms(self, metric: str) -> dict[float, float]:
        start = f"{metric}_p"
        own = {float(name.removeprefix(start)): ms for name, ms in self.latencies_ms.items() if name.startswith(start)}
        return dict(sorted(own.items()))

    def distance(self, input_tokens: float | None, output_tokens: float | None) -> float:
        """The larger of the factors by which its lengths differ from these."""
        pairs = (ratio(self.input_tokens, input_tokens), ratio(self.output_tokens, output_tokens))
        return max(max(times, 1 / times) if times else math.inf for times in pairs)

    def is_like(self, input_tokens: float | None, output_tokens: float | None) -> bool:
        return self.distance(input_tokens, output_tokens) <= _LENGTHS_ALIKE


class Row(NamedTuple):
    start_s: float | None
    input_tokens: float | None
    output_tokens: float | None
    ttft_s: float | None
    e2e_s: float | None
    outcome: Outcome = "ok"


def statistics_ms(metric: str, values_s: Floats) -> dict[str, float]:
    if not len(values_ms := defined(values_s) * 1000):
        return {}
    ranked = {f"{metric}_p{rank}": percentile(values_ms, rank) for rank in _RANKS}
    return {f"{metric}_mean": float(values_ms.mean())} | ranked


def _mean(values: Floats) -> float | None:
    return float(known.mean()) or None if len(known := defined(values)) else None


def of_timings(origin: Origin, timings: Timings, gaps_s: Iterable[float] = ()) -> Result:
    """Throughput is over the whole run, from the first start to the last end, as other tools have it."""
    ok, failed, unfinished = (int((timings.outcomes == outcome).sum()) for outcome in (OK, FAILED, UNFINISHED))
    ends_s = defined(timings.starts_s + timings.e2e_s)
    duration_s = float(ends_s.max() - defined(timings.starts_s).min()) or None if len(ends_s) else None
    latencies_ms = statistics_ms("itl", np.fromiter(gaps_s, np.float64))
    for metric in TIMED:
        latencies_ms |= statistics_ms(metric, timings.each_s(metric))
    inputs, outputs = (tokens[timings.outcomes == OK] for tokens in (timings.input_tokens, timings.output_tokens))
    unknown = int(((timings.outcomes == OK) & np.isnan(timings.ttft_s) & np.isnan(timings.e2e_s)).sum())
    whole_s = None if unknown else duration_s
    return Result(
        origin=origin,
        ok=ok,
        failed=failed,
        unfinished=unfinished,
        duration_s=duration_s,
        input_tokens=_mean(inputs),
        output_tokens=_mean(outputs),
        requests_per_s=ratio(ok, whole_s),
        output_tokens_per_s=ratio(float(outputs.sum()), whole_s),
        latencies_ms=latencies_ms,
        timings=timings,
        notes=(f"{unknown:,} of {ok:,} requests have no latency.",) if unknown else (),
    )


def of_rows(origin: Origin, rows: Sequence[Row], gaps_s: Iterable[float] = ()) -> Result:
    if not rows:
        raise Unreadable("it holds no measured request")
    starts_s, inputs, outputs, ttft_s, e2e_s = np.array([row[:5] for row in rows], np.float64).T
    outcomes = np.array([OUTCOMES.index(row.outcome) for row in rows], np.float64)
    ttft_s, e2e_s = (np.where((outcomes == OK) & (each_s > 0), each_s, np.nan) for each_s in (ttft_s, e2e_s))
    inputs, outputs = (np.where(tokens >= 0, tokens, np.nan) for tokens in (inputs, outputs))
    timings = Timings(starts_s - np.fmin.reduce(starts_s), inputs, outputs, ttft_s, e2e_s, outcomes)
    return of_timings(origin, timings[np.argsort(starts_s, kind="stable")], gaps_s)


def completed_by(summary: Result, other: Result) -> Result:
    """Two accounts of one run. The first stands, and the second fills in what it lacks."""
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
    """Some tools save only a sample of the requests, which is of no use beside a summary of them all."""
    whole = rows and sum(row.outcome == "ok" for row in rows) == summary.ok
    return completed_by(summary, of_rows(summary.origin, rows, gaps_s)) if whole else summary
