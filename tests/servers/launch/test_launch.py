import sys

import pytest

from tokenplan.scenarios.errors import InputError, ServerError
from tokenplan.scenarios.files.settings import Document
from tokenplan.servers.control import http_client, served_models
from tokenplan.servers.launch.engines import check_installed, devices_for, launched, locate_weights, recipe_for
from tokenplan.servers.launch.process import free_port
from tokenplan.servers.launch.recipe import Slot
from tokenplan.servers.launch.settings import Launch

SLOT = Slot("llama", "/weights", 8123)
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
        ("engine: tgi", "expected vllm, sglang, "),
        ("engine: command, command: [./serve]", "says where to listen"),
        ("engine: command, command: [env, API_KEY=sk-9f8e, serve, '{port}']", "API_KEY is a secret"),
        ("engine: vllm, image: mine", "needs container: true"),
        ("engine: vllm, container: true, container_args: [-e, HF_TOKEN=sk-9f8e]", "HF_TOKEN is a secret"),
        ("engine: sglang, args: [--tp-size=2]", "as the key tensor_parallel_size"),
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
    program, *words = recipe_for(launch, SLOT).command
    assert program == str(tmp_path / "vllm")
    assert " ".join(words) == (
        "serve /weights --host 127.0.0.1 --port 8123 --served-model-name llama"
        " --max-num-seqs 16 --tensor-parallel-size 2 --seed 1"
    )


def test_a_study_can_tune_vllm_but_not_make_it_public(read):
    launch = read("engine: vllm, platform: cpu, env: {VLLM_CPU_KVCACHE_SPACE: 4, VLLM_HOST_IP: 0.0.0.0}")
    env = recipe_for(launch, SLOT).env
    assert (env["VLLM_CPU_KVCACHE_SPACE"], env["VLLM_HOST_IP"], env["VLLM_NO_USAGE_STATS"]) == ("4", "127.0.0.1", "1")


def test_ollama_stays_on_loopback_with_a_store_of_its_own(read, tmp_path, monkeypatch):
    monkeypatch.setenv("TOKENPLAN_CACHE", str(tmp_path))
    env = recipe_for(read("engine: ollama, max_num_seqs: 8, env: {OLLAMA_HOST: 0.0.0.0}"), SLOT).env
    assert (env["OLLAMA_HOST"], env["OLLAMA_NUM_PARALLEL"]) == ("127.0.0.1:8123", "8")
    assert env["OLLAMA_MODELS"].startswith(str(tmp_path))


def test_a_missing_engine_is_named_with_the_next_step(read):
    launch = read("engine: vllm, platform: rocm, executable: ./absent")
    with pytest.raises(ServerError, match=r'cannot find ".*absent"; install vLLM for rocm'):
        check_installed(launch, recipe_for(launch, SLOT))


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
        launched(launch, Slot("llama", "/weights", free_port()), tmp_path / "engine.log", print) as running,
        http_client(running.endpoint, timeout=30) as client,
    ):
        assert [model.id for model in served_models(client, running.endpoint)] == ["llama"]
    with pytest.raises(ServerError, match="vLLM exited"):
        running.process.check_alive()


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ("vllm, platform: cuda", "--gpus=all vllm/vllm-openai"),
        ("vllm, platform: rocm", "--device=/dev/kfd --device=/dev/dri --group-add=video vllm/vllm-openai-rocm"),
        ("vllm, platform: cpu", "--env=VLLM_CPU_KVCACHE_SPACE vllm/vllm-openai-cpu"),
        ("vllm, platform: tpu", "--privileged vllm/vllm-tpu"),
        ("vllm, platform: gaudi, image: mine, quantization: inc", "--runtime=habana mine --quantization"),
        ("vllm, platform: neuron, image: mine", "mine --env=VLLM_NO_USAGE_STATS"),
        ("sglang, max_num_seqs: 9, tensor_parallel_size: 2", "lmsysorg/sglang --max-running-requests 9 --tp-size 2"),
    ],
)
def test_a_container_gets_its_platforms_devices_and_no_secret_on_its_command_line(read, monkeypatch, keys, words):
    monkeypatch.setenv("HF_TOKEN", "hf_9f8e")
    command = recipe_for(read(f"engine: {keys}, container: true"), SLOT).command
    assert {*words.split(), "--env=HF_TOKEN", "--volume=/weights:/weights:ro"} <= set(command)
    assert command[command.index("--host") + 1] == "127.0.0.1"
    assert "hf_9f8e" not in str(command)


def test_an_image_that_must_match_the_driver_is_never_guessed(read):
    with pytest.raises(InputError, match="name the image of vLLM for gaudi"):
        recipe_for(read("engine: vllm, platform: gaudi, container: true"), SLOT)


def test_a_container_is_removed_by_name_however_its_client_ends(read, tmp_path):
    docker = tmp_path / "docker"
    docker.write_text(f'#!/bin/sh\necho "$@" >> "{tmp_path}/calls"\nexit 1\n')
    docker.chmod(0o755)
    launch = read("engine: vllm, container: true, container_program: ./docker")
    slot = Slot("m", "/w", free_port())
    with pytest.raises(ServerError, match="exited"), launched(launch, slot, tmp_path / "log", print):
        pass
    run, remove = (tmp_path / "calls").read_text().splitlines()
    assert f"--name=tokenplan-{slot.port}" in run
    assert remove == f"rm --force tokenplan-{slot.port}"


def test_each_slot_of_llamacpp_gets_the_whole_context(read):
    launch = read("engine: llamacpp, executable: ./vllm, max_num_seqs: 4, max_model_len: 500")
    command = recipe_for(launch, SLOT).command
    assert "--parallel 4 --ctx-size 2000" in " ".join(command)


def test_a_name_stays_one_word_in_the_users_command(read):
    launch = read("engine: command, command: [echo, '{model}', '--at={host}:{port}', '{\"a\": 1}']")
    assert recipe_for(launch, Slot("a; b", "w", 7)).command[1:] == ["a; b", "--at=127.0.0.1:7", '{"a": 1}']


def test_replicas_share_out_the_visible_devices(read, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,5,6,7")
    assert devices_for(read("engine: vllm"), 2, 2) == [("4", "5"), ("6", "7")]
    with pytest.raises(InputError, match="need 6 devices"):
        devices_for(read("engine: vllm"), 2, 3)
