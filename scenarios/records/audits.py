"""What an engine's log shows: fallbacks to a slower path, and the facts of its start."""

from typing import Literal

import msgspec

FindingKind = Literal[
    "eager mode",
    "slow attention",
    "slow quantization",
    "slow kernel",
    "on the CPU",
    "compiling under load",
    "nodes off the accelerator",
]


class Fallback(msgspec.Struct, frozen=True, kw_only=True):
    kind: FindingKind
    sentence: str
    line: str  # the first of those that say it most plainly, shortened and without secrets
    line_number: int
    count: int  # of the lines that show it, in all ranks


class Audit(msgspec.Struct, frozen=True, kw_only=True):
    status: Literal["findings", "clean", "not audited"]
    runtimes: tuple[str, ...] = ()  # whose log it is
    findings: tuple[Fallback, ...] = ()
    reason: str | None = None  # why the log could hide a fallback, with or without findings


class LogFacts(msgspec.Struct, frozen=True, kw_only=True):
    """What a log tells of its engine's start. What it does not tell is None."""

    download_s: float | None = None
    load_s: float | None = None
    compile_s: float | None = None  # with graph capture and warm-up
    kv_tokens: int | None = None  # of one engine
    engine: str | None = None  # such as "vLLM 0.32.0"
    dtype: str | None = None
    quantization: str | None = None  # "none" where the log says so
    attention_backend: str | None = None
    sampling: dict[str, float] | None = None  # the server's defaults
