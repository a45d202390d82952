import json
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
    def fit(model, gib, **keys):
        config, parameters = model
        header = json.dumps({"w": {"dtype": "BF16", "shape": [parameters], "data_offsets": [0, 2 * parameters]}})
        (tmp_path / "model.safetensors").write_bytes(struct.pack("<Q", len(header)) + header.encode())
        (tmp_path / "config.json").write_text(json.dumps(config))
        device_bytes = None if gib is None else gib * GIB
        return memory_fit(Launch(engine="vllm", **keys), read_size(str(tmp_path)), device_bytes, 2000, 1000)

    return fit


def test_the_room_is_near_what_vllm_found_on_an_rtx_4090(fit):
    """It reported 41,408 tokens for this model, on a device that shows 23.5 GiB."""
    estimate = fit(SMALL, 23.5, max_model_len=4096)
    assert (estimate.fits, estimate.kv_bytes_per_token) == (True, 128 * 1024)
    assert estimate.kv_tokens == pytest.approx(41_408, rel=0.1)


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
