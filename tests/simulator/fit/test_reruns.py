"""The fit's short way through the kernel, against the ordinary one."""

from itertools import product

import numpy as np
import pytest

from tokenplan.scenarios.errors import InputError
from tokenplan.scenarios.profile import Profile
from tokenplan.scenarios.traces.timings import TIMED
from tokenplan.scenarios.traces.trace import Lengths
from tokenplan.simulator.fit.reruns import Rerun
from tokenplan.simulator.kernel.arrays import BATCH
from tokenplan.simulator.kernel.simulation import closed_loop, open_loop

STEP = {"base": "12ms", "per_prefill_token": "50us", "per_decode_sequence": "300us", "per_kv_token": "100ns"}
OTHER_STEP = {"base": "3ms", "per_prompt": "2ms", "per_attention_pair": "9ns", "saturating": "4ms", "half_at_tokens": 9}
LIMITS = [
    {"max_batch": 3, "token_budget": 128, "ingress": "5ms"},
    {"kv_tokens": 900},
    {},
    {"engines": 2},
    {"engines": 2, "step_noise": 0.2},
    {"engines": 2, "step_noise": 0.2, "tokens_per_step": 2.5},
    {"engines": 2, "step_noise": 0.2, "tokens_per_step": 2.5, "prefix_hits": 0.5},
]


@pytest.mark.parametrize("users", [None, 1, 12])
def test_each_rerun_gives_the_latencies_of_a_simulation_from_scratch(users):
    rng = np.random.default_rng(0)
    count = 300 if users else BATCH + 300
    lengths = Lengths(rng.integers(50, 400, count), rng.integers(1, 20, count), None, rng.integers(0, 50, count))
    starts_s = np.cumsum(rng.exponential(0.1, users or count))
    rows = np.arange(5, count, 2)
    rerun = Rerun(starts_s, lengths, is_closed_loop=bool(users), rows=rows)
    simulate = closed_loop if users else open_loop

    for limits, step in product(LIMITS, (STEP, OTHER_STEP)):
        engine = Profile(step=step, **limits).engine
        from_scratch = simulate(engine, starts_s, lengths)[rows]
        times = rerun.on(engine)
        for metric in TIMED:
            assert np.array_equal(times.latencies_s(metric), np.nan_to_num(from_scratch.each_s(metric)))
        assert np.array_equal(rerun.has_tpot, ~np.isnan(from_scratch.each_s("tpot")))


def test_a_rerun_refuses_an_engine_that_cannot_hold_a_request():
    rerun = Rerun(np.zeros(1), Lengths(np.array([500]), np.array([10])), is_closed_loop=False)
    rerun.on(Profile(step=STEP).engine)
    with pytest.raises(InputError, match="does not fit"):
        rerun.on(Profile(step=STEP, kv_tokens=400).engine)
