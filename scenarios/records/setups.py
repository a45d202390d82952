"""What a candidate was when it was measured, and how it started. Unknown is None."""

import re
from typing import Literal, get_args

import msgspec

from tokenplan.scenarios.records.audits import LogFacts

Aspect = Literal[
    "model", "weights", "precision", "tokenizer", "engine", "attention", "protocol", "flags", "sampling",
    "devices", "driver", "clocks", "power_limit", "topology", "host",
]  # fmt: skip
ASPECTS: tuple[Aspect, ...] = get_args(Aspect)
Fingerprint = dict[str, str | None]  # by aspect
_SPELLINGS = {"bfloat16": "bf16", "float16": "fp16", "f16": "fp16", "half": "fp16", "float32": "fp32", "f32": "fp32"}


def plain_precision(text: str) -> str:
    """Each engine has its own names for the same formats."""
    return re.sub(r"\w+", lambda word: _SPELLINGS.get(word[0], word[0]), text.casefold())


class Startup(msgspec.Struct, frozen=True, kw_only=True):
    """How long a launched engine took to start. Its log tells the three parts, and it may load at its first request."""

    ready_s: float
    pull_s: float | None = None  # of a container's image, before the start and no part of it
    download_s: float | None = None
    load_s: float | None = None
    compile_s: float | None = None
    first_token_s: float | None = None  # of the first request after that

    @property
    def cold_start_s(self) -> float:
        """A replacement is taken to find its image and its weights on disk."""
        return max(self.ready_s - (self.download_s or 0), 0) + (self.first_token_s or 0)


class MemoryFit(msgspec.Struct, frozen=True, kw_only=True):
    """An estimate of whether the model fits one device of a replica."""

    fits: bool | None
    reason: str
    weights_gib: float | None = None
    kv_bytes_per_token: float | None = None
    device_gib: float | None = None
    kv_tokens: int | None = None  # that the rest has room for


def of_log(facts: LogFacts) -> Fingerprint:
    """Returns the aspects that an engine's log tells."""
    return {
        "engine": facts.engine,
        "precision": facts.dtype if facts.quantization in (None, "none") else facts.quantization,
        "attention": facts.attention_backend,
        "sampling": ", ".join(f"{name} {value:g}" for name, value in (facts.sampling or {}).items()),
    }
