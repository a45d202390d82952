"""The recipe for `sglang serve`."""

from tokenplan.servers.launch.process import LOOPBACK
from tokenplan.servers.launch.recipe import PRIVATE, Recipe, Slot, flags, program
from tokenplan.servers.launch.settings import Launch


def recipe(launch: Launch, slot: Slot) -> Recipe:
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
        "--quantization": launch.quantization,
        "--dtype": launch.dtype,
        "--kv-cache-dtype": launch.kv_cache_dtype,
        "--mem-fraction-static": launch.gpu_memory_utilization,
    }
    executable = program(launch, "sglang")
    command = [executable, "serve", *flags(options), "--enable-metrics", "--enable-cache-report", *launch.args]
    # It lists its model before it has warmed up, and answers /health only afterwards.
    return Recipe("SGLang", command, launch.env | PRIVATE, ready="/health")
