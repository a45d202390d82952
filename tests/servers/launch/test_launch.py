import sys
import time

import pytest

from tokenplan.scenarios.errors import InputError, ServerError
from tokenplan.scenarios.files.settings import Document
from tokenplan.scenarios.records.setups import Startup
from tokenplan.servers.control import http_client, served_models
from tokenplan.servers.launch.engines import check_installed, launched, locate_weights, recipe_for
from tokenplan.servers.launch.process import free_port
from tokenplan.servers.launch.recipe import Slot
from tokenplan.servers.launch.settings import Launch
from tokenplan.servers.launch.visibility import devices_for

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
def read(tmp_path, monkeypatch):
    for prefix in ("CUDA", "HIP", "ROCR"):
        monkeypatch.delenv(f"{prefix}_VISIBLE_DEVICES", raising=False)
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
        ("engine: vllm, data_parallel_size: 2, args: [-dp, 2]", "is in args too"),
        ("engine: sglang, tensor_parallel_size: 4, args: [--attn-dp-size, 8]", "must be a multiple of 8"),
        ("engine: trtllm, data_parallel_size: 2", "add --enable_attention_dp"),
        ("engine: trtllm, platform: rocm", "must be cuda"),
        ("engine: trtllm, args: [--max_batch_size, 4]", "as the key max_num_seqs"),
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


def test_a_network_that_the_user_chose_for_vllm_is_kept_with_a_warning(read, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "ib0")
    recipe = recipe_for(read("engine: vllm, env: {VLLM_HOST_IP: 10.0.0.5}"), SLOT)
    assert (recipe.env["VLLM_HOST_IP"], recipe.env["GLOO_SOCKET_IFNAME"]) == ("10.0.0.5", "ib0")
    assert ["no login" in warning for warning in recipe.warnings] == [True, True]
    assert "--host 127.0.0.1" in " ".join(recipe.command)


def test_the_trtllm_command_has_that_engines_own_flags(read):
    keys = "max_num_seqs: 16, max_model_len: 4096, tensor_parallel_size: 2, kv_cache_dtype: fp8_e4m3"
    recipe = recipe_for(read(f"engine: trtllm, {keys}"), SLOT)
    assert " ".join(recipe.command) == (
        "trtllm-serve /weights --host 127.0.0.1 --port 8123 --served_model_name llama"
        " --max_batch_size 16 --max_seq_len 4096 --tp_size 2 --kv_cache_dtype fp8 --enable_chunked_prefill"
    )
    assert (recipe.ready, recipe.env["TRTLLM_NO_USAGE_STATS"]) == ("/health", "1")
    contained = recipe_for(read(f"engine: trtllm, container: true, image: mine, {keys}"), SLOT).command
    assert contained[contained.index("mine") + 1 :] == recipe.command
    assert not any(word.startswith("--entrypoint") for word in contained)


@pytest.mark.parametrize(
    ("keys", "words", "warning"),
    [
        ("sglang, kv_cache_dtype: fp8, dtype: bf16", "--dtype bfloat16 --kv-cache-dtype fp8_e4m3", None),
        ("sglang, kv_cache_dtype: turboquant_k8v4", "turboquant_k8v4", 'KV cache type "turboquant_k8v4"'),
        ("sglang, args: [--kv-cache-dtype, fp8]", "fp8", 'KV cache type "fp8"'),
        ("sglang, args: [--disable-cuda-graph]", "--disable-cuda-graph", "take --disable-decode-cuda-graph"),
        ("vllm, kv_cache_dtype: bf16", "--kv-cache-dtype bfloat16", None),
        ("vllm, args: [--config, a.yaml]", "a.yaml", "What --config sets is not read"),
        ("llamacpp, executable: ./vllm, kv_cache_dtype: bfloat16", "--cache-type-k bf16", None),
        ("llamacpp, executable: ./vllm, kv_cache_dtype: fp8", "--cache-type-k fp8", "It has f32, f16"),
    ],
)
def test_a_setting_takes_the_engines_spelling_or_gets_a_warning(read, keys, words, warning):
    recipe = recipe_for(read(f"engine: {keys}"), SLOT)
    assert words in " ".join(recipe.command)
    assert [warning in text for text in recipe.warnings] == ([True] if warning else [])


@pytest.mark.parametrize(
    ("keys", "words", "devices", "batch"),
    [
        ("vllm, data_parallel_size: 4", "--data-parallel-size 4", 8, 40),
        ("vllm, args: [-dp, 4]", "-dp 4", 8, 40),
        ("vllm, args: [-pcp, 2]", "-pcp 2", 4, 10),
        ("sglang, data_parallel_size: 4", "--dp-size 4", 8, 40),
        ("sglang, data_parallel_size: 2, args: [--enable-dp-attention]", "--dp-size 2", 2, 10),
        ("sglang, args: [--attn-dp-size, 2]", "--attn-dp-size 2", 2, 10),
        ("trtllm, args: [--enable_attention_dp]", "--enable_attention_dp", 2, 20),
    ],
)
def test_data_parallelism_counts_devices_and_batches_as_each_engine_does(read, keys, words, devices, batch):
    launch = read(f"engine: {keys}, tensor_parallel_size: 2")
    assert words in " ".join(recipe_for(launch, SLOT).command)
    assert (launch.devices, launch.of_the_replica(10)) == (devices, batch)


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
        ("vllm, platform: neuron, image: mine", "mine --cap-add=IPC_LOCK --env=VLLM_NO_USAGE_STATS"),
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
    launch = read("engine: vllm, container: true, container_program: ./docker, container_args: [--pull=never]")
    slot = Slot("m", "/w", free_port())
    with pytest.raises(ServerError, match="exited"), launched(launch, slot, tmp_path / "log", print):
        pass
    run, remove = (tmp_path / "calls").read_text().splitlines()
    assert f"--name=tokenplan-{slot.port}" in run
    assert remove == f"rm --force tokenplan-{slot.port}"


FAKE_DOCKER = """#!/bin/sh
cd "$(dirname "$0")"
case $1 in
image) test -e pulled ;;
pull) test "$2" = mine && touch pulled && echo Pulled || { echo "manifest unknown"; exit 1; } ;;
run) test -e pulled || exit 9; while [ "$1" != mine ]; do shift; done; shift; exec ./vllm "$@" ;;
esac
"""


def test_an_image_is_pulled_once_and_before_the_start_is_timed(read, tmp_path):
    (tmp_path / "docker").write_text(FAKE_DOCKER)
    (tmp_path / "docker").chmod(0o755)

    def start(image):
        launch = read(f"engine: vllm, container: true, container_program: ./docker, image: {image}")
        began_s = time.monotonic()
        with launched(launch, Slot("m", "/w", free_port()), tmp_path / "engine.log", print) as running:
            assert running.ready_s + (running.pull_s or 0) < time.monotonic() - began_s
            return running.pull_s

    with pytest.raises(ServerError, match=r"(?s)The pull of absent exited.*manifest unknown"):
        start("absent")
    assert start("mine") > 0
    assert start("mine") is None
    assert Startup(ready_s=30, pull_s=200, download_s=10, first_token_s=1).cold_start_s == 21


def test_a_container_keeps_to_the_devices_and_the_cache_that_the_user_chose(read, monkeypatch):
    monkeypatch.setenv("ROCR_VISIBLE_DEVICES", "4,5")
    monkeypatch.setenv("HABANA_VISIBLE_DEVICES", "3")
    rocm = recipe_for(read("engine: vllm, platform: rocm, container: true, env: {HF_HOME: /big}"), SLOT).command
    assert {"--env=ROCR_VISIBLE_DEVICES", "--volume=/big:/big"} <= set(rocm)
    gaudi = recipe_for(read("engine: vllm, platform: gaudi, container: true, image: mine"), SLOT).command
    assert [word for word in gaudi if "HABANA" in word] == ["--env=HABANA_VISIBLE_DEVICES"]


@pytest.mark.parametrize(
    ("shell", "study", "second_replica", "alone", "warning"),
    [
        ({}, "", "1", None, None),
        ({"CUDA": "4,5"}, "", "5", "4,5", None),
        ({"HIP": "0,1"}, "CUDA_VISIBLE_DEVICES: '6,7'", "7", "6,7", None),
        ({"HIP": "", "CUDA": "2,3"}, "", "3", "2,3", None),
        ({"HIP": "2,3", "CUDA": "0,1"}, "", "3", "2,3", "name different devices"),
        ({"ROCR": "6,7"}, "", "1", None, None),
    ],
)
def test_on_rocm_both_names_for_the_devices_agree(read, monkeypatch, shell, study, second_replica, alone, warning):
    for name, value in shell.items():
        monkeypatch.setenv(f"{name}_VISIBLE_DEVICES", value)
    launch = read(f"engine: vllm, platform: rocm, env: {{{study}}}")
    for share, expected in ((devices_for(launch, 1, 2)[1], second_replica), ((), alone)):
        recipe = recipe_for(launch, Slot("m", "/w", 1, device_ids=share))
        assert recipe.env.get("HIP_VISIBLE_DEVICES") == recipe.env.get("CUDA_VISIBLE_DEVICES") == expected
        assert [warning in text for text in recipe.warnings] == ([True] if warning else [])


def test_devices_that_rocr_hides_are_not_counted_on(read, monkeypatch):
    monkeypatch.setenv("ROCR_VISIBLE_DEVICES", "6,7")
    launch = read("engine: vllm, platform: rocm, tensor_parallel_size: 4")
    assert "names 2 of the 4 devices" in recipe_for(launch, SLOT).warnings[0]
    with pytest.raises(InputError, match="need 3 devices, and ROCR_VISIBLE_DEVICES names 2"):
        devices_for(launch, 1, 3)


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
