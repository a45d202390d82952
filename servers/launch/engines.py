"""From a `launch` block to a ready endpoint."""

import os
import shlex
import shutil
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from threading import Event

from tokenplan.scenarios.errors import InputError, ServerError
from tokenplan.scenarios.secrets import with_public_urls
from tokenplan.scenarios.study.variants import SEARCHED
from tokenplan.servers.control import get_page, http_client, served_models
from tokenplan.servers.endpoint import Endpoint
from tokenplan.servers.launch import containers, llamacpp, ollama, sglang, vllm
from tokenplan.servers.launch.downloads import engine_of, fetch_if_ours
from tokenplan.servers.launch.process import LOOPBACK, EngineProcess
from tokenplan.servers.launch.recipe import PRIVATE, Recipe, Slot, flags
from tokenplan.servers.launch.settings import Launch

_VISIBLE = {"cuda": "CUDA_VISIBLE_DEVICES", "rocm": "HIP_VISIBLE_DEVICES"}


@dataclass(frozen=True)
class Running:
    endpoint: Endpoint
    process: EngineProcess
    ready_s: float  # from the start of its process
    warnings: tuple[str, ...] = ()


def locate_weights(launch: Launch, model: str, study_folder: Path) -> str:
    """The absolute path of local weights, or else their name on Hugging Face."""
    name = launch.weights or model
    local = study_folder / Path(name).expanduser()
    if launch.engine != "emulator" and local.exists():
        return str(local.absolute())
    is_hub_name = name.count("/") == 1 and not name.startswith((".", "/", "~", "-"))
    is_needed = launch.weights or launch.engine in ("ollama", "llamacpp")
    if (is_needed and not is_hub_name) or name.startswith("-") or (launch.engine == "ollama" and ":" in name):
        what = "launch.weights" if launch.weights else "model"
        raise InputError(f'{what} "{name}" is neither a file or folder nor a Hugging Face name like owner/model')
    return name


def devices_for(launch: Launch, each: int, replicas: int) -> list[tuple[str, ...]]:
    """Replicas that are measured together share out the visible devices."""
    if replicas == 1 or launch.platform == "cpu" or launch.engine == "emulator":
        return [()] * replicas
    if (variable := _VISIBLE.get(launch.platform)) is None:
        raise InputError(
            f"replicas on {launch.platform} are launched one at a time; start several, and list their URLs"
        )
    listed = launch.env.get(variable, os.environ.get(variable))
    ids = [str(n) for n in range(each * replicas)] if listed is None else listed.replace(" ", "").split(",")
    if len(ids) < each * replicas:
        raise InputError(f"{replicas} replicas need {each * replicas} devices, and {variable} names {len(ids)}")
    return [tuple(ids[each * number : each * (number + 1)]) for number in range(replicas)]


def _emulator(launch: Launch, slot: Slot) -> Recipe:
    options = [f"--profile={launch.profile}", f"--port={slot.port}", f"--model={slot.model}"]
    options += flags({"--max-batch": launch.max_num_seqs, "--token-budget": launch.max_num_batched_tokens})
    return Recipe(
        "the emulator", [sys.executable, "-P", "-m", "tokenplan", "emulate", *options, *launch.args], launch.env
    )


def _command(launch: Launch, slot: Slot) -> Recipe:
    """No shell reads it, so a name stays one word."""
    values = {"port": slot.port, "host": LOOPBACK, "model": slot.model, "weights": slot.weights, "replica": slot.number}
    sizes = launch.model_dump(include={"max_model_len", *SEARCHED}, exclude_none=True)

    def filled(text: str) -> str:
        for name, value in (sizes | values).items():
            text = text.replace(f"{{{name}}}", str(value))
        return text

    first, *rest = map(filled, launch.command)
    found = str((slot.folder or Path()).absolute() / first) if "/" in first else first
    env = {name: filled(value) for name, value in launch.env.items()} | PRIVATE
    return Recipe(Path(first).name, [found, *rest], env, launch.ready, folder=slot.folder)


_RECIPES = {
    "vllm": vllm.recipe,
    "sglang": sglang.recipe,
    "llamacpp": llamacpp.recipe,
    "ollama": ollama.recipe,
    "command": _command,
    "emulator": _emulator,
}


def recipe_for(launch: Launch, slot: Slot) -> Recipe:
    recipe = _RECIPES[launch.engine](launch, slot)
    if slot.device_ids:
        recipe = replace(recipe, env=recipe.env | {_VISIBLE[launch.platform]: ",".join(slot.device_ids)})
    return containers.contained(recipe, launch, slot) if launch.container else recipe


def shown(recipe: Recipe) -> str:
    """As a shell would take it."""
    assigned = [f"{name}={shlex.quote(value)}" for name, value in recipe.env.items()]
    return with_public_urls(" ".join([*assigned, shlex.join(recipe.command)]))


def check_installed(launch: Launch, recipe: Recipe) -> None:
    if shutil.which(program := recipe.command[0]) or engine_of(program):
        return
    advice = f"install {recipe.name} for {launch.platform}, or set launch.executable"
    if launch.container or launch.command:
        advice = (
            "install it, or set launch.container_program" if launch.container else "give each word as a list's item"
        )
    raise ServerError(f'cannot find "{program}"; {advice}')


@contextmanager
def launched(
    launch: Launch, slot: Slot, log: Path, say: Callable[[str], None], cancelled: Event | None = None
) -> Iterator[Running]:
    recipe, model, source = recipe_for(launch, slot), slot.model, None
    check_installed(launch, recipe)
    fetch_if_ours(recipe.command[0], say)
    if launch.engine == "ollama":
        source = ollama.weights_on_disk(slot.weights, say)
        model = ollama.imported_name(launch, source)
    endpoint = Endpoint(base_url=f"http://{LOOPBACK}:{slot.port}/v1", model=model)
    say(f"starting {recipe.name}")
    began = time.monotonic()
    with EngineProcess(recipe.name, recipe.command, recipe.env, log, recipe.afterwards, recipe.folder) as process:
        with http_client(endpoint, timeout=5) as client:
            ready = f"http://{LOOPBACK}:{slot.port}{recipe.ready}"
            given_up = cancelled or Event()
            process.wait_until(lambda: given_up.is_set() or get_page(client, ready) is not None, launch.start_timeout_s)
            ready_s = time.monotonic() - began
            if source and not any(served.id.startswith(model) for served in served_models(client, endpoint)):
                say("importing the model into Ollama")
                ollama.import_model(launch, recipe, source, log.with_name("import.log"))
        yield Running(endpoint, process, ready_s, recipe.warnings)
