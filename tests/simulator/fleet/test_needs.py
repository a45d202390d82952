"""The sizes at other demands, against sizing each demand alone. A request holds a slot for a second."""

from dataclasses import replace

import numpy as np
import pytest

from tests.synthetic import demand, slots
from tokenplan.scenarios.study.fleet import Fleet
from tokenplan.simulator.fleet.needs import needs_at_multiples
from tokenplan.simulator.fleet.sizes import Sizes
from tokenplan.simulator.fleet.sizing import Service


def interpolated(service, factors):
    needs = needs_at_multiples(service, service.size().replicas, service.demand.traffic.monthly_factors[-1])
    return Sizes.fixed(needs).replicas(np.array([factors]))[0, :, -1].tolist()


def each_alone(service, factors):
    return [replace(service, demand=service.demand.times(factor)).size().replicas for factor in factors]


@pytest.mark.parametrize(("rate", "growth"), [("1.5/s", "9%/month"), ("5/s", "-9%/month")])
def test_every_month_of_a_small_fleet_has_the_size_that_it_would_alone(rate, growth):
    service = Service(slots(2, "ttft p90 <= 300ms"), demand(mean_rate=rate, growth=growth), Fleet(), 2)
    months = service.demand.traffic.monthly_factors
    assert interpolated(service, months) == each_alone(service, months)


def test_where_the_limit_decides_a_step_lies_exactly_at_it():
    service = Service(slots(1000, "ttft p90 <= 300ms"), demand(mean_rate="3.1/s"), Fleet(), 1)
    assert interpolated(service, [rate / 3.1 for rate in (2.99, 3.01, 3.99, 4.01)]) == [3, 4, 4, 5]
