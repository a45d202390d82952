"""tokenplan's latencies against the truth, and its memory over a long run."""

import json
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.trial import p99_ms, run_trial, tokenplan_command


def _print_errors(metric: str, reported_ms: float, recorded_s: np.ndarray, true_s: np.ndarray) -> None:
    true_ms = p99_ms(true_s)
    print(
        f"  {metric:4} P99: reported {reported_ms:.2f} ms, true {true_ms:.2f}, off by "
        f"{reported_ms - true_ms:+.3f}; 99% of single samples within {p99_ms(np.abs(recorded_s - true_s)):.3f} ms"
    )


def _measure(streams: int, rounds: int, itl_ms: float, target_ms: float) -> float:
    """Prints how far the reported latencies lie from the true ones, and returns the peak memory in MB."""
    with tempfile.TemporaryDirectory() as scratch:
        command = partial(tokenplan_command, streams=streams, requests=rounds * streams)
        trial = run_trial(command, Path(scratch), itl_ms, 256)
        [stage] = json.loads(Path(scratch, "out/bench.json").read_text())["stages"]
        [log] = Path(scratch).glob("out/measurements/*/stage-001.jsonl")
        with log.open() as lines:
            # One worker sends in order of start, so the nth request sent is the nth to arrive.
            records = sorted(map(json.loads, lines), key=lambda record: record["start_s"])
    print(f"{streams:,} streams, {itl_ms:g} ms ITL, {len(records):,} requests (target: within {target_ms:g} ms)")
    ttfts_s = np.array([record["ttft_s"] for record in records])
    _print_errors("TTFT", stage["ttft_ms"]["p99"], ttfts_s, trial.truth_s[:, 0])
    gaps_s = np.array([record["gaps_us"] for record in records]) / 1e6
    _print_errors("ITL", stage["itl_ms"]["p99"], gaps_s, np.diff(trial.truth_s))
    print(f"  peak memory {trial.peak_mb:.0f} MB in all")
    return trial.peak_mb


def main() -> None:
    _measure(streams=256, rounds=6, itl_ms=20, target_ms=1)
    short_mb = _measure(streams=1024, rounds=2, itl_ms=50, target_ms=2)
    long_mb = _measure(streams=1024, rounds=20, itl_ms=50, target_ms=2)
    print(f"Memory over a run ten times as long: {long_mb / short_mb:.2f} times (target: flat, and under 400 MB)")
