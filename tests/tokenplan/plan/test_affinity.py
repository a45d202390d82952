"""Two turns, of 100 and 201 prompt tokens at 1 ms each. With its history cached, the second has 100 to prefill."""

from dataclasses import replace
from pathlib import Path

import pytest

from tests.synthetic import FACTS, closed_stage
from tokenplan.inputs.case import case_of
from tokenplan.inputs.stored import Stored
from tokenplan.inputs.study_file import load_study
from tokenplan.plan.capacity.stages import capacity_from_stages
from tokenplan.plan.evidence import MeasuredStages
from tokenplan.plan.verdict import warnings_of
from tokenplan.scenarios.profile import Profile

WORKLOAD = {"input_tokens": 100, "output_tokens": 1, "turns": 2}
PROFILE = {"step": {"base": "1us", "per_prefill_token": "1ms"}, "max_batch": 1, "prefix_hits": 1}
COLD_RATE = 1000 / 150.5
WARM_RATE = 1000 / 100


@pytest.fixture
def conversations(study):
    Path("p.yaml").write_text(str(PROFILE))
    candidates = {
        "plain": {"profile": "p.yaml"},
        "spilling": {"profile": "p.yaml", "overflow": "api"},
        "sticky": {"profile": "p.yaml", "fleet": {"session_affinity": True}},
        "api": {"price": {"per_million": {"input": 1, "cached": 0.1, "output": 1}}},
    }
    return study(candidates, workload=WORKLOAD, traffic={"mean_rate": "25/s"}, fleet={"window": "2min"})


def test_history_counts_in_a_replicas_limit_only_with_affinity(cli, conversations):
    plans = {one["name"]: one for one in cli("plan", conversations, "-o", "out", "--json").json["candidates"]}
    rates = [plans[name]["requests_per_s"] for name in ("plain", "spilling", "sticky")]
    assert rates == pytest.approx([COLD_RATE, COLD_RATE, WARM_RATE], rel=0.02)
    assert plans["plain"]["bridge_replicas"]["held to the SLA"] == pytest.approx(25 / COLD_RATE, rel=0.02)
    usage = plans["api"]["months"][0]["usage"]
    assert usage["cached_tokens"] / usage["requests"] == pytest.approx(50.5, rel=0.02)
    assert "cached_tokens" not in plans["spilling"]["months"][0]["usage"]  # its API has not seen the earlier turn


def test_a_measured_limit_is_cut_for_the_hits_that_a_fleet_would_not_get(conversations):
    file = load_study(conversations)
    case = case_of(file, "plain")
    fit = {"evidence": "emulated", "max_concurrency": 2, "mean_input_tokens": 150, "mean_output_tokens": 1}
    profile = Profile.model_validate(PROFILE | {"fit": fit})
    stages = [closed_stage(profile, case.requirements.lengths, users, 1500) for users in (1, 2)]
    measured = MeasuredStages(Stored(FACTS, stages), profile, can_go_on=False)
    search = file.study.search.model_copy(update={"max_concurrency": 2})

    def capacity(affinity):
        requirements = replace(case.requirements, session_affinity=affinity)
        return capacity_from_stages(measured, requirements, case.deployment, search)

    sticky = capacity(affinity=True)
    routed = capacity(affinity=False)
    rates = [sticky.replica.limit_rate, routed.replica.limit_rate, routed.replica.flat_out_rate]
    assert rates == pytest.approx([WARM_RATE, COLD_RATE, COLD_RATE], rel=0.03)
    assert (routed.tokens, routed.throughput) == (sticky.tokens, sticky.throughput)
    assert any("no session affinity" in warning for warning in warnings_of(routed.findings))
