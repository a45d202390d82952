"""The job against real engines on the CPU, with SmolLM2-135M-Instruct. `make test-engines` runs these."""

import os
import shutil
from pathlib import Path

import psutil
import pytest

from tokenplan.servers.launch.downloads import fetch_model

pytestmark = [pytest.mark.engines, pytest.mark.timeout(1500)]

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
# A P90 takes a tenth of the requests of a P99, and this limit holds on any machine.
LOOSE = {"sla": ["e2e p90 <= 60s"], "search": {"max_concurrency": 4, "time_budget": "10min"}}


def finished_job(cli, path):
    before = psutil.Process().children(recursive=True)
    result = cli("run", path, "-o", "out", "--json")
    assert result.status == 0, result.err
    assert psutil.Process().children(recursive=True) == before
    [plan] = result.json["candidates"]
    assert (plan["verdict"], plan["evidence"], plan["max_concurrency"]) == ("pass", "measured", 4)
    assert plan["cost_per_month"] == pytest.approx((plan["replicas"] + 1) * 2 * 730)
    assert plan["engine"] in Path("out/report.html").read_text()
    return plan


def test_ollama(cli, study):
    launch = {"engine": "ollama", "max_num_seqs": 2, "max_model_len": 256, "quantization": "q8_0"}
    workload = {"input_tokens": 30, "output_tokens": 8}
    plan = finished_job(cli, study({"ollama": {"launch": launch}}, model=MODEL, workload=workload, **LOOSE))
    assert plan["engine"].startswith("Ollama")
    assert plan["stages"][-1]["mean_input_tokens"] == pytest.approx(30, abs=1.5)
    assert 6 <= plan["stages"][-1]["mean_output_tokens"] <= 8


def test_vllm_under_a_real_trace_counts_the_same_tokens(cli, study, shared):
    executable = os.environ.get("TOKENPLAN_TEST_VLLM") or shutil.which("vllm")
    if not executable:
        pytest.skip("no vLLM: put a CPU build on the PATH, or name it in TOKENPLAN_TEST_VLLM")
    trace = str(shared / "data/traces/AzureLLMInferenceTrace_conv.csv")
    launch = {
        "engine": "vllm",
        "platform": "cpu",
        "executable": executable,
        "max_num_seqs": 16,
        "max_model_len": 2048,
        "args": ["--dtype", "bfloat16", "--enforce-eager"],
        "env": {"VLLM_CPU_OMP_THREADS_BIND": "nobind", "OMP_NUM_THREADS": "1"},
    }
    path = study(
        {"vllm": {"launch": launch, "protocol": "openai-completions"}},
        model=str(fetch_model(MODEL, print)),
        workload={"trace": trace, "scale": 0.04},
        traffic={"mean_rate": "5/s", "shape": trace},
        **LOOSE,
    )
    plan = finished_job(cli, path)
    assert plan["engine"].startswith("vLLM")
    assert 2 <= plan["engine_batch"] <= 4
    for stage in plan["stages"]:
        assert stage["client_totals"] == stage["server_totals"]
        assert stage["delivered_share"] == pytest.approx(1, abs=0.02)
