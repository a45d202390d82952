"""An optional tokenizer, for counts that a server does not give. It never runs in a worker."""

import functools
import json
import math
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from tokenplan.scenarios.errors import InputError

Counter = Callable[[Sequence[str]], list[int]]

_CHARS_PER_TOKEN = 4


def estimate_tokens(texts: Sequence[str]) -> list[int]:
    return [math.ceil(len(text.encode(errors="replace")) / _CHARS_PER_TOKEN) for text in texts]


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
        if not is_local:
            path = Path(hf_hub_download(name, "tokenizer.json"))
        settings = json.loads(path.read_bytes())
        loaded = Tokenizer.from_str(json.dumps(settings | {"truncation": None, "padding": None}))
        # Before 1.0, which vLLM may hold it to, a tokenizer encodes without being compiled.
        tokenizer: Any = loaded.compile() if hasattr(loaded, "compile") else loaded
    except Exception as error:  # the two libraries raise many unrelated types
        cause = str(error).partition("\n")[0][:200]
        raise InputError(f'cannot load the tokenizer "{name}": {cause}') from None
    return lambda texts: [len(tokenizer.encode(text, add_special_tokens=False).ids) for text in texts]
