"""A candidate whose engine settings are lists stands for one variant for each combination of them."""

import itertools
import math
from collections.abc import Mapping
from typing import Any

REPLICAS = "replicas_under_test"
# In a variant's name, each has a short form.
SEARCHED = {
    "max_num_seqs": "seqs",
    "max_num_batched_tokens": "budget",
    "tensor_parallel_size": "tp",
    "pipeline_parallel_size": "pp",
    REPLICAS: "replicas",
}
SIZES = ("tensor_parallel_size", "pipeline_parallel_size", REPLICAS)
MAX_VARIANTS = 64

Variant = dict[str, int]


def variants_of(given: Mapping[str, Any]) -> list[Variant]:
    """None if nothing is a list. Raises ValueError with the key and what is wrong with it."""
    lists = {key: values for key in SEARCHED if isinstance(values := given.get(key), list | tuple)}
    for key, values in lists.items():
        if not values or not all(str(value).isdecimal() and int(value) for value in values):
            raise ValueError(key, "expected whole numbers above zero, like [64, 128]")
    numbers = {key: list(dict.fromkeys(map(int, values))) for key, values in lists.items()}
    if (count := math.prod(map(len, numbers.values()))) > MAX_VARIANTS:
        raise ValueError(next(iter(lists)), f"the lists make {count:,} variants, and the limit is {MAX_VARIANTS}")
    return [dict(zip(numbers, values, strict=True)) for values in itertools.product(*numbers.values()) if values]


def variant_name(candidate: str, variant: Variant) -> str:
    return "-".join([candidate, *(f"{SEARCHED[key]}{value}" for key, value in variant.items())])
