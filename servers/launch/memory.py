"""Whether weights and KV cache will fit a device, told before any engine starts."""

import math
import re
from functools import partial

from tokenplan.scenarios.records.setups import MemoryFit
from tokenplan.servers.launch.settings import Launch, flags_in
from tokenplan.servers.launch.weights import ModelSize

GIB = 2**30
_WORKING_BYTES = 1.5 * GIB  # assumed, for activations and graphs
_USUAL_SHARE = {"vllm": 0.9, "sglang": 0.9}
_BITS = {
    "float": 32,
    "bitsandbytes": 4.5,
    "q8_0": 8.5,
    "q6_k": 6.6,
    "q5_k_m": 5.7,
    "q4_k_m": 4.9,
    "q4_k_s": 4.6,
    "q4_0": 4.5,
}


def _bits(name: str | None) -> float:
    """Of a weight or a cached value in this format."""
    name = (name or "").lower()
    width = re.search(r"(?:fp|float|int|f)(32|8|4)", name)
    return _BITS.get(name) or (int(width[1]) if width else 8 if name == "inc" else 16)


def weight_bytes(launch: Launch, size: ModelSize) -> float:
    cast = _bits(launch.dtype or flags_in(launch.args).get("--dtype"))
    quantized = size.wide_parameters - size.embedding_parameters if launch.quantization and not size.other_bytes else 0
    bits = quantized * min(_bits(launch.quantization), cast) + (size.wide_parameters - quantized) * cast
    return (bits / 8 + size.other_bytes) / launch.shards


def kv_bytes_per_token(launch: Launch, size: ModelSize) -> float:
    """Where there are more devices than KV heads, each holds a copy of one."""
    given = flags_in(launch.args)
    name = launch.kv_cache_dtype or given.get("--kv-cache-dtype", "auto")
    bits = _bits(launch.dtype or given.get("--dtype") if name == "auto" else name)
    heads = math.ceil(size.kv_heads / (launch.tensor_parallel_size or 1))
    return math.ceil(size.layers / (launch.pipeline_parallel_size or 1)) * heads * size.head_values * bits / 8


def _share(launch: Launch) -> float:
    given = flags_in(launch.args)
    stated = given.get("--gpu-memory-utilization") or given.get("--mem-fraction-static") or ""
    usual = float(stated) if re.fullmatch(r"[01]?\.\d+|1", stated) else _USUAL_SHARE.get(launch.engine, 1)
    return launch.gpu_memory_utilization or usual


def _cache_bytes(launch: Launch, left: float) -> float:
    if (launch.engine, launch.platform) != ("vllm", "cpu"):
        return left
    stated = launch.env.get("VLLM_CPU_KVCACHE_SPACE", "1")
    return min(int(stated) * GIB, left) if stated.isdecimal() else left


def memory_fit(launch: Launch, size: ModelSize, device_bytes: float | None, longest: int, mean: float) -> MemoryFit:
    """`longest` and `mean` are the workload's tokens a request, in and out together."""
    weights, each = weight_bytes(launch, size), kv_bytes_per_token(launch, size)
    needs = f"weights take {weights / GIB:.3g} GiB a device, and the KV cache {each / 1024:.3g} KiB a token"
    known = partial(MemoryFit, weights_gib=weights / GIB, kv_bytes_per_token=each)
    if device_bytes is None:
        return known(fits=None, reason=f"{needs}; state device_memory to see whether they fit")
    usable = device_bytes * _share(launch)
    tokens = max(int(_cache_bytes(launch, usable - weights - _WORKING_BYTES) / max(each, 1)), 0)
    # vLLM will not start unless the longest context that it allows has room, and these two set all slots aside.
    context = max(launch.max_model_len or (launch.engine == "vllm" and size.context) or 0, longest)
    wanted = context * ((launch.max_num_seqs or 1) if launch.engine in ("ollama", "llamacpp") else 1)
    fits: bool | None = tokens >= wanted
    reason = (
        f"{needs}. Of {device_bytes / GIB:.3g} GiB, that leaves room for about {float(f'{tokens:.3g}'):,.0f} tokens"
    )
    if fits:
        reason += f", or {int(tokens / mean):,} mean requests at once"
    else:
        advice = "lower max_model_len" if tokens >= longest else "quantize, or spread it over more devices"
        reason += f", and it needs {wanted:,}; {advice}"
        if (size.has_windows and tokens) or any("offload" in flag for flag in flags_in(launch.args)):
            fits, reason = None, f"{reason}, unless its sliding windows or offloading make up for that"
    return known(fits=fits, reason=reason, device_gib=device_bytes / GIB, kv_tokens=tokens)
