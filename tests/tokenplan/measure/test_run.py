import json
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
import yaml

import tokenplan
from tests.mock_server import MockServer, after_the_probe, slow_above
from tests.waiting import eventually

pytestmark = pytest.mark.slow

QUICK = {"sla": ["ttft p90 <= 1s"], "search": {"max_concurrency": 2, "arrival_rate": False, "prefill_decode": False}}


def emulated(base="2ms"):
    Path("profile.yaml").write_text(f"step: {{base: {base}}}")
    return {"launch": {"engine": "emulator", "profile": "profile.yaml"}}


def test_the_whole_job_then_edits_that_need_no_load(cli, study):
    with slow_above(3) as server:
        first = cli("run", study({"a": {"url": server.url}}), "-o", "out", "--json")
        plan, [a] = first.json, first.json["candidates"]
        assert (first.status, plan["recommended"], a["max_concurrency"], a["verdict"]) == (0, "a", 3, "pass")
        assert (a["spares"], a["paid_replicas"]) == (1, a["replicas"] + 1)
        assert a["cost_per_month"] == pytest.approx(a["paid_replicas"] * 2 * 730)
        assert a["cost_per_m_output_tokens"] == pytest.approx(a["cost_per_month"] / (20 * 4 * 3600 * 730) * 1e6)
        assert json.loads(Path("out/plan.json").read_text()) == plan
        assert json.loads(Path("out/study.json").read_text())["search"]["time_budget"] == "30min"

        connections = server.connections
        dearer = study({"a": {"url": server.url, "price": {"rent": "4/h"}}})
        [again] = cli("run", dearer, "-o", "out", "--json").json["candidates"]
        assert (again["cost_per_month"], server.connections) == (2 * a["cost_per_month"], connections)

    longer = {"input_tokens": 31, "output_tokens": 4}
    stale = cli("plan", study({"a": {"url": server.url}}, workload=longer), "-o", "out", "--json")
    assert (stale.status, stale.json["recommended"], stale.json["candidates"][0]["cost_per_month"]) == (3, None, None)
    assert "the study needs" in cli("plan", study({"b": {"results": "out"}}, workload=longer), "-o", "b").message(2)

    [borrowed] = tokenplan.plan(study({"b": {"results": ["out"]}}), "b")["candidates"]
    assert (borrowed["max_concurrency"], borrowed["cost_per_month"]) == (3, a["cost_per_month"])


def test_only_measures_one_and_a_dead_server_costs_its_own_candidate(cli, study):
    with MockServer() as up, MockServer(key="unknown") as locked:
        path = study({"locked": {"url": locked.url}, "up": {"url": up.url}}, **QUICK)
        assert 'did you mean "locked"' in cli("run", path, "-o", "out", "--only", "lock").message(2)
        assert (cli("run", path, "-o", "out", "--only", "locked").status, up.connections) == (4, 0)
        result = cli("run", path, "-o", "out", "--json")
    assert (result.status, result.json["recommended"]) == (0, "up")
    assert "wants an API key" in result.json["candidates"][1]["reason"]


def test_a_missed_sla_exits_1_with_a_report_and_no_price(cli, study):
    with MockServer() as server:
        result = cli("run", study({"a": {"url": server.url}}, sla=["tpot p99 <= 10us"]), "-o", "out")
    assert result.status == 1
    assert 'fails "tpot p99 <= 10us"' in result.out
    assert "No candidate meets the SLA" in Path("out/report.html").read_text()


def test_short_answers_do_not_make_a_server_look_faster(cli, study):
    with MockServer(stop_at=2) as server:
        [a] = cli("run", study({"a": {"url": server.url}}, **QUICK), "-o", "out", "--json").json["candidates"]
    assert a["warnings"][0].startswith("Answers were 50%")
    assert a["requests_per_s"] == pytest.approx(a["levels"][-1]["requests_per_s"] / 2)


def test_a_launched_emulator_is_labelled_counted_alike_and_stopped(cli, study):
    before = psutil.Process().children(recursive=True)
    result = cli("run", study({"a": emulated()}, **QUICK), "-o", "out")
    assert psutil.Process().children(recursive=True) == before
    assert "passed only on the emulator" in result.out
    [a] = json.loads(Path("out/plan.json").read_text())["candidates"]
    assert all(s["evidence"] == "emulated" and s["client_totals"] == s["server_totals"] for s in a["stages"])
    assert yaml.safe_load(Path("out", a["profile"]).read_text())["fit"]["evidence"] == "emulated"
    assert cli("plan", study({"a": emulated("3ms")}, **QUICK), "-o", "out").status == 3


def running_under_load(study):
    command = [sys.executable, "-m", "tokenplan", "run", study({"a": emulated("50ms")}), "-o", "out"]
    process = subprocess.Popen(
        command,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job inherits "ignore"
    )
    eventually(lambda: any(log.stat().st_size for log in Path("out").glob("measurements/*/stage-002.jsonl")))
    return process, psutil.Process(process.pid).children(recursive=True)


def gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize(("stop", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 130), (signal.SIGKILL, -9)])
def test_a_stopped_run_leaves_no_process_and_keeps_its_stages(cli, study, stop, status):
    process, children = running_under_load(study)
    process.send_signal(stop)
    assert "Traceback" not in process.communicate(timeout=60)[1]
    assert (process.returncode, len(children)) == (status, 4)
    eventually(lambda: all(map(gone, children)))
    [a] = cli("plan", "study.yaml", "-o", "out", "--json").json["candidates"]
    assert a["verdict"] == "unproven"
    assert (len(a["stages"]) >= 2, a["stages"][0]["valid"]) == (True, True)


@pytest.mark.parametrize(("victim", "status"), [("emulate", 4), ("worker", 3)])
def test_a_process_that_dies_under_load_invalidates_its_stage(study, victim, status):
    process, children = running_under_load(study)
    [child for child in children if victim in child.cmdline()][-1].kill()
    assert "Traceback" not in process.communicate(timeout=60)[1]
    [a] = json.loads(Path("out/plan.json").read_text())["candidates"]
    assert (process.returncode, a["verdict"], a["stages"][-1]["valid"]) == (status, "unproven", False)
    assert a["warnings"][0].startswith("The search ended early")


def test_run_measures_prefill_and_decode_apart_and_confirms_a_rate(cli, study):
    Path("profile.yaml").write_text(
        "step: {base: 6ms, per_prefill_token: 100us, per_decode_sequence: 2ms}\nmax_batch: 4\ntoken_budget: 4096"
    )
    path = study(
        {"a": {"launch": {"engine": "emulator", "profile": "profile.yaml"}}},
        workload={"input_tokens": 400, "output_tokens": 12},
        sla=["ttft p90 <= 2s"],
        search={"max_concurrency": 4, "time_budget": "5min"},
    )
    result = cli("run", path, "-o", "out", "--details")
    [a] = json.loads(Path("out/plan.json").read_text())["candidates"]
    assert [point["input_tokens"] for point in a["prefill"]] == [100, 200, 400]
    for point in a["prefill"]:
        assert point["ttft_ms"] == pytest.approx(6 + point["input_tokens"] / 10, abs=15)
    steps_ms = {point["batch"]: point["step_ms"] for point in a["decode"] if point["context_tokens"] == 100}
    assert steps_ms == pytest.approx({1: 8, 4: 14}, rel=0.2)
    assert (a["rate_verdict"], a["requests_per_s"]) == ("pass", a["max_rate"])
    assert 0.5 < a["max_rate"] / a["levels"][-1]["requests_per_s"] <= 0.951
    assert a["replicas"] * a["max_rate"] >= 20
    assert a["replicas_if_pooled"] <= a["replicas"]
    assert a["goodput_requests_per_s"] > 0 < a["cold_start"]["first_ttft_ms"]
    assert all(text in result.out for text in ("Prefill alone", "A decode step", "proven open-loop", "Goodput"))
    assert "by batch size and context length" in Path("out/report.html").read_text()


def test_a_mix_is_searched_and_sized_by_each_classs_own_rules(cli, study):
    mix = {
        "chat": {"weight": 3, "input_tokens": 20, "output_tokens": 3},
        "batch": {"input_tokens": 60, "output_tokens": 11, "sla": "e2e p50 <= 10min"},
    }
    with MockServer() as server:
        path = study({"a": {"url": server.url}}, workload={"mix": mix}, **QUICK)
        plan = cli("run", path, "-o", "out", "--json").json
    [a] = plan["candidates"]
    assert plan["sla"] == [share["rule"] for share in a["simulated_misses"]]
    assert plan["sla"] == ["ttft p90 <= 1s for chat", "e2e p50 <= 10min for batch"]
    assert a["output_tokens_per_month"] == pytest.approx(20 * 5 * 3600 * 730)


def test_a_kill_loses_at_most_the_last_second_and_the_run_resumes_at_its_stage(cli, study):
    with MockServer() as server:
        path = study({"a": {"url": server.url}}, search=QUICK["search"])
        with subprocess.Popen([sys.executable, "-m", "tokenplan", "run", path, "-o", "out"]) as process:
            eventually(lambda: len(server.load) > 150)
            process.kill()
        killed_at = time.monotonic()
        saved = sum(len(log.read_bytes().splitlines()) for log in Path("out").glob("measurements/*/*.jsonl"))
        assert saved >= sum(request.at < killed_at - 1 for request in server.load) > 0
        [a] = cli("run", path, "-o", "out", "--json").json["candidates"]
    steps = [(stage["purpose"], stage["concurrency"], stage["valid"]) for stage in a["stages"]]
    assert steps == [("bracket", 1, True), ("bracket", 2, True), ("confirm", 2, False), ("confirm", 2, True)]
    assert a["verdict"] == "pass"


def test_a_full_disk_ends_the_run_clearly_and_it_resumes(cli, study):
    def small_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (30_000, 30_000))

    with MockServer() as server:
        path = study({"a": {"url": server.url}}, search=QUICK["search"])
        command = [sys.executable, "-B", "-m", "tokenplan", "run", path, "-o", "out"]
        full = subprocess.run(command, preexec_fn=small_files, capture_output=True, text=True)
        assert (full.returncode, server.in_flight < 3) == (2, True)
        assert "stage-003.jsonl: cannot write there" in full.stderr.splitlines()[-1]
        [a] = cli("run", path, "-o", "out", "--json").json["candidates"]
    assert [stage["valid"] for stage in a["stages"]] == [True, True, False, True]
    assert a["stages"][2]["requests"]["ok"] > 50


@pytest.mark.parametrize(
    ("behaviour", "status", "reason"),
    [
        ({}, 0, "busiest minute of 40 requests/s is proven open-loop"),
        ({"first_token_s": lambda server: 0.3}, 1, 'at 10 requests/s it misses "ttft p90 <= 200ms"'),
        ({"fault": after_the_probe(lambda server: 429)}, 3, "your quota and not its capacity"),
    ],
)
def test_an_api_is_tested_up_to_the_peak_and_gets_no_replicas(cli, study, behaviour, status, reason):
    with MockServer(**behaviour) as server:
        api = {"url": server.url, "price": {"per_million": {"input": 1, "output": 2}}}
        path = study({"api": api}, sla=["ttft p90 <= 200ms"], traffic={"mean_rate": "40/s"})
        result, sent = cli("run", path, "-o", "out", "--json"), len(server.requests)
        assert (cli("run", path, "-o", "out").status, len(server.requests)) == (status, sent)
    [plan] = result.json["candidates"]
    assert (result.status, plan["replicas"], plan["evidence"]) == (status, None, "measured")
    assert reason in plan["reason"]
