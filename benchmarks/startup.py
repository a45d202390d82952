"""How long `tokenplan --help` takes, beside a Python that does nothing."""

import statistics
import subprocess
import sys
import timeit
from pathlib import Path


def _median_s(*command: str) -> float:
    times_s = timeit.repeat(lambda: subprocess.run(command, check=True, capture_output=True), number=1, repeat=15)
    return statistics.median(times_s)


def main() -> None:
    bare_s = _median_s(sys.executable, "-c", "")
    help_s = _median_s(str(Path(sys.executable).with_name("tokenplan")), "--help")
    print(f"tokenplan --help: {help_s:.3f} s (target 0.3), {help_s / bare_s:.1f} times a bare Python's {bare_s:.3f} s")
