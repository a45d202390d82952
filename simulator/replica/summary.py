"""Latencies of any number of simulated requests, in memory that does not grow."""

from collections.abc import Sequence

import numpy as np

from tokenplan.loadgen.results.recorded import defined, nearest_rank
from tokenplan.scenarios.records.stages import Latencies, Latency, RequestCounts
from tokenplan.scenarios.traces.timings import TIMED
from tokenplan.simulator.kernel.arrays import Floats, Integers
from tokenplan.simulator.kernel.simulation import Simulated

_RANKS = (50, 95, 99)
_STRETCHES = 10  # of a steady load, to see whether its latency rises
_LEAST_A_STRETCH = 20  # requests
_DROPPED_BITS = 11  # of a float's 23, which leaves buckets 0.02% wide
_BUCKETS = 2 ** (31 - _DROPPED_BITS)


def percentile_of(values: Floats, counts: Integers, rank: float) -> float:
    """Returns a percentile of sorted values, each of which was seen so many times."""
    running = np.cumsum(counts)
    return float(values[np.searchsorted(running, nearest_rank(int(running[-1]), rank))])


def latency_of(values_s: Floats, counts: Integers, mean_s: float | None) -> Latency:
    if mean_s is None or not len(values_s):
        return Latency()
    return Latency(1000 * mean_s, *(1000 * percentile_of(values_s, counts, rank) for rank in _RANKS))


class Distribution:
    """A histogram whose buckets are the leading bits of a float. Each keeps the largest value seen in it."""

    def __init__(self) -> None:
        self._counts = np.zeros(_BUCKETS, np.int64)
        self._largest_s = np.zeros(_BUCKETS, np.float64)
        self.count = 0
        self.sum_s = 0.0

    def add(self, values_s: Floats) -> None:
        buckets = values_s.astype(np.float32).view(np.int32) >> _DROPPED_BITS
        np.add.at(self._counts, buckets, 1)
        np.maximum.at(self._largest_s, buckets, values_s)
        self.count += len(values_s)
        self.sum_s += float(values_s.sum())

    @property
    def seen(self) -> tuple[Floats, Integers]:
        buckets = np.flatnonzero(self._counts)
        return self._largest_s[buckets], self._counts[buckets]

    @property
    def latency(self) -> Latency:
        mean_s = self.sum_s / self.count if self.count else None
        return latency_of(*self.seen, mean_s)


class RequestTotals:
    """The sums and latencies of all requests, or of those of one class."""

    def __init__(self) -> None:
        self.distributions = {metric: Distribution() for metric in TIMED}
        self.sent = 0
        self.ok = 0
        # Tokens and gaps are of the requests that were answered.
        self.input_tokens = 0
        self.output_tokens = 0
        self.cached_tokens = 0
        self.gaps = 0
        self.stay_s = 0.0
        self.end_s = 0.0

    def add(self, batch: Simulated) -> None:
        for metric, distribution in self.distributions.items():
            distribution.add(defined(batch.each_s(metric)))
        self.sent += len(batch)
        self.ok += int(np.count_nonzero(batch.ok))
        self.input_tokens += int(batch.if_ok("input_tokens").sum())
        self.output_tokens += int(batch.if_ok("output_tokens").sum())
        self.cached_tokens += int(batch.if_ok("cached_tokens").sum())
        self.gaps += int(batch.if_ok("gaps").sum())
        ends_s = batch.seconds("last_ns")
        self.stay_s += float((ends_s - batch.seconds("arrival_ns")).sum())
        self.end_s = float(ends_s.max(initial=self.end_s))

    def latencies(self, gaps: tuple[Floats, Integers] | None) -> Latencies:
        """The kernel pools the `gaps` of all classes, so a class has only their mean."""
        ttft, tpot, e2e = self.distributions.values()
        mean_gap_s = (e2e.sum_s - ttft.sum_s) / self.gaps if self.gaps else None
        if gaps:
            itl_ms = latency_of(*gaps, mean_gap_s)
        elif mean_gap_s is None:
            itl_ms = Latency()
        else:
            itl_ms = Latency(1000 * mean_gap_s)
        return Latencies(
            requests=RequestCounts(self.sent, self.ok, self.sent - self.ok, 0),
            ttft_ms=ttft.latency,
            first_answer_ms=Latency(),
            tpot_ms=tpot.latency,
            itl_ms=itl_ms,
            e2e_ms=e2e.latency,
        )


class Summary:
    def __init__(self, kinds: Sequence[str], steady_s: float | None) -> None:
        """`steady_s` is how long the load lasts, if it comes at one rate."""
        self._steady_s = steady_s
        # The time that requests stayed, and their number, by the stretch in which they arrived.
        self._stays_s = np.zeros(_STRETCHES + 1)
        self._counts = np.zeros(_STRETCHES + 1)
        self.whole = RequestTotals()
        self.classes = {name: RequestTotals() for name in kinds}
        self.last_arrival_s = 0.0
        self.left_waiting = 0

    def add(self, batch: Simulated) -> None:
        self.whole.add(batch)
        for kind, totals in enumerate(self.classes.values()):
            totals.add(batch.of_kind(kind))
        arrivals_s = batch.seconds("arrival_ns")
        if self._steady_s:
            stretches = (arrivals_s * (_STRETCHES / self._steady_s)).astype(np.int64).clip(max=_STRETCHES)
            self._stays_s += np.bincount(stretches, batch.seconds("last_ns") - arrivals_s, _STRETCHES + 1)
            self._counts += np.bincount(stretches, minlength=_STRETCHES + 1)
        # The last batch holds all that were in flight at the last arrival.
        self.last_arrival_s = float(arrivals_s.max(initial=self.last_arrival_s))
        self.left_waiting = int((batch.seconds("first_ns") > self.last_arrival_s).sum())

    @property
    def keeps_rising(self) -> bool:
        """Returns whether latency under a steady load climbs along a line, leaving out the run's start and end."""
        if self._counts[1:-2].min() < _LEAST_A_STRETCH:
            return False
        means_s = self._stays_s[1:-2] / self._counts[1:-2]
        ends_higher = means_s[-1] > 1.2 * means_s[len(means_s) // 2]
        return bool(ends_higher and np.corrcoef(means_s, range(len(means_s)))[0, 1] > 0.9)
