"""Steps' results in the run folder. They are plain data in MessagePack, never pickles, since folders are passed around.

A file holds a checksum of its key and its content, and then the content. One that does not match is not used.
"""

import hashlib
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from pydantic import BaseModel

from tokenplan.loadgen.results.folder import write_file, writing

_CHECKSUM_BYTES = 32
_ARRAY_TYPES = {"float64": np.float64, "int64": np.int64}


def _as_data(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return value.dtype.name, value.tolist()
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, BaseModel):
        return {name: getattr(value, name) for name in type(value).model_fields}
    raise TypeError(f"a step cannot return a {type(value).__name__}, since it could not be stored")


def _from_data(kind: Any, data: Any) -> Any:
    if not hasattr(kind, "model_fields"):
        name, values = data
        return np.array(values, _ARRAY_TYPES[name])
    # Validation would want units, and the text of a figure with its unit is rounded.
    fields = kind.model_fields.items()
    values = {name: msgspec.convert(data[name], field.annotation, dec_hook=_from_data) for name, field in fields}
    return kind.model_construct(**values)


def encode(result: object) -> bytes:
    return msgspec.msgpack.encode(result, enc_hook=_as_data)


def decode(content: bytes, kind: Any) -> Any:
    return msgspec.msgpack.decode(content, type=kind, dec_hook=_from_data)


def _checksum(key: str, content: bytes) -> bytes:
    return hashlib.sha256(key.encode() + content).digest()


class StepCache:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def read(self, key: str, kind: Any) -> Any:
        """Raises KeyError if the entry is missing or damaged."""
        try:
            stored = (self._folder / key).read_bytes()
            content = stored[_CHECKSUM_BYTES:]
            if stored[:_CHECKSUM_BYTES] == _checksum(key, content):
                return decode(content, kind)
        except (OSError, msgspec.DecodeError):
            pass
        raise KeyError(key)

    def write(self, key: str, content: bytes) -> None:
        with writing(self._folder):
            self._folder.mkdir(exist_ok=True)
        write_file(self._folder / key, _checksum(key, content) + content)
