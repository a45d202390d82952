"""A study's `launch` block."""

import re
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, ValidationInfo, field_validator, model_validator

from tokenplan.scenarios.secrets import names_a_secret
from tokenplan.scenarios.settings import Count, Duration, FilePath, Positive, Settings, beside_the_file, refuse

_SHARED = {"engine", "start_timeout_s", "env"}
_REAL = _SHARED | {"executable", "max_num_seqs", "max_model_len", "quantization"}
_KEYS = {
    "vllm": _REAL | {"platform", "container", "max_num_batched_tokens", "tensor_parallel_size", "args"},
    "ollama": _REAL,
    "emulator": _SHARED | {"profile"},
}


class Launch(Settings):
    engine: Literal["vllm", "ollama", "emulator"]
    platform: Literal["cuda", "rocm", "cpu"] = "cuda"
    container: bool = False
    executable: str | None = None
    profile: FilePath | None = None
    max_num_seqs: Count | None = None
    max_model_len: Count | None = None
    max_num_batched_tokens: Count | None = None
    tensor_parallel_size: Count | None = None
    quantization: str | None = None
    args: tuple[str, ...] = ()
    env: dict[str, str] = Field(default_factory=dict)
    start_timeout_s: Annotated[Duration, Positive] = Field(900, alias="start_timeout")

    @field_validator("executable")
    @classmethod
    def _on_path_or_beside_the_study(cls, name: str | None, info: ValidationInfo) -> str | None:
        return str(beside_the_file(Path(name), info).absolute()) if name and "/" in name else name

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        for key in sorted(self.model_fields_set - _KEYS[self.engine]):
            raise refuse(f"does not apply to {self.engine}", key)
        if self.engine == "emulator" and self.profile is None:
            raise ValueError("the emulator needs a profile")
        flags = [re.split(r"[=\s]", arg)[0].replace("_", "-") for arg in self.args if arg.startswith("-")]
        flags = ["--tensor-parallel-size" if flag == "-tp" else flag for flag in flags]
        for key, names in (("env", list(self.env)), ("args", flags)):
            for name in filter(names_a_secret, names):
                raise refuse(f"{name} is a secret; set it in the environment, which the engine inherits", key)
        for flag in {"--host", "--port", "--uds", "--served-model-name"}.intersection(flags):
            raise refuse(f"tokenplan sets {flag} itself, to keep the engine on loopback and find it there", "args")
        for flag in {"--tensor-parallel-size", "--max-num-seqs", "--max-model-len"}.intersection(flags):
            raise refuse(f"write {flag} as the key {flag[2:].replace('-', '_')}, so that the plan knows of it", "args")
        return self
