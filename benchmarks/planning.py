"""The CPU time of planning and fitting, as a ratio to that of an earlier release, which is measured in the same run.

`python -m benchmarks.planning [ROW...]` picks among the rows. Every command has its default flags, and its children
count. The profile, the prices and the point table are made up.
"""

import compileall
import sys
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import yaml

from benchmarks.release import OUR_TREE, extract_release, install_its_charts
from benchmarks.trial import Cost, run_command
from benchmarks.week import PROFILE

_PACKAGES = ("loadgen", "scenarios", "servers", "simulator", "tokenplan")
_MOST_MB = 1000
_KERNEL_REQUESTS = 10_000_000
_PRICE = "rent: 1.60/h per device"
_EDITED_PRICE = "rent: 1.45/h per device"
_LARGE_STUDY = """
model: made-up
workload: {input_tokens: {median: 1000, p99: 4000}, output_tokens: 250}
sla: [ttft p99 <= 1s, tpot p99 <= 50ms]
traffic:
  mean_rate: 2000/s
  shape: business-day
  weekend: 40%
  peak_to_mean: 2.5
  bursts: {height: 1.5, length: 60s, every: 1h}
fleet: {survive: 1 replica, scaling: SCALING}
candidates:
  only: {profile: profile.yaml, price: {rent: 3.2/h}}
"""
_POINTS = """\
concurrency,input_tokens,output_tokens,ttft_mean_ms,tpot_mean_ms
1,10000,1000,520,11.6
2,10000,1000,590,12.4
4,10000,1000,700,14.2
8,10000,1000,860,17.9
16,10000,1000,1130,25.2
32,10000,1000,1650,40.1
"""


@dataclass(frozen=True)
class Checkout:
    """A source tree, and a folder in which its commands run."""

    tree: Path
    folder: Path

    def within(self, name: str) -> "Checkout":
        folder = self.folder / name
        folder.mkdir(parents=True, exist_ok=True)
        return Checkout(self.tree, folder)

    def run(self, arguments: str) -> Cost:
        command = [sys.executable, "-m", "tokenplan", *arguments.split()]
        return run_command(command, self.folder, {"PYTHONPATH": str(self.tree)})

    def write_profile(self) -> None:
        (self.folder / "profile.yaml").write_text(yaml.safe_dump(PROFILE))


def _plan_example(checkout: Checkout) -> Cost:
    example = checkout.within("example")
    example.run("init --example own-or-rent")
    return example.run("plan study.yaml -o out")


def _plan_after_price_edit(checkout: Checkout) -> Cost:
    example = checkout.within("example")
    study = example.folder / "study.yaml"
    if not study.exists():
        _plan_example(checkout)
    assert _PRICE in study.read_text()
    study.write_text(study.read_text().replace(_PRICE, _EDITED_PRICE))
    return example.run("plan study.yaml -o out")


def _plan_large(scaling: str, checkout: Checkout) -> Cost:
    large = checkout.within(scaling)
    large.write_profile()
    (large.folder / "study.yaml").write_text(_LARGE_STUDY.replace("SCALING", scaling))
    return large.run("plan study.yaml -o out")


def _fit(checkout: Checkout) -> Cost:
    table = checkout.within("fit")
    (table.folder / "points.csv").write_text(_POINTS)
    return table.run("fit points.csv -o fitted.yaml")


def _simulate(checkout: Checkout, requests: int) -> Cost:
    """Runs the fleet and the load of the `speed` benchmark."""
    fleet = checkout.within("kernel")
    fleet.write_profile()
    load = f"--rate 660/s --input-tokens 1000 --output-tokens 250 --requests {requests}"
    return fleet.run(f"simulate --profile profile.yaml --replicas 64 {load}")


def _simulate_without_start_up(checkout: Checkout) -> Cost:
    start_up = _simulate(checkout, 1)
    full = _simulate(checkout, _KERNEL_REQUESTS)
    return Cost(full.cpu_s - start_up.cpu_s, full.peak_mb, full.wall_s - start_up.wall_s)


@dataclass(frozen=True)
class Job:
    title: str
    most_ratio: float  # of our CPU time to the release's
    measure: Callable[[Checkout], Cost]


ROWS = {
    "example": Job("plan own-or-rent in a new folder", 1 / 3, _plan_example),
    "price": Job("plan it again after editing a price", 1 / 10, _plan_after_price_edit),
    "fixed": Job("plan 2,000 requests/s, fixed", 1 / 3, partial(_plan_large, "fixed")),
    "autoscaled": Job("plan 2,000 requests/s, autoscaled", 1 / 3, partial(_plan_large, "autoscaled")),
    "fit": Job("fit six points of long requests", 1 / 2, _fit),
    "kernel": Job(f"simulate {_KERNEL_REQUESTS:,} requests", 1, _simulate_without_start_up),
}


def _report(job: Job, released: Cost, ours: Cost) -> None:
    ratio = ours.cpu_s / released.cpu_s
    verdict = "met" if ratio <= job.most_ratio and ours.peak_mb < _MOST_MB else "MISSED"
    print(
        f"{job.title:38}{released.cpu_s:8.1f}{ours.cpu_s:8.1f}{ratio:8.2f}{job.most_ratio:8.2f}"
        f"{ours.peak_mb:9,.0f}  {verdict}",
        flush=True,
    )


def main(rows: Sequence[str] = ()) -> None:
    unknown = sorted(set(rows) - set(ROWS))
    if unknown:
        sys.exit(f"no row {', '.join(unknown)}; choose from {', '.join(ROWS)}")
    with tempfile.TemporaryDirectory() as scratch:
        released = Checkout(Path(scratch, "release"), Path(scratch, "released"))
        ours = Checkout(OUR_TREE, Path(scratch, "ours"))
        reason = extract_release(released.tree)
        if reason:
            print(f"not measured: {reason}")
            return
        install_its_charts(released.tree)
        for checkout in (released, ours):
            for package in _PACKAGES:
                compileall.compile_dir(checkout.tree / package, quiet=1)  # as installing it would
            _simulate(checkout, 1)  # compiles the kernel
        print(f"{'CPU-seconds':38}{'release':>8}{'ours':>8}{'ratio':>8}{'target':>8}{'peak MB':>9}", flush=True)
        for name, job in ROWS.items():
            if name in rows or not rows:
                _report(job, job.measure(released), job.measure(ours))


if __name__ == "__main__":
    main(sys.argv[1:])
