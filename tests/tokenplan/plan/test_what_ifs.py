"""The totals at other prices and demands, against plans of those values. A replica takes 10 requests a second."""

from pathlib import Path

import msgspec
import pytest

from tests.tokenplan.plan.test_decision import MILLIONS, api, fleet
from tests.tokenplan.plan.test_fleets import STEADY
from tokenplan.scenarios.records.what_ifs import AtDemand
from tokenplan.simulator.cost.what_if import cheapest_choice, totals_with

GROWING = STEADY | {"growth": "3%/month", "horizon": "18 months"}


def at_demand(plan, demand):
    [stop] = [stop for stop in msgspec.convert(plan["what_if"], list[AtDemand]) if stop.demand == demand]
    return stop


def slid_to(plan, demand, multiples):
    totals = {}
    for one in at_demand(plan, demand).candidates:
        choice = cheapest_choice(one.choices, multiples, plan["after_horizon"])
        totals[one.name] = pytest.approx(msgspec.structs.astuple(totals_with(choice, multiples)), rel=1e-8)
    return totals


def planned(plan):
    return {
        one["name"]: (
            *(one["cost_per_month"], one["mean_cost_per_month"], one["cash"]["up_front"], one["cash"]["total"]),
            *(one["present_cost"], one["present_cost_if_ended"]),
        )
        for one in plan["candidates"]
    }


def three_ways(owned=1, rented=1, tokens=1):
    own = {"purchase": 9000 * owned, "life": "1y", "resale": 900, "lead_time": "2.5 months", "spare_parts": "5%"}
    committed = {"rent": f"{700 * rented}/month", "term": "1y", "upfront": "40%"}
    return {
        "owned": fleet(own=own, operations="100/month"),
        "rented": fleet(rent=f"{1000 * rented}/month", committed=committed, regional_premium="10%"),
        "api": api(12 * tokens, minimum="4000/month"),
    }


@pytest.mark.parametrize(
    ("multiples", "stand_in"), [((0.55, 0.6, 1.9), "rented"), ((1.35, 1.5, 0.75), "api"), ((2, 2, 0.05), "api")]
)
def test_other_prices_give_what_a_plan_of_them_gives(decide, multiples, stand_in):
    finance = {"discount_rate": "10%/y"}
    plan = decide(three_ways(), GROWING, finance=finance)
    other = decide(three_ways(*multiples), GROWING, finance=finance)
    assert planned(other) == slid_to(plan, 1, dict(zip(three_ways(), multiples, strict=True)))
    assert other["by_name"]["owned"]["until_delivery"] == stand_in


def test_a_fleet_that_overflows_is_sized_again_for_other_prices(decide):
    Path("rates.csv").write_text("t_s,rps\n0,8\n120,18\n240,28\n360,38\n")

    def plan_at(rent, tokens):
        both = fleet(rent=f"{500 * rent}/month") | {"overflow": "api"}
        return decide({"both": both, "api": api(10 * tokens)}, {"shape": "rates.csv", "gap_cv": 0})

    plan = plan_at(1, 1)
    others = {(rent, tokens): plan_at(rent, tokens) for rent, tokens in [(0.3, 1), (1.7, 1), (1, 0.5), (0.6, 1.8)]}
    for (rent, tokens), other in others.items():
        assert planned(other) == slid_to(plan, 1, {"both": rent, "api": tokens})
    assert len({other["by_name"]["both"]["replicas"] for other in others.values()}) > 1


def test_other_demands_give_what_a_plan_of_them_gives_and_a_scenario_is_not_interpolated(decide):
    plan = decide(three_ways(), scenarios={"quiet": {"demand": 0.45}, "strict": {"demand": 2, "sla": "ttft p99 <= 2s"}})
    for demand in (0.45, 2):
        assert planned(decide(three_ways(), STEADY | {"mean_rate": f"{38 * demand}/s"})) == slid_to(plan, demand, {})
    assert [stop["demand"] for stop in plan["what_if"] if stop["simulated"]] == [0.45, 1]


def test_a_quota_and_a_power_cap_rule_candidates_in_and_out_as_the_demand_moves(decide):
    power = {"idle": "1kW", "busy": "1kW", "pue": 1, "per_kwh": 0.1}
    candidates = {
        "few": fleet(rent="1/month") | {"facts": {"quota": "3 nodes"}},
        "hot": fleet(rent="2/month", power=power) | {"fleet": {"power_cap": "5kW"}},
    }
    plan = decide(candidates)

    def able(demand):
        return {one.name for one in at_demand(plan, demand).candidates if one.standing is not None}

    assert [able(0.5), able(1), able(2)] == [{"few", "hot"}, {"hot"}, set()]


def test_the_runner_up_wins_just_below_the_price_that_is_given_for_it(decide):
    plan = decide(three_ways())
    runner_up = plan["runner_up"]
    assert (plan["recommended"], runner_up["name"]) == ("rented", "owned")
    assert decide(three_ways(owned=runner_up["wins_at_price"]))["recommended"] == "owned"
    assert decide(three_ways(owned=runner_up["wins_at_price"] + 0.001))["recommended"] == "rented"

    waiting = {
        "owned": fleet(own={"purchase": 6000, "life": "1y", "lead_time": "6 months"}),
        "api": api(7000 / MILLIONS),
    }
    # The owner pays the API too, until delivery: 24,000 + 42,000 p against 84,000 p.
    assert decide(waiting)["runner_up"]["wins_at_price"] == 0.571


def test_the_runner_up_s_demand_is_worked_by_hand(decide):
    """One replica and its staff cost 3,800, which the API charges for 9.5 requests a second."""
    plan = decide({"own": fleet(rent="100/month", operations="3700/month"), "api": api(400 * 38 / MILLIONS)})
    assert plan["runner_up"]["wins_at_demand"] == [None, pytest.approx(9.5, rel=0.03)]


def test_no_price_wins_for_a_runner_up_whose_other_costs_are_too_high(decide):
    plan = decide({"lean": fleet(rent="100/month"), "staffed": fleet(rent="101/month", operations="500/month")})
    assert (plan["runner_up"]["wins_at_price"], plan["runner_up"]["wins_at_demand"]) == (None, None)
    assert "No cut in its main price would make it win" in Path("out/report.md").read_text()
