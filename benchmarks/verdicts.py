"""What a search costs and how often it is wrong, beside an earlier release, on simulated servers and simulated time.

`python -m benchmarks.verdicts [PART[=COUNT]...]` picks among the parts, and the number of their trials.
"""

import json
import math
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.release import OUR_TREE, extract_release

Scores = list[dict[str, Any]]


def _median(scores: Scores, key: str) -> float:
    return statistics.median(score[key] for score in scores)


def _share(scores: Scores, key: str) -> float:
    return statistics.fmean(score[key] for score in scores)


def _minutes(scores: Scores, key: str) -> str:
    seconds = _median(scores, key)
    return f"{seconds / 60:.1f} min" if math.isfinite(seconds) else "never"


def _of_queues(scores: Scores) -> dict[str, str]:
    by_queue = [[score for score in scores if score["queue"] == name] for name in {one["queue"] for one in scores}]
    return {
        "false passes": f"{_share(scores, 'wrong'):.1%}",
        "  on the worst queue": f"{max(_share(of_one, 'wrong') for of_one in by_queue):.1%}",
        "ends in a pass": f"{_share(scores, 'proven'):.0%}",
        "median proven / true limit": f"{_median(scores, 'share'):.3f}",
        "median time to a proven batch": _minutes(scores, "proven_after_s"),
        "median time in all": _minutes(scores, "seconds"),
    }


def _of_the_replica(scores: Scores) -> dict[str, str]:
    return {
        "batch and rate proven": f"{_share(scores, 'proven'):.0%}",
        "  within 10 min": f"{statistics.fmean(score['proven_after_s'] <= 600 for score in scores):.0%}",
        "median time to both proofs": _minutes(scores, "proven_after_s"),
        "median time in all": _minutes(scores, "seconds"),
        "median proven batch / true limit": f"{_median(scores, 'batch_share'):.2f}",
        "median planned rate / true limit": f"{_median(scores, 'rate_share'):.2f}",
    }


def _of_variants(scores: Scores) -> dict[str, str]:
    return {
        "mean device-hours": f"{_share(scores, 'device_hours'):.1f}",
        "mean variants measured to the end": f"{_share(scores, 'finished'):.1f}",
        "winner within 3% of the best": f"{statistics.fmean(score['winner_share'] >= 0.97 for score in scores):.0%}",
        "the worst winner / the best": f"{min(score['winner_share'] for score in scores):.2f}",
    }


PARTS: dict[str, tuple[int, Callable[[Scores], dict[str, str]]]] = {
    "design-batch": (40, _of_queues),  # trials on each queue
    "design-rate": (20, _of_queues),
    "new-batch": (60, _of_queues),
    "new-rate": (40, _of_queues),
    "replica": (20, _of_the_replica),
    "variants": (10, _of_variants),
}


def _scores(part: str, count: int, tree: Path) -> Scores:
    command = [sys.executable, "-m", "benchmarks.searching", part, str(count)]
    environment = os.environ | {"PYTHONPATH": str(tree), "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    lines = subprocess.run(command, cwd=tree, env=environment, stdout=subprocess.PIPE, check=True).stdout.splitlines()
    return list(map(json.loads, lines))


def main(parts: Sequence[str] = ()) -> None:
    if unknown := sorted({part.partition("=")[0] for part in parts} - set(PARTS)):
        sys.exit(f"no part {', '.join(unknown)}; choose from {', '.join(PARTS)}")
    with tempfile.TemporaryDirectory() as scratch:
        release = Path(scratch, "release")
        if reason := extract_release(release):
            print(f"not measured: {reason}")
            return
        shutil.copytree(OUR_TREE / "benchmarks" / "searching", release / "benchmarks" / "searching")
        for part, _, asked in (part.partition("=") for part in parts or PARTS):
            count, figures_of = PARTS[part]
            with ThreadPoolExecutor(2) as pool:
                released, ours = pool.map(partial(_scores, part, int(asked or count)), (release, OUR_TREE))
            print(f"\n{f'{part}, {len(ours)} trials':38}{'release':>10}{'ours':>10}")
            for (name, theirs), figure in zip(figures_of(released).items(), figures_of(ours).values(), strict=True):
                print(f"{name:38}{theirs:>10}{figure:>10}", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
