"""Simulated routers against llm-d's measurements of four vLLM replicas, with costs fitted to its random router alone.

The load is theirs: 83 prefixes of 8,000 tokens with three questions of 1,000 each, in one shuffled order that repeats,
and answers of 1,000. Arrivals are evenly spaced, and each stage drains before the next. The engine's limits are their
KV memory and block size, and vLLM's default token budget on an H100.
"""

import csv
from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import least_squares

from benchmarks.fits import DATA
from tokenplan.scenarios.profile import Profile
from tokenplan.scenarios.study.fleet import Fleet
from tokenplan.scenarios.traces.runs import NO_RUN, Runs
from tokenplan.scenarios.traces.sessions import single_turns
from tokenplan.scenarios.traces.starts import Starts
from tokenplan.scenarios.traces.trace import Lengths
from tokenplan.simulator.kernel.cluster import Cluster
from tokenplan.simulator.kernel.simulation import collect, in_batches, stream
from tokenplan.simulator.runtime.operation import router_of

FILE = DATA / "routing" / "llama-70b_4-replicas.csv"
FLEETS = {
    "random": {"routing": "random"},
    "load": {"routing": "cache-aware", "routing_weights": {"prefix": 0}},
    "precise": {"routing": "cache-aware"},
}
_FIGURES = ("output_tokens_per_s", "ttft_mean_s", "ttft_p90_s")
_LIMITS = {"kv_tokens": 461_376, "token_budget": 8192, "max_batch": 1024, "prefix_cache": True, "block_tokens": 64}
_FIRST_GUESS_S = {"base": 1e-2, "per_prefill_token": 1e-4, "per_decode_sequence": 1e-4, "per_kv_token": 3e-8}
_PREFIXES = 83
_PROMPTS = 3 * _PREFIXES
_WARM_UP = (9, 30)  # requests a second, and seconds
_STAGE_APART_S = 2000  # long enough for any to drain


@dataclass(frozen=True)
class Measured:
    stages: list[tuple[int, int]]  # the rate and the duration of each
    figures: np.ndarray  # by stage and figure


def read(router: str) -> Measured:
    with FILE.open() as file:
        rows = [row for row in csv.DictReader(file) if row["router"] == router]
    stages = [(int(row["rate"]), int(row["duration_s"])) for row in rows]
    return Measured(stages, np.array([[float(row[name]) for name in _FIGURES] for row in rows]))


def _load(stages: list[tuple[int, int]], seed: int) -> tuple[np.ndarray, Starts]:
    prompts = np.arange(_PROMPTS)
    runs = Runs(
        parents=np.concatenate([np.full(_PREFIXES, NO_RUN), prompts // 3]),
        ends=np.repeat([8000, 9000], [_PREFIXES, _PROMPTS]),
        common=np.ones(_PREFIXES + _PROMPTS, bool),
    )
    lengths = Lengths(np.full(_PROMPTS, 9000), np.full(_PROMPTS, 1000))
    sessions = replace(single_turns(lengths), runs=runs, last_runs=_PREFIXES + prompts)
    order = np.random.default_rng(seed).permutation(_PROMPTS)
    times_s = []
    rows = []
    for number, (rate, duration_s) in enumerate([_WARM_UP, *stages]):
        times_s.append(number * _STAGE_APART_S + np.arange(rate * duration_s) / rate)
        rows.append(np.resize(order, rate * duration_s))
    all_rows = np.concatenate(rows)
    return np.concatenate(times_s), Starts(sessions, all_rows, np.zeros_like(all_rows))


def simulated(profile: Profile, fleet: dict[str, object], stages: list[tuple[int, int]], seeds: range) -> np.ndarray:
    """Returns each stage's figures, as the mean over the seeds."""
    figures = np.zeros((len(stages), len(_FIGURES)))
    for seed in seeds:
        cluster = Cluster(profile.engine, 4, router_of(Fleet.model_validate(fleet)), seed)
        run = collect(stream(cluster, in_batches(*_load(stages, seed))))
        numbers = run.seconds("arrival_ns") // _STAGE_APART_S
        for number in range(len(stages)):
            stage = run[numbers == number + 1]
            span_s = stage.seconds("last_ns").max() - stage.seconds("arrival_ns").min()
            ttft_s = stage.latencies_s("ttft")
            figures[number] += stage.column("output_tokens").sum() / span_s, ttft_s.mean(), np.quantile(ttft_s, 0.9)
    return figures / len(seeds)


def _profile(log_factors: np.ndarray) -> Profile:
    costs_ns = 1e9 * np.exp(log_factors) * list(_FIRST_GUESS_S.values())
    step = {name: f"{cost_ns:.3f}ns" for name, cost_ns in zip(_FIRST_GUESS_S, costs_ns, strict=True)}
    return Profile.model_validate(_LIMITS | {"step": step})


def fitted(seeds: range) -> Profile:
    """Fits four costs to the random router's rows. A weak pull to the first guess settles what those leave open."""
    measured = read("random")

    def residuals(shifted: np.ndarray) -> np.ndarray:
        figures = simulated(_profile(shifted - 1), FLEETS["random"], measured.stages, seeds)
        return np.append(np.log(figures / measured.figures), 0.05 * (shifted - 1))

    # The unknowns are shifted to start at one, since the steps of the differences are relative to them.
    result = least_squares(residuals, np.ones(4), diff_step=0.1, loss="soft_l1", f_scale=0.05, max_nfev=30)
    return _profile(result.x - 1)


def errors(profile: Profile, router: str, seeds: range, **fleet: object) -> np.ndarray:
    """Returns simulated over measured, less one, by stage and figure."""
    measured = read(router)
    return simulated(profile, FLEETS[router] | fleet, measured.stages, seeds) / measured.figures - 1


def _print_row(name: str, shares: np.ndarray) -> None:
    cells = [f"{np.median(abs(column)):6.1%} ({np.median(column):+6.1%})" for column in shares.T]
    print(f"  {name:28}{'  '.join(cells)}   TTFT at 3/s {shares[0, 1]:+.0%}", flush=True)


def main() -> None:
    if not FILE.exists():
        print(f"not measured: {FILE} is absent")
        return
    print("median error (and signed) of throughput, mean TTFT and P90 TTFT; targets 10% and 15% for the first two")
    seeds = range(10, 20)
    # The random rows do not pin all four costs down, so the fit is made on several sets of seeds.
    profiles = [fitted(range(first, first + 16)) for first in range(100, 200, 20)]
    for profile in profiles:
        print("fitted:", profile.stated["step"])
        for router in FLEETS:
            _print_row(router, errors(profile, router, seeds))
    profile = profiles[0]
    gaps_s = -errors(profile, "precise", seeds)[:, 1] * read("precise").figures[:, 1]
    print("the first fit: precise's mean TTFT, measured less simulated, by stage:", gaps_s.round(2).tolist())
    print("the first fit, with the router's metrics more or less old")
    for router in ("load", "precise"):
        for interval in ("0s", "50ms", "1s", "5s"):
            _print_row(f"{router}, metrics every {interval}", errors(profile, router, seeds, metrics_interval=interval))


if __name__ == "__main__":
    main()
