"""How often the search passes a level that truly misses, and what its answers cost.

The server is a simulated queue: users in a closed loop wait their turn at one station, so a request's latency
is the sum of the last service times, and neighbours share nearly all of it. On top of that the station has slow
and fast spells. Its requests are so quick that no profile is fitted.
"""

import bisect
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.signal import lfilter

from benchmarks.searching.either_tree import Lengths, RequestRecord, RowCollector, Search, Searcher, Stage, later_keys
from tokenplan.loadgen.load import Load
from tokenplan.loadgen.results.recorded import Recorded
from tokenplan.scenarios.sla import Rule

_SERVICE_S = 0.05
_TRUTH_REQUESTS = 4_000_000
_MOST_REQUESTS = 45_000  # in a stage; more than the time budget allows


@dataclass(frozen=True)
class Queue:
    name: str
    spread: float  # of one service time's logarithm
    spell_spread: float
    spell_requests: float  # how long a spell lasts
    limit_s: float

    def _services_s(self, count: int, rng: np.random.Generator) -> np.ndarray:
        memory = np.exp(-1 / self.spell_requests)
        shocks = rng.normal(size=count) * np.sqrt(1 - memory**2)
        spells = lfilter([1], [1, -memory], shocks, zi=[memory * rng.normal()])[0]
        return _SERVICE_S * np.exp(self.spread * rng.normal(size=count) + self.spell_spread * spells)

    def run(
        self, users: int | None, rate: float | None, count: int, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Returns each request's start and latency, in a closed loop or an open one that starts empty."""
        services_s = self._services_s(count + (users or 0), rng)
        work_s = np.cumsum(services_s)
        if users:
            return work_s[:-users] - work_s[0], work_s[users:] - work_s[:-users]
        assert rate
        starts_s = np.cumsum(rng.exponential(1 / rate, count))
        idle_s = np.maximum.accumulate(starts_s - work_s + services_s)  # Lindley's recursion
        return starts_s, work_s + idle_s - starts_s

    def truly_misses(self, users: int | None, rate: float | None) -> bool:
        _, latencies_s = self.run(users, rate, _TRUTH_REQUESTS, np.random.default_rng(0))
        return bool((latencies_s > self.limit_s).mean() > 0.01)

    def true_limit(self, open_loop: bool) -> float:
        """Returns the highest rate, or the most users, at which the P99 is truly within the limit."""
        if open_loop:
            rates = np.arange(1, 400) / 20
            return rates[bisect.bisect(rates, False, key=lambda rate: self.truly_misses(None, rate)) - 1]
        levels = range(1, 400)
        return levels[bisect.bisect(levels, False, key=lambda users: self.truly_misses(users, None)) - 1]


QUEUES = {
    # The verdict's rule and the search were worked out on these.
    "design": (
        Queue("steady", 0.3, 0, 1, 2.0),
        Queue("short spells", 0.3, 0.1, 20, 1.0),
        Queue("long spells", 0.2, 0.05, 200, 3.0),
        Queue("rough", 0.5, 0, 1, 1.2),
        Queue("smooth, spells", 0.15, 0.08, 60, 1.5),
        Queue("rough, spells", 0.4, 0.15, 8, 4.0),
    ),
    # Keep these for checking them only.
    "new": (
        Queue("small", 0.25, 0.04, 30, 0.7),
        Queue("very rough", 0.7, 0.05, 10, 2.5),
        Queue("slow spells", 0.35, 0.07, 120, 1.8),
        Queue("large", 0.2, 0.1, 15, 5.0),
    ),
}


def _record(start_s: float, latency_s: float) -> RequestRecord:
    return RequestRecord(
        start_s=start_s,
        ttft_s=latency_s,
        ended_s=latency_s,
        outcome="ok",
        asked_input_tokens=1,
        asked_output_tokens=1,
        output_tokens=1,
    )


def _hold(queue: Queue, load: Load, rule: Rule, rng: np.random.Generator) -> Recorded:
    """Holds the load until the search has seen enough, and lets it look after every 2% more requests."""
    assert load.enough
    starts_s, latencies_s = (values.tolist() for values in queue.run(load.concurrency, load.rate, _MOST_REQUESTS, rng))
    collector = RowCollector([rule])
    seen = 0
    while True:
        more = max(seen // 50, 2)
        collector.add([_record(starts_s[row], latencies_s[row]) for row in range(seen, seen + more)])
        seen += more
        stage = Stage(
            purpose=load.purpose,
            concurrency=load.concurrency,
            rate=load.rate,
            beside=load.beside,
            opens_s=0,
            closes_s=starts_s[seen],
            duration_s=starts_s[seen] + 3 * latencies_s[0],  # a round each to warm up, settle and drain
            cut_short=starts_s[seen] > load.time_limit_s,
            sla=(str(rule),),
            **later_keys(load),
        )
        recorded = collector.recorded(stage)
        if load.enough(recorded) or stage.cut_short:
            return recorded


def searched(queue: Queue, seed: int, truth: float, *, arrival_rate: bool) -> dict[str, Any]:
    """Returns one search's score, for the batch or for the arrival rate."""
    rule = Rule("ttft", 99, queue.limit_s)
    rng = np.random.default_rng(seed)
    settings = Search.model_validate({"arrival_rate": arrival_rate, "prefill_decode": False})
    history = Searcher((), [rule], settings, "emulated", Lengths(*np.ones((2, 1), np.int64)))
    seconds = 0.0
    proven_after_s = math.inf
    while load := history.next_load():
        history.add(_hold(queue, load, rule, rng))
        seconds += history.stages[-1].stage.duration_s + getattr(load, "rest_s", 0)
        if history.limit.verdict == "pass":
            proven_after_s = min(seconds, proven_after_s)

    stages = [stage for stage in history.summaries if bool(stage.rate) == arrival_rate]
    limit = history.rate_limit if arrival_rate else history.limit
    is_proven = limit is not None and limit.verdict == "pass"
    answer = (limit.rate if is_proven else 0) if arrival_rate else limit.max_concurrency
    return {
        "queue": queue.name,
        "wrong": any(stage.verdict == "pass" and (stage.rate or stage.concurrency) > truth for stage in stages),
        "proven": is_proven,
        "share": (answer or 0) / truth,
        "seconds": seconds,
        "proven_after_s": proven_after_s,
    }
