"""A model's size, from its headers alone: a folder of safetensors, a name on Hugging Face, or a GGUF file."""

import json
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tokenplan.scenarios.errors import DownloadError

_WIDE = ("F32", "F16", "BF16")
_TIMEOUT_S = 10
# GGUF's name for each key of a Hugging Face config.
_GGUF_KEYS = {
    "num_hidden_layers": "block_count",
    "hidden_size": "embedding_length",
    "num_attention_heads": "attention.head_count",
    "num_key_value_heads": "attention.head_count_kv",
    "head_dim": "attention.key_length",
    "max_position_embeddings": "context_length",
}


@dataclass(frozen=True, kw_only=True)
class ModelSize:
    wide_parameters: int  # stored in 16 bits or more, so an engine may cast or quantize them
    other_bytes: int
    embedding_parameters: int  # which quantization leaves alone
    layers: int  # that keep keys and values
    kv_heads: int
    head_values: int  # for each token, layer and head
    context: int | None
    has_windows: bool  # some layers keep only recent tokens


def _size_from_config(whole_config: dict[str, Any], wide_parameters: int, other_bytes: int) -> ModelSize:
    """Reads a Hugging Face config. A multimodal model keeps its language model's part in `text_config`."""
    config = whole_config | whole_config.get("text_config", {})
    heads = config.get("num_attention_heads") or config["n_head"]
    hidden_size = config.get("hidden_size") or config["n_embd"]
    layer_types = config.get("layer_types")
    if not layer_types:
        layer_types = ["full"] * (config.get("num_hidden_layers") or config["n_layer"])
    attention_layers = [kind for kind in layer_types if not re.search("linear|mamba|conv", kind)]
    embedding_tables = 1 if config.get("tie_word_embeddings") else 2

    if latent_size := config.get("kv_lora_rank"):  # DeepSeek's attention keeps one short vector for all heads
        kv_heads = 1
        head_values = latent_size + config["qk_rope_head_dim"]
    else:
        kv_heads = int(config.get("num_key_value_heads") or heads)
        head_values = 2 * (config.get("head_dim") or hidden_size // heads)  # a key and a value

    has_sliding_layers = any("sliding" in kind for kind in layer_types)
    has_window_setting = bool(config.get("sliding_window") and config.get("use_sliding_window", True))
    return ModelSize(
        wide_parameters=wide_parameters,
        other_bytes=other_bytes,
        embedding_parameters=config.get("vocab_size", 0) * hidden_size * embedding_tables,
        layers=len(attention_layers),
        kv_heads=kv_heads,
        head_values=head_values,
        context=config.get("max_position_embeddings") or config.get("n_positions"),
        has_windows=has_sliding_layers or has_window_setting,
    )


def _safetensors_size(weights: str) -> ModelSize:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    import huggingface_hub as hub

    if Path(weights).is_absolute():
        config = Path(weights, "config.json")
        metadata = hub.get_local_safetensors_metadata(weights)
    else:
        config = Path(hub.hf_hub_download(weights, "config.json", etag_timeout=_TIMEOUT_S))
        metadata = hub.get_safetensors_metadata(weights, timeout=_TIMEOUT_S)
    tensors = [tensor for file in metadata.files_metadata.values() for tensor in file.tensors.values()]
    wide_parameters = 0
    other_bytes = 0
    for tensor in tensors:
        if tensor.dtype in _WIDE:
            wide_parameters += tensor.parameter_count
        else:
            start, end = tensor.data_offsets
            other_bytes += end - start
    return _size_from_config(json.loads(config.read_bytes()), wide_parameters, other_bytes)


def _gguf_parts(path: Path) -> list[Path]:
    """Returns every file of a model that is split like name-00001-of-00003.gguf, or else the one file."""
    if split := re.fullmatch(r"(.*-)\d{5}(-of-\d{5}\.gguf)", path.name):
        prefix, suffix = split.groups()
        return [part for part in path.parent.glob(f"*{suffix}") if part.name.startswith(prefix)]
    return [path]


def _gguf_size(path: Path) -> ModelSize:
    from gguf import GGUFReader

    fields = GGUFReader(path).fields
    family = fields["general.architecture"].contents()
    config = {}
    for config_key, gguf_key in _GGUF_KEYS.items():
        if field := fields.get(f"{family}.{gguf_key}"):
            config[config_key] = field.contents()
    file_bytes = sum(part.stat().st_size for part in _gguf_parts(path))
    return _size_from_config(config, wide_parameters=0, other_bytes=file_bytes)


def gguf_precision(path: Path) -> str | None:
    """Returns the quantization that a GGUF file states, such as Q4_K_M, or None if it cannot be read."""
    from gguf import GGUFReader, LlamaFileType

    try:
        file_type = LlamaFileType(GGUFReader(path).fields["general.file_type"].contents())
    except (OSError, ValueError, LookupError):
        return None
    return str(file_type.name).partition("_")[2]  # the name is like MOSTLY_Q4_K_M


def read_size(weights: str) -> ModelSize:
    """Returns the size of the weights at a path or of a name on Hugging Face. Raises DownloadError with the cause."""
    if "/" not in weights:
        raise DownloadError(f'"{weights}" is neither a folder nor a Hugging Face name')
    try:
        return _gguf_size(Path(weights)) if Path(weights).is_file() else _safetensors_size(weights)
    except Exception as error:  # the readers raise many unrelated types, whose text may quote a token
        raise DownloadError(f"the headers of {weights} cannot be read ({type(error).__name__})") from None
