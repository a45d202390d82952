"""The recipe for llama.cpp's server."""

from pathlib import Path

from tokenplan.scenarios.errors import InputError
from tokenplan.servers.launch.downloads import installed_or_cpu_build
from tokenplan.servers.launch.process import LOOPBACK
from tokenplan.servers.launch.recipe import PRIVATE, Recipe, Slot, flags
from tokenplan.servers.launch.settings import Launch


def recipe(launch: Launch, slot: Slot) -> Recipe:
    weights = Path(slot.weights)
    is_local = weights.is_absolute()
    if is_local and weights.is_dir():
        raise InputError(f"{weights}: is a folder, and llama.cpp needs a GGUF file; name one in launch.weights")
    executable, warnings = installed_or_cpu_build("llama.cpp", launch.executable)
    weights_flag = "--model" if is_local else "--hf-repo"
    context_tokens = None
    if launch.max_model_len:
        context_tokens = launch.max_model_len * (launch.max_num_seqs or 1)  # it is shared out among the slots
    options = {
        weights_flag: slot.weights,
        "--host": LOOPBACK,
        "--port": slot.port,
        "--alias": slot.model,
        "--parallel": launch.max_num_seqs,
        "--ctx-size": context_tokens,
        "--batch-size": launch.max_num_batched_tokens,
        "--cache-type-k": launch.kv_cache_dtype,
        "--cache-type-v": launch.kv_cache_dtype,
        "--n-gpu-layers": 0 if launch.stated_platform == "cpu" else None,
    }
    command = [executable, *flags(options), "--metrics", *launch.args]
    return Recipe("llama.cpp", command, launch.env | PRIVATE, ready="/health", warnings=warnings)
