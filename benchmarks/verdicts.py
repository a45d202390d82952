"""How often the search passes a level that truly misses, and what its answers cost.

The server is a simulated queue: users in a closed loop wait their turn at one station, so a request's latency
is the sum of the last service times, and neighbours share nearly all of it. On top of that the station has slow
and fast spells. The search's own code decides everything; only the sockets are left out.
"""

import bisect
import statistics
from dataclasses import dataclass

import numpy as np
from scipy.signal import lfilter

from tokenplan.loadgen.load import Load
from tokenplan.loadgen.results.recorded import Recorded, RowCollector
from tokenplan.loadgen.search.history import History
from tokenplan.scenarios.records.requests import RequestRecord
from tokenplan.scenarios.records.stages import Stage
from tokenplan.scenarios.sla import Rule
from tokenplan.scenarios.study.study import Search
from tokenplan.scenarios.traces.trace import Lengths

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
    ) -> tuple[np.ndarray, ...]:
        """Each request's start and latency, in a closed loop or an open one that starts empty."""
        services_s = self._services_s(count + (users or 0), rng)
        work_s = np.cumsum(services_s)
        if users:
            return work_s[:-users] - work_s[0], work_s[users:] - work_s[:-users]
        assert rate
        starts_s = np.cumsum(rng.exponential(1 / rate, count))
        return starts_s, work_s + np.maximum.accumulate(
            starts_s - work_s + services_s
        ) - starts_s  # Lindley's recursion

    def truly_misses(self, users: int | None, rate: float | None) -> bool:
        return bool((self.run(users, rate, _TRUTH_REQUESTS, np.random.default_rng(0))[1] > self.limit_s).mean() > 0.01)


_QUEUES = (
    Queue("steady", 0.3, 0, 1, 2.0),
    Queue("short spells", 0.3, 0.1, 20, 1.0),
    Queue("long spells", 0.2, 0.05, 200, 3.0),
)
# The verdict rule was worked out on the queues above. Keep these for checking it only.
_HELD_OUT = (
    Queue("rough", 0.5, 0, 1, 1.2),
    Queue("smooth, spells", 0.15, 0.08, 60, 1.5),
    Queue("rough, spells", 0.4, 0.15, 8, 4.0),
)


def _hold(queue: Queue, load: Load, rule: Rule, rng: np.random.Generator) -> Recorded:
    assert load.enough
    starts_s, latencies_s = (values.tolist() for values in queue.run(load.concurrency, load.rate, _MOST_REQUESTS, rng))
    tally, seen, asked = (
        RowCollector([rule]),
        0,
        {"asked_input_tokens": 1, "asked_output_tokens": 1, "output_tokens": 1},
    )
    while True:
        rows = range(seen, seen := seen + max(seen // 50, 2))
        tally.add(
            [
                RequestRecord(start_s=starts_s[n], ttft_s=latencies_s[n], ended_s=latencies_s[n], outcome="ok", **asked)
                for n in rows
            ]
        )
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
        )
        if load.enough(recorded := tally.recorded(stage)) or stage.cut_short:
            return recorded


def _search(queue: Queue, seed: int, arrival_rate: bool) -> History:
    rule, rng = Rule("ttft", 99, queue.limit_s), np.random.default_rng(seed)
    settings = Search.model_validate({"arrival_rate": arrival_rate, "prefill_decode": False})
    history = History((), [rule], settings, "emulated", Lengths(*np.ones((2, 1), np.int64)))
    while load := history.next_load():
        history.add(_hold(queue, load, rule, rng))
    return history


def _report(name: str, rows: list[tuple[bool, bool, float, int]]) -> None:
    wrong, proven, shares, requests = zip(*rows, strict=True)
    print(
        f"{name:26}{len(rows):9}{sum(wrong) / len(rows):13.1%}{sum(proven) / len(rows):8.0%}"
        f"{statistics.median(shares):15.2f}{statistics.median(requests):17,.0f}",
        flush=True,
    )


def _row(history: History, truth: float, open_loop: bool) -> tuple[bool, bool, float, int]:
    stages = [stage for stage in history.summaries if bool(stage.rate) == open_loop]
    wrong = any(stage.verdict == "pass" and (stage.rate or stage.concurrency or 0) > truth for stage in stages)
    sent = sum(stage.requests.sent + 3 * (stage.concurrency or 0) for stage in stages)
    if not open_loop:
        return wrong, history.limit.verdict == "pass", (history.limit.max_concurrency or 0) / truth, sent
    proven = (rate := history.rate_limit) is not None and rate.verdict == "pass"
    return wrong, proven, (rate.rate or 0) / truth if rate and proven else 0, sent


def _table(queues: tuple[Queue, ...], searches: int, open_loop: bool) -> None:
    print("queue (true limit)         searches false passes  proven answer / truth  median requests")
    everything, levels = [], np.arange(1, 400) / 20 if open_loop else range(1, 400)
    for number, queue in enumerate(queues):
        loads = [(None, level) if open_loop else (level, None) for level in levels]
        truth = levels[bisect.bisect(loads, False, key=lambda load, queue=queue: queue.truly_misses(*load)) - 1]
        seeds = range(number * searches, (number + 1) * searches, 2 if open_loop else 1)
        rows = [_row(_search(queue, seed, open_loop), truth, open_loop) for seed in seeds]
        _report(f"{queue.name} ({truth:g})", rows)
        everything += rows
    _report("all", everything)


def main() -> None:
    print("Targets: at most 5% of searches pass a level that truly misses; the median answer is within 10%.")
    for name, queues, searches in (("Design", _QUEUES, 80), ("Held-out", _HELD_OUT, 70)):
        for what, open_loop in (("the batch", False), ("the arrival rate", True)):
            print(f"\n{name} queues: {what}")
            _table(queues, searches, open_loop)
