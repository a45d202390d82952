"""The fit's short way through the kernel, against the ordinary one."""

import numpy as np
import pytest

from tokenplan.scenarios.profile import Profile
from tokenplan.scenarios.traces.timings import TIMED
from tokenplan.scenarios.traces.trace import Lengths
from tokenplan.simulator.fit.reruns import Rerun
from tokenplan.simulator.kernel.arrays import BATCH
from tokenplan.simulator.kernel.simulation import closed_loop, open_loop

STEP = {"base": "12ms", "per_prefill_token": "50us", "per_decode_sequence": "300us", "per_kv_token": "100ns"}
LIMITS = [
    {},
    {"max_batch": 3, "token_budget": 128, "ingress": "5ms"},
    {"kv_tokens": 900, "engines": 2},
    {"tokens_per_step": 2.5, "step_noise": 0.2, "prefix_hits": 0.5},
]


@pytest.mark.parametrize("users", [None, 1, 12])
@pytest.mark.parametrize("limits", LIMITS)
def test_a_rerun_gives_the_latencies_of_an_ordinary_simulation(limits, users):
    rng = np.random.default_rng(0)
    count = 300 if users else BATCH + 300
    lengths = Lengths(rng.integers(50, 400, count), rng.integers(1, 20, count), None, rng.integers(0, 50, count))
    starts_s = np.cumsum(rng.exponential(0.1, users or count))
    rows = np.arange(5, count, 2)
    rerun = Rerun(starts_s, lengths, is_closed_loop=bool(users), rows=rows)
    simulate = closed_loop if users else open_loop

    # Twice, since nothing of one run may reach the next.
    for slowdown in (3, 1):
        engine = Profile(step=STEP, **limits).slowed(slowdown).engine
        ordinary = simulate(engine, starts_s, lengths)[rows]
        times = rerun.on(engine)
        for metric in TIMED:
            assert np.array_equal(times.latencies_s(metric), np.nan_to_num(ordinary.each_s(metric)))
        assert np.array_equal(rerun.has_tpot, ~np.isnan(ordinary.each_s("tpot")))
