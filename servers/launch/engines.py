"""From a `launch` block to a ready endpoint."""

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
from tokenplan.servers.launch import containers
from tokenplan.servers.launch.downloads import engine_of_cpu_build, fetch_if_ours
from tokenplan.servers.launch.process import LOOPBACK, EngineProcess
from tokenplan.servers.launch.recipe import PRIVATE, Recipe, Slot, flags
from tokenplan.servers.launch.settings import Launch
from tokenplan.servers.launch.vendors import llamacpp, ollama, sglang, trtllm, vllm
from tokenplan.servers.launch.visibility import device_variables, device_warnings
from tokenplan.servers.launch.weights import is_downloaded

_SETTINGS_FILES = ("--config", "--extra-llm-api-options", "--set")
_SILENT_ABOUT_DOWNLOADS = ("sglang", "trtllm", "llamacpp")


@dataclass(frozen=True)
class Running:
    """An engine that we started, and that is ready for requests."""

    endpoint: Endpoint
    process: EngineProcess
    ready_s: float  # from the start of its process
    warnings: tuple[str, ...] = ()
    pull_s: float | None = None  # of its image, before that start


def locate_weights(launch: Launch, model: str, study_folder: Path) -> str:
    """Returns the absolute path of local weights, or else their name on Hugging Face."""
    name = launch.weights or model
    local = study_folder / Path(name).expanduser()
    if launch.engine != "emulator" and local.exists():
        return str(local.absolute())
    is_hub_name = name.count("/") == 1 and not name.startswith((".", "/", "~", "-"))
    # Otherwise the name is a label, or is left for the engine to resolve.
    must_be_hub_name = bool(launch.weights) or launch.engine in ("ollama", "llamacpp")
    looks_like_a_flag = name.startswith("-")
    is_ollama_tag = launch.engine == "ollama" and ":" in name
    if (must_be_hub_name and not is_hub_name) or looks_like_a_flag or is_ollama_tag:
        what = "launch.weights" if launch.weights else "model"
        raise InputError(f'{what} "{name}" is neither a file or folder nor a Hugging Face name like owner/model')
    return name


def _emulator_recipe(launch: Launch, slot: Slot) -> Recipe:
    options = [f"--profile={launch.profile}", f"--port={slot.port}", f"--model={slot.model}"]
    options += flags({"--max-batch": launch.max_num_seqs, "--token-budget": launch.max_num_batched_tokens})
    command = [sys.executable, "-P", "-m", "tokenplan", "emulate", *options, *launch.args]
    return Recipe("the emulator", command, launch.env)


def _command_recipe(launch: Launch, slot: Slot) -> Recipe:
    """Fills in the user's own command. No shell reads it, so a name stays one word."""
    values = {"port": slot.port, "host": LOOPBACK, "model": slot.model, "weights": slot.weights, "replica": slot.number}
    sizes = launch.model_dump(include={"max_model_len", *SEARCHED}, exclude_none=True)

    def filled(text: str) -> str:
        for name, value in (sizes | values).items():
            text = text.replace(f"{{{name}}}", str(value))
        return text

    program, *arguments = map(filled, launch.command)
    name = Path(program).name
    if "/" in program:
        program = str((slot.folder or Path()).absolute() / program)
    env = {variable: filled(value) for variable, value in launch.env.items()} | PRIVATE
    return Recipe(name, [program, *arguments], env, launch.ready, folder=slot.folder)


_RECIPES = {
    "vllm": vllm.recipe,
    "sglang": sglang.recipe,
    "trtllm": trtllm.recipe,
    "llamacpp": llamacpp.recipe,
    "ollama": ollama.recipe,
    "command": _command_recipe,
    "emulator": _emulator_recipe,
}


def recipe_for(launch: Launch, slot: Slot) -> Recipe:
    recipe = _RECIPES[launch.engine](launch, slot)
    warnings = [*recipe.warnings, *device_warnings(launch)]
    for flag in launch.flags:
        if flag in _SETTINGS_FILES:
            warnings.append(f"What {flag} sets is not read: keep the parallelism and the limits in the launch's keys.")
    recipe = replace(recipe, env=recipe.env | device_variables(launch, slot.device_ids), warnings=tuple(warnings))
    return containers.contained(recipe, launch, slot) if launch.container else recipe


def shown(recipe: Recipe) -> str:
    """Returns the recipe's command line as a shell would take it, without the secrets in any URL."""
    assigned = [f"{name}={shlex.quote(value)}" for name, value in recipe.env.items()]
    return with_public_urls(" ".join([*assigned, shlex.join(recipe.command)]))


def check_installed(launch: Launch, recipe: Recipe) -> None:
    program = recipe.command[0]
    if shutil.which(program) or engine_of_cpu_build(program):
        return
    if launch.container:
        advice = "install it, or set launch.container_program"
    elif launch.command:
        advice = "give each word as a list's item"
    else:
        advice = f"install {recipe.name} for {launch.platform}, or set launch.executable"
    raise ServerError(f'cannot find "{program}"; {advice}')


def _download_warnings(launch: Launch, weights: str) -> tuple[str, ...]:
    if launch.engine not in _SILENT_ABOUT_DOWNLOADS or Path(weights).is_absolute() or is_downloaded(weights):
        return ()
    return (
        f"{weights} was not in the Hugging Face cache, and {launch.title} does not log a download's time, "
        "so the cold start may include it. State fleet.cold_start, or measure again in a new folder.",
    )


@contextmanager
def launched(
    launch: Launch, slot: Slot, log: Path, say: Callable[[str], None], cancelled: Event | None = None
) -> Iterator[Running]:
    """Starts an engine, waits until it is ready or `cancelled` is set, and stops it when the block ends."""
    recipe = recipe_for(launch, slot)
    check_installed(launch, recipe)
    fetch_if_ours(recipe.command[0], say)
    pull_s = containers.pull_image(launch, log.with_name("pull.log"), say)
    warnings = recipe.warnings + _download_warnings(launch, slot.weights)
    model = slot.model
    ollama_weights = None
    if launch.engine == "ollama":
        ollama_weights = ollama.weights_on_disk(slot.weights, say)
        model = ollama.imported_name(launch, ollama_weights)
    endpoint = Endpoint(base_url=f"http://{LOOPBACK}:{slot.port}/v1", model=model)
    ready_url = f"http://{LOOPBACK}:{slot.port}{recipe.ready}"

    say(f"starting {recipe.name}")
    began_s = time.monotonic()
    with EngineProcess(recipe.name, recipe.command, recipe.env, log, recipe.afterwards, recipe.folder) as process:
        with http_client(endpoint, timeout=5) as client:

            def is_ready_or_cancelled() -> bool:
                if cancelled and cancelled.is_set():
                    return True
                return get_page(client, ready_url) is not None

            process.wait_until(is_ready_or_cancelled, launch.start_timeout_s)
            ready_s = time.monotonic() - began_s
            if ollama_weights and not any(served.id.startswith(model) for served in served_models(client, endpoint)):
                say("importing the model into Ollama")
                ollama.import_model(launch, recipe, ollama_weights, log.with_name("import.log"))
        yield Running(endpoint, process, ready_s, warnings, pull_s)
