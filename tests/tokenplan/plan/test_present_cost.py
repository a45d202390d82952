"""The rank by what is really paid, worked by hand. Four replicas serve the traffic, for a year unless it says more."""

import json
from pathlib import Path

import pytest

from tests.tokenplan.plan.test_decision import MILLIONS, api, fleet
from tests.tokenplan.plan.test_fleets import STEADY

TWO_YEARS = STEADY | {"horizon": "2y"}


def on_demand():
    return fleet(rent="100/month")


def three_years():
    return fleet(committed={"rent": "75/month", "term": "3y"})


def worth(monthly, months, rate):
    """The textbook value of an annuity that is paid in advance."""
    step = (1 + rate) ** (-1 / 12)
    return monthly * (1 - step**months) / (1 - step)


def reports():
    return [Path("out", name).read_text() for name in ("report.md", "report.html")]


def test_a_purchase_that_is_cheaper_by_the_month_loses_once_money_has_a_price(decide):
    candidates = {"owned": fleet(own={"purchase": "2290..2310", "life": "2y"}), "rented": on_demand()}
    assert decide(candidates, TWO_YEARS)["recommended"] == "owned"

    plan = decide(candidates, TWO_YEARS, finance={"discount_rate": "12%/y"})
    rented, owned = plan["candidates"]
    rent = worth(400, 24, 0.12)
    assert (plan["recommended"], plan["recommended_if_ended"], plan["leader_wins"]) == ("rented", "rented", 1)
    assert (rented["present_cost"], owned["present_cost"]) == pytest.approx((rent, 9200))
    assert owned["chance_cheapest"] == 0
    assert f"it costs {9200 - rent:,.0f} more in present cost" in owned["lost_because"]
    assert "though 17 a month less when amortized" in owned["lost_because"]
    assert {level["recommended"] for level in plan["by_headroom"]} == {"rented"}
    assert plan["winners_by_demand"] == plan["winners_by_utilization"] == []
    report = Path("out/report.md").read_text()
    assert "rented is the cheapest at every utilization" in report
    assert "rented is the cheapest from a hundredth of the demand" in report
    assert "would cost less" not in report


def test_a_break_even_is_in_present_cost(decide):
    """The API costs 250 a month for each request a second, and one node takes up to ten."""
    candidates = {"owned": fleet(own={"purchase": 12_000, "life": "1y"}), "api": api(250 * 38 / MILLIONS)}
    plan = decide(candidates, finance={"discount_rate": "30%/y"})
    assert plan["by_name"]["owned"]["break_even"]["mean_rate"] == pytest.approx(12_000 / worth(250, 12, 0.3), rel=0.01)


def test_a_commitment_beyond_the_horizon_leads_only_if_the_demand_lasts(decide, cli):
    """It owes 10,800, which is 27 months of rent."""
    plan = decide({"committed": three_years(), "rented": on_demand()})
    committed = plan["by_name"]["committed"]
    assert (committed["present_cost"], committed["present_cost_if_ended"]) == (3600, 10_800)
    assert (plan["recommended"], plan["recommended_if_ended"]) == ("committed", "rented")
    assert plan["demand_must_last_months"] == 27
    assert {level["recommended_if_ended"] for level in plan["by_headroom"]} == {"rented"}
    terminal = " ".join(cli("plan", "study.yaml", "-o", "out").out.split())
    for text in (terminal, *reports()):
        assert "only if the demand lasts at least 27 months" in text
        assert "rented is the cheapest: 4,800 against 10,800" in text


def test_a_demand_that_ends_ranks_by_what_is_still_owed(decide):
    plan = decide({"committed": three_years(), "rented": on_demand()}, finance={"after_horizon": "ends"})
    assert (plan["recommended"], plan["recommended_if_continued"], plan["leader_wins"]) == ("rented", "committed", 1)
    assert "6,000 more in present cost" in plan["by_name"]["committed"]["lost_because"]
    assert {level["recommended"] for level in plan["by_headroom"]} == {"rented"}
    assert "If it lasts at least 27 months, committed is the better choice" in Path("out/report.md").read_text()


@pytest.mark.parametrize(("rent", "nodes", "cost"), [("75/month", 0, 4800), ("30/month", 4, 4320)])
def test_a_demand_that_ends_commits_only_where_the_whole_term_pays(decide, rent, nodes, cost):
    either = fleet(rent="100/month", committed={"rent": rent, "term": "3y"})
    [one] = decide({"either": either}, finance={"after_horizon": "ends"})["candidates"]
    assert (one["commitment"]["nodes"], one["present_cost_if_ended"]) == (nodes, cost)


def test_a_rivals_next_term_does_not_shorten_how_long_the_demand_must_last(decide):
    yearly = fleet(committed={"rent": "100/month", "term": "1y"})
    owned = fleet(own={"purchase": 2000, "life": "4y", "resale": 150})
    assert decide({"owned": owned, "yearly": yearly})["demand_must_last_months"] == 19


def test_each_reading_discounts_what_is_left_and_counts_risks(decide):
    extras = {"exit": 500, "risks": {"port": {"probability": "50%", "amount": 240}}}
    candidates = {
        "owned": fleet(own={"purchase": 1000, "life": "4y", "resale": 200}, **extras),
        "committed": fleet(committed={"rent": "75/month", "term": "3y", "upfront": "20%"}),
    }
    plan = decide(candidates, finance={"discount_rate": "10%/y"})
    owned = plan["by_name"]["owned"]
    paid = 4000 + worth(10, 12, 0.1)
    assert owned["present_cost"] == pytest.approx(paid - (800 + 3200 * 0.75) / 1.1)
    assert owned["present_cost_if_ended"] == pytest.approx(paid - (800 - 500) / 1.1)
    committed = plan["by_name"]["committed"]
    assert committed["present_cost"] == pytest.approx(2160 + worth(240, 12, 0.1) - 1440 / 1.1)
    assert committed["present_cost_if_ended"] == pytest.approx(2160 + worth(240, 36, 0.1))


@pytest.mark.parametrize(
    ("after_horizon", "purchase", "life", "chance"),
    [("continues", 2050, "20..30 months", 0.9), ("ends", 1050, "9..13 months", 0.5)],
)
def test_a_range_of_lives_moves_the_chance(decide, after_horizon, purchase, life, chance):
    """The first beats the rent if it lasts into month 21, and the second if it is not replaced within the year."""
    plan = decide(
        {"owned": fleet(own={"purchase": purchase, "life": life}), "rented": on_demand()},
        finance={"after_horizon": after_horizon},
    )
    assert plan["by_name"]["owned"]["chance_cheapest"] == pytest.approx(chance, abs=0.01)


def test_a_cost_of_capital_that_the_rank_leaves_out_is_warned_of(decide):
    """A loan of 1,000 over a year at 1% a month is 88.85 a month, so its interest is 66.19."""
    own = {"purchase": 1000, "life": "1y", "cost_of_capital": "12.6825%/y"}
    candidates = {"owned": fleet(own=own), "rented": on_demand()}
    [warning] = [text for text in decide(candidates)["warnings"] if "cost of capital" in text]
    assert "leaves out 265 over the horizon. To count it, state finance.discount_rate: 12.6825%/y" in warning
    assert "cost of capital" not in str(decide(candidates, finance={"discount_rate": "12.6825%/y"})["warnings"])


def test_savings_are_split_into_cash_and_book_value(decide):
    plan = decide(
        {"owned": fleet(own={"purchase": 2000, "life": "4y"}), "rented": on_demand()}, finance={"baseline": "rented"}
    )
    savings = plan["by_name"]["owned"]["savings"]
    assert (savings["total"], savings["cash"], savings["book_value"]) == pytest.approx((2800, -3200, 6000))
    for text in reports():
        assert text.count("8,000") >= 2  # up front, and in all
        assert "credits 6,000 of book value, not cash" in text
    assert "| of that, in cash | -3,200 |" in Path("out/report.md").read_text()


def test_a_stored_plan_with_no_present_costs_keeps_its_rank(decide, cli):
    def without_new_keys(block):
        new = ("present_cost", "recommended_if", "after_horizon", "demand_must", "by_headroom", "book_value")
        new += ("what_if", "runner_up", "next_step")
        return {key: value for key, value in block.items() if not key.startswith(new)}

    decide({"rented": on_demand(), "committed": three_years()})
    path = Path("out/plan.json")
    path.write_text(json.dumps(json.loads(path.read_text(), object_hook=without_new_keys)))
    assert cli("report", "out").status == 0
    page = Path("out/report.html").read_text()
    assert ("not yet proven: committed." in page, "not yet proven: rented." in page) == (True, False)
    assert "present cost" not in Path("out/report.md").read_text()


def test_a_prepaid_commitment_is_signed_only_if_it_is_cheaper_in_present_cost(decide):
    """At 20% a year, 90 a month paid two years ahead is worth 106 paid monthly."""
    candidates = {"a": fleet(rent="100/month", committed={"rent": "90/month", "term": "2y", "upfront": "100%"})}
    assert decide(candidates, TWO_YEARS)["candidates"][0]["commitment"]["nodes"] == 4
    [one] = decide(candidates, TWO_YEARS, finance={"discount_rate": "20%/y"})["candidates"]
    assert (one["commitment"]["nodes"], one["present_cost"]) == (0, pytest.approx(worth(400, 24, 0.2)))
