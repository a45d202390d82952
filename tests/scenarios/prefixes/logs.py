"""Traces whose prompts share prefixes, and what their ids say when they are compared one by one."""

import json
import random
from pathlib import Path

from tokenplan.scenarios.prefixes.reading import read_timed
from tokenplan.scenarios.tables.table_file import TableFile

BLOCK = 16


def branching_rows(count=300, seed=0):
    """Returns requests that each go on from a part of an earlier one. An id may come again at another place."""
    rng = random.Random(seed)
    rows = []
    for at in range(count):
        earlier = rng.choice(rows[-60:])["hash_ids"] if rows and rng.random() < 0.9 else []
        ids = earlier[: rng.randint(len(earlier) // 2, len(earlier))] + rng.choices(range(50), k=rng.randint(1, 4))
        tokens = BLOCK * len(ids) + rng.randrange(BLOCK)
        rows.append({"start_s": 3.5 * at, "input_tokens": tokens, "output_tokens": rng.randint(1, 30), "hash_ids": ids})
    return rows


def saved(rows, folder, name="t.jsonl"):
    path = Path(folder) / name
    path.write_text("\n".join(map(json.dumps, rows)))
    return path


def read(path, notes=None, **settings):
    return read_timed(TableFile(file=path, **settings), [] if notes is None else notes).shared


def in_common(first, second):
    return next(
        (at for at, pair in enumerate(zip(first, second, strict=False)) if pair[0] != pair[1]),
        min(len(first), len(second)),
    )
