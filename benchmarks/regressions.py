"""How often `compare` flags an unchanged server, and how often it catches one that is 10% slower.

The emulator's own scheduler runs in virtual time, and the search's own code decides its stages; only the sockets are
left out. Every run draws its own lengths, arrivals and step noise. A few pairs then go through the real commands.

    python -m benchmarks.regressions [design | held-out | real] [TRIALS]
"""

import heapq
import itertools
import json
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

from tokenplan.commands.compare.runs import ComparedCandidate, Run
from tokenplan.commands.compare.verdict import compare
from tokenplan.loadgen.load import Load
from tokenplan.loadgen.results.recorded import Recorded, RowCollector
from tokenplan.loadgen.search.history import History
from tokenplan.scenarios.profile import NOISE_STEPS, Profile
from tokenplan.scenarios.records.requests import RequestRecord
from tokenplan.scenarios.records.stages import Stage
from tokenplan.scenarios.sla import Rule, parse_rule
from tokenplan.scenarios.study.study import Search
from tokenplan.scenarios.traces.trace import Lengths
from tokenplan.scenarios.workload.workload import Workload
from tokenplan.servers.emulator.scheduler import Scheduler, Sequence

SLOWDOWN = 1.1
DRIFT = 0.02  # the standard deviation of a run's speed
_LAYOUTS = ((1, 1), (3, 1), (3, 3))  # runs of A and of B
_LOOK_AGAIN_AFTER = 1.1
_SEARCHES_COST = 3  # benches


@dataclass(frozen=True)
class Setup:
    name: str
    profile: dict[str, Any]
    workload: dict[str, Any]
    loads: tuple[dict[str, Any], ...] = ()  # of a bench, each held for its default 30 s; none for a search
    sla: tuple[str, ...] = ()


def _profile(base_ms: float, prefill_us: float, decode_us: float, noise: float, batch: int) -> dict[str, Any]:
    step = {"base": f"{base_ms}ms", "per_prefill_token": f"{prefill_us}us", "per_decode_sequence": f"{decode_us}us"}
    limits = {"max_batch": batch, "token_budget": 2048}
    return {"step": step | {"per_kv_token": "30ns"}, "ingress": "4ms", "step_noise": noise, **limits}


def _lengths(prompt: int, answer: int, spread: float) -> dict[str, Any]:
    pairs = (("input_tokens", prompt), ("output_tokens", answer))
    return {key: {"median": median, "p99": round(spread * median)} for key, median in pairs}


DESIGN = (
    Setup(
        "bench at 1 and 16",
        _profile(15, 60, 200, 0.1, 64),
        _lengths(400, 40, 3),
        ({"concurrency": 1}, {"concurrency": 16}),
    ),
    Setup("bench at 8/s", _profile(15, 60, 200, 0.1, 64), _lengths(400, 40, 3), ({"rate": 8},)),
    Setup("bench, queueing", _profile(20, 40, 100, 0.2, 8), _lengths(300, 30, 3), ({"concurrency": 12},)),
    Setup(
        "search", _profile(12, 50, 500, 0.1, 64), _lengths(200, 20, 3), sla=("ttft p99 <= 300ms", "tpot p99 <= 35ms")
    ),
    Setup(
        "bench at 2, 8 and 24",
        _profile(25, 90, 300, 0.15, 32),
        _lengths(600, 50, 4),
        tuple({"concurrency": n} for n in (2, 8, 24)),
    ),
    Setup("bench at 4/s and 10/s", _profile(10, 35, 150, 0.25, 128), _lengths(800, 60, 3), ({"rate": 4}, {"rate": 10})),
    Setup(
        "bench at 32",
        _profile(30, 25, 80, 0.05, 48),
        _lengths(1000, 64, 5),
        ({"concurrency": 32},),
        ("e2e p99 <= 20s",),
    ),
    Setup(
        "noisy search",
        _profile(18, 80, 700, 0.2, 24),
        _lengths(150, 24, 4),
        sla=("ttft p99 <= 400ms", "tpot p95 <= 40ms"),
    ),
)

# The rule was worked out on the setups above. Keep these for checking it only.
HELD_OUT = (
    Setup(
        "bench at 4 and 20",
        _profile(20, 70, 250, 0.2, 40),
        _lengths(500, 45, 4),
        ({"concurrency": 4}, {"concurrency": 20}),
    ),
    Setup("bench at 6/s", _profile(14, 45, 220, 0.15, 96), _lengths(700, 50, 4), ({"rate": 6},)),
    Setup(
        "bench at 28", _profile(28, 30, 100, 0.1, 64), _lengths(900, 56, 5), ({"concurrency": 28},), ("e2e p99 <= 20s",)
    ),
    Setup(
        "search", _profile(16, 60, 800, 0.15, 32), _lengths(250, 22, 4), sla=("ttft p99 <= 450ms", "tpot p95 <= 38ms")
    ),
)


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
    """Each request as it ends, with the moment before which all have ended."""
    scheduler, drawn = Scheduler(engine := profile.engine), lengths.draw(10_000, rng)
    scheduler.steps, clock_ns, sent = int(rng.integers(NOISE_STEPS)), 0, itertools.count()
    settle_ns = engine.base_ps / 1000 * float(lengths.output_tokens.mean())
    due_ns = [round(settle_ns * user / (load.concurrency or 1)) for user in range(load.concurrency or 1)]
    times_ns: dict[Any, list[int]] = {}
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
                yield record, (next(iter(times_ns)).due_ns if times_ns else due_ns[0]) / 1e9


def hold(profile: Profile, lengths: Lengths, load: Load, rules: list[Rule], rng: np.random.Generator) -> Recorded:
    records, tally, looked_at, opens_s = [], RowCollector(rules), 0, None
    facts = {"purpose": load.purpose, "concurrency": load.concurrency, "rate": load.rate, "beside": load.beside}
    for record, settled_s in _serve(profile, lengths, load, rng):
        records.append(record)
        now_s = record.start_s + record.ended_s
        if opens_s is None:
            opens_s = now_s if len(records) >= (load.concurrency or 2 * load.rate * record.ended_s) else None
            continue
        closes_s = opens_s + load.duration_s if load.duration_s else max(settled_s, opens_s)
        if settled_s < closes_s or (load.enough and len(records) <= looked_at * _LOOK_AGAIN_AFTER):
            continue
        window = {"opens_s": opens_s, "closes_s": closes_s, "duration_s": now_s, "cut_short": now_s > load.time_limit_s}
        stage = Stage(**facts, **window, sla=tuple(map(str, rules)))
        if load.enough:
            tally.add(records[looked_at:])
            looked_at = len(records)
        if not load.enough or stage.cut_short or load.enough(tally.recorded(stage)):
            break
    return Recorded.of(stage, [records], rules)


def run_of(setup: Setup, slowdown: float, rng: np.random.Generator) -> Run:
    profile, rules = Profile.model_validate(setup.profile).slowed(slowdown), list(map(parse_rule, setup.sla))
    lengths = Workload.model_validate(setup.workload).lengths
    stages = [hold(profile, lengths, Load(purpose="timed", duration_s=30, **load), rules, rng) for load in setup.loads]
    if not stages:
        settings = Search.model_validate({"arrival_rate": False, "prefill_decode": False, "time_budget": "5min"})
        history = History((), rules, settings, "emulated", lengths)
        while load := history.next_load():
            history.add(hold(profile, lengths, load, rules, rng))
        stages = history.stages
    return Run(Path("run"), [ComparedCandidate(name="emulated", run=Path("run"), rules=rules, stages=stages)])


def _trial(setup: Setup, drift: float, seed: list[int]) -> Counter[tuple[tuple[int, int], str]]:
    rng, counts = np.random.default_rng(seed), Counter()
    a, same, slow = ([run_of(setup, by * rng.lognormal(0, drift), rng) for _ in range(3)] for by in (1, 1, SLOWDOWN))
    for layout in _LAYOUTS:
        ours, unchanged = a[: layout[0]], same[: layout[1]]
        status = compare(ours, unchanged).exit_status
        counts[layout, "pairs"] += 1
        counts[layout, "alarm"] += status == 1
        counts[layout, "unproven"] += status == 3
        counts[layout, "strict"] += compare(ours, unchanged, tolerance=0).exit_status == 1
        status = compare(ours, slow[: layout[1]]).exit_status
        counts[layout, "caught"] += status == 1
        counts[layout, "passed"] += status == 0
    return counts


def _rows(name: str, counts: Counter[tuple[tuple[int, int], str]]) -> None:
    for layout in _LAYOUTS:
        pairs = counts[layout, "pairs"]
        shares = "".join(
            f"{counts[layout, key] / pairs:11.1%}" for key in ("alarm", "strict", "unproven", "caught", "passed")
        )
        print(f"{name:24}{layout[0]} v {layout[1]}{pairs:7}{shares}", flush=True)


def _tables(name: str, trials: int) -> None:
    for drift in (0, DRIFT):
        print(f"\n{name} setups, with a drift of {drift:.0%} between runs")
        print(f"{'':38}{' unchanged ':-^31}  {' 10% slower ':-^20}")
        print(f"{'setup':24}runs   pairs     exit 1  at tol. 0     exit 3     exit 1     exit 0")
        everything: Counter[tuple[tuple[int, int], str]] = Counter()
        for number, setup in enumerate(DESIGN if name == "design" else HELD_OUT):
            seeds = [
                [1 + (name == "design"), number, bool(drift), n]
                for n in range(trials if setup.loads else -(-trials // _SEARCHES_COST))
            ]
            counts = sum(Parallel(-1)(delayed(_trial)(setup, drift, seed) for seed in seeds), Counter())
            _rows(setup.name, counts)
            everything += counts
        _rows("all", everything)


def _command(*arguments: object) -> list[str]:
    return [sys.executable, "-m", "tokenplan", *map(str, arguments), "--json"]


def _real_run(out: Path, slowdown: float) -> None:
    (path := out.with_suffix(".yaml")).write_text(
        Profile.model_validate(_profile(8, 40, 150, 0.1, 32)).slowed(slowdown).to_yaml()
    )
    (workload := out.with_suffix(".json")).write_text(json.dumps({"workload": _lengths(200, 16, 3)}))
    with subprocess.Popen(_command("emulate", "--profile", path, "--port", 0), stdout=subprocess.PIPE) as server:
        try:
            url = json.loads(server.stdout.readline())["url"]
            load = ("--concurrency", 8, "--duration", "4s", "--workload", workload)
            subprocess.run(_command("bench", "--url", url, *load, "-o", out), capture_output=True, check=False)
        finally:
            server.kill()


def _real(pairs: int) -> None:
    print("\nThrough `emulate`, `bench` and `compare`: the exit status, and the change in typical E2E")
    with tempfile.TemporaryDirectory() as name:
        sides = {Path(name, side): by for side, by in (("a", 1), ("unchanged", 1), ("slower", SLOWDOWN))}
        for number, side in itertools.product(range(pairs), sides):
            side.mkdir(exist_ok=True)
            _real_run(side / str(number), sides[side])
        a, *others = sides
        for side, run in itertools.product(others, [*map(str, range(pairs)), ""]):
            result = json.loads(
                subprocess.run(_command("compare", a / run, side / run), capture_output=True, check=False).stdout
            )
            changes = [one for candidate in result.get("candidates", ()) for one in candidate["changes"]]
            change = next((f"{one['change']:+.1%}" for one in changes if one["figure"] == "E2E typical"), "unknown")
            print(
                f"{side.name:10}{'1 v 1' if run else f'{pairs} v {pairs}':8}{result['exit_status']:3}{change:>9}",
                flush=True,
            )


def main(part: str | None = None, trials: str | None = None) -> None:
    print("Targets: at most 5% of unchanged pairs exit 1, and at least 90% of 10% slowdowns do. All are emulated.")
    for name in ("design", "held-out"):
        if part in (None, name):
            _tables(name, int(trials or 100))
    if part in (None, "real"):
        _real(int(trials or 5))


if __name__ == "__main__":
    main(*sys.argv[1:])
