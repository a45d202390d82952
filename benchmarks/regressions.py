"""How often `compare` flags an unchanged server, and how often it catches one that is 10% slower.

The emulator's own scheduler runs in virtual time, and the search's own code decides its stages; only the sockets are
left out. Every run draws its own lengths, arrivals and step noise. A few pairs then go through the real commands.

    python -m benchmarks.regressions [design | held-out | real] [TRIALS]
"""

import heapq
import itertools
import json
import math
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from joblib import Parallel, delayed

from benchmarks.regression_setups import DESIGN, HELD_OUT, Setup, profile_settings, workload_settings
from tokenplan.commands.compare.runs import ComparedCandidate, Run
from tokenplan.commands.compare.verdict import compare
from tokenplan.loadgen.load import Load
from tokenplan.loadgen.results.recorded import Recorded, RowCollector
from tokenplan.loadgen.search.searcher import Searcher
from tokenplan.scenarios.profile import NOISE_STEPS, Profile
from tokenplan.scenarios.records.requests import RequestRecord
from tokenplan.scenarios.records.stages import Stage
from tokenplan.scenarios.sla import Rule, parse_rule
from tokenplan.scenarios.study.study import Search
from tokenplan.scenarios.traces.trace import Lengths
from tokenplan.scenarios.workload.workload import Workload
from tokenplan.servers.emulator.scheduler import Scheduler
from tokenplan.servers.emulator.sequence import Sequence

SLOWDOWN = 1.1
DRIFT = 0.02  # the standard deviation of a run's speed
_LAYOUTS = ((1, 1), (3, 1), (3, 3))  # runs of A and of B
_LOOK_AGAIN_AFTER = 1.1
_SEARCHES_COST = 3  # benches

Counts = Counter[tuple[tuple[int, int], str]]  # of pairs, by layout and by what `compare` said


@dataclass(eq=False)
class _Ticket(Sequence):
    due_ns: int = 0

    def record(self, times_ns: list[int]) -> RequestRecord:
        return RequestRecord(
            start_s=self.due_ns / 1e9,
            ended_s=(times_ns[-1] - self.due_ns) / 1e9,
            outcome="ok",
            ttft_s=(times_ns[0] - self.due_ns) / 1e9,
            gaps_us=tuple((later - earlier) // 1000 for earlier, later in itertools.pairwise(times_ns)),
            asked_input_tokens=self.input_tokens,
            asked_output_tokens=self.output_tokens,
            input_tokens=self.input_tokens,
            output_tokens=self.output_tokens,
        )


def _serve(
    profile: Profile, lengths: Lengths, load: Load, rng: np.random.Generator
) -> Iterator[tuple[RequestRecord, float]]:
    """Yields each request as it ends, with the moment before which all that were sent have ended."""
    engine = profile.engine
    drawn = lengths.draw(10_000, rng)
    scheduler = Scheduler(engine)
    scheduler.steps = int(rng.integers(NOISE_STEPS))
    clock_ns = 0
    sent = itertools.count()
    users = load.concurrency or 1
    settle_ns = engine.base_ps / 1000 * float(lengths.output_tokens.mean())
    due_ns = [round(settle_ns * user / users) for user in range(users)]
    times_ns: dict[Any, list[int]] = {}  # of the tokens of each request in flight, the oldest request first
    while True:
        if not times_ns:
            clock_ns = max(clock_ns, due_ns[0] + engine.ingress_ns)
        while due_ns and due_ns[0] + engine.ingress_ns <= clock_ns:
            ticket = _Ticket(*drawn.pair(next(sent) % len(drawn)), due_ns=heapq.heappop(due_ns))
            scheduler.waiting.append(ticket)
            times_ns[ticket] = []
            if load.rate:
                due_ns.append(ticket.due_ns + round(rng.exponential(1e9 / load.rate)))
        length_ns, yielding = scheduler.schedule()
        clock_ns += length_ns
        scheduler.complete(yielding)
        for ticket in yielding:
            times_ns[ticket].append(clock_ns)
            if ticket.finished:
                record = ticket.record(times_ns.pop(ticket))
                if load.concurrency:
                    heapq.heappush(due_ns, clock_ns)
                oldest_due_ns = next(iter(times_ns)).due_ns if times_ns else due_ns[0]
                yield record, oldest_due_ns / 1e9


def hold(profile: Profile, lengths: Lengths, load: Load, rules: list[Rule], rng: np.random.Generator) -> Recorded:
    """Runs one stage in virtual time, until its duration is over or the search has seen enough."""
    records = []
    collector = RowCollector(rules)
    looked_at = 0
    opens_s = None
    for record, settled_s in _serve(profile, lengths, load, rng):
        records.append(record)
        now_s = record.start_s + record.ended_s
        if opens_s is None:
            warm_up_requests = load.concurrency or 2 * load.rate * record.ended_s
            if len(records) >= warm_up_requests:
                opens_s = now_s
            continue
        closes_s = opens_s + load.duration_s if load.duration_s else max(settled_s, opens_s)
        if settled_s < closes_s or (load.enough and len(records) <= looked_at * _LOOK_AGAIN_AFTER):
            continue
        stage = Stage(
            purpose=load.purpose,
            concurrency=load.concurrency,
            rate=load.rate,
            beside=load.beside,
            opens_s=opens_s,
            closes_s=closes_s,
            duration_s=now_s,
            expected_to_miss=load.expected_to_miss,
            cut_short=now_s > load.time_limit_s,
            sla=tuple(map(str, rules)),
        )
        if not load.enough or stage.cut_short:
            break
        collector.add(records[looked_at:])
        looked_at = len(records)
        if load.enough(collector.recorded(stage)):
            break
    return Recorded.from_records(stage, [records], rules)


def run_of(setup: Setup, slowdown: float, rng: np.random.Generator) -> Run:
    profile = Profile.model_validate(setup.profile).slowed(slowdown)
    rules = list(map(parse_rule, setup.sla))
    lengths = Workload.model_validate(setup.workload).lengths
    stages = [hold(profile, lengths, Load(purpose="timed", duration_s=30, **load), rules, rng) for load in setup.loads]
    if not stages:
        settings = Search.model_validate({"arrival_rate": False, "prefill_decode": False, "time_budget": "5min"})
        history = Searcher((), rules, settings, "emulated", lengths)
        while load := history.next_load():
            history.add(hold(profile, lengths, load, rules, rng))
        stages = history.stages
    return Run(Path("run"), [ComparedCandidate(name="emulated", run=Path("run"), rules=rules, stages=stages)])


def _trial(setup: Setup, drift: float, seed: list[int]) -> Counts:
    rng = np.random.default_rng(seed)

    def three_runs(slowdown: float) -> list[Run]:
        return [run_of(setup, slowdown * rng.lognormal(0, drift), rng) for _ in range(3)]

    baseline = three_runs(1)
    unchanged = three_runs(1)
    slower = three_runs(SLOWDOWN)
    counts: Counts = Counter()
    for layout in _LAYOUTS:
        runs_of_a, runs_of_b = layout
        side_a = baseline[:runs_of_a]
        if_unchanged = compare(side_a, unchanged[:runs_of_b]).exit_status
        if_strict = compare(side_a, unchanged[:runs_of_b], tolerance=0).exit_status
        if_slower = compare(side_a, slower[:runs_of_b]).exit_status
        outcomes = {
            "pairs": True,
            "alarm": if_unchanged == 1,
            "unproven": if_unchanged == 3,
            "strict": if_strict == 1,
            "caught": if_slower == 1,
            "passed": if_slower == 0,
        }
        counts.update((layout, outcome) for outcome, happened in outcomes.items() if happened)
    return counts


def _print_rows(name: str, counts: Counts) -> None:
    for layout in _LAYOUTS:
        pairs = counts[layout, "pairs"]
        shares = "".join(
            f"{counts[layout, key] / pairs:11.1%}" for key in ("alarm", "strict", "unproven", "caught", "passed")
        )
        print(f"{name:24}{layout[0]} v {layout[1]}{pairs:7}{shares}", flush=True)


def _tables(name: str, trials: int) -> None:
    setups = DESIGN if name == "design" else HELD_OUT
    table_seed = 2 if name == "design" else 1
    for drift_seed, drift in enumerate((0, DRIFT)):
        print(f"\n{name} setups, with a drift of {drift:.0%} between runs")
        print(f"{'':38}{' unchanged ':-^31}  {' 10% slower ':-^20}")
        print(f"{'setup':24}runs   pairs     exit 1  at tol. 0     exit 3     exit 1     exit 0")
        all_counts: Counts = Counter()
        for number, setup in enumerate(setups):
            count = trials if setup.loads else math.ceil(trials / _SEARCHES_COST)
            seeds = [[table_seed, number, drift_seed, trial] for trial in range(count)]
            counts = sum(Parallel(-1)(delayed(_trial)(setup, drift, seed) for seed in seeds), Counter())
            _print_rows(setup.name, counts)
            all_counts += counts
        _print_rows("all", all_counts)


def _command(*arguments: object) -> list[str]:
    return [sys.executable, "-m", "tokenplan", *map(str, arguments), "--json"]


def _real_run(out: Path, slowdown: float) -> None:
    profile = out.with_suffix(".yaml")
    profile.write_text(Profile.model_validate(profile_settings(8, 40, 150, 0.1, 32)).slowed(slowdown).to_yaml())
    workload = out.with_suffix(".json")
    workload.write_text(json.dumps({"workload": workload_settings(200, 16, 3)}))
    with subprocess.Popen(_command("emulate", "--profile", profile, "--port", 0), stdout=subprocess.PIPE) as server:
        try:
            url = json.loads(server.stdout.readline())["url"]
            load = ("--concurrency", 8, "--duration", "4s", "--workload", workload)
            subprocess.run(_command("bench", "--url", url, *load, "-o", out), capture_output=True, check=False)
        finally:
            server.kill()


def _compare_real(side_a: Path, side_b: Path) -> str:
    """Returns the cells for the exit status and for the change in typical E2E."""
    done = subprocess.run(_command("compare", side_a, side_b), capture_output=True, check=False)
    result = json.loads(done.stdout)
    changes = [change for candidate in result.get("candidates", ()) for change in candidate["changes"]]
    typical = next((change for change in changes if change["figure"] == "E2E typical"), None)
    text = f"{typical['change']:+.1%}" if typical else "unknown"
    return f"{result['exit_status']:3}{text:>9}"


def _real(pairs: int) -> None:
    print("\nThrough `emulate`, `bench` and `compare`: the exit status, and the change in typical E2E")
    slowdowns = {"a": 1, "unchanged": 1, "slower": SLOWDOWN}
    runs = [str(number) for number in range(pairs)]
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for run in runs:
            for side, slowdown in slowdowns.items():
                (folder / side).mkdir(exist_ok=True)
                _real_run(folder / side / run, slowdown)
        for side in ("unchanged", "slower"):
            for run in runs:
                print(f"{side:10}{'1 v 1':8}{_compare_real(folder / 'a' / run, folder / side / run)}", flush=True)
            layout = f"{pairs} v {pairs}"
            print(f"{side:10}{layout:8}{_compare_real(folder / 'a', folder / side)}", flush=True)


def main(part: str | None = None, trials: str | None = None) -> None:
    print("Targets: at most 5% of unchanged pairs exit 1, and at least 90% of 10% slowdowns do. All are emulated.")
    for name in ("design", "held-out"):
        if part in (None, name):
            _tables(name, int(trials or 100))
    if part in (None, "real"):
        _real(int(trials or 5))


if __name__ == "__main__":
    main(*sys.argv[1:])
