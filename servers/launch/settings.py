"""A study's `launch` block."""

import re
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, ValidationInfo, field_validator, model_validator

from tokenplan.scenarios import units
from tokenplan.scenarios.files.settings import (
    Count,
    Duration,
    FilePath,
    Name,
    OneOrMore,
    Positive,
    Settings,
    beside_the_file,
    refuse,
)
from tokenplan.scenarios.secrets import names_a_secret

Platform = Literal["cuda", "rocm", "cpu", "tpu", "gaudi", "neuron"]

# Groups of keys, and below them the keys that each engine takes.
_SHARED = {"engine", "start_timeout_s", "env"}
_REAL = _SHARED | {"platform", "weights", "max_num_seqs", "max_model_len"}
_PARALLEL = {"tensor_parallel_size", "pipeline_parallel_size"}
_CONTAINED = {"container", "image", "container_args", "container_program"}
_TUNED = {"max_num_batched_tokens", "quantization", "dtype", "kv_cache_dtype", "gpu_memory_utilization"}
_KEYS = {
    "vllm": _REAL | _PARALLEL | _CONTAINED | _TUNED | {"executable", "args"},
    "sglang": _REAL | _PARALLEL | _CONTAINED | _TUNED | {"executable", "args"},
    "llamacpp": _REAL | {"executable", "args", "max_num_batched_tokens", "kv_cache_dtype"},
    "ollama": _REAL | {"executable", "quantization"},
    "command": _REAL | _PARALLEL | {"command", "ready", "max_num_batched_tokens"},
    "emulator": _SHARED | {"profile", "args", "max_num_seqs", "max_num_batched_tokens"},
}
_OUR_FLAGS = ("--host", "--port", "--uds", "--served-model-name", "--alias")
# The plan must know of these, so they are keys.
_FLAGS_OF_KEYS = {
    "tensor_parallel_size": ("--tensor-parallel-size", "-tp", "--tp", "--tp-size"),
    "pipeline_parallel_size": ("--pipeline-parallel-size", "-pp", "--pp-size"),
    "max_num_seqs": ("--max-num-seqs", "--max-running-requests", "-np", "--parallel"),
    "max_model_len": ("--max-model-len", "--context-length", "--ctx-size"),
}
_DATA_PARALLEL = ("--data-parallel-size", "-dp", "--dp", "--dp-size")


def flags_in(words: tuple[str, ...]) -> dict[str, str]:
    """Returns each flag among the words with what follows it, whether after "=", after a space or as the next word."""
    pieces = []
    for word in words:
        if word.startswith("-"):
            pieces += re.split(r"[=\s]", word, maxsplit=1)
        else:
            pieces.append(word)
    return {piece.replace("_", "-"): value for piece, value in pairwise([*pieces, ""]) if piece.startswith("-")}


class Launch(Settings):
    engine: Literal["vllm", "sglang", "llamacpp", "ollama", "command", "emulator"]
    platform: Platform = "cuda"
    weights: str | None = None  # if not the model's name
    executable: str | None = None
    container: bool = False
    image: Name | None = None
    container_program: str = "docker"
    container_args: tuple[str, ...] = ()
    command: Annotated[tuple[str, ...], OneOrMore] = ()
    ready: str = "/v1/models"
    profile: FilePath | None = None
    max_num_seqs: Count | None = None
    max_model_len: Count | None = None
    max_num_batched_tokens: Count | None = None
    tensor_parallel_size: Count | None = None
    pipeline_parallel_size: Count | None = None
    quantization: Name | None = None
    dtype: Name | None = None
    kv_cache_dtype: Name | None = None
    gpu_memory_utilization: Annotated[float, BeforeValidator(units.share)] | None = None
    args: tuple[str, ...] = ()
    env: dict[str, str] = Field(default_factory=dict)
    start_timeout_s: Annotated[Duration, Positive] = Field(900, alias="start_timeout")

    @field_validator("executable", "container_program")
    @classmethod
    def _on_path_or_beside_the_study(cls, name: str | None, info: ValidationInfo) -> str | None:
        if name and "/" in name:
            return str(beside_the_file(Path(name), info).absolute())
        return name

    @model_validator(mode="after")
    def _sound(self) -> Self:
        self._check_keys_suit_engine()
        self._check_container()
        self._check_no_secret()
        self._check_args_hide_nothing()
        return self

    def _check_keys_suit_engine(self) -> None:
        foreign_keys = self.model_fields_set - _KEYS[self.engine]
        if foreign_keys:
            raise refuse(f"does not apply to {self.engine}", min(foreign_keys))
        if self.engine == "emulator" and self.profile is None:
            raise ValueError("the emulator needs a profile")
        if self.engine == "command" and not any("{port}" in text for text in (*self.command, *self.env.values())):
            raise refuse(
                "must be a list of words that says where to listen, like [./serve, --port, '{port}']", "command"
            )
        if not re.fullmatch(r"/[!-~]*", self.ready):
            raise refuse("must be a route that answers 200 once the server is ready, like /health", "ready")

    def _check_container(self) -> None:
        container_keys = (self.model_fields_set & _CONTAINED) - {"container"}
        if container_keys and not self.container:
            raise refuse("needs container: true", min(container_keys))
        if self.container and self.executable:
            raise refuse("does not go with a container; name its image instead", "executable")
        if self.image and self.image.startswith("-"):
            raise refuse("is not the name of an image", "image")

    def _check_no_secret(self) -> None:
        assigned = [word.partition("=")[0] for word in (*self.container_args, *self.command) if "=" in word]
        names_by_key = {
            "args": list(flags_in(self.args)),
            "container_args": list(flags_in(self.container_args)),
            "command": list(flags_in(self.command)),
            "env": [*self.env, *assigned],
        }
        for key, names in names_by_key.items():
            for name in names:
                if names_a_secret(name):
                    raise refuse(f"{name} is a secret; set it in the environment, which the engine inherits", key)

    def _check_args_hide_nothing(self) -> None:
        flags = flags_in(self.args)
        for flag in flags:
            if flag in _OUR_FLAGS:
                raise refuse(f"tokenplan sets {flag} itself, to keep the engine on loopback and find it there", "args")
        for key, spellings in _FLAGS_OF_KEYS.items():
            for flag in flags:
                if flag in spellings:
                    raise refuse(f"write {flag} as the key {key}, so that the plan knows of it", "args")

    @property
    def devices(self) -> int:
        """The devices of one replica, over all of its data-parallel copies."""
        for flag, copies in flags_in(self.args).items():
            if flag in _DATA_PARALLEL:
                return self.shards * int(copies) if copies.isdecimal() else self.shards
        return self.shards

    @property
    def shards(self) -> int:
        """The devices over which one copy of the weights is spread."""
        return (self.tensor_parallel_size or 1) * (self.pipeline_parallel_size or 1)

    @property
    def stated_platform(self) -> Platform | None:
        """The platform, if it is known. Engines other than vLLM and SGLang find their own device unless told."""
        if self.engine in ("vllm", "sglang") or "platform" in self.model_fields_set:
            return self.platform
        return None
