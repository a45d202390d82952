"""An engine's recipe, moved into a container. The options are those of each platform's install guide."""

import os
from dataclasses import replace
from pathlib import Path

from tokenplan.scenarios.errors import InputError
from tokenplan.servers.launch.recipe import Recipe, Slot
from tokenplan.servers.launch.settings import Launch

# The images for Gaudi and Neuron must match the driver, so there is no default.
_IMAGES = {
    ("vllm", "cuda"): "vllm/vllm-openai",
    ("vllm", "rocm"): "vllm/vllm-openai-rocm",
    ("vllm", "cpu"): "vllm/vllm-openai-cpu",
    ("vllm", "tpu"): "vllm/vllm-tpu",
    ("sglang", "cuda"): "lmsysorg/sglang",
}
_OPTIONS = {
    "cuda": "--gpus=all --ipc=host",
    "rocm": "--device=/dev/kfd --device=/dev/dri --group-add=video --ipc=host --cap-add=SYS_PTRACE "
    "--security-opt=seccomp=unconfined",
    "cpu": "--shm-size=4g --cap-add=SYS_NICE --security-opt=seccomp=unconfined",
    "tpu": "--privileged --shm-size=150gb --volume=/dev/shm:/dev/shm",
    "gaudi": "--runtime=habana --cap-add=sys_nice --ipc=host --env=HABANA_VISIBLE_DEVICES=all",
    "neuron": "--ipc=host",
}
_INHERITED = ("HF_TOKEN", "HF_ENDPOINT", "HF_HUB_OFFLINE", "CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES")


def _mounts(weights: str) -> list[str]:
    """Returns the options that show the container the Hugging Face cache, and the weights if they are local."""
    default_cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "huggingface"
    cache = Path(os.environ.get("HF_HOME") or default_cache).absolute()
    # The cache keeps its path, since a snapshot's files are links into it.
    options = [f"--volume={cache}:{cache}", f"--env=HF_HOME={cache}"]
    if Path(weights).is_absolute():
        options.append(f"--volume={weights}:{weights}:ro")
    return options


def _platform_options(platform: str) -> list[str]:
    options = _OPTIONS[platform].split()
    if platform == "neuron":
        options += [f"--device={path}" for path in sorted(Path("/dev").glob("neuron*"))]
    return options


def _variables(recipe: Recipe) -> list[str]:
    """Returns the options that pass variables by name alone, which keeps their values off the command line."""
    inherited = [name for name in _INHERITED if name in os.environ and name not in recipe.env]
    return [f"--env={name}" for name in (*recipe.env, *inherited)]


def contained(recipe: Recipe, launch: Launch, slot: Slot) -> Recipe:
    """Returns the recipe that runs this one in a container.

    It uses the host's network, so that no proxy adds to the latency. The engine itself keeps to loopback.
    """
    image = launch.image or _IMAGES.get((launch.engine, launch.platform))
    if image is None:
        raise InputError(f"launch.image: name the image of {recipe.name} for {launch.platform} that suits your driver")
    program = launch.container_program
    name = f"tokenplan-{slot.port}"
    entrypoint, *arguments = recipe.command
    command = [program, "run", "--rm", "--init", f"--name={name}", "--network=host"]
    command += _platform_options(launch.platform)
    command += _mounts(slot.weights)
    command += _variables(recipe)
    command += launch.container_args
    command += [f"--entrypoint={entrypoint}", image, *arguments]
    return replace(recipe, command=command, afterwards=[program, "rm", "--force", name])
