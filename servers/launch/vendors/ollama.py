"""The recipe for Ollama, with a model store of tokenplan's own."""

import hashlib
import tempfile
from collections.abc import Callable
from pathlib import Path

from tokenplan.servers.launch.downloads import cache_folder, fetch_model, installed_or_cpu_build
from tokenplan.servers.launch.process import LOOPBACK, EngineProcess
from tokenplan.servers.launch.recipe import Recipe, Slot
from tokenplan.servers.launch.settings import Launch


def recipe(launch: Launch, slot: Slot) -> Recipe:
    executable, warnings = installed_or_cpu_build("Ollama", launch.executable)
    limits = {"OLLAMA_NUM_PARALLEL": launch.max_num_seqs, "OLLAMA_CONTEXT_LENGTH": launch.max_model_len}
    home = cache_folder() / "ollama-home"
    env = {
        "HOME": str(home),
        "OLLAMA_MODELS": str(home / "models"),
        "OLLAMA_KEEP_ALIVE": "-1",
        "OLLAMA_NOPRUNE": "1",  # another run may be importing into the same store
        **launch.env,
        **{name: str(limit) for name, limit in limits.items() if limit is not None},
        "OLLAMA_HOST": f"{LOOPBACK}:{slot.port}",
        "OLLAMA_NO_CLOUD": "1",
    }
    return Recipe(launch.title, [executable, "serve"], env, warnings=warnings)


def weights_on_disk(weights: str, say: Callable[[str], None]) -> Path:
    return Path(weights) if Path(weights).is_absolute() else fetch_model(weights, say)


def imported_name(launch: Launch, source: Path) -> str:
    """Returns the model's name in Ollama's store, which changes whenever the weights or their quantization do."""
    files = sorted(source.iterdir()) if source.is_dir() else [source]
    state = [(str(file), file.stat().st_size, file.stat().st_mtime_ns) for file in files if file.is_file()]
    return "tokenplan-" + hashlib.sha256(repr((state, launch.quantization)).encode()).hexdigest()[:12]


def import_model(launch: Launch, server: Recipe, source: Path, log: Path) -> None:
    with tempfile.TemporaryDirectory() as folder:
        modelfile = Path(folder) / "Modelfile"
        modelfile.write_text(f'FROM "{source}"\n', encoding="utf-8")
        command = [server.command[0], "create", imported_name(launch, source), "-f", str(modelfile)]
        if launch.quantization:
            command += ["--quantize", launch.quantization]
        with EngineProcess("ollama create", command, server.env, log) as creating:
            creating.wait_for_success(launch.start_timeout_s)
