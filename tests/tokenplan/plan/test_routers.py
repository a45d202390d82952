"""Plans with twelve prefixes, of which a replica holds four. A hit takes 0.1 s, and a miss 1.1 s."""

from dataclasses import replace
from pathlib import Path

import pytest

from tests.simulator.fleet.warm.test_service import FOUR_GROUPS, GROUPS, PROFILE
from tests.synthetic import FACTS, closed_stage
from tokenplan.inputs.case import case_of
from tokenplan.inputs.stored import Stored
from tokenplan.inputs.study_file import load_study
from tokenplan.plan.capacity.stages import capacity_from_stages
from tokenplan.plan.evidence import MeasuredStages
from tokenplan.scenarios.profile import Profile
from tokenplan.simulator.fleet.warm.service import WarmService

CACHED = PROFILE | {"kv_tokens": FOUR_GROUPS}
SLA = "ttft p99 <= 6s"
MEAN_S = 0.1 + 2 / 3  # of a request, where a third hit


@pytest.fixture
def groups(study, monkeypatch):
    monkeypatch.setattr(WarmService, "other_demands", (0.5,))

    def write(profile, fleet, **candidate):
        Path("p.yaml").write_text(str(profile))
        candidates = {"a": {"profile": "p.yaml", **candidate}}
        if "overflow" in candidate:
            candidates["api"] = {"price": {"per_million": {"input": 1, "output": 1}}}
        traffic = {"mean_rate": "10/s", "shape": "flat"}
        return study(candidates, workload=GROUPS, sla=[SLA], traffic=traffic, fleet=fleet | {"window": "20min"})

    return write


def planned(cli, study):
    return next(one for one in cli("plan", study, "-o", "out", "--json").json["candidates"] if one["name"] == "a")


def test_each_routers_fleet_is_the_smallest_that_simulate_passes_and_the_reports_show_them(cli, groups):
    study = groups(CACHED, {"routing": "round-robin", "compare": ["cache-aware"]})
    plan = planned(cli, study)
    chosen, aware = plan["routings"]
    assert (plan["routing"], chosen["cost_per_month"]) == ("round-robin", plan["cost_per_month"])
    assert aware["cost_per_month"] / chosen["cost_per_month"] == pytest.approx(aware["replicas"] / plan["replicas"])
    assert plan["cache"]["kv_tokens"] == FOUR_GROUPS * plan["replicas"]
    assert plan["cache"]["hit_share"] == pytest.approx(1000 / 1100 / 3, abs=0.02)
    assert 10 / plan["replicas"] <= plan["requests_per_s"] < 1 / MEAN_S
    assert any("set fleet.routing to cache-aware" in warning for warning in plan["warnings"])

    def verdict(routing, replicas):
        Path("fleet.yaml").write_text(str({"fleet": {"routing": routing}}))
        load = ["--workload", study, "--rate", "10/s", "--requests", "60000", "--sla", SLA, "--seed", "7"]
        result = cli(
            "simulate", "--profile", "p.yaml", "--fleet", "fleet.yaml", "--replicas", replicas, *load, "--json"
        )
        return result.json["stages"][0]["verdict"]

    for option in (chosen, aware):
        assert verdict(option["routing"], str(option["replicas"])) != "fail"
        assert verdict(option["routing"], str(option["replicas"] - 1)) == "fail"
    for report in ("report.md", "report.html"):
        text = Path("out", report).read_text()
        assert "What each router costs for a" in text
        assert "with round-robin routing" in text


def test_the_plan_says_when_another_router_would_turn_the_rank(cli, groups, study):
    """Behind a round robin `a` needs eight replicas, and behind a cache-aware router at most three."""
    groups(CACHED, {})
    candidates = {
        "a": {"profile": "p.yaml", "price": {"rent": "1/h per device"}},
        "api": {"price": {"per_million": {"input": 0.15, "output": 0.15}}},  # 4,344 a month, or six replicas
    }
    fleet = {"routing": "round-robin", "compare": ["cache-aware"], "window": "20min", "survive": "nothing"}
    path = study(candidates, workload=GROUPS, sla=[SLA], traffic={"mean_rate": "10/s", "shape": "flat"}, fleet=fleet)
    plan = cli("plan", path, "-o", "out", "--json").json
    assert plan["recommended"] == "api"
    assert any(warning.startswith("With cache-aware routing, a would cost") for warning in plan["warnings"])


def test_assumed_hits_count_only_for_the_groups_that_fit_unless_the_router_keeps_them_apart(cli, groups):
    assumed = PROFILE | {"kv_tokens": 4000, "prefix_cache": False, "prefix_hits": 1}
    plan = planned(cli, groups(assumed, {"routing": "random", "compare": ["cache-aware"]}))
    rates = [option["requests_per_s"] for option in plan["routings"]]
    assert rates == pytest.approx([1 / MEAN_S, 1 / 0.1], rel=0.03)
    assert plan["cache"] is None


def test_a_fleet_that_overflows_is_not_credited_with_its_routers_hits(cli, groups):
    plan = planned(cli, groups(CACHED, {"routing": "cache-aware"}, overflow="api"))
    assert plan["routing"] == "least-outstanding"
    assert plan["requests_per_s"] < 1.05 / MEAN_S
    assert any("whatever fleet.routing says" in warning for warning in plan["warnings"])


def test_a_load_test_tells_the_fleet_only_how_far_the_profile_overrates_a_replica(groups):
    file = load_study(groups(CACHED, {}))
    case = case_of(file, "a")
    fit = {"evidence": "emulated", "max_concurrency": 2, "mean_input_tokens": 1100, "mean_output_tokens": 2}
    profile = Profile.model_validate(CACHED | {"fit": fit})
    never_hits = replace(case.requirements.lengths, shared_tokens=None)
    stages = [closed_stage(profile, never_hits, users, 1500) for users in (1, 2)]
    measured = MeasuredStages(Stored(FACTS, stages), profile, can_go_on=False)
    search = file.study.search.model_copy(update={"max_concurrency": 2})
    replica = capacity_from_stages(measured, case.requirements, case.deployment, search).replica
    assert replica.confirmed_share == pytest.approx(MEAN_S / 1.1, rel=0.03)
