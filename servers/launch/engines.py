"""From a `launch` block to a ready endpoint."""

import shlex
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tokenplan.scenarios.errors import InputError
from tokenplan.servers.control import get_page, http_client, served_models
from tokenplan.servers.endpoint import Endpoint
from tokenplan.servers.launch import ollama, vllm
from tokenplan.servers.launch.process import LOOPBACK, EngineProcess, free_port
from tokenplan.servers.launch.settings import Launch


@dataclass(frozen=True)
class Running:
    endpoint: Endpoint
    process: EngineProcess
    warnings: tuple[str, ...] = ()


def locate_weights(launch: Launch, model: str, study_folder: Path) -> str:
    """The absolute path of local weights, or else the model's name on Hugging Face."""
    local = study_folder / Path(model).expanduser()
    if launch.engine != "emulator" and local.exists():
        return str(local.absolute())
    is_hub_name = model.count("/") == 1 and not model.startswith((".", "/", "~", "-")) and ":" not in model
    if (launch.engine == "ollama" and not is_hub_name) or model.startswith("-"):
        raise InputError(f'model "{model}" is neither a file or folder nor a Hugging Face name like owner/model')
    return model


def _emulator_command(launch: Launch, model: str, port: int | str) -> list[str]:
    options = [f"--profile={launch.profile}", f"--port={port}", f"--model={model}"]
    return [sys.executable, "-P", "-m", "tokenplan", "emulate", *options]


def describe(launch: Launch, model: str, weights: str) -> str:
    """The command that `run` would start. Raises if it cannot be found."""
    if launch.engine == "vllm":
        return shlex.join(vllm.command(launch, model, weights, "PORT"))
    if launch.engine == "emulator":
        return shlex.join(_emulator_command(launch, model, "PORT"))
    found = ollama.installed_executable(launch)
    return shlex.join([found, "serve"]) if found else "ollama serve (not installed; the CPU build will be downloaded)"


@contextmanager
def launched(
    launch: Launch, model: str, weights: str, protocol: str | None, log: Path, say: Callable[[str], None]
) -> Iterator[Running]:
    port, warnings, source = free_port(), [], None
    if launch.engine == "vllm":
        name, command, env = "vLLM", vllm.command(launch, model, weights, port), vllm.environment(launch)
    elif launch.engine == "emulator":
        name, command, env = "the emulator", _emulator_command(launch, model, port), launch.env
    else:
        name, command, env = "Ollama", [ollama.executable(launch, say), "serve"], ollama.environment(launch, port)
        source = ollama.weights_on_disk(weights, say)
        model = ollama.imported_name(launch, source)
        if ollama.installed_executable(launch) is None:
            warnings.append("Ollama is not installed here, so its CPU build was used: no GPU took part.")
    endpoint = Endpoint(base_url=f"http://{LOOPBACK}:{port}/v1", protocol=protocol or "openai-chat", model=model)
    say(f"starting {name}")
    with EngineProcess(name, command, env, log) as process:
        with http_client(endpoint, timeout=2) as client:
            process.wait_until(lambda: get_page(client, endpoint.url("/models")) is not None, launch.start_timeout_s)
            if source and not any(served.id.startswith(model) for served in served_models(client, endpoint)):
                say("importing the model into Ollama")
                ollama.import_model(launch, command[0], source, port, log)
        yield Running(endpoint, process, tuple(warnings))
