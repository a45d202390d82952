"""The recipe for `vllm serve`."""

import shutil
import sys
from pathlib import Path

from tokenplan.scenarios.errors import ServerError
from tokenplan.servers.launch.process import LOOPBACK
from tokenplan.servers.launch.settings import Launch

_PRIVATE = {
    "VLLM_NO_USAGE_STATS": "1",
    "DO_NOT_TRACK": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "VLLM_HOST_IP": LOOPBACK,
    "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
}
_PLATFORMS = {"cuda": {}, "rocm": {}, "cpu": {"VLLM_CPU_KVCACHE_SPACE": "1"}}


def executable(launch: Launch) -> str:
    if launch.container:
        raise ServerError("tokenplan starts engines as processes only; start the container yourself and give its url")
    name = launch.executable or "vllm"
    found = shutil.which(name) or shutil.which(name, path=Path(sys.executable).parent)
    if found is None:
        raise ServerError(f'cannot find "{name}"; install vLLM for {launch.platform}, or set launch.executable')
    return found


def command(launch: Launch, model: str, weights: str, port: int | str) -> list[str]:
    options = {
        "--host": LOOPBACK,
        "--port": port,
        "--served-model-name": model,
        "--max-num-seqs": launch.max_num_seqs,
        "--max-model-len": launch.max_model_len,
        "--max-num-batched-tokens": launch.max_num_batched_tokens,
        "--tensor-parallel-size": launch.tensor_parallel_size,
        "--quantization": launch.quantization,
    }
    flags = [str(word) for option in options.items() if option[1] is not None for word in option]
    return [executable(launch), "serve", weights, *flags, *launch.args]


def environment(launch: Launch) -> dict[str, str]:
    return _PLATFORMS[launch.platform] | launch.env | _PRIVATE
