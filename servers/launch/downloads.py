"""Fetching engines and model weights into the user's cache, once."""

import asyncio
import os
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from tokenplan.scenarios.errors import DownloadError
from tokenplan.scenarios.secrets import names_a_secret, redact


class _CondaBuild(NamedTuple):
    program: str
    version: str


_BUILDS = {"Ollama": _CondaBuild("ollama", "0.24"), "llama.cpp": _CondaBuild("llama-server", "9222")}
_COMPLETE = ".complete"  # the file that marks a finished download


def cache_folder() -> Path:
    if chosen := os.environ.get("TOKENPLAN_CACHE"):
        return Path(chosen).absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tokenplan"


def _fetch_once(what: str, folder: Path, fetch: Callable[[], object], say: Callable[[str], None]) -> Path:
    if not (folder / _COMPLETE).exists():
        say(f"downloading {what} to {folder}")
        try:
            folder.mkdir(parents=True, exist_ok=True)
            fetch()
            (folder / _COMPLETE).touch()
        except Exception as error:  # the two clients raise many unrelated types
            secrets = [value for name, value in os.environ.items() if names_a_secret(name)]
            cause = " ".join(redact(str(error), secrets).split())[:300]
            raise DownloadError(f"could not download {what}: {cause}") from None
    return folder


def _cpu_build(engine: str) -> Path:
    build = _BUILDS[engine]
    return cache_folder() / f"{engine.lower()}-{build.version}-cpu" / "bin" / build.program


def installed_or_cpu_build(engine: str, executable: str | None) -> tuple[str, tuple[str, ...]]:
    """Returns an engine's program, which `fetch_if_ours` may have to download first, and any warning."""
    if executable:
        return shutil.which(executable) or executable, ()
    if installed := shutil.which(_BUILDS[engine].program):
        return installed, ()
    warning = f"{engine} is not installed here, so its CPU build is downloaded and used: no GPU takes part."
    return str(_cpu_build(engine)), (warning,)


def engine_of_cpu_build(program: str) -> str | None:
    """Returns the engine's name if the program is a CPU build in our cache, downloaded yet or not."""
    return next((engine for engine in _BUILDS if str(_cpu_build(engine)) == program), None)


def fetch_if_ours(program: str, say: Callable[[str], None]) -> None:
    """Installs conda-forge's CPU build of an engine, without conda, if `program` is the path that we keep it at."""
    engine = engine_of_cpu_build(program)
    if engine is None:
        return
    prefix = Path(program).parent.parent
    version = _BUILDS[engine].version

    async def install() -> None:
        import rattler

        wanted = [f"{engine.lower()} {version}.* cpu*"]
        records = await rattler.solve(["conda-forge"], wanted, virtual_packages=rattler.VirtualPackage.detect())
        await rattler.install(records, target_prefix=prefix, show_progress=False)

    _fetch_once(f"{engine} {version} (CPU build)", prefix, lambda: asyncio.run(install()), say)


def fetch_model(name: str, say: Callable[[str], None]) -> Path:
    """Downloads a Hugging Face model's safetensors as plain files, since Ollama refuses the hub cache's links."""
    folder = cache_folder() / "models" / name.replace("/", "--")

    def download() -> None:
        os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
        from huggingface_hub import snapshot_download

        wanted = ["*.json", "*.safetensors", "*.model", "merges.txt"]
        snapshot_download(name, local_dir=folder, allow_patterns=wanted, ignore_patterns=["*/*"])
        if not any(folder.glob("*.safetensors")):
            raise FileNotFoundError("no safetensors weights arrived")

    return _fetch_once(name, folder, download, say)
