"""Latencies of any number of simulated requests, in memory that does not grow."""

from collections.abc import Sequence

import numpy as np

from tokenplan.loadgen.results.recorded import defined, nearest_rank
from tokenplan.scenarios.records.stages import Latencies, Latency, RequestCounts
from tokenplan.scenarios.traces.timings import TIMED
from tokenplan.simulator.kernel.arrays import Floats, Integers
from tokenplan.simulator.kernel.simulation import Simulated

_RANKS = (50, 95, 99)
_PARTS, _LEAST_A_PART = 10, 20
_DROPPED_BITS = 11  # of a float's 23, which leaves buckets 0.02% wide


def percentile_of(values: Floats, counts: Integers, rank: float) -> float:
    """Of sorted values, each seen so many times."""
    running = np.cumsum(counts)
    return float(values[np.searchsorted(running, nearest_rank(int(running[-1]), rank))])


def latency_of(values_s: Floats, counts: Integers, mean_s: float | None) -> Latency:
    if mean_s is None or not len(values_s):
        return Latency()
    return Latency(1000 * mean_s, *(1000 * percentile_of(values_s, counts, rank) for rank in _RANKS))


class Distribution:
    """Each bucket keeps the largest value seen in it."""

    def __init__(self) -> None:
        self._counts, self._largest_s = (np.zeros(2 ** (31 - _DROPPED_BITS), kind) for kind in (np.int64, np.float64))
        self.count, self.sum_s = 0, 0.0

    def add(self, values_s: Floats) -> None:
        buckets = values_s.astype(np.float32).view(np.int32) >> _DROPPED_BITS
        np.add.at(self._counts, buckets, 1)
        np.maximum.at(self._largest_s, buckets, values_s)
        self.count, self.sum_s = self.count + len(values_s), self.sum_s + float(values_s.sum())

    @property
    def seen(self) -> tuple[Floats, Integers]:
        buckets = np.flatnonzero(self._counts)
        return self._largest_s[buckets], self._counts[buckets]

    @property
    def latency(self) -> Latency:
        return latency_of(*self.seen, self.sum_s / self.count if self.count else None)


class Part:
    """All requests, or those of one class."""

    def __init__(self) -> None:
        self.distributions = {metric: Distribution() for metric in TIMED}
        self.sent = self.ok = self.input_tokens = self.output_tokens = self.cached_tokens = self.gaps = 0
        self.stay_s = self.end_s = 0.0

    def add(self, batch: Simulated) -> None:
        requests, ok = batch.requests, batch.ok
        for metric, distribution in self.distributions.items():
            distribution.add(defined(batch.each_s(metric)))
        self.sent, self.ok = self.sent + len(batch), self.ok + int(ok.sum())
        for name in ("input_tokens", "output_tokens", "cached_tokens", "gaps"):
            setattr(self, name, getattr(self, name) + int((requests[name] * ok).sum()))
        ends_s = batch.seconds("last_ns")
        self.stay_s += float((ends_s - batch.seconds("arrival_ns")).sum())
        self.end_s = float(ends_s.max(initial=self.end_s))

    def latencies(self, gaps: tuple[Floats, Integers] | None) -> Latencies:
        """The kernel pools the gaps of all classes, so a class has only their mean."""
        ttft, tpot, e2e = self.distributions.values()
        gap_s = (e2e.sum_s - ttft.sum_s) / self.gaps if self.gaps else None
        return Latencies(
            requests=RequestCounts(self.sent, self.ok, self.sent - self.ok, 0),
            ttft_ms=ttft.latency,
            first_answer_ms=Latency(),
            tpot_ms=tpot.latency,
            itl_ms=latency_of(*gaps, gap_s) if gaps else Latency(gap_s and 1000 * gap_s),
            e2e_ms=e2e.latency,
        )


class Summary:
    def __init__(self, kinds: Sequence[str], steady_s: float | None) -> None:
        """`steady_s` is how long the load lasts, if it comes at one rate."""
        self._steady_s, (self._stays_s, self._counts) = steady_s, np.zeros((2, _PARTS + 1))
        self.whole, self.classes = Part(), {name: Part() for name in kinds}
        self.last_arrival_s, self.left_waiting = 0.0, 0

    def add(self, batch: Simulated) -> None:
        self.whole.add(batch)
        for kind, part in enumerate(self.classes.values()):
            part.add(batch.of_kind(kind))
        if self._steady_s:
            arrivals_s = batch.seconds("arrival_ns")
            parts = (arrivals_s * (_PARTS / self._steady_s)).astype(np.int64)
            self._stays_s += np.bincount(parts, batch.seconds("last_ns") - arrivals_s, _PARTS + 1)
            self._counts += np.bincount(parts, minlength=_PARTS + 1)
        # The last batch holds all that were in flight at the last arrival.
        self.last_arrival_s = float(batch.seconds("arrival_ns").max(initial=self.last_arrival_s))
        self.left_waiting = int((batch.seconds("first_ns") > self.last_arrival_s).sum())

    @property
    def keeps_rising(self) -> bool:
        """Whether latency under a steady load climbs along a line. The start and the end of a run are left out."""
        if self._counts[1:-2].min() < _LEAST_A_PART:
            return False
        means_s = self._stays_s[1:-2] / self._counts[1:-2]
        return bool(
            means_s[-1] > 1.2 * means_s[len(means_s) // 2] and np.corrcoef(means_s, range(len(means_s)))[0, 1] > 0.9
        )
