"""An optional tokenizer, for counts that a server does not give. It never runs in a worker."""

import functools
import json
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from tokenplan.scenarios.errors import InputError

Counter = Callable[[Sequence[str]], list[int]]

_CHARS_PER_TOKEN = 4


def estimate_tokens(texts: Sequence[str]) -> list[int]:
    return [-(-len(text.encode(errors="replace")) // _CHARS_PER_TOKEN) for text in texts]


@functools.cache
def load_counter(name: str) -> Counter:
    """`name` is a tokenizer.json, a folder that holds one, or a model on Hugging Face."""
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")  # the cores are for the workers
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    path = Path(name) / "tokenizer.json" if Path(name).is_dir() else Path(name)
    try:
        is_local = Path(name).exists() or name.endswith(".json") or name.startswith((".", "/"))
        settings = json.loads(Path(path if is_local else hf_hub_download(name, "tokenizer.json")).read_bytes())
        loaded = Tokenizer.from_str(json.dumps(settings | {"truncation": None, "padding": None}))
        # Before 1.0, which vLLM may hold it to, a tokenizer encodes without being compiled.
        tokenizer: Any = loaded.compile() if hasattr(loaded, "compile") else loaded
    except Exception as error:  # the two libraries raise many unrelated types
        raise InputError(f'cannot load the tokenizer "{name}": {str(error).partition(chr(10))[0][:200]}') from None
    return lambda texts: [len(tokenizer.encode(text, add_special_tokens=False).ids) for text in texts]
