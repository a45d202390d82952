"""python -m benchmarks.searching PART COUNT: prints each trial's score as a line of JSON, in whichever tree this is."""

import json
import sys
from collections.abc import Iterator
from typing import Any

from benchmarks.searching import queues, studies


def scores(part: str, count: int) -> Iterator[dict[str, Any]]:
    if part == "replica":
        yield from map(studies.one_replica, range(100, 100 + count))
    elif part == "variants":
        yield from map(studies.twelve_variants, range(100, 100 + count))
    else:
        kind, _, sought = part.partition("-")
        for number, queue in enumerate(queues.QUEUES[kind]):
            truth = queue.true_limit(sought == "rate")
            for seed in range(number * count, (number + 1) * count):
                yield queues.searched(queue, seed, truth, arrival_rate=sought == "rate")


for score in scores(sys.argv[1], int(sys.argv[2])):
    print(json.dumps(score, default=lambda value: value.item()), flush=True)
