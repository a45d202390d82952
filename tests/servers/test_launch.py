import sys

import pytest

from tokenplan.scenarios.errors import InputError, ServerError
from tokenplan.scenarios.settings import Document
from tokenplan.servers.control import http_client, served_models
from tokenplan.servers.launch import ollama, vllm
from tokenplan.servers.launch.engines import launched, locate_weights
from tokenplan.servers.launch.settings import Launch

FAKE_VLLM = """
import http.server, json, sys

options = dict(zip(sys.argv[3::2], sys.argv[4::2]))

class Models(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"data": [{"id": options["--served-model-name"]}]}).encode())

http.server.HTTPServer((options["--host"], int(options["--port"])), Models).serve_forever()
"""


@pytest.fixture
def read(tmp_path):
    (tmp_path / "engine.py").write_text(FAKE_VLLM)
    (tmp_path / "vllm").write_text(f'#!/bin/sh\nexec "{sys.executable}" "{tmp_path}/engine.py" "$@"\n')
    (tmp_path / "vllm").chmod(0o755)

    def read(keys):
        (tmp_path / "study.yaml").write_text(f"name: a study\nlaunch: {{{keys}}}\n")
        return Document(tmp_path / "study.yaml").parse(Launch, ("launch",))

    return read


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ("engine: tgi", "should be 'vllm', 'ollama' or 'emulator'"),
        ("engine: vllm, max_num_seq: 4", 'did you mean "max_num_seqs"'),
        ("engine: ollama, tensor_parallel_size: 2", "tensor_parallel_size: does not apply to ollama"),
        ("engine: emulator", "needs a profile"),
        ("engine: vllm, start_timeout: 60", "needs a unit"),
        ("engine: vllm, args: [--host=0.0.0.0]", "sets --host itself"),
        ("engine: vllm, args: [--max_num_seqs, 4]", "as the key max_num_seqs"),
        ("engine: vllm, args: [-tp, 4]", "as the key tensor_parallel_size"),
        ("engine: vllm, args: [--api-key=sk-9f8e]", "--api-key is a secret"),
        ("engine: vllm, args: [--api-key sk-9f8e]", "--api-key is a secret"),
        ("engine: vllm, env: {HF_TOKEN: sk-9f8e}", "HF_TOKEN is a secret"),
    ],
)
def test_a_wrong_launch_block_is_refused_with_its_line(read, keys, cause):
    with pytest.raises(InputError, match=rf"study\.yaml:2: .*{cause}") as caught:
        read(keys)
    assert "sk-9f8e" not in str(caught.value)


def test_the_vllm_command_holds_what_the_study_gives_and_no_more(read, tmp_path):
    launch = read("engine: vllm, executable: ./vllm, max_num_seqs: 16, tensor_parallel_size: 2, args: [--seed, 1]")
    program, *words = vllm.command(launch, "llama", "/weights", 8123)
    assert program == str(tmp_path / "vllm")
    assert " ".join(words) == (
        "serve /weights --host 127.0.0.1 --port 8123 --served-model-name llama"
        " --max-num-seqs 16 --tensor-parallel-size 2 --seed 1"
    )


def test_a_study_can_tune_vllm_but_not_make_it_public(read):
    launch = read("engine: vllm, platform: cpu, env: {VLLM_CPU_KVCACHE_SPACE: 4, VLLM_HOST_IP: 0.0.0.0}")
    env = vllm.environment(launch)
    assert (env["VLLM_CPU_KVCACHE_SPACE"], env["VLLM_HOST_IP"], env["VLLM_NO_USAGE_STATS"]) == ("4", "127.0.0.1", "1")


def test_ollama_stays_on_loopback_with_a_store_of_its_own(read, tmp_path, monkeypatch):
    monkeypatch.setenv("TOKENPLAN_CACHE", str(tmp_path))
    env = ollama.environment(read("engine: ollama, max_num_seqs: 8, env: {OLLAMA_HOST: 0.0.0.0}"), 8123)
    assert (env["OLLAMA_HOST"], env["OLLAMA_NUM_PARALLEL"]) == ("127.0.0.1:8123", "8")
    assert env["OLLAMA_MODELS"].startswith(str(tmp_path))


def test_a_missing_engine_is_named_with_the_next_step(read):
    with pytest.raises(ServerError, match=r'cannot find ".*absent"; install vLLM for rocm'):
        vllm.executable(read("engine: vllm, platform: rocm, executable: ./absent"))


def test_weights_are_a_folder_beside_the_study_or_a_hub_name(read, tmp_path):
    (tmp_path / "weights").mkdir()
    launch = read("engine: ollama")
    assert locate_weights(launch, "weights", tmp_path) == str(tmp_path / "weights")
    assert locate_weights(launch, "owner/model", tmp_path) == "owner/model"
    with pytest.raises(InputError, match="neither a file"):
        locate_weights(launch, "./absent", tmp_path)


def test_a_launched_engine_is_ready_inside_the_block_and_gone_after_it(read, tmp_path):
    launch = read("engine: vllm, executable: ./vllm, start_timeout: 30s")
    with (
        launched(launch, "llama", "/weights", None, tmp_path / "engine.log", print) as running,
        http_client(running.endpoint, timeout=30) as client,
    ):
        assert [model.id for model in served_models(client, running.endpoint)] == ["llama"]
    with pytest.raises(ServerError, match="vLLM exited"):
        running.process.check_alive()
