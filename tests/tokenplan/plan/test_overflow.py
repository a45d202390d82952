"""Whole plans of a fleet that overflows to an API. A replica has two slots, and a request holds one for 0.2 s."""

import math
from pathlib import Path

import pytest

from tests.simulator.cost.test_overflow import blocked
from tests.tokenplan.plan.test_decision import api
from tests.tokenplan.plan.test_plan import slots

RENT = 100


@pytest.fixture
def overflowing(cli, study):
    def run(rate, per_million, **traffic):
        fleet = slots(2, price={"rent": f"{RENT}/month"}, overflow="api")
        path = study(
            {"fleet": fleet, "api": api(per_million)},
            traffic={"mean_rate": f"{rate}/s"} | traffic,
            fleet={"window": "2min"},
        )
        candidates = cli("plan", path, "-o", "out", "--json").json["candidates"]
        return next(one for one in candidates if one["name"] == "fleet")

    return run


def least_cost(plan, rate, per_million):
    erlangs = rate / plan["requests_per_s"] * plan["max_concurrency"]
    whole_bill = per_million * rate * 4 * 730 * 3600 / 1e6
    return min(RENT * size + whole_bill * blocked(size * plan["max_concurrency"], erlangs) for size in range(1, 60))


def test_a_month_of_growth_costs_what_that_month_would_alone(overflowing):
    growing = overflowing(8, 2, growth="100%/month", horizon="3 months")
    costs = [month["cost_per_month"] for month in growing["months"]]
    assert costs == pytest.approx([least_cost(growing, rate, 2) for rate in (8, 16, 32)])
    assert costs[-1] == pytest.approx(overflowing(32, 2)["cost_per_month"])


def test_a_dear_api_is_spared_at_every_demand(overflowing):
    plan = overflowing(32, 100)
    assert plan["replicas"] > plan["replicas_for_mean_load"] == 4
    assert plan["cost_per_month"] == pytest.approx(least_cost(plan, 32, 100))
    assert plan["mean_cost_spread"]["p50"] == pytest.approx(plan["cost_per_month"], rel=0.01)
    for rate, per_m in plan["cost_by_demand"][:110:10]:
        assert per_m * rate * 4 * 730 * 3600 / 1e6 == pytest.approx(least_cost(plan, rate, 100), rel=1e-4)


def test_the_error_in_a_replicas_speed_widens_the_cost(decide):
    """Its speed was never checked, so at P90 it is 1.62 times slower, and takes that many times the load to hold."""
    Path("p.yaml").write_text(
        "step: {base: 50ms}\nmax_batch: 2\n"
        "fit: {evidence: measured, max_concurrency: 2, mean_input_tokens: 30, mean_output_tokens: 4}"
    )
    candidates = {"fleet": {"profile": "p.yaml", "price": {"rent": f"{RENT}/month"}, "overflow": "api"}, "api": api(9)}
    plan = decide(candidates, {"mean_rate": "60/s"})["by_name"]["fleet"]
    slowdown = math.exp(1.2816 * 0.3 * math.sqrt(math.pi / 2))
    slower = least_cost(plan | {"requests_per_s": plan["requests_per_s"] / slowdown}, 60, 9)
    assert plan["mean_cost_spread"]["p90"] == pytest.approx(slower, rel=0.03)
    assert plan["cost_per_month_range"]["low"] < plan["cost_per_month"] < plan["cost_per_month_range"]["high"]
