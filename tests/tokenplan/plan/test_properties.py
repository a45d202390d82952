"""What must hold of any plan, on seeded random studies."""

import copy
import random
from pathlib import Path

import pytest

import tokenplan

PROFILE = "step: {base: 20ms, per_prefill_token: 100us, per_decode_sequence: 500us}\nmax_batch: 8\n"


def random_study(seed):
    rng = random.Random(seed)
    return {
        "model": "m",
        "workload": {"input_tokens": rng.choice([200, 500]), "output_tokens": rng.choice([20, 40])},
        "sla": [f"ttft p95 <= {rng.choice([400, 700])}ms"],
        "traffic": {"mean_rate": f"{rng.randrange(30, 60)}/s", "horizon": "2 months"},
        "fleet": {"window": "5min"},
        "candidates": {
            "rented": {"profile": "p.yaml", "price": {"rent": f"{rng.uniform(1, 3):.2f}/h"}},
            "owned": {"profile": "p.yaml", "price": {"own": {"purchase": rng.randrange(30_000, 90_000), "life": "3y"}}},
            "spilling": {"profile": "p.yaml", "price": {"rent": "2.5/h"}, "overflow": "api"},
            "api": {"price": {"per_million": {"input": round(rng.uniform(0.1, 1), 2), "output": 2}}},
        },
    }


@pytest.fixture(params=range(3))
def base(request):
    Path("p.yaml").write_text(PROFILE)
    return random_study(request.param)


def plan(study):
    return tokenplan.plan(study, "out")


def costs(study):
    return {candidate["name"]: candidate["mean_cost_per_month"] for candidate in plan(study)["candidates"]}


def times(quantity, factor):
    amount, _, unit = quantity.partition("/")
    return f"{float(amount) * factor}/{unit}"


def more_demand(study):
    study["traffic"]["mean_rate"] = times(study["traffic"]["mean_rate"], 1.4)


def a_higher_percentile(study):
    study["sla"] = [rule.replace("p95", "p99.5") for rule in study["sla"]]


def a_lower_limit(study):
    study["sla"] = ["ttft p95 <= 150ms"]


def more_headroom(study):
    study["fleet"]["survive"] = "2 replicas"


def higher_prices(study):
    prices = {name: candidate["price"] for name, candidate in study["candidates"].items()}
    prices["rented"]["rent"] = times(prices["rented"]["rent"], 1.1)
    prices["owned"]["own"]["purchase"] *= 2
    prices["api"]["per_million"]["input"] *= 3


@pytest.mark.parametrize("harder", [more_demand, a_higher_percentile, a_lower_limit, more_headroom, higher_prices])
def test_asking_for_more_never_costs_less(base, harder):
    before = costs(base)
    harder(base)
    after = costs(base)
    assert [name for name in before if after[name] < before[name] * (1 - 1e-9)] == []
    assert harder is a_higher_percentile or after["rented"] > before["rented"]


def test_the_order_and_the_names_of_candidates_change_nothing(base):
    fit = "{evidence: measured, max_concurrency: 8, mean_input_tokens: 300, mean_output_tokens: 30"
    Path("p.yaml").write_text(f"{PROFILE}fit: {fit}, held_out_error: {{ttft_p50: 0.1, tpot_p50: 0.14}}}}")
    base["candidates"]["rented"]["price"]["rent"] = "1..3/h"
    base["candidates"]["spilling"]["price"]["rent"] = "1..3/h"
    renamed = copy.deepcopy(base)
    renamed["candidates"] = {name.upper(): renamed["candidates"][name] for name in reversed(base["candidates"])}
    renamed["candidates"]["SPILLING"]["overflow"] = "API"

    def figures(document):
        keys = ("replicas", "mean_cost_per_month", "mean_cost_spread", "chance_cheapest", "verdict")
        return [[one["name"].lower(), *(one[key] for key in keys)] for one in document["candidates"]]

    assert figures(plan(renamed)) == figures(plan(base))


def test_two_ways_of_writing_one_study_give_one_plan(base):
    other = copy.deepcopy(base)
    other["workload"] = {"mix": {"all": base["workload"]}}
    other["traffic"] = {"mean_rate": times(base["traffic"]["mean_rate"], 60).replace("/s", "/min"), "horizon": "1460h"}
    other["candidates"]["spilling"]["price"] = {"rent": "1825/month per device"}
    assert costs(other) == pytest.approx(costs(base), rel=1e-9)


def test_a_month_of_growth_equals_the_plan_for_that_month_alone(base):
    del base["candidates"]["owned"]  # whose second month keeps the nodes of its first
    growing = copy.deepcopy(base)
    growing["traffic"]["growth"] = "60%/month"
    base["traffic"]["mean_rate"] = times(base["traffic"]["mean_rate"], 1.6)
    second_months = {one["name"]: one["months"][1]["cost_per_month"] for one in plan(growing)["candidates"]}
    assert second_months == pytest.approx(costs(base), rel=0.005)
