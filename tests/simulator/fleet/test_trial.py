"""Judging a window on its peak and a sample of its calm, against judging it on whole replications."""

import pytest

from tests.synthetic import demand, lengths_of, slots
from tokenplan.scenarios.profile import Profile
from tokenplan.scenarios.sla import parse_rule
from tokenplan.scenarios.study.fleet import Fleet
from tokenplan.simulator.fleet.pooling import holds
from tokenplan.simulator.fleet.sizing import Service
from tokenplan.simulator.replica.tally import Model

HOURLY = {"height": 2, "length": "30s", "every": "1h"}


def trial_of(service, replicas):
    return service.trial(service.windows[0], replicas)


def test_the_peak_gives_the_share_of_the_whole_window():
    """Three replicas take 30 requests a second, and a burst brings 40 for half a minute.

    Its backlog grows by 10 a second to 300, and falls as fast. Those that find more than 30 waiting miss.
    """
    traffic = demand(mean_rate=f"{20 * 3630 / 3600}/s", bursts=HOURLY, gap_cv=0)
    trial = trial_of(Service(slots(10, "e2e p97 <= 2s"), traffic, Fleet(), 10), 3)
    assert trial.peak.simulated_share < 0.1
    assert trial.attainment[0].miss_share == pytest.approx((40 * 27 + 20 * 27) / (20 * 3630), rel=0.1)
    assert trial.attainment[0].miss_share == pytest.approx(trial.whole_attainment[0].miss_share, rel=0.01)


def test_misses_in_the_calm_fail_a_fleet_whose_peak_passes():
    """One prompt in fifty is too long for the rule, at any load."""
    profile = Profile(step={"base": "1ms", "per_prefill_token": "10us"})
    model = Model(profile, lengths_of({"median": 1000, "p99": 10_000}, 2), [parse_rule("ttft p99 <= 75ms")], 0)
    service = Service(model, demand(mean_rate="3/s", bursts=HOURLY), Fleet(), 10)
    trial = trial_of(service, 4)
    assert holds(trial.least_attainment)
    assert not trial.is_decided_at_peak
    assert trial.attainment[0].miss_share == pytest.approx(0.02, rel=0.3)


def test_the_fleet_is_the_smallest_that_whole_windows_pass():
    service = Service(slots(4, "ttft p99 <= 500ms"), demand(mean_rate="30/s", bursts=HOURLY), Fleet(), 4)
    replicas = service.size().replicas
    assert trial_of(service, replicas).peak
    assert holds(trial_of(service, replicas).whole_attainment)
    assert not holds(trial_of(service, replicas - 1).whole_attainment)


@pytest.mark.parametrize(
    ("rule", "bursts"),
    [("e2e p99 <= 2s", None), ("e2e p99 <= 2s", HOURLY | {"every": "5min"}), ("e2e p50 <= 2s", HOURLY)],
)
def test_a_window_is_judged_whole_unless_its_misses_fit_around_one_short_peak(rule, bursts):
    service = Service(slots(10, rule), demand(mean_rate="20/s", bursts=bursts), Fleet(), 10)
    assert trial_of(service, 3).peak is None
