"""The recipe for `sglang serve`."""

from tokenplan.servers.launch.process import LOOPBACK
from tokenplan.servers.launch.recipe import PRIVATE, Recipe, Slot, dtype_of, flags, kv_type, program
from tokenplan.servers.launch.settings import Launch

# SGLang 1.0: BUILT_IN_KV_CACHE_DTYPES. By fp8, vLLM means fp8_e4m3.
_KV_TYPES = (
    "auto", "bf16", "bfloat16", "fp8_e4m3", "fp8_e5m2", "mxfp8", "int8", "nvfp4", "fp4_mx_block16", "fp4_e4m3_block16",
)  # fmt: skip
_REMOVED_FLAGS = {"--enable-dp-attention": "--attn-dp-size", "--disable-cuda-graph": "--disable-decode-cuda-graph"}


def recipe(launch: Launch, slot: Slot) -> Recipe:
    cache_type, warnings = kv_type(launch, _KV_TYPES, {"fp8": "fp8_e4m3"})
    for flag, successor in _REMOVED_FLAGS.items():
        if flag in launch.flags:
            warnings += (f"SGLang 1.0 and later refuse {flag}, and take {successor} in its place.",)
    options = {
        "--model-path": slot.weights,
        "--host": LOOPBACK,
        "--port": slot.port,
        "--served-model-name": slot.model,
        "--device": "cpu" if launch.platform == "cpu" else None,
        "--max-running-requests": launch.max_num_seqs,
        "--context-length": launch.max_model_len,
        "--chunked-prefill-size": launch.max_num_batched_tokens,
        "--tp-size": launch.tensor_parallel_size,
        "--pp-size": launch.pipeline_parallel_size,
        "--dp-size": launch.data_parallel_size,
        "--quantization": launch.quantization,
        "--dtype": dtype_of(launch),
        "--kv-cache-dtype": cache_type,
        "--mem-fraction-static": launch.gpu_memory_utilization,
    }
    executable = program(launch, "sglang")
    command = [executable, "serve", *flags(options), "--enable-metrics", "--enable-cache-report", *launch.args]
    default_env = {"SGLANG_USE_CPU_ENGINE": "1"} if launch.platform == "cpu" else {}
    # It lists its model before it has warmed up, and answers /health only afterwards.
    return Recipe(launch.title, command, default_env | launch.env | PRIVATE, ready="/health", warnings=warnings)
