"""The one rule by which a block of settings changes another. Workers import this, so it stays light."""

from collections.abc import Mapping
from typing import Any


def laid_over(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Returns `base` changed key by key, also within blocks that both have. A change to None removes the key."""
    merged = dict(base)
    for name, value in changes.items():
        if value is None:
            merged.pop(name, None)
        elif isinstance(value, dict) and isinstance(merged.get(name), dict):
            merged[name] = laid_over(merged[name], value)
        else:
            merged[name] = value
    return merged
