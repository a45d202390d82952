"""Several candidates in one study: variants, fleets of URLs, parity, and engines that fail."""

import json
import sys
from pathlib import Path

import pytest

from tests.conftest import ROOT
from tests.mock_server import MockServer
from tokenplan.inputs.study_file import load_study

pytestmark = pytest.mark.slow

QUICK = {
    "sla": ["ttft p50 <= 1s"],
    "search": {"max_concurrency": 2, "arrival_rate": False, "prefill_decode": False},
    "traffic": {"mean_rate": "5/s"},
    "fleet": {"window": "1min"},
}
SERVER = """
import os, socket, sys, time
sys.path.insert(0, {root!r})
from tests import mock_server

port, mode = int(sys.argv[1]), sys.argv[2]
print("loading", mode, flush=True)
time.sleep({{"never": 60, "slow": 1}}.get(mode, 0))
if mode == "oom":
    sys.exit("torch.OutOfMemoryError: CUDA out of memory." + "\\n  a frame" * 30)
mock_server.MockServer.server_bind = lambda self: setattr(self, "socket", socket.create_server(("127.0.0.1", port)))
mock_server.MockServer.server_port = port
dies = lambda server: print("the last words", flush=True) or os._exit(9) if len(server.prompts) > 9 else None
mock_server.MockServer(**{{"fault": dies}} if mode == "dies" else {{}}).serve_forever()
"""


def own_server(mode, **keys):
    Path("server.py").write_text(SERVER.format(root=str(ROOT)))
    return {"launch": {"engine": "command", "command": [sys.executable, "server.py", "{port}", mode]} | keys}


def by_name(result):
    return {one["name"]: one for one in result.json["candidates"]}


def test_an_engine_that_fails_costs_its_candidate_alone_and_shows_its_log(cli, study):
    candidates = {mode: own_server(mode) for mode in ("oom", "dies", "slow")}
    candidates["never"] = own_server("never", start_timeout="1s")
    result = cli("run", study(candidates, **QUICK), "-o", "out", "--json")
    plans = by_name(result)
    assert (result.status, result.json["recommended"]) == (0, "slow")
    assert "ran out of memory" in plans["oom"]["reason"]
    assert "CUDA out of memory" in plans["oom"]["reason"]
    assert "the last words" in str(plans["dies"]["warnings"]) + plans["dies"]["reason"]
    assert "not ready after 1 s" in plans["never"]["reason"]
    assert "loading never" in plans["never"]["reason"]

    startup = plans["slow"]["startup"]
    assert (startup["ready_s"] > 1, startup["first_token_s"] > 0.02, startup["compile_s"]) == (True, True, None)
    fleet = {"window": "1min", "provisioning": "2min"}
    later = by_name(cli("plan", study(candidates, **QUICK | {"fleet": fleet}), "-o", "out", "--json"))["slow"]
    assert later["cold_start_s"] == pytest.approx(120 + startup["ready_s"] + startup["first_token_s"])


def test_a_list_of_batch_limits_is_ranked_by_throughput_a_device(cli, study):
    Path("p.yaml").write_text("step: {base: 20ms}")
    launch = {"engine": "emulator", "profile": "p.yaml", "max_num_seqs": [1, 4]}
    path = study({"e": {"launch": launch}}, **QUICK | {"search": QUICK["search"] | {"max_concurrency": 4}})
    plans = by_name(cli("run", path, "-o", "out", "--only", "e", "--json"))
    one, four = plans["e-seqs1"], plans["e-seqs4"]
    assert (four["variant_rank"], one["variant_rank"], one["settings"]) == (1, 2, {"max_num_seqs": 1})
    assert one["output_tokens_per_s_per_device"] == pytest.approx(50, rel=0.15)
    assert four["output_tokens_per_s_per_device"] > 2.5 * one["output_tokens_per_s_per_device"]
    assert "Variants of e" in Path("out/report.html").read_text()


def test_several_urls_share_the_load_and_the_plan_is_of_one(cli, study, emulator):
    urls = [emulator("step: {base: 10ms}\nmax_batch: 2") for _ in range(2)]
    keys = QUICK | {"search": QUICK["search"] | {"max_concurrency": 8}, "traffic": {"mean_rate": "90/s", "gap_cv": 0}}
    keys["sla"] = ["ttft p70 <= 45ms"]
    keys["workload"] = {"input_tokens": 30, "output_tokens": 10}
    path = study({"e": {"url": urls, "replicas_under_test": [1, 2]}}, **keys)
    plans = by_name(cli("run", path, "-o", "out", "--json"))
    one, two = plans["e-replicas1"], plans["e-replicas2"]
    assert two["stages"][-1]["requests_per_s"] == pytest.approx(40, rel=0.15)
    assert [one["requests_per_s"], two["requests_per_s"]] == pytest.approx([20, 20], rel=0.15)
    assert (two["scaling_efficiency"], two["max_concurrency"]) == (pytest.approx(1, abs=0.15), 2)
    assert abs(one["replicas"] - two["replicas"]) <= 1
    assert "communication between devices is not timed" in Path("out/report.md").read_text()

    cli("fit", "out", "--candidate", "e-replicas2", "-o", "f.yaml")
    load = ("--concurrency", 8, "--input-tokens", 30, "--output-tokens", 10, "--json")
    assert cli("simulate", "--profile", "f.yaml", *load).json["stages"][0]["requests_per_s"] == pytest.approx(
        20, rel=0.2
    )


def test_a_cheaper_candidate_that_answers_wrongly_is_ruled_out_with_no_new_load(cli, study):
    with MockServer() as good, MockServer(word=" y") as wrong:
        candidates = {
            "good": {"url": good.url, "fingerprint": {"precision": "bfloat16"}},
            "wrong": {"url": wrong.url, "price": {"rent": "1/h"}, "fingerprint": {"precision": "int4"}},
        }
        before = cli("run", study(candidates, **QUICK), "-o", "out", "--json").json
        sent = len(good.requests)
        result = cli("run", study(candidates, parity={"max_tokens": 5}, **QUICK), "-o", "out", "--json")
    assert (before["recommended"], result.json["recommended"]) == ("wrong", "good")
    assert "different precisions (good: bf16; wrong: int4)" in before["warnings"][0]
    page = Path("out/report.html").read_text()
    assert page.index("different precisions") < page.index("Recommended")
    assert by_name(result)["wrong"]["lost_because"].startswith("it answers wrongly")
    asked = [request.body for request in good.requests if request.body.get("temperature") == 0]
    assert (len(asked), any("ignore_eos" in body for body in asked)) == (21, False)
    assert len(good.requests) - sent < 35


def test_every_url_of_a_fleet_is_asked(cli, study):
    with MockServer() as good, MockServer(word=" y") as wrong:
        path = study({"a": {"url": [good.url, wrong.url]}}, parity={"max_tokens": 3}, **QUICK)
        result = cli("run", path, "-o", "out", "--json")
    assert (result.status, "URL 2" in by_name(result)["a"]["reason"]) == (1, True)


def test_parity_waits_for_its_reference(cli, study, dead_url):
    with MockServer() as server:
        path = study({"first": {"url": dead_url}, "b": {"url": server.url}}, parity={"max_tokens": 2}, **QUICK)
        result = cli("run", path, "-o", "out", "--only", "b", "--json")
    assert (result.status, "first, has not answered" in by_name(result)["b"]["reason"]) == (3, True)


def test_check_shows_each_variants_command_and_whether_it_fits(cli, study):
    header = json.dumps({"w": {"dtype": "BF16", "shape": [70 * 10**9], "data_offsets": [0, 140 * 10**9]}}).encode()
    Path("weights").mkdir()
    Path("weights/model.safetensors").write_bytes(len(header).to_bytes(8, "little") + header)
    Path("weights/config.json").write_text('{"num_hidden_layers": 8, "hidden_size": 64, "num_attention_heads": 4}')
    launch = {"engine": "vllm", "container": True, "container_program": "true", "weights": "weights"}
    candidate = {"launch": launch | {"tensor_parallel_size": [1, 2]}, "device_memory": "80GB"}
    result = cli("check", study({"h": candidate | {"price": {"rent": "2/h per device"}}}), "--json")
    assert [(one["ok"], one["memory"]["fits"]) for one in result.json["candidates"]] == [(False, False), (True, True)]
    assert by_name(result)["h-tp2"]["commands"][0].endswith("--tensor-parallel-size 2")
    assert "Does not fit (estimated): weights take 130 GiB" in cli("check", "study.yaml").out


def test_data_parallel_sizes_make_variants_that_pay_for_their_devices(study):
    launch = {"engine": "vllm", "tensor_parallel_size": 2, "data_parallel_size": [1, 4]}
    file = load_study(Path(study({"h": {"launch": launch, "price": {"rent": "2/h per device"}}})))
    assert {name: one.devices_per_replica for name, one in file.study.candidates.items()} == {"h-dp1": 2, "h-dp4": 8}


TP = {"engine": "vllm", "tensor_parallel_size": [1, 2]}


@pytest.mark.parametrize(
    ("candidate", "message"),
    [
        ({"launch": TP}, "price.rent: more than one device"),
        ({"launch": TP, "price": {"rent": "9/h per node"}}, "price.devices_per_node: is needed"),
        ({"launch": TP, "devices_per_replica": 2, "price": {"rent": "2/h per gpu"}}, "follows from each variant"),
        ({"launch": {"engine": "vllm", "max_num_seqs": [4, "many"]}}, "max_num_seqs: expected whole numbers"),
        ({"launch": {"engine": "vllm", "max_num_seqs": list(range(1, 99))}}, "98 variants, and the limit is 64"),
        (
            {"launch": {"engine": "ollama", "max_num_batched_tokens": [4, 8]}},
            "a.launch.max_num_batched_tokens: does not",
        ),
        (
            {"launch": {"engine": "command", "command": ["x", "{port}"], "max_num_seqs": [1, 2]}},
            "must hold {max_num_seqs}",
        ),
        ({"url": ["http://127.0.0.1:9/v1"] * 2}, "one URL for each replica"),
        ({"url": "http://127.0.0.1:9/v1", "replicas_under_test": 2}, "needs launch, or a URL for each"),
        ({"profile": "p.yaml", "price": {"rent": "2/h", "power": {"pue": 1, "per_kwh": 1}}}, "power.busy: this key is"),
    ],
)
def test_a_doubtful_candidate_is_refused(cli, study, candidate, message):
    assert message in cli("plan", study({"a": candidate}), "-o", "out").message(2)


def test_measured_power_prices_the_energy_and_a_log_is_audited(cli, study):
    """The stored stages are given the readings of two devices: 700 W together at the limit, and 100 W at rest."""
    Path("engine.log").write_text(
        "INFO Initializing a V1 LLM engine (v0.35.0) with config: dtype=torch.bfloat16, quantization=fp8,\n"
        "WARNING Your GPU does not have native support for FP8 computation\n"
    )
    power = {"pue": 1.5, "per_kwh": 0.1}

    def planned(command, **stated):
        price = {"rent": "1/h per device", "devices_per_node": 8, "power": power | stated}
        candidate = {"url": server.url, "devices_per_replica": 2, "price": price, "log": "engine.log"}
        return by_name(cli(command, study({"a": candidate}, **QUICK), "-o", "out", "--json"))["a"]

    with MockServer() as server:
        unmetered = planned("run")
    assert (unmetered["lines"]["energy"], "No power was measured" in str(unmetered["warnings"])) == (None, True)
    assert "Its log says: WARNING Your GPU does not have native support for FP8" in str(unmetered["warnings"])
    assert unmetered["fingerprint"]["precision"] == "fp8"

    for path in Path("out").glob("measurements/*/*.json"):
        stored = json.loads(path.read_text())
        stored.get("stage", {})["telemetry"] = {"devices": {"source": "NVML", "count": 2, "mean_power_w": 700}}
        path.write_text(json.dumps(stored | ({} if "stage" in stored else {"idle_power_w": 100})))
    for stated, rest_kw in (({}, 0), ({"idle": "1kW", "busy": "9kW"}, 0.6)):
        plan = planned("plan", **stated)
        busy_nodes = plan["utilization"] * plan["replicas"] / 4
        kw = plan["nodes"] * (0.4 + rest_kw) + busy_nodes * (2.8 - 0.4)
        assert plan["lines"]["energy"] == pytest.approx(kw * 1.5 * 730 * 0.1)
        assert ("devices alone" in str(plan["warnings"])) == (not stated)
