"""Plans with scaling, failures, growth and scenarios. A slot serves five requests a second."""

import json
import shutil
from pathlib import Path

import pytest

from tests.tokenplan.plan.test_plan import Page, slots
from tokenplan.plan.steps import runner

STEADY = {"mean_rate": "38/s", "gap_cv": 0}
MONTH = 2 * 730


@pytest.fixture
def plan(cli, study):
    def run(*flags, price=None, traffic=STEADY, fleet=None, **changes):
        candidate = slots(2, **({"price": price} if price else {}))
        path = study({"a": candidate}, traffic=traffic, fleet={"window": "2min"} | (fleet or {}), **changes)
        return cli("plan", path, "-o", "out", "--json", *flags)

    return run


def best(result):
    return result.json["candidates"][0]


def test_each_step_of_headroom_has_its_price(plan):
    steps = best(plan(price={"rent": "2/h per device", "devices_per_node": 2}))["headroom"]
    assert [(step["survive"], step["spares"], step["cost_per_month"] / MONTH) for step in steps] == [
        ("nothing", 0, 4),
        ("1 replica", 1, 6),
        ("2 replicas", 2, 6),
        ("1 node", 2, 6),
        ("1 zone", 2, 6),
        ("1 region", 4, 8),
    ]


def test_maintenance_comes_on_top_of_the_loss_and_the_rehearsal_shows_it_enough(plan):
    found = best(plan(fleet={"survive": "1 replica", "maintenance": {"length": "4h", "every": "7d"}}))
    [incident] = found["incidents"]
    assert (found["replicas"], found["spares"], incident["lose"]) == (4, 2, "1 replica")
    assert incident["recovery_s"] <= 31
    assert 0 < incident["outcomes"]["lost"] < 10


@pytest.mark.parametrize(("window", "share"), [("2min", 15 / 120), ("20min", 15 / 1200), ("2h", 15 / 7200)])
def test_a_rehearsed_loss_is_judged_over_the_window_and_a_miss_stands_beside_the_claim(plan, window, share):
    """One of two zones gets every other request, and loses them, for the 30 s until its failure is noticed."""
    fleet = {"zones": 2, "survive": "1 zone", "routing": "round-robin", "window": window}
    found = best(plan(fleet=fleet, traffic=STEADY | {"mean_rate": "8/s"}))
    [judged] = found["incidents"][0]["worst_window"]
    assert judged["miss_share"] == pytest.approx(share, rel=0.03)
    warned = any("survive the loss of 1 zone, yet" in warning for warning in found["warnings"])
    on_the_page = "survive the loss of 1 zone, but in simulation" in Page("out/report.html").text
    in_markdown = "one node, but in simulation losing 1 zone breaks the SLA" in Path("out/report.md").read_text()
    assert [warned, on_the_page, in_markdown] == [share > 0.01] * 3


def test_spares_are_added_until_the_availability_is_reached(plan):
    """Each of the replicas is down 1% of the time. With four needed, 5 give 99.9020% and 6 give 99.9980%."""
    failures = {"replica": {"every": "99h", "repair": "1h"}, "retries": 1}
    found = best(plan(fleet={"availability": "99.99%", "cold_start": "0s", "failures": failures}))
    assert (found["spares"], found["availability"]["of_time"]) == (2, pytest.approx(0.999980, abs=1e-6))
    assert found["headroom"][1]["availability"]["of_time"] == pytest.approx(0.999020, abs=1e-6)


def test_an_availability_beyond_reach_says_why(plan):
    result = plan(fleet={"availability": "99.99%", "failures": {"zone": {"every": "999h", "repair": "55min"}}})
    assert (result.status, result.json["recommended"]) == (1, None)
    assert "zone failures limit it to 99.89" in best(result)["reason"]
    assert "more zones" in best(result)["reason"]


def test_growth_is_priced_month_by_month_and_owned_nodes_stay_when_demand_falls(plan):
    rising = best(plan(traffic=STEADY | {"growth": "100%/month", "horizon": "3 months"}))
    assert [month["replicas"] for month in rising["months"]] == [4, 8, 16]
    assert (rising["cost_per_month"], rising["mean_cost_per_month"]) == pytest.approx((4 * MONTH, 28 / 3 * MONTH))
    owned = {"own": {"purchase": 1200, "life": "1y"}}
    falling = best(plan(price=owned, traffic=STEADY | {"growth": "-50%/month", "horizon": "2 months"}))
    assert [(month["replicas"], month["cost_per_month"]) for month in falling["months"]] == [(4, 400), (2, 400)]


def test_the_ways_to_scale_are_compared_and_a_replay_costs_the_same(plan):
    Path("rates.csv").write_text(
        "t_s,requests_per_s\n" + "".join(f"{n * 120},{7 + 31 * min(n, 60 - n) / 30}\n" for n in range(60))
    )
    fleet = {"scaling": "scheduled", "compare": ["fixed", "autoscaled"], "cold_start": "30s", "survive": "1 replica"}
    found = best(plan("--replay", traffic={"shape": "rates.csv", "gap_cv": 0}, fleet=fleet))
    scheduled, fixed, autoscaled = found["scalings"]
    assert (fixed["cost_per_month"], found["cost_per_month"]) == (5 * MONTH, scheduled["cost_per_month"])
    # A replica takes 10 a second, so the rates need 2.75 on average, or 2.92 with a tenth more, and there is a spare.
    assert 3.92 < scheduled["mean_paid_replicas"] < 4
    assert any(one["value"].startswith("10% more requests than forecast") for one in found["assumptions"])
    assert 3.75 < autoscaled["mean_paid_replicas"] < 4.5
    assert found["replay"]["cost_per_m_output_tokens"] == pytest.approx(found["cost_per_m_output_tokens"], rel=0.01)
    assert found["replay"]["windows_missed"] == 0
    assert "Ways to scale a" in Page("out/report.html").text


SCENARIOS = {
    "3x <b>": {"demand": 3},
    "half": {"demand": 0.5},
    "launch day": {
        "traffic": {"bursts": {"height": 2, "length": "1min", "every": "1d"}},
        "fleet": {"survive": "2 replicas"},
    },
    "stricter": {"sla": ["e2e p99 <= 100ms"]},
}


def test_scenarios_change_what_they_name_and_nothing_else(plan):
    result = plan(scenarios=SCENARIOS)
    fleets = [(one["candidates"][0]["replicas"], one["candidates"][0]["spares"]) for one in result.json["scenarios"]]
    assert (result.status, best(result)["replicas"], fleets) == (0, 4, [(12, 0), (2, 0), (8, 2), (None, None)])
    text = Page("out/report.html").text
    assert "3x <b>" in text
    assert 'stricter, a: In simulation, even one request at a time fails "e2e p99 <= 100ms"' in text


def test_processes_and_a_dask_cluster_give_the_same_plan(plan, monkeypatch):
    from distributed import LocalCluster

    monkeypatch.setattr(runner, "CACHE_FOLDER", "plan-cache")  # so that each way does the work itself
    scenarios = {"half": {"demand": 0.5}}
    alone = plan("--jobs", 1, scenarios=scenarios).json
    shutil.rmtree("out/plan-cache")
    assert plan("--jobs", 2, scenarios=scenarios).json == alone
    shutil.rmtree("out/plan-cache")
    private = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with LocalCluster(n_workers=1, threads_per_worker=2, **private) as cluster:
        assert plan("--dask", cluster.scheduler_address, scenarios=scenarios).json == alone
        assert cluster.scheduler.n_tasks >= 2


def test_a_profile_of_another_engine_version_is_flagged(cli, study):
    fit = {
        "evidence": "measured",
        "engine": "vLLM 0.19",
        "max_concurrency": 2,
        "mean_input_tokens": 30,
        "mean_output_tokens": 4,
    }
    Path("p.yaml").write_text(json.dumps({"step": {"base": "50ms"}, "fit": fit}))
    out = cli("plan", study({"a": {"profile": "p.yaml", "engine": "vLLM 0.32"}}), "-o", "out", "--details").out
    assert "The timings come from vLLM 0.19, but the plan is for vLLM 0.32," in out


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"fleet": {"availability": "99.9%"}}, "fleet.availability: needs failure rates"),
        ({"fleet": {"availability": "100%"}}, "below 100%"),
        ({"fleet": {"autoscaler": {"min": 5, "max": 2}}}, "max is 2, which is less than min"),
        (
            {"fleet": {"failures": {"node": {"every": 90, "repair": "1h"}}}},
            'fleet.failures.node.every: "90" needs a unit',
        ),
        ({"traffic": STEADY | {"growth": "10%"}}, "write it like 8%/month"),
        ({"traffic": STEADY | {"growth": "100%/month"}}, "more than 1,000-fold"),
        ({"scenarios": {"x": {"traffic": {"meanrate": "1/s"}}}}, 'did you mean "mean_rate"?'),
        ({"scenarios": {"x": {"fleet": {"survive": "1 zone"}}}}, "scenarios.x.fleet.survive: surviving 1 zone needs"),
    ],
)
def test_refusals(plan, changes, message):
    assert message in plan(**changes).message(2)
