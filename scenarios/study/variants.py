"""A candidate whose engine settings are lists stands for one variant for each combination of them."""

import itertools
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

REPLICAS = "replicas_under_test"
# In a variant's name, each has a short form.
SEARCHED = {
    "max_num_seqs": "seqs",
    "max_num_batched_tokens": "budget",
    "tensor_parallel_size": "tp",
    "pipeline_parallel_size": "pp",
    "data_parallel_size": "dp",
    REPLICAS: "replicas",
}
PARALLEL_SIZES = ("tensor_parallel_size", "pipeline_parallel_size", "data_parallel_size")
SIZES = (*PARALLEL_SIZES, REPLICAS)
MAX_VARIANTS = 64

Variant = dict[str, int]


class VariantOrigin(NamedTuple):
    candidate: str  # as written in the study
    settings: Variant


class VariantError(ValueError):
    def __init__(self, key: str, problem: str) -> None:
        super().__init__(key, problem)
        self.key = key
        self.problem = problem


def variants_of(given: Mapping[str, Any]) -> list[Variant]:
    """Returns each combination of the settings that are lists, and none if no setting is."""
    choices: dict[str, list[int]] = {}
    for key in SEARCHED:
        values = given.get(key)
        if not isinstance(values, list | tuple):
            continue
        if not values or not all(str(value).isdecimal() and int(value) > 0 for value in values):
            raise VariantError(key, "expected whole numbers above zero, like [64, 128]")
        choices[key] = list(dict.fromkeys(map(int, values)))
    if not choices:
        return []
    count = math.prod(map(len, choices.values()))
    if count > MAX_VARIANTS:
        raise VariantError(next(iter(choices)), f"the lists make {count:,} variants, and the limit is {MAX_VARIANTS}")
    return [dict(zip(choices, values, strict=True)) for values in itertools.product(*choices.values())]


def devices_of(launch: Mapping[str, Any]) -> int:
    """Returns the devices that one variant's parallel sizes take."""
    sizes = {key: str(launch.get(key)) for key in PARALLEL_SIZES}
    if "--enable-dp-attention" in str(launch.get("args")):  # SGLang then forms its groups within the tensor parallelism
        del sizes["data_parallel_size"]
    return math.prod(int(size) for size in sizes.values() if size.isdecimal())


def variant_name(candidate: str, variant: Variant) -> str:
    return "-".join([candidate, *(f"{SEARCHED[key]}{value}" for key, value in variant.items())])
