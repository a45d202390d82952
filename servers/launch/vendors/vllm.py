"""The recipe for `vllm serve`, which is the same command on every platform."""

import sys

from tokenplan.servers.launch.process import LOOPBACK
from tokenplan.servers.launch.recipe import LONG_NAMES, PRIVATE, Recipe, Slot, dtype_of, flags, program
from tokenplan.servers.launch.settings import Launch

_PRIVATE = PRIVATE | {"VLLM_NO_USAGE_STATS": "1"}
# Where the engine's own processes listen for each other, unless the user says otherwise.
_ON_LOOPBACK = {"VLLM_HOST_IP": LOOPBACK, "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
_EVERY_ADDRESS = ("0.0.0.0", "::")


def _network(launch: Launch) -> tuple[dict[str, str], tuple[str, ...]]:
    """Returns the variables that place the engine's inner sockets, and a warning for each that leaves loopback."""
    env = {}
    warnings = []
    for name, loopback in _ON_LOOPBACK.items():
        chosen = launch.variable(name) or loopback
        if chosen in _EVERY_ADDRESS:
            warnings.append(f"{name}={chosen} is no address that vLLM's processes can dial, so {loopback} is used.")
            chosen = loopback
        elif chosen != loopback:
            warnings.append(f"With {name}={chosen}, vLLM's processes talk over that network, with no login.")
        env[name] = chosen
    return env, tuple(warnings)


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
        "--data-parallel-size": launch.data_parallel_size,
        "--quantization": launch.quantization,
        "--dtype": dtype_of(launch),
        "--kv-cache-dtype": LONG_NAMES.get(launch.kv_cache_dtype or "", launch.kv_cache_dtype),
        "--gpu-memory-utilization": launch.gpu_memory_utilization,
    }
    network, warnings = _network(launch)
    env = launch.env | network | _PRIVATE
    if launch.platform == "cpu":
        env["VLLM_CPU_KVCACHE_SPACE"] = launch.variable("VLLM_CPU_KVCACHE_SPACE") or "1"
    command = [program(launch, "vllm"), "serve", slot.weights, *flags(options), *launch.args]
    return Recipe(launch.title, command, env, warnings=warnings)
