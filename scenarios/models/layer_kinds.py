"""The kind of each layer in a Hugging Face config. Every hybrid family writes this down in its own way."""

import re
from collections.abc import Mapping
from typing import Any, Literal

ModelConfig = Mapping[str, Any]
# "mlp" and "moe" are layers that hold nothing but a feed-forward block.
LayerKind = Literal["full", "sliding", "chunked", "recurrent", "full and recurrent", "mlp", "moe", "unknown"]

_BY_LETTER: dict[str, LayerKind] = {"M": "recurrent", "*": "full", "-": "mlp", "E": "moe"}
_BY_NAME: dict[str, LayerKind] = {
    "linear|mamba|conv|recurrent": "recurrent",
    "sliding": "sliding",
    "chunked": "chunked",
    "^hybrid$": "full and recurrent",
    "^mlp$": "mlp",
    "^moe$": "moe",
    "^(full|attention$|(indexed|deepseek_sparse)_attention$)": "full",
}
# Where the config does not say so, every nth layer of these families attends to all tokens.
_FULL_EVERY = {"gemma2": 2, "gemma3_text": 6, "cohere2": 4}
_ALL_SLIDING = ("mistral", "mixtral", "phi3", "starcoder2")


def first_of(config: ModelConfig, *keys: str) -> int:
    """Returns the first of these keys that holds a number other than 0, or else 0."""
    for key in keys:
        if isinstance(config.get(key), int | float) and config[key]:
            return int(config[key])
    return 0


def _kind_named(name: str) -> LayerKind:
    return next((kind for pattern, kind in _BY_NAME.items() if re.search(pattern, name)), "unknown")


def _full_layers_of_hybrid(config: ModelConfig, count: int) -> list[int] | None:
    """Returns the attention layers of a model whose others are recurrent, or None if it is no such model."""
    if interval := config.get("full_attention_interval"):  # Qwen3-Next
        return list(range(interval - 1, count, interval))
    if period := config.get("attn_layer_period"):  # Jamba
        return list(range(config.get("attn_layer_offset", 0), count, period))
    if linear := config.get("linear_attn_config"):  # Kimi Linear, which counts from 1
        return [number - 1 for number in linear["full_attn_layers"]]
    for key in ("attn_layer_indices", "full_attn_idxs"):  # Bamba, LFM2
        if config.get(key):
            return list(config[key])
    for key in ("attn_type_list", "num_key_value_heads"):  # MiniMax, GGUF files: 0 marks a recurrent layer
        if isinstance(config.get(key), list):
            return [index for index, value in enumerate(config[key]) if value]
    return None


def _every_nth_full(count: int, nth: int, other: LayerKind) -> list[LayerKind]:
    return ["full" if number % nth == 0 else other for number in range(1, count + 1)]


def has_sliding_window(config: ModelConfig) -> bool:
    return bool(config.get("sliding_window") and config.get("use_sliding_window", True))


def _attention_kinds(config: ModelConfig, count: int) -> list[LayerKind]:
    family = config.get("model_type", "")
    if config.get("attention_chunk_size"):  # Llama 4: a layer with rotary positions is chunked
        if has_rotary := config.get("no_rope_layers"):
            return ["chunked" if rotary else "full" for rotary in has_rotary]
        return _every_nth_full(count, config.get("no_rope_layer_interval", 4), "chunked")
    if not has_sliding_window(config):
        return ["full"] * count
    if nth := first_of(config, "sliding_window_pattern") or _FULL_EVERY.get(family):
        return _every_nth_full(count, nth, "sliding")
    return ["sliding" if family in _ALL_SLIDING else "unknown"] * count


def layer_kinds(config: ModelConfig) -> list[LayerKind]:
    if pattern := config.get("hybrid_override_pattern"):  # Nemotron-H
        return [_BY_LETTER.get(letter, "unknown") for letter in pattern]
    if names := config.get("layer_types") or config.get("layers_block_type"):
        return [_kind_named(name) for name in names]
    count = config.get("n_layer") or config["num_hidden_layers"]
    if config.get("model_type") == "falcon_h1":
        return ["full and recurrent"] * count
    full_layers = _full_layers_of_hybrid(config, count)
    if full_layers is None:
        return _attention_kinds(config, count)
    return ["full" if index in full_layers else "recurrent" for index in range(count)]
