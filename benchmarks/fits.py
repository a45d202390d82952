"""Fits to public measurements of real GPUs, judged on what they did not see. The data lie beside the checkout."""

import csv
import statistics
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.trial import tokenplan_json

DATA = Path(__file__).resolve().parents[2] / "shared/data"
_FITTED = 100  # requests
_THIRDS = range(3)

Errors = dict[str, float]  # of one point, by names like ttft_mean


class _PublishedRun(NamedTuple):
    flags: str  # the engine's settings, from the data's README
    target: float


_RUNS = {
    "llama-8b_rtx-pro-6000": _PublishedRun("--max-batch 128", 0.05),
    "llama-8b_rtx-4090": _PublishedRun("--max-batch 256 --kv-tokens 41408", 0.05),
    "qwen3-30b-moe_2x-rtx-pro-6000": _PublishedRun("--max-batch 128 --engines 2", 0.1),
}


def _unseen_p99s(path: Path) -> np.ndarray:
    with path.open() as file:
        rows = list(csv.DictReader(file))[_FITTED:]
    ttft_ms = np.array([float(row["ttft_ms"]) for row in rows])
    e2e_ms = np.array([float(row["e2e_ms"]) for row in rows])
    output_tokens = np.array([float(row["output_tokens"]) for row in rows])
    tpot_ms = (e2e_ms - ttft_ms) / (output_tokens - 1)
    return np.quantile([ttft_ms, tpot_ms, e2e_ms], 0.99, axis=1, method="inverted_cdf")


def _without_latencies(row: str) -> str:
    return ",".join(row.split(",")[:3]) + ",,"


def request_errors(path: Path, folder: Path) -> np.ndarray:
    """Returns the relative errors of the P99 of TTFT, TPOT and E2E, on the requests whose latencies were hidden."""
    header, *rows = path.read_text().splitlines()
    seen = [*rows[:_FITTED], *map(_without_latencies, rows[_FITTED:])]
    (folder / "seen.csv").write_text("\n".join([header, *seen]))
    flags = _RUNS[path.stem].flags.split()
    tokenplan_json(folder, "fit", "seen.csv", "-o", "p.yaml", "--token-budget", 2048, *flags)
    tokenplan_json(folder, "simulate", "--profile", "p.yaml", "--trace", path, "--requests-out", "predicted.csv")
    return _unseen_p99s(folder / "predicted.csv") / _unseen_p99s(path) - 1


def point_errors(path: Path, folder: Path, first: int = 0) -> tuple[list[Errors], bool]:
    """Fits every third row. Returns the errors on each other row, and whether the fit called itself usable."""
    header, *rows = path.read_text().splitlines()
    unseen = [row for number, row in enumerate(rows) if number % 3 != first]
    (folder / "seen.csv").write_text("\n".join([header, *rows[first::3]]))
    (folder / "unseen.csv").write_text("\n".join([header, *unseen]))
    fit = tokenplan_json(folder, "fit", "seen.csv", "-o", "p.yaml")
    stages = tokenplan_json(folder, "simulate", "--profile", "p.yaml", "--points", "unseen.csv")["stages"]
    return [stage["errors"] for stage in stages], fit["usable"]


def _medians(errors: list[Errors]) -> str:
    tpot = statistics.median(abs(point["tpot_mean"]) for point in errors)
    ttft = statistics.median(abs(point["ttft_mean"]) for point in errors)
    return f"{tpot:7.1%}{ttft:7.1%}"


def _print_request_tables(folder: Path) -> None:
    print(f"{'P99 of the last 200 requests':32}{'TTFT':>7}{'TPOT':>7}{'E2E':>7}{'target':>8}")
    for name, run in _RUNS.items():
        ttft, tpot, e2e = request_errors(DATA / "requests" / f"{name}.csv", folder)
        print(f"{name:32}{ttft:+7.1%}{tpot:+7.1%}{e2e:+7.1%}{run.target:8.0%}", flush=True)


def _print_point_tables(folder: Path) -> None:
    print("\nMedian error of TPOT (target 7%) and TTFT (20%), fitted on every third point, from each offset")
    unflagged = " " * len(" flagged")
    pooled: list[list[Errors]] = [[] for _ in _THIRDS]
    for path in sorted(DATA.glob("points/*.csv")):
        line = f"{path.stem:32}"
        for first in _THIRDS:
            errors, usable = point_errors(path, folder, first)
            pooled[first] += errors
            line += _medians(errors) + (unflagged if usable else " flagged")
        print(line, flush=True)
    print(f"{'all':32}{unflagged.join(map(_medians, pooled))}")


def main() -> None:
    if not DATA.is_dir():
        print("not measured: the public data are not beside the checkout, in shared/data")
        return
    with tempfile.TemporaryDirectory() as scratch:
        _print_request_tables(Path(scratch))
        _print_point_tables(Path(scratch))
