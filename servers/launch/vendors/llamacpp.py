"""The recipe for llama.cpp's server."""

from pathlib import Path

from tokenplan.scenarios.errors import InputError
from tokenplan.servers.launch.downloads import installed_or_cpu_build
from tokenplan.servers.launch.process import LOOPBACK
from tokenplan.servers.launch.recipe import PRIVATE, Recipe, Slot, flags, kv_type
from tokenplan.servers.launch.settings import Launch

_KV_TYPES = ("f32", "f16", "bf16", "q8_0", "q4_0", "q4_1", "iq4_nl", "q5_0", "q5_1")
_KV_SPELLINGS = {"auto": "f16", "float16": "f16", "fp16": "f16", "bfloat16": "bf16", "float32": "f32", "fp32": "f32"}


def recipe(launch: Launch, slot: Slot) -> Recipe:
    weights = Path(slot.weights)
    is_local = weights.is_absolute()
    if is_local and weights.is_dir():
        raise InputError(f"{weights}: is a folder, and llama.cpp needs a GGUF file; name one in launch.weights")
    executable, warnings = installed_or_cpu_build("llama.cpp", launch.executable)
    cache_type, type_warnings = kv_type(launch, _KV_TYPES, _KV_SPELLINGS)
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
        "--cache-type-k": cache_type,
        "--cache-type-v": cache_type,
        "--n-gpu-layers": 0 if launch.stated_platform == "cpu" else None,
    }
    command = [executable, *flags(options), "--metrics", *launch.args]
    return Recipe(launch.title, command, launch.env | PRIVATE, ready="/health", warnings=warnings + type_warnings)
