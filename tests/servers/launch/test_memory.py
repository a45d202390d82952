import json
import re
import struct

import gguf
import numpy as np
import pytest

from tokenplan.scenarios.errors import DownloadError
from tokenplan.servers.launch.memory import GIB, memory_fit
from tokenplan.servers.launch.settings import Launch
from tokenplan.servers.launch.weights import read_size

# The published shapes of Llama 3.1 8B, Llama 3.3 70B and DeepSeek V3.
LLAMA = {"num_attention_heads": 32, "num_key_value_heads": 8, "vocab_size": 128_256, "max_position_embeddings": 131_072}
SMALL = LLAMA | {"num_hidden_layers": 32, "hidden_size": 4096}, 8_030_261_248
LARGE = LLAMA | {"num_hidden_layers": 80, "hidden_size": 8192, "num_attention_heads": 64}, 70_553_706_496
LATENT = LLAMA | {"num_hidden_layers": 61, "hidden_size": 7168, "kv_lora_rank": 512, "qk_rope_head_dim": 64}, 1000


@pytest.fixture
def fit(tmp_path):
    def fit(model, gib, version=None, engine="vllm", **keys):
        config, parameters = model
        header = json.dumps({"w": {"dtype": "BF16", "shape": [parameters], "data_offsets": [0, 2 * parameters]}})
        (tmp_path / "model.safetensors").write_bytes(struct.pack("<Q", len(header)) + header.encode())
        (tmp_path / "config.json").write_text(json.dumps(config))
        device_bytes = None if gib is None else gib * GIB
        return memory_fit(Launch(engine=engine, **keys), read_size(str(tmp_path)), device_bytes, 2000, 1000, version)

    return fit


def test_the_room_is_near_what_vllm_found_on_an_rtx_4090(fit):
    """It reported 41,408 tokens for this model, on a device that shows 23.5 GiB, when its share was 90%."""
    estimate = fit(SMALL, 23.5, "0.8", max_model_len=4096)
    assert (estimate.fits, estimate.kv_bytes_per_token) == (True, 128 * 1024)
    assert estimate.kv_tokens == pytest.approx(41_408, rel=0.1)


@pytest.mark.parametrize(
    ("keys", "cache_gib"),
    [
        ({"version": "vLLM 0.19.1"}, 72 - 1.5),
        ({}, 73.6 - 1.5),
        ({"version": "vLLM 0.32.0"}, 73.6 - 1.5),
        ({"version": "vLLM 0.34"}, 79 - 1.5),
        ({"version": "vLLM 0.34", "platform": "tpu"}, 73.6 - 1.5),
        ({"container": True, "image": "vllm/vllm-openai-rocm:v0.36.0", "platform": "rocm"}, 78 - 1.5),
        ({"args": ["--kv-cache-memory-bytes", "10G"]}, 10 + 14.96),
        ({"engine": "sglang", "gpu_memory_utilization": "80%"}, 64),
        ({"engine": "trtllm"}, 0.9 * (80 - 1.5 - 14.96) + 14.96),
    ],
)
def test_each_engine_and_release_takes_its_own_share(fit, keys, cache_gib):
    """The weights take 14.96 GiB, and 8,192 tokens take 1 GiB."""
    assert fit(SMALL, 80, **keys).kv_tokens == pytest.approx((cache_gib - 14.96) * 8192, rel=0.001)


def test_a_fit_that_turns_on_the_release_is_unknown_until_that_is_stated(fit):
    assert [fit(SMALL, 34, version).fits for version in ("0.32", None, "0.34")] == [False, None, True]


@pytest.mark.parametrize(
    ("heads", "keys", "reason"),
    [
        ((9, 3), {"tensor_parallel_size": 4}, "9 attention heads are not divisible by .* 4; use 1, 3 or 9"),
        ((12, 4), {"tensor_parallel_size": 3, "engine": "sglang"}, "4 KV heads are not divisible"),
        ((9, 3), {"pipeline_parallel_size": 33}, "32 layers cannot fill 33"),
    ],
)
def test_a_split_that_the_engine_refuses_does_not_fit_any_device(fit, heads, keys, reason):
    config = SMALL[0] | {"num_attention_heads": heads[0], "num_key_value_heads": heads[1]}
    estimate = fit((config, 1000), None, **keys)
    assert estimate.fits is False
    assert re.search(reason, estimate.reason)


@pytest.mark.parametrize(
    ("kv_cache_dtype", "head_bytes"),
    [
        # vLLM keeps 4 of the 32 layers in 16 bits with the first three.
        ("turboquant_4bit_nc", (28 * 134 + 4 * 512) / 32),
        ("turboquant_k3v4_nc", (28 * 118 + 4 * 512) / 32),
        ("ultraquant_4bit", (28 * 136 + 4 * 512) / 32),
        ("nvfp4", 144),
        ("int8_per_token_head", 264),
        ("fp8_e5m2", 256),
    ],
)
def test_a_kv_type_takes_the_bytes_that_vllm_gives_it(fit, kv_cache_dtype, head_bytes):
    assert fit(SMALL, 80, kv_cache_dtype=kv_cache_dtype).kv_bytes_per_token == 32 * 8 * head_bytes


def test_an_unknown_kv_type_rules_nothing_out(fit):
    estimate = fit(SMALL, 23.5, kv_cache_dtype="squeezed")
    assert (estimate.fits, "16 bits assumed" in estimate.reason) == (None, True)


def test_sliding_layers_leave_the_room_that_vllm_found_on_a_cpu(fit):
    """vLLM 0.32 reported 743,588 tokens for this shape, in a cache of 1 GiB."""
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2, "hidden_size": 256, "max_position_embeddings": 32_768}
    config = heads | {"num_hidden_layers": 12, "sliding_window": 512, "sliding_window_pattern": 6}
    estimate = fit((config, 1000), 16, platform="cpu", max_num_batched_tokens=2048)
    assert estimate.kv_tokens == pytest.approx(743_588, rel=0.02)


def published_fit(shared, model, gib, **keys):
    checkpoint = read_size(str(shared / "data/deployments/models" / model))
    return memory_fit(Launch(**{"engine": "vllm"} | keys), checkpoint, gib * GIB, 2000, 1000)


@pytest.mark.parametrize(
    ("keys", "gib"),
    [
        # 609 GiB of experts, 10.6 of attention, 3.6 of dense layers and 3.5 of embeddings.
        ({"tensor_parallel_size": 8}, 626.7 / 8),
        ({"data_parallel_size": 8, "args": ["--enable-expert-parallel"]}, 609 / 8 + 17.7),
        ({"tensor_parallel_size": 2, "args": ["--data-parallel-size=4"]}, 609 / 8 + 17.7 / 2),
        ({"engine": "trtllm", "tensor_parallel_size": 8, "args": ["--enable_attention_dp"]}, 609 / 8 + 17.7),
        ({"engine": "sglang", "tensor_parallel_size": 8, "args": ["--attn-dp-size=8"]}, 612.6 / 8 + 14.1),
        ({"engine": "sglang", "data_parallel_size": 8}, 626.7),
    ],
)
def test_deepseek_v3_on_eight_devices(shared, keys, gib):
    estimate = published_fit(shared, "DeepSeek-V3", 141, **keys)
    assert (estimate.weights_gib, estimate.fits) == (pytest.approx(gib, rel=0.002), gib < 141)


def test_chunked_layers_save_room_only_where_the_engine_frees_it(shared):
    """A token takes 1 KiB in each of 12 full and 36 chunked layers, and 50 GiB go to the weights."""
    keys = {"tensor_parallel_size": 4, "max_model_len": 2**20}
    model = "Llama-4-Scout-17B-16E-Instruct"
    estimate = published_fit(shared, model, 80, **keys)
    assert (estimate.fits, estimate.kv_bytes_per_token / 1024) == (True, 12 + 36 * 8192 / 2**20)
    assert published_fit(shared, model, 80, engine="sglang", **keys).fits is None


def test_a_config_alone_gives_no_verdict_on_a_family_whose_count_is_unchecked(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(SMALL[0] | {"model_type": "new", "intermediate_size": 14336}))
    assert memory_fit(Launch(engine="vllm"), read_size(str(tmp_path)), 80 * GIB, 10, 10).fits is None


def test_the_models_whole_context_must_fit_unless_it_is_limited(fit):
    estimate = fit(SMALL, 23.5)
    assert estimate.fits is False
    assert "needs 131,072; lower max_model_len" in estimate.reason


@pytest.mark.parametrize(
    ("keys", "fits", "kib"),
    [
        ({}, False, 320),
        ({"tensor_parallel_size": 2, "gpu_memory_utilization": "95%"}, True, 160),
        ({"tensor_parallel_size": 2, "args": ["--gpu-memory-utilization=0.5"]}, False, 160),
        ({"tensor_parallel_size": 2, "dtype": "float"}, False, 320),
        ({"quantization": "fp8", "kv_cache_dtype": "fp8"}, True, 160),
        ({"tensor_parallel_size": 16, "pipeline_parallel_size": 2}, True, 20),
        ({"args": ["--cpu-offload-gb", "80"]}, None, 320),
    ],
)
def test_a_70b_model_on_80_gib(fit, keys, fits, kib):
    estimate = fit(LARGE, 80, max_model_len=8192, **keys)
    assert (estimate.fits, estimate.kv_bytes_per_token / 1024) == (fits, kib)


def test_latent_attention_is_not_shared_out_and_an_unknown_device_is_no_verdict(fit):
    estimate = fit(LATENT, None, tensor_parallel_size=8)
    assert (estimate.fits, estimate.kv_bytes_per_token) == (None, 70_272)  # as DeepSeek publishes it


def test_a_gguf_file_sets_every_slot_aside(tmp_path):
    path = tmp_path / "model.gguf"
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(32)
    writer.add_embedding_length(4096)
    writer.add_head_count(32)
    writer.add_head_count_kv(8)
    writer.add_tensor("w", np.zeros(8, np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    launches = [Launch(engine="llamacpp", max_model_len=8192, max_num_seqs=slots) for slots in (2, 3)]
    assert [memory_fit(launch, read_size(str(path)), 4 * GIB, 10, 10).fits for launch in launches] == [True, False]


def test_unreadable_headers_are_named(tmp_path):
    with pytest.raises(DownloadError, match="cannot be read"):
        read_size(str(tmp_path))
