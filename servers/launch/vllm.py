"""The recipe for `vllm serve`, which is the same command on every platform."""

import sys

from tokenplan.servers.launch.process import LOOPBACK
from tokenplan.servers.launch.recipe import PRIVATE, Recipe, Slot, flags, program
from tokenplan.servers.launch.settings import Launch

_PRIVATE = PRIVATE | {
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_HOST_IP": LOOPBACK,
    "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
}


def recipe(launch: Launch, slot: Slot) -> Recipe:
    options = {
        "--host": LOOPBACK,
        "--port": slot.port,
        "--served-model-name": slot.model,
        "--max-num-seqs": launch.max_num_seqs,
        "--max-model-len": launch.max_model_len,
        "--max-num-batched-tokens": launch.max_num_batched_tokens,
        "--tensor-parallel-size": launch.tensor_parallel_size,
        "--pipeline-parallel-size": launch.pipeline_parallel_size,
        "--quantization": launch.quantization,
        "--dtype": launch.dtype,
        "--kv-cache-dtype": launch.kv_cache_dtype,
        "--gpu-memory-utilization": launch.gpu_memory_utilization,
    }
    default_env = {"VLLM_CPU_KVCACHE_SPACE": "1"} if launch.platform == "cpu" else {}
    command = [program(launch, "vllm"), "serve", slot.weights, *flags(options), *launch.args]
    return Recipe("vLLM", command, default_env | launch.env | _PRIVATE)
