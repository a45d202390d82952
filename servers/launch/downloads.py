"""Fetching Ollama and model weights into the user's cache, once."""

import asyncio
import os
from collections.abc import Callable
from pathlib import Path

from tokenplan.scenarios.errors import DownloadError
from tokenplan.scenarios.secrets import names_a_secret, redact

OLLAMA_VERSION = "0.24"
_COMPLETE = ".complete"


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


def fetch_ollama(say: Callable[[str], None]) -> Path:
    """conda-forge's CPU build, installed without conda."""
    prefix = cache_folder() / f"ollama-{OLLAMA_VERSION}-cpu"

    async def install() -> None:
        import rattler

        wanted = [f"ollama {OLLAMA_VERSION}.* cpu*"]
        records = await rattler.solve(["conda-forge"], wanted, virtual_packages=rattler.VirtualPackage.detect())
        await rattler.install(records, target_prefix=prefix, show_progress=False)

    _fetch_once(f"Ollama {OLLAMA_VERSION} (CPU build)", prefix, lambda: asyncio.run(install()), say)
    return prefix / "bin" / "ollama"


def fetch_model(name: str, say: Callable[[str], None]) -> Path:
    """A Hugging Face model's safetensors, as plain files: Ollama refuses the links of the hub's own cache."""
    folder = cache_folder() / "models" / name.replace("/", "--")

    def download() -> None:
        os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
        from huggingface_hub import snapshot_download

        wanted = ["*.json", "*.safetensors", "*.model", "merges.txt"]
        snapshot_download(name, local_dir=folder, allow_patterns=wanted, ignore_patterns=["*/*"])
        if not any(folder.glob("*.safetensors")):
            raise FileNotFoundError("no safetensors weights arrived")

    return _fetch_once(name, folder, download, say)
