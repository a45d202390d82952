"""Small patterns of sessions, built without a workload."""

import numpy as np

from tokenplan.scenarios.traces.runs import NO_RUN, Runs
from tokenplan.scenarios.traces.sessions import Sessions
from tokenplan.scenarios.traces.starts import SessionStream
from tokenplan.scenarios.traces.trace import Lengths


def sessions_of(runs, rows):
    """A run is (parent, end, common), and a row is (input, output, last run, session, goes on, think, gap)."""
    inputs, outputs, last_runs, numbers, goes_on, think_s, gap_s = map(np.array, zip(*rows, strict=True))
    tree = Runs(*map(np.array, zip(*runs, strict=True)))
    shared_tokens = np.minimum(tree.ends_of(last_runs), inputs)
    return Sessions(Lengths(inputs, outputs, None, shared_tokens), tree, last_runs, numbers, goes_on, think_s, gap_s)


def prompts(prefix_tokens, own_tokens=1, output_tokens=1):
    """Returns a single request for each prefix."""
    rows = [(tokens + own_tokens, output_tokens, run, run, False, 0, 0) for run, tokens in enumerate(prefix_tokens)]
    return sessions_of([(NO_RUN, tokens, True) for tokens in prefix_tokens], rows)


def conversations(turns, new_tokens, output_tokens, think_s=0.0, gap_s=0.0):
    ends = (new_tokens + output_tokens) * np.arange(1, turns + 1)
    rows = [
        (end - output_tokens, output_tokens, turn, 0, turn < turns - 1, think_s, gap_s) for turn, end in enumerate(ends)
    ]
    return sessions_of([(turn - 1, end, False) for turn, end in enumerate(ends)], rows)


def random_sessions(rng):
    """Returns sessions that branch off one another anywhere, with no request longer than 200 tokens."""
    runs = [(NO_RUN, int(rng.integers(1, 60)), True) for _ in range(3)]
    rows = []
    for number in range(rng.integers(1, 8)):
        run = int(rng.integers(NO_RUN, len(runs)))
        goes_on = True
        while goes_on:
            start = 0 if run == NO_RUN else runs[run][1]
            input_tokens = max(start + int(rng.choice([0, 3, 30])), 1)
            output_tokens = int(rng.integers(1, 41))
            end = int(rng.choice([start, input_tokens, input_tokens + output_tokens]))
            if start < end <= 130:
                runs.append((run, end, False))
                run = len(runs) - 1
            goes_on = rng.random() < 0.6
            rows.append((input_tokens, output_tokens, run, number, goes_on, *rng.choice([0, 0, 0.004, 0.1], 2)))
    return sessions_of(runs, rows)


def starts_of(sessions, count, seed=0):
    return SessionStream(sessions, None, np.random.default_rng(seed)).take(count)
