"""Decisions that can be worked by hand. Four replicas serve the traffic, and a request is 30 tokens in, 4 out."""

from datetime import date, timedelta
from pathlib import Path

import pytest

from tests.tokenplan.plan.test_fleets import STEADY
from tests.tokenplan.plan.test_plan import slots

MILLIONS = 38 * 4 * 730 * 3600 / 1e6  # of output tokens a month


def fleet(**price):
    return slots(2, price=price)


def api(output, **more):
    return {"price": {"per_million": {"input": 0, "output": output}} | more}


def test_the_bridge_worked_by_hand(decide):
    """A replica takes 10 a second. The busy half of the time brings 38, the other 2."""
    Path("rates.csv").write_text("t_s,rps\n0,38\n120,2\n")
    price = {"rent": "1/month per device", "devices_per_node": 4, "operations": "3/month"}
    plan = decide(
        {"a": slots(2, price=price)},
        {"shape": "rates.csv", "gap_cv": 0},
        fleet={"window": "2min", "survive": "1 replica"},
    )
    [one] = plan["candidates"]
    steps = {step["name"]: step["cost_per_month"] for step in one["bridge"]}
    expected = {
        "flat out": 2,
        "held to the SLA": 0,
        "bursts": 2 * 4 / 3.8 - 2,
        "idle hours": 4 - 2 * 4 / 3.8,
        "failover": 1,
    }
    assert steps == pytest.approx(expected | {"whole nodes": 3, "overheads": 3}, abs=1e-4)
    assert sum(step["cost_per_m_output_tokens"] for step in one["bridge"]) == pytest.approx(
        one["cost_per_m_output_tokens"]
    )


def test_the_split_prices_recover_the_cost_once(decide):
    [one] = decide({"a": fleet(rent="1000/month")})["candidates"]
    split = one["split_per_m"]
    assert split["input"] * MILLIONS * 30 / 4 + split["output"] * MILLIONS == pytest.approx(4000)
    assert (split["output"] / split["input"], one["cost_per_k_requests"]) == pytest.approx(
        (4, 4000 / MILLIONS * 4 / 1000)
    )


def test_where_an_api_gives_way_to_a_fleet(decide):
    """At this price the API costs 250 a month for each request a second, and a replica that takes ten costs 1,000."""
    plan = decide({"own": fleet(rent="1000/month"), "api": api(250 * 38 / MILLIONS)})
    [crossing] = plan["winners_by_utilization"]
    assert (crossing["at"], crossing["below"], crossing["above"]) == (pytest.approx(0.4, abs=0.002), "api", "own")
    assert plan["by_name"]["own"]["break_even"]["mean_rate"] == pytest.approx(4, rel=0.02)
    assert "5,500 a month more" in plan["by_name"]["api"]["lost_because"]


def test_the_turning_points_are_of_the_whole_horizon_like_the_rank(decide):
    """Spread over a year, the porting is 1,500 a month. With two replicas that makes 3,500, or 14 requests a second."""
    ported = fleet(rent="1000/month", engineering={"once": 18_000, "over": "1 month"})
    plan = decide({"own": ported, "api": api(250 * 38 / MILLIONS)})
    assert plan["by_name"]["own"]["break_even"]["mean_rate"] == pytest.approx(14, rel=0.02)
    assert plan["winners_by_utilization"][0]["at"] == pytest.approx(5500 / 250 / 40, abs=0.005)


def test_an_apis_minimum_counts_at_every_utilization(decide):
    plan = decide({"own": fleet(rent="1000/month"), "api": api(0.01, minimum="5000/month")})
    assert plan["winners_by_utilization"] == []
    assert "own is the cheapest at every utilization" in Path("out/report.md").read_text()


def test_headroom_that_breaks_the_power_cap_is_ruled_out(decide):
    hot = fleet(rent="1/month", power={"idle": "1kW", "busy": "1kW", "pue": 1, "per_kwh": 0})
    [one] = decide({"hot": hot}, fleet={"window": "2min", "power_cap": "5.5kW"})["candidates"]
    assert [bool(step["problem"]) for step in one["headroom"][:3]] == [False, False, True]


def test_cash_npv_payback_and_savings(decide):
    owned = fleet(own={"purchase": 2500, "life": "2y", "resale": 100})
    plan = decide(
        {"rented": fleet(rent="300/month"), "owned": owned}, finance={"baseline": "rented", "discount_rate": "10%/y"}
    )
    one = plan["by_name"]["owned"]
    assert (plan["recommended"], one["cost_per_month"], one["payback"]) == (
        "owned",
        400,
        {"against": "rented", "months": 9},
    )
    assert (one["cash"]["up_front"], one["cash"]["value_left"]) == pytest.approx((10_000, 5200))
    assert one["cash"]["npv"] == pytest.approx(10_000 - 5200 / 1.1)
    assert one["savings"]["total"] == pytest.approx(12 * 800)


def test_overlapping_ranges_are_too_close_to_call_and_a_shared_one_is_paired(decide):
    close = decide({"a": fleet(rent="90..110/month"), "b": fleet(rent="103/month")})
    # 103 lies 0.3 of the way to P90, which is 0.38 standard deviations.
    assert (close["too_close_to_call"], close["by_name"]["a"]["chance_cheapest"]) == (
        True,
        pytest.approx(0.65, abs=0.01),
    )
    assert close["by_name"]["a"]["drivers"] == [
        {"name": "a.price.rent", "at_low": pytest.approx(360), "at_high": pytest.approx(440)}
    ]
    paired = decide({"a": api(1), "b": api(1.01)}, STEADY | {"mean_rate": "10..66/s"})
    assert (paired["leader_wins"], paired["by_name"]["a"]["mean_cost_spread"]["p90"]) == (
        1,
        pytest.approx(MILLIONS * 66 / 38, rel=0.01),
    )


def test_a_priced_risk_changes_the_rank_and_an_unpriced_one_never_does(decide):
    risky = {"port again": {"probability": "50%", "amount": 2400}, "late": None}
    plan = decide(
        {
            "risky": fleet(rent="100/month", risks=risky),
            "vague": fleet(rent="110/month", risks={"late": {"probability": "99%"}}),
        }
    )
    assert (plan["recommended"], plan["by_name"]["risky"]["lines"]["risk"]) == ("vague", 100)
    assert "Risks with no price, so not in the total: late" in Path("out/report.md").read_text()


def test_unlike_cost_lines_are_warned_of_with_the_amount_that_would_turn_it(decide):
    plan = decide({"bare": fleet(rent="100/month"), "all-in": fleet(managed="150/month", includes=["operations"])})
    assert plan["by_name"]["all-in"]["lines"]["hosting"] == pytest.approx(600)
    assert (
        "bare leaves out hosting, software, energy, operations. If that comes to over 200 a month"
        in plan["warnings"][0]
    )


def test_an_api_takes_the_peak_when_that_costs_less(decide):
    Path("rates.csv").write_text("t_s,rps\n" + "".join(f"{120 * n},{95 if n == 9 else 6}\n" for n in range(50)))
    spilling = fleet(rent="100/month") | {"overflow": "api"}
    plan = decide({"alone": fleet(rent="100/month"), "both": spilling, "api": api(10)}, {"shape": "rates.csv"})
    both = plan["by_name"]["both"]
    assert (plan["recommended"], both["spares"]) == ("both", 0)
    assert both["replicas"] < 4 < 10 <= plan["by_name"]["alone"]["replicas"]
    assert both["lines"]["overflow"] == pytest.approx(both["overflow_share"] * plan["by_name"]["api"]["cost_per_month"])
    assert "api, the API that takes its overflow, is unproven" in both["reason"]


def test_cached_tokens_have_their_own_price(decide):
    workload = {"input_tokens": 100, "output_tokens": 4, "shared_prefix": 80}
    [one] = decide({"a": {"price": {"per_million": {"input": 1, "cached": 0.1, "output": 2}}}}, workload=workload)[
        "candidates"
    ]
    assert one["cost_per_m_output_tokens"] == pytest.approx(2 + (20 + 8) / 4)


def test_another_currency_a_stale_price_and_a_power_cap(decide):
    power = {"idle": "1kW", "busy": "3kW", "pue": 1.5, "per_kwh": 0}
    euros = fleet(rent="100/month", currency="EUR", as_of=str(date.today() - timedelta(200)))
    keys = {
        "currency": "USD",
        "finance": {"exchange_rates": {"EUR": 1.1}},
        "fleet": {"window": "2min", "power_cap": "15kW"},
    }
    plan = decide({"euros": euros, "hot": fleet(rent="1/month", power=power)}, **keys)
    euros, hot = plan["candidates"]
    assert (plan["recommended"], euros["cost_per_month"]) == ("euros", pytest.approx(440))
    assert "stale" in str(euros["warnings"])
    assert (hot["verdict"], hot["peak_kw"]) == ("fail", 18)
    assert hot["tokens_per_joule"] == pytest.approx(38 * 4 / (4 * (1 + 2 * 0.95) * 1.5 * 1000))


@pytest.mark.parametrize(
    ("price", "message"),
    [
        ({"rent": "-2/h"}, 'price.rent: "-2/h" is negative'),
        ({"rent": "0/h"}, "price.rent: must be more than zero"),
        ({"rent": "$2/h"}, "has a currency sign"),
        ({"rent": "3..2/h"}, "must rise from low to high"),
        ({"rent": "0..2/h"}, "price.rent: must be more than zero"),
        ({"rent": "1e-320/h"}, "below the limit"),
        ({"rent": "2/h", "as_of": "2999-01-01"}, "as_of: 2999-01-01 is in the future"),
        ({"own": {"purchase": 5, "life": "4y", "lead_time": "6m"}}, "write it like 4y, 18 months"),
        ({"rent": "2..3"}, "needs a unit"),
        ({"rent": "2/h", "committed": {"rent": "1/h", "term": "1..3y"}}, "committed.term: decides the fleet"),
        ({"rent": "2/h", "committed": {"rent": "1/h"}}, "committed.term: this key is required"),
        ({"rent": "2/h", "currency": "EUR"}, "price.currency: state the study's currency"),
        ({"rent": "2/h", "storage": {"size": 500, "per_gb": "1/month"}}, 'storage.size: "500" needs a unit'),
        ({"own": {"purchase": 5, "life": "4y", "cost_of_capital": 8}}, "write it like 8%/y"),
        ({"own": {"purchase": 1e300, "life": "4y"}}, "own.purchase"),
        ({"own": {"purchase": 5, "life": "4y"}, "minimum": "5/month"}, "owned nodes have none"),
        ({"per_million": {"input": 1, "output": 0}}, "per_million.output: must be more than zero"),
        ({"rent": "2/h", "risks": {"x": {"probability": 20, "amount": 1}}}, "risks.x.probability"),
    ],
)
def test_a_doubtful_price_is_refused_by_its_field(decide, price, message):
    assert message in decide({"a": {"price": price} if "per_million" in price else fleet(**price)})["result"].message(2)
