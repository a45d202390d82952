"""The same evidence gives one answer, which is only as sure as that evidence."""

import json
import math
import shutil
from pathlib import Path

import pytest
import yaml

from tests.conftest import ROOT
from tests.loadgen.importers.test_importers import VLLM
from tests.tokenplan.plan.test_imports import WORKLOAD, sweep
from tokenplan.scenarios.profile import Fit, load_profile
from tokenplan.scenarios.sla import parse_rule
from tokenplan.simulator.cost.ranking import rank_key

FIT = {"evidence": "measured", "max_concurrency": 64, "mean_input_tokens": 100, "mean_output_tokens": 11}
CHECKED = {"held_out_error": {"ttft_p50": 0.01, "tpot_p50": 0.01}}
STEP = {"base": "20ms", "per_prefill_token": "500us", "per_decode_sequence": "200us"}
ONE_CLASS = {"mix": {"chat": WORKLOAD}}


def profile(name, fit=None, **keys):
    Path(name).write_text(yaml.safe_dump({"step": STEP, "max_batch": 64} | keys | ({"fit": FIT | fit} if fit else {})))
    return {"profile": name}


@pytest.fixture
def plan(cli, study):
    def run(candidates, **changes):
        flat = {"workload": WORKLOAD, "traffic": {"mean_rate": "40/s"}, "fleet": {"window": "1min"}}
        document = cli("plan", study(candidates, model="m", **flat | changes), "-o", "out", "--json").json
        return document | {"by_name": {candidate["name"]: candidate for candidate in document["candidates"]}}

    return run


@pytest.mark.parametrize(
    ("rule", "gap_ms"),
    [
        ("ttft p50 <= 1s", 10),
        ("ttft p90 <= 1s", 300),
        ("ttft p99.5 <= 1s", 300),
        ("ttft p99.99 <= 1s", 300),
        ("ttft p99 <= 1s for chat", 300),
        ("ttft p95 <= 1s for long_docs", 700),
        ("e2e p99 <= 1s", 80),
        ("tpot p99 <= 1s", 0),
    ],
)
def test_each_rule_has_the_gap_of_its_metric(rule, gap_ms):
    gaps = {"ttft_p50": "10ms", "ttft_p99": "300ms", "ttft_p99.9": "200ms"}
    gaps |= {"ttft_p99_long_docs": "700ms", "e2e_p95_chat": "80ms"}
    assert Fit(**FIT, tail_gap=gaps).tail_gap_s(parse_rule(rule)) == pytest.approx(gap_ms / 1000)


@pytest.mark.parametrize(("rule", "workload"), [("ttft p99.5 <= {}", WORKLOAD), ("ttft p99 <= {} for chat", ONE_CLASS)])
def test_a_tail_is_the_same_as_a_lower_limit(plan, rule, workload):
    def replicas(fit, limit):
        candidates = {"a": profile("p.yaml", CHECKED | fit)}
        return plan(candidates, workload=workload, sla=[rule.format(limit)])["by_name"]["a"]["replicas"]

    with_a_tail = replicas({"tail_gap": {"ttft_p99": "330ms"}}, "500ms")
    assert with_a_tail == replicas({}, "170ms") > replicas({}, "500ms")


def test_imports_keep_their_tail_under_every_rule(plan):
    """The kernel gives the points a P99 of about 0.1 s, where 0.4 s was measured."""
    sweep("a", p99_ttft_ms=400)
    cases = [("p99 <= 1s", WORKLOAD), ("p99.5 <= 1s", WORKLOAD), ("p99 <= 1s for chat", ONE_CLASS)]
    gaps_s = []
    for text, workload in cases:
        planned = plan({"a": {"results": "a/3.json"}}, workload=workload, sla=[f"ttft {text}"])["by_name"]["a"]
        gaps_s.append(load_profile(Path("out", planned["profile"])).fit.tail_gap_s(parse_rule(f"ttft {text}")))
    assert gaps_s[0] == gaps_s[1] == gaps_s[2] > 0.1


def test_a_load_that_missed_a_rule_missed_every_stricter_one(plan):
    sweep("a")
    Path("a/3.json").write_text(Path("a/3.json").read_text().replace('"p99_tpot_ms": 11', '"p99_tpot_ms": 51'))
    for percentile in (99, 99.5):
        planned = plan({"a": {"results": "a/?.json"}}, sla=[f"tpot p{percentile} <= 50ms"])["by_name"]["a"]
        assert planned["requests_per_s"] == pytest.approx(0.9 * 3)


def speed_assumption(candidate):
    [assumption] = [one for one in candidate["assumptions"] if one["name"] == "error in a replica's speed"]
    return assumption


def test_an_unknown_error_is_a_wide_one(plan):
    """A replica serves four requests a second, so the fleet is the load over its speed."""
    slots = {"step": {"base": "100ms"}, "max_batch": 4}
    candidates = {
        "unchecked": profile("u.yaml", {"mean_output_tokens": 10}, **slots),
        "written": profile("w.yaml", **slots),
    }
    changes = {"workload": WORKLOAD | {"output_tokens": 10}, "traffic": {"mean_rate": "38/s"}}
    by_name = plan(candidates, sla=["ttft p99 <= 1min"], **changes)["by_name"]
    unchecked = by_name["unchecked"]
    written = by_name["written"]
    factor = math.exp(1.2816 * 0.3 * math.sqrt(math.pi / 2))
    assert unchecked["replicas"] == written["replicas"] == 10
    assert unchecked["replicas_range"] == {"low": math.ceil(9.5 / factor), "high": math.ceil(9.5 * factor)}
    assert unchecked["mean_cost_spread"]["p90"] > 1.4 * unchecked["mean_cost_per_month"]
    assert (unchecked["assumed_speed_error"], speed_assumption(unchecked)["evidence"]) == (0.3, "assumed")
    assert "an assumed error of 30%" in Path("out/report.html").read_text()
    assert written["replicas_range"] == {"low": 10, "high": 10}
    assert "hand-written" in speed_assumption(written)["value"]


def grid(*lengths):
    """Closed loops on a replica that takes 10 ms and 0.5 ms a user for a token, and 20 µs for one of a prompt."""
    rows = ["input_tokens,output_tokens,concurrency,ttft_ms,tpot_ms"]
    served = {}
    for prompt, answer in lengths:
        for users in (2, 8):
            ttft_ms = 15 + 0.02 * prompt * (1 + 0.05 * users)
            tpot_ms = 10 + 0.5 * users + 0.02 * prompt * (users - 1) / answer
            rows.append(f"{prompt},{answer},{users},{ttft_ms},{tpot_ms}")
            served[prompt, answer] = 1000 * users / (ttft_ms + tpot_ms * (answer - 1))
    Path("points.csv").write_text("\n".join(rows))
    return served


def by_both_routes(cli, plan, results, **changes):
    """Returns the plan of the results, having checked that their profile gives the same."""
    cli("fit", results, "-o", "fitted.yaml")
    by_name = plan({"direct": {"results": results}, "fitted": {"profile": "fitted.yaml"}}, **changes)["by_name"]
    direct = by_name["direct"]
    fitted = by_name["fitted"]
    assert direct["replicas"]
    for key in ("replicas", "replicas_range", "requests_per_s", "cost_per_month", "reason", "assumed_speed_error"):
        assert direct[key] == fitted[key]
    assert set(fitted["warnings"]) <= set(direct["warnings"])
    return fitted


def test_points_that_bound_the_workload_hold_their_profile_too(cli, plan):
    sweep("a")
    planned = by_both_routes(cli, plan, "a", workload=WORKLOAD | {"output_tokens": 22})
    # The SLA was missed at 220 output tokens a second, which is ten of these answers.
    assert planned["requests_per_s"] <= 0.9 * 10 + 1e-9


def test_short_answers_are_not_held_to_the_nearest_lengths_alone_and_widen_the_range(cli, plan):
    served = grid((100, 40), (400, 40))
    inside = by_both_routes(cli, plan, "points.csv", workload={"input_tokens": 100, "output_tokens": 40})
    assert inside["requests_per_s"] <= served[100, 40] * (1 + 1e-6)
    assert inside["assumed_speed_error"] is None
    assert "Outside the measured range: answers" not in str(inside["warnings"])

    short = {"workload": {"input_tokens": 100, "output_tokens": 5}, "traffic": {"mean_rate": "400/s"}}
    outside = by_both_routes(cli, plan, "points.csv", **short)
    # The longest prompts showed the most input tokens a second: four of the study's for each.
    assert outside["requests_per_s"] == pytest.approx(4 * served[400, 40])
    assert "Outside the measured range: answers average 5 tokens" in str(outside["warnings"])
    # An eighth is three halvings.
    assert outside["assumed_speed_error"] == pytest.approx(math.hypot(outside["held_out_error"]["tpot_mean"], 0.3))
    assert outside["replicas_range"]["high"] >= 1.5 * outside["replicas"]


@pytest.mark.parametrize("errors", [{}, {"tpot_p50": 0.2}])
def test_a_poor_fit_comes_after_all_that_can_be_planned_on(plan, errors):
    poor = profile("poor.yaml", {"held_out_error": errors}) | {"price": {"rent": "1/h"}}
    both = plan({"poor": poor, "sound": profile("sound.yaml", CHECKED)})
    sound, second = both["candidates"]
    assert (both["recommended"], sound["poor_fit"]) == ("sound", None)
    assert second["cost_per_month"] == sound["cost_per_month"] / 2
    assert "too poor to plan on" in second["lost_because"]
    assert {ranking["recommended"] for ranking in both["by_headroom"]} == {"sound"}
    assert "poor comes first only because" in str(plan({"poor": poor})["warnings"])


def test_a_poor_fit_does_not_serve_until_delivery_where_another_can(plan):
    owned = {"price": {"own": {"purchase": 10_000, "life": "4y", "lead_time": "60d"}}}
    sound = {"owned": profile("sound.yaml", CHECKED) | owned, "sound": {"profile": "sound.yaml"}}
    poor = profile("poor.yaml", {"held_out_error": {}}) | {"price": {"rent": "1/h"}}
    without, beside = (plan(candidates)["by_name"]["owned"] for candidates in (sound, sound | {"poor": poor}))
    assert beside["present_cost"] == without["present_cost"] > 0


def test_a_pass_on_a_real_server_stands_whatever_its_fit():
    assert rank_key("pass", "measured", 200, poor_fit=True) < rank_key("unproven", "assumed", 100, poor_fit=False)
    assert rank_key("pass", "emulated", 100, poor_fit=True) > rank_key("unproven", "assumed", 200, poor_fit=False)


def test_a_pass_on_the_emulator_does_not_outrank_a_cheaper_api(cli):
    shutil.copytree(ROOT / "tests/formats/1", "stored")
    path = Path("stored/study.yaml")
    study = yaml.safe_load(path.read_text())
    api = {"price": {"per_million": {"input": 1e-6, "output": 1e-6}}}
    study["candidates"] = {"launched": study["candidates"]["launched"], "cheap": api}
    path.write_text(yaml.safe_dump(study, sort_keys=False))
    document = cli("plan", path, "-o", "stored/run", "--json").json
    first, second = document["candidates"]
    assert (first["name"], first["verdict"]) == ("cheap", "unproven")
    assert (second["verdict"], second["evidence"], second["poor_fit"]) == ("pass", "emulated", None)
    assert {ranking["recommended"] for ranking in document["by_headroom"]} == {"cheap"}


def steady_points(*rates_and_tails_ms):
    Path("a").mkdir()
    for rate, tail_ms in rates_and_tails_ms:
        figures = {
            "request_rate": rate, "num_prompts": 200, "completed": 200, "duration": 200 / rate,
            "total_input_tokens": 20_000, "total_output_tokens": 2200, "request_throughput": rate,
            "output_throughput": 11 * rate, "mean_ttft_ms": 100 + rate / 3, "median_ttft_ms": 100 + rate / 3,
            "p99_ttft_ms": tail_ms, "mean_tpot_ms": 10, "median_tpot_ms": 10, "p99_tpot_ms": 11,
        }  # fmt: skip
        Path("a", f"{rate}.json").write_text(json.dumps(VLLM | figures))


def test_under_bursts_a_lower_limit_on_imports_never_takes_fewer_replicas(plan):
    steady_points((2, 130), (6, 150), (10, 700))
    traffic = {"mean_rate": "30/s", "bursts": {"height": 3, "length": "10s", "every": "2min"}}
    replicas = []
    simulated_limits_s = []
    for limit_s in (2, 0.71, 0.69):
        rule = f"ttft p99 <= {limit_s}s"
        [one] = plan({"a": {"results": "a"}}, sla=[rule], traffic=traffic, fleet={"window": "2min"})["candidates"]
        replicas.append(one["replicas"])
        simulated_limits_s.append(limit_s - load_profile(Path("out", one["profile"])).fit.tail_gap_s(parse_rule(rule)))
    assert replicas == sorted(replicas)
    assert simulated_limits_s == sorted(simulated_limits_s, reverse=True)


def test_simulate_says_where_a_load_goes_beyond_the_points(cli):
    steady_points((2, 130), (6, 700), (10, 700))
    cli("fit", "a", "-o", "p.yaml")

    def warnings(rate, *sla):
        load = ("--input-tokens", 100, "--output-tokens", 11, "--rate", rate, "--replicas", 2)
        return str(cli("simulate", "--profile", "p.yaml", *load, *sla, "--json").json["stages"][0]["warnings"])

    assert "measurements" not in warnings("16/s")
    assert "measurements support 10 at these lengths" in warnings("26/s")
    assert "gives it at most 5.4" in warnings("16/s", "--sla", "ttft p99 <= 600ms")


def test_long_prompts_and_long_answers_together_are_outside_points_that_had_them_apart():
    points = [{"input_tokens": 1000, "output_tokens": 7000}, {"input_tokens": 7000, "output_tokens": 1000}]
    fit = Fit(**FIT, **CHECKED, input_range=(1000, 7000), output_range=(1000, 7000), points=points)
    assert (fit.outside(4000, 4000), fit.error_to_plan_on(4000, 4000).share) == ([], 0.01)
    assert "16,000 tokens together, and were at most 8,000" in fit.outside(8000, 8000)[0]
    assert fit.error_to_plan_on(8000, 8000).share == pytest.approx(math.hypot(0.01, 0.1))
