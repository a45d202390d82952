"""The room that a weight, or a token's key and value, takes in each number format. Scales are included."""

import math
import re

from tokenplan.scenarios.models.shape import AttentionLayers

WIDE_BITS = 16
# The first pattern that a format's name holds gives its bits.
_BITS = {
    r"^float$": 32,
    r"^(auto|half)$|(fp|float|f)16": WIDE_BITS,
    r"q8_0": 8.5,
    r"q6_k": 6.6,
    r"q5_1": 6,
    r"q5_k": 5.7,
    r"q5_0": 5.5,
    r"q4_1": 5,
    r"q4_k_m": 4.9,
    r"q4_k_s": 4.6,
    r"q4_0|iq4_nl|bitsandbytes|nvfp4|modelopt_fp4|fp4_\w+_block16": 4.5,
    r"mxfp4|ultraquant_4bit": 4.25,
    r"mxfp8": 8.25,
    r"(fp|float|int|f)32": 32,
    r"(fp|float|int|f)8|^inc$": 8,
    r"(fp|float|int|f)4": 4,
}
# vLLM 0.36: v1/kv_cache_interface.py, and model_executor/layers/quantization/turboquant/config.py.
_LATENT_BYTES = {"fp8_ds_mla": 656, "nvfp4_ds_mla": 352}
_KEY_AND_VALUE_BITS = re.compile(r"(?:turboquant|octave)_(?:k(\d)v(\d)|(\d)bit)")
_CODEBOOK_SCALE_BYTES = 6
_HEAD_SCALE_BYTES = 8  # a 32-bit scale for the key, and one for the value


def bits_of(number_format: str) -> float | None:
    """Returns the bits that one number takes, or None for a format that is not known."""
    name = number_format.lower()
    return next((bits for pattern, bits in _BITS.items() if re.search(pattern, name)), None)


def is_kv_format(number_format: str) -> bool:
    return bits_of(number_format) is not None or bool(_KEY_AND_VALUE_BITS.match(number_format.lower()))


def kv_head_bytes(number_format: str, layers: AttentionLayers) -> float:
    """Returns what one KV head of one layer keeps for a token. A format that is not known counts as 16 bits."""
    name = number_format.lower()
    if name in _LATENT_BYTES:
        return _LATENT_BYTES[name]
    if widths := _KEY_AND_VALUE_BITS.match(name):
        key_bits = int(widths[1] or widths[3])
        value_bits = int(widths[2] or widths[3])
        codes = math.ceil(layers.key_size * key_bits / 8) + math.ceil(layers.value_size * value_bits / 8)
        return codes + _CODEBOOK_SCALE_BYTES
    scales = _HEAD_SCALE_BYTES if name.endswith("_per_token_head") else 0
    return (layers.key_size + layers.value_size) * (bits_of(name) or WIDE_BITS) / 8 + scales
