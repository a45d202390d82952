"""Whether weights and KV cache will fit a device, told before any engine starts.

An engine takes a share of the device's memory. The weights and a fixed working space come out of that, and the rest
is KV cache. The model fits if the cache holds as many tokens as the engine insists on when it starts.
"""

import math
import re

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


def _bits(number_format: str | None) -> float:
    """Returns the bits that a weight or a cached value takes in this format. An unknown format counts as 16."""
    name = (number_format or "").lower()
    if name in _BITS:
        return _BITS[name]
    if width := re.search(r"(?:fp|float|int|f)(32|8|4)", name):
        return int(width[1])
    return 8 if name == "inc" else 16


def _dtype(launch: Launch) -> str | None:
    return launch.dtype or flags_in(launch.args).get("--dtype")


def weight_bytes(launch: Launch, size: ModelSize) -> float:
    """Returns the bytes of weights on each device, after the engine has cast or quantized them."""
    cast_bits = _bits(_dtype(launch))
    quantized_bits = min(_bits(launch.quantization), cast_bits)
    quantized_parameters = 0
    if launch.quantization and not size.other_bytes:  # weights with other bytes are quantized already
        quantized_parameters = size.wide_parameters - size.embedding_parameters
    cast_parameters = size.wide_parameters - quantized_parameters
    bits = quantized_parameters * quantized_bits + cast_parameters * cast_bits
    return (bits / 8 + size.other_bytes) / launch.shards


def kv_bytes_per_token(launch: Launch, size: ModelSize) -> float:
    """Returns a token's KV cache on each device. With more devices than KV heads, each holds a copy of one."""
    cache_dtype = launch.kv_cache_dtype or flags_in(launch.args).get("--kv-cache-dtype", "auto")
    bits = _bits(_dtype(launch) if cache_dtype == "auto" else cache_dtype)
    heads = math.ceil(size.kv_heads / (launch.tensor_parallel_size or 1))
    layers = math.ceil(size.layers / (launch.pipeline_parallel_size or 1))
    return layers * heads * size.head_values * bits / 8


def _usable_share(launch: Launch) -> float:
    """Returns the share of a device's memory that the engine takes."""
    if launch.gpu_memory_utilization:
        return launch.gpu_memory_utilization
    flags = flags_in(launch.args)
    stated = flags.get("--gpu-memory-utilization") or flags.get("--mem-fraction-static") or ""
    if re.fullmatch(r"[01]?\.\d+|1", stated):
        return float(stated)
    return _USUAL_SHARE.get(launch.engine, 1)


def _cache_bytes(launch: Launch, free_bytes: float) -> float:
    """Returns how much of the free memory becomes KV cache: all of it, except with vLLM on the CPU."""
    if launch.engine != "vllm" or launch.platform != "cpu":
        return free_bytes
    stated_gib = launch.env.get("VLLM_CPU_KVCACHE_SPACE", "1")
    return min(int(stated_gib) * GIB, free_bytes) if stated_gib.isdecimal() else free_bytes


def _tokens_needed(launch: Launch, size: ModelSize, longest: int) -> int:
    """Returns the tokens of KV cache without which the engine cannot start, or serve the longest request."""
    allowed_context = launch.max_model_len
    if not allowed_context and launch.engine == "vllm":
        allowed_context = size.context  # vLLM will not start unless the longest context that it allows has room
    context = max(allowed_context or 0, longest)
    if launch.engine in ("ollama", "llamacpp"):
        return context * (launch.max_num_seqs or 1)  # these two set all slots aside
    return context


def _may_need_less(launch: Launch, size: ModelSize, kv_tokens: int) -> bool:
    """Returns whether sliding windows or offloading, which the estimate leaves out, could make the model fit."""
    if size.has_windows and kv_tokens:
        return True
    return any("offload" in flag for flag in flags_in(launch.args))


def memory_fit(launch: Launch, size: ModelSize, device_bytes: float | None, longest: int, mean: float) -> MemoryFit:
    """Returns whether the model fits, and why. `longest` and `mean` are a request's tokens, in and out together."""
    weights_bytes = weight_bytes(launch, size)
    weights_gib = weights_bytes / GIB
    token_bytes = kv_bytes_per_token(launch, size)
    needs = f"weights take {weights_gib:.3g} GiB a device, and the KV cache {token_bytes / 1024:.3g} KiB a token"
    if device_bytes is None:
        reason = f"{needs}; state device_memory to see whether they fit"
        return MemoryFit(fits=None, reason=reason, weights_gib=weights_gib, kv_bytes_per_token=token_bytes)

    free_bytes = device_bytes * _usable_share(launch) - weights_bytes - _WORKING_BYTES
    kv_tokens = max(int(_cache_bytes(launch, free_bytes) / max(token_bytes, 1)), 0)
    needed_tokens = _tokens_needed(launch, size, longest)
    rounded_tokens = float(f"{kv_tokens:.3g}")
    reason = f"{needs}. Of {device_bytes / GIB:.3g} GiB, that leaves room for about {rounded_tokens:,.0f} tokens"
    fits: bool | None = kv_tokens >= needed_tokens
    if fits:
        reason += f", or {int(kv_tokens / mean):,} mean requests at once"
    else:
        advice = "lower max_model_len" if kv_tokens >= longest else "quantize, or spread it over more devices"
        reason += f", and it needs {needed_tokens:,}; {advice}"
        if _may_need_less(launch, size, kv_tokens):
            fits = None
            reason += ", unless its sliding windows or offloading make up for that"
    return MemoryFit(
        fits=fits,
        reason=reason,
        weights_gib=weights_gib,
        kv_bytes_per_token=token_bytes,
        device_gib=device_bytes / GIB,
        kv_tokens=kv_tokens,
    )
