"""A replica that has been down, for whatever reason, comes back with an empty cache."""

import math

import numpy as np
import pytest

from tests.simulator.kernel.patterns import prompts, starts_of
from tokenplan.scenarios.profile import Profile
from tokenplan.scenarios.study.failures import NOTHING
from tokenplan.scenarios.study.fleet import Fleet
from tokenplan.simulator.kernel.simulation import collect
from tokenplan.simulator.replica.tally import Model
from tokenplan.simulator.runtime.operation import Operation
from tokenplan.simulator.runtime.outages import Outage
from tokenplan.simulator.runtime.policies import Fixed, Schedule


@pytest.mark.parametrize(
    ("policy", "outages", "misses"),
    [
        (Fixed(2), [], 2),
        (Fixed(2), [Outage(NOTHING, [1], 200, 100)], 3),
        (Fixed(2), [Outage(NOTHING, [1], 200, 100, planned=True)], 3),
        (Schedule([0, 200, 400], [2, 1, 2], 600, 30), [], 3),
    ],
)
def test_one_prefix_is_computed_once_for_each_start_of_a_replica(policy, outages, misses):
    sessions = prompts([160])
    model = Model(Profile(step={"base": "1ms"}, prefix_cache=True), sessions.lengths, [], 0)
    arrivals = [(np.arange(500.0), starts_of(sessions, 500))]
    fleet = Fleet(routing="round-robin", cold_start="30s")
    run = collect(Operation(model, fleet, policy, lambda: arrivals, 500, 0, outages).play(math.inf))
    assert np.count_nonzero(run[run.ok].column("cached_tokens") == 0) == misses
