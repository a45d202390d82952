"""The recipe for TensorRT-LLM's `trtllm-serve`. The flags are those of tensorrt_llm/commands/serve.py."""

from tokenplan.servers.launch.process import LOOPBACK
from tokenplan.servers.launch.recipe import PRIVATE, Recipe, Slot, flags, kv_type, program
from tokenplan.servers.launch.settings import Launch

_KV_TYPES = ("auto", "fp8", "nvfp4")


def recipe(launch: Launch, slot: Slot) -> Recipe:
    cache_type, warnings = kv_type(launch, _KV_TYPES, {"fp8_e4m3": "fp8"})
    options = {
        "--host": LOOPBACK,
        "--port": slot.port,
        # Releases before 1.3 lack this flag, and serve under the name of the weights.
        "--served_model_name": None if slot.model == slot.weights else slot.model,
        "--max_batch_size": launch.max_num_seqs,
        "--max_seq_len": launch.max_model_len,
        "--max_num_tokens": launch.max_num_batched_tokens,
        "--tp_size": launch.tensor_parallel_size,
        "--pp_size": launch.pipeline_parallel_size,
        "--kv_cache_dtype": cache_type,
        "--kv_cache_free_gpu_memory_fraction": launch.gpu_memory_utilization,
    }
    # Unlike the other engines, it refuses a prompt longer than a step's token budget unless told to cut it up.
    command = [program(launch, "trtllm-serve"), slot.weights, *flags(options), "--enable_chunked_prefill"]
    env = launch.env | PRIVATE | {"TRTLLM_NO_USAGE_STATS": "1"}
    return Recipe(launch.title, [*command, *launch.args], env, ready="/health", warnings=warnings)
