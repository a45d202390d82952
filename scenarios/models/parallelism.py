"""How the devices of one replica share a model.

They form `data` groups. Each group serves its own requests from its own KV cache, and holds a whole copy of the
attention weights: split by heads over `tensor` devices, and by layers over `pipeline` stages. Groups may pool their
devices to hold one copy of the experts, or of the dense feed-forward weights, between them.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from tokenplan.scenarios.models.number_formats import kv_head_bytes
from tokenplan.scenarios.models.shape import ModelShape, WeightPart

_LARGEST_SUGGESTED = 16
_TURBOQUANT_WIDE_LAYERS = 4  # vLLM leaves the first two and the last two in 16 bits, unless the model is a hybrid


@dataclass(frozen=True, kw_only=True)
class Parallelism:
    tensor: int = 1
    pipeline: int = 1
    data: int = 1
    groups_sharing_experts: int = 1
    groups_sharing_dense: int = 1
    context: int = 1  # devices within `tensor` that each keep a part of a request's tokens

    @property
    def devices(self) -> int:
        return self.tensor * self.pipeline * self.data

    def _stage_share(self, layers: int) -> float:
        """Returns the share of these layers that the fullest pipeline stage holds."""
        return math.ceil(layers / self.pipeline) / layers

    def weight_bytes(self, shape: ModelShape, bytes_by_part: Mapping[WeightPart, float]) -> float:
        """Returns the weights on the fullest device."""
        in_layers = (
            bytes_by_part["attention"]
            + bytes_by_part["dense"] / self.groups_sharing_dense
            + bytes_by_part["experts"] / self.groups_sharing_experts
        )
        # The first stage holds the input table, and the last the output table.
        embeddings = bytes_by_part["embeddings"] / min(self.pipeline, 2)
        return (in_layers * self._stage_share(shape.layers) + embeddings) / self.tensor

    def kv_bytes(self, shape: ModelShape, kv_format: str, tokens: float, *, beyond_window: float = 0) -> float:
        """Returns one request's keys and values on each device. With more devices than KV heads, heads are copied.

        `beyond_window` is the tokens that an engine has not yet freed, past the end of a layer's window.
        """
        wide_share = 0.0
        if kv_format.lower().startswith(("turboquant", "ultraquant")) and not shape.recurrent:
            wide_share = min(_TURBOQUANT_WIDE_LAYERS / shape.layers, 1)
        total = 0.0
        for layers in shape.attention:
            head_bytes = kv_head_bytes(kv_format, layers)
            head_bytes += wide_share * (kv_head_bytes("bf16", layers) - head_bytes)
            token_bytes = math.ceil(layers.kv_heads / self.tensor) * head_bytes + layers.index_bytes
            kept = min(tokens, layers.tokens_kept(tokens) + beyond_window)
            total += math.ceil(layers.count / self.pipeline) * kept * token_bytes
        return total / self.context

    def state_bytes(self, shape: ModelShape) -> float:
        """Returns one request's recurrent state on each device."""
        if shape.recurrent is None:
            return 0
        return math.ceil(shape.recurrent.count / self.pipeline) * shape.recurrent.state_bytes / self.tensor

    def why_impossible(self, shape: ModelShape) -> str | None:
        """Returns why the model cannot be split this way, and what would work, or None if it can."""
        if self.pipeline > shape.layers:
            return f"its {shape.layers} layers cannot fill {self.pipeline} pipeline stages; use fewer"
        uneven = _uneven_heads(shape, self.tensor)
        if uneven is None:
            return None
        *smaller, largest = [str(size) for size in range(1, _LARGEST_SUGGESTED + 1) if not _uneven_heads(shape, size)]
        sizes = f"{', '.join(smaller)} or {largest}" if smaller else largest
        return f"its {uneven} are not divisible by a tensor parallelism of {self.tensor}; use {sizes}"


def _uneven_heads(shape: ModelShape, devices: int) -> str | None:
    for layers in shape.attention:
        if layers.heads % devices:
            return f"{layers.heads} attention heads"
        if layers.kv_heads % devices and devices % layers.kv_heads:
            return f"{layers.kv_heads} KV heads"
    return None
