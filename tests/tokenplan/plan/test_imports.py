import csv
import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

import tokenplan
from tests.conftest import ROOT
from tests.loadgen.importers.test_importers import VLLM

WORKLOAD = {"input_tokens": 100, "output_tokens": 11}


def sweep(folder, **changes):
    """A server with four slots, each of which takes 0.1 s to the first token and 0.1 s for the rest: 20 a second."""
    Path(folder).mkdir()
    for rate, served, ttft_ms in ((1, 1, 100), (3, 3, 101), (40, 20, 2600), (80, 20, 3800)):
        figures = {
            "request_rate": rate, "num_prompts": 200, "completed": 200, "duration": 200 / served,
            "total_input_tokens": 20_000, "total_output_tokens": 2200, "request_throughput": served,
            "output_throughput": 11 * served, "mean_ttft_ms": ttft_ms, "median_ttft_ms": ttft_ms,
            "p99_ttft_ms": 1.2 * ttft_ms, "mean_tpot_ms": 10, "median_tpot_ms": 10, "p99_tpot_ms": 11,
        }  # fmt: skip
        Path(folder, f"{rate}.json").write_text(json.dumps(VLLM | figures | changes))


def test_what_import_saves_reads_back_the_same_and_never_replaces_another_file(cli):
    sweep("a")
    Path("a/3.json").rename("a/run.json")
    Path("a/r.csv").write_text("start_s,input_tokens,output_tokens,ttft_ms,e2e_ms\n0,5,3,10,30\n1,5,3,,\n")
    rules = ("--sla", "ttft p99 <= 1s", "tpot p99 <= 1s")
    first, again = cli("import", "a", *rules, "-o", "s.json", "--json"), cli("import", "s.json", *rules, "--json")
    assert (first.status, [stage["verdict"] for stage in first.json["stages"]].count("fail")) == (1, 2)
    assert first.json["stages"] == again.json["stages"]
    assert "2 of 4 saturated" in cli("import", "a/*.json").out
    assert "would be overwritten" in cli("import", "a", "-o", "a/1.json").message(2)


def test_a_plan_stays_below_what_was_served_and_says_what_is_unproven(cli, study):
    sweep("a")
    candidates = {"a": {"results": "a/*.json"}}
    result = cli("plan", study(candidates, model="m", workload=WORKLOAD | {"output_tokens": 22}), "-o", "out", "--json")
    [plan] = result.json["candidates"]
    assert (result.status, plan["evidence"], plan["verdict"], len(plan["imported"])) == (0, "imported", "unproven", 4)
    # 220 output tokens a second were seen, so ten of these longer answers. The traffic is 20 a second.
    assert plan["requests_per_s"] <= 0.9 * 10 + 1e-9
    assert plan["flat_out_tokens_per_s"] <= 220 + 1e-9
    assert (plan["replicas"] >= 3, plan["cost_per_month"]) == (True, pytest.approx(plan["paid_replicas"] * 2 * 730))
    page = Path("out/report.html").read_text()
    for text in (
        "2 of 4 imported points are saturated",
        "the study has 100 and 22",
        "No imported result shows the SLA",
    ):
        assert text in page
    assert tokenplan.frame("out")["saturated"].tolist() == [False, False, True, True]


def test_bursts_do_not_take_a_replica_above_what_was_seen_when_no_point_filled_it(cli, study):
    sweep("a", mean_tpot_ms=100, median_tpot_ms=100, p99_tpot_ms=101)
    traffic = {"mean_rate": "6/s", "bursts": {"height": 4, "length": "100s", "every": "5min"}}
    path = study({"a": {"results": "a/?.json"}}, model="m", workload=WORKLOAD, traffic=traffic)
    plan = cli("plan", path, "-o", "out", "--json").json
    assert plan["candidates"][0]["replicas"] >= plan["traffic"]["busiest_minute_rate"] / 3


def test_a_fleet_far_above_what_the_seen_load_needs_is_called_cautious(cli, study):
    sweep("a")
    traffic, sla = {"mean_rate": "6/s", "gap_cv": 5}, ["ttft p99 <= 400ms"]
    path = study({"a": {"results": "a/3.json"}}, model="m", workload=WORKLOAD, traffic=traffic, sla=sla)
    [plan] = cli("plan", path, "-o", "out", "--json").json["candidates"]
    # Three a second were seen to hold, so two replicas would do.
    assert plan["replicas"] > 2
    assert f"too cautious: the simulation asks for {plan['replicas']} replicas, but" in str(plan["warnings"])
    assert "at that rate 2 would" in str(plan["warnings"])


def test_what_the_files_state_is_the_fingerprint_and_another_model_leads_the_report(cli, study):
    sweep("a", gpu_name="H100", gpu_count=2)
    sweep("b", model_id="other")
    candidates = {"a": {"results": "a/3.json"}, "b": {"results": "b/80.json"}}
    path = study(candidates, model="m", workload=WORKLOAD, sla=["tpot p99 <= 10.5ms"])
    plan = cli("plan", path, "-o", "out", "--json").json
    a, b = sorted(plan["candidates"], key=lambda one: one["name"])
    assert (a["fingerprint"]["devices"], b["fingerprint"]["devices"]) == ("2 × H100", None)
    assert "different models (a: m; b: other)" in plan["unlike"][0]
    assert "missed tpot p99 <= 10.5ms; the best was 11 ms" in " ".join(b["warnings"])


@pytest.mark.parametrize(
    ("results", "message"),
    [
        (["a", "b"], "several models: m, other"),
        ("a/*.jsn", "no file matches"),
        ({"file": "a", "colums": {}}, 'did you mean "columns"?'),
        ({"file": "t.csv", "columns": {"e2e": "wait"}}, 'say the unit of "wait"'),
        ({"file": "t.csv", "columns": {"e2e_s": "wait"}}, "does not say how long the requests were"),
        (["a", str(ROOT / "tests/formats/1/run")], "make two candidates"),
    ],
)
def test_results_that_cannot_be_planned_on_are_refused(cli, study, results, message):
    sweep("a")
    sweep("b", model_id="other")
    Path("t.csv").write_text("concurrency,wait\n1,2\n")
    assert message in cli("check", study({"a": {"results": results}})).message(2)


def test_two_deployments_that_name_no_hardware_are_told_apart_by_their_latency(cli, study):
    sweep("a")
    sweep("b", mean_tpot_ms=5)
    assert "may be of different deployments" in cli("check", study({"a": {"results": ["a", "b"]}})).out


def test_an_export_holds_every_record_keeps_text_as_text_and_reads_back(cli):
    shutil.copytree(ROOT / "tests/formats/1/run", "run")
    logs = sorted(Path("run").glob("measurements/*/*.jsonl"))
    records = [[json.loads(line) for line in log.read_text().splitlines()] for log in logs]
    records[0][0] |= {"outcome": "failed", "error": '=1+1, "née"\nmore'}
    logs[0].write_text("".join(json.dumps(record) + "\n" for record in records[0]))
    assert cli("export", "run", "--json").json["requests"] == sum(map(len, records))
    for table in ("stages", "requests"):
        pd.testing.assert_frame_equal(tokenplan.frame("run", table), pd.read_parquet(f"run/export/{table}.parquet"))
    with Path("run/export/requests.csv").open(encoding="utf-8-sig", newline="") as file:
        assert next(csv.DictReader(file))["error"] == '\'=1+1, "née"\nmore'
    assert tokenplan.frame("run", "requests")["error"][0] == '=1+1, "née"\nmore'
    stages = cli("import", "run/export/requests.csv", "--json").json["stages"]
    ttfts_s = [[record["ttft_s"] for record in own if record["outcome"] == "ok"] for own in records]
    assert [s["ttft_ms"]["mean"] for s in stages] == pytest.approx([1000 * sum(s) / len(s) for s in ttfts_s], abs=0.001)
    assert cli("export", "run").status == 0
    Path("stages.csv").write_text("mine\n")
    assert "would be overwritten" in cli("export", "run", "-o", ".").message(2)
