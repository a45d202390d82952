"""The user's own prompts, from JSON Lines or a ShareGPT file."""

import codecs
import random
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from tokenplan.scenarios.errors import InputError
from tokenplan.scenarios.files.text import decode_text, read_bytes
from tokenplan.scenarios.tables.cells import MAX_TOKENS
from tokenplan.scenarios.workload.scripts import Message

MAX_FILE_MB = 1000
MAX_ENTRIES = 2000  # a larger file is sampled

_DECODED_WHOLE_MB = 50  # a larger file must be UTF-8, since a decoded copy can take four times its size
_TEXT_KEYS = ("prompt", "text", "question", "input")
_LENGTH_KEYS = ("output_tokens", "max_tokens", "max_completion_tokens", "output_length")
_ROLES = {
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "gpt", "chatgpt", "bing", "bard", "model"), "assistant"),
    **dict.fromkeys(("system", "developer"), "system"),
}


@dataclass(frozen=True)
class OwnTurn:
    messages: list[Message]
    answer: str | None  # as recorded, for its length
    output_tokens: int | None


@dataclass(frozen=True)
class OwnPrompts:
    conversations: list[list[OwnTurn]]
    entries: int  # in the file
    empty: int  # of those read, how many had nothing to ask


def _message(given: Any) -> Message:
    if not isinstance(given, dict):
        raise ValueError("a message must be an object with a role and its content")
    role, content = given.get("role", given.get("from")), given.get("content", given.get("value"))
    if (known := _ROLES.get(str(role).strip().lower())) is None:
        raise ValueError(f'the role "{str(role)[:40]}" is not one of user, assistant and system')
    if isinstance(content, list) and all(
        isinstance(part, dict) and isinstance(part.get("text"), str) for part in content
    ):
        content = "\n".join(part["text"] for part in content)
    if not isinstance(content, str):
        raise ValueError("a message's content must be text")
    return known, content


def _output_tokens(entry: dict[str, Any]) -> int | None:
    for key in _LENGTH_KEYS:
        if (value := entry.get(key)) is not None:
            digits = str(value).strip().removesuffix(".0")
            if not digits.isdecimal() or not 1 <= int(digits) <= MAX_TOKENS:
                raise ValueError(f"{key} must be a whole number from 1 to {MAX_TOKENS:,}")
            return int(digits)
    return None


def _turns(entry: Any) -> list[OwnTurn]:
    """`messages` is one request, as an API takes it. `conversations` is a dialogue, played turn by turn."""
    entry = {"prompt": entry} if isinstance(entry, str) else entry
    if not isinstance(entry, dict):
        raise ValueError('expected an object, like {"prompt": "..."}')
    entry = {key.strip().lower(): value for key, value in entry.items()}
    listed = next((key for key in ("messages", "conversations", "conversation") if key in entry), None)
    key = listed or next((key for key in _TEXT_KEYS if key in entry), None)
    if key is None:
        raise ValueError('expected a key "prompt", "messages" or "conversations"')
    if not isinstance(entry[key], list if listed else str):
        raise ValueError(f'"{key}" must be {"a list of messages" if listed else "text"}')
    messages = list(map(_message, entry[key])) if listed else [("user", entry[key])]
    asking = [at for at, (role, text) in enumerate(messages) if role == "user" and text.strip()]
    turns, start = [], 0
    for at in asking[-1:] if key == "messages" else asking:
        said = [message for message in messages[start : at + 1] if key == "messages" or message[0] != "assistant"]
        answer = next((text for role, text in messages[at + 1 : at + 2] if role == "assistant"), None)
        turns.append(OwnTurn(said, answer, _output_tokens(entry)))
        start = at + 1
    return turns


def _entries(path: Path) -> list[tuple[str, bytes | msgspec.Raw]]:
    """Each entry, undecoded, with where it stands."""
    data = read_bytes(path, MAX_FILE_MB)
    data = decode_text(path, data).encode() if len(data) < _DECODED_WHOLE_MB * 2**20 else data
    data = data.removeprefix(codecs.BOM_UTF8)
    if data[:4096].lstrip().startswith(b"["):
        try:
            array = msgspec.json.decode(data, type=list[msgspec.Raw])
        except (ValueError, RecursionError) as error:
            raise InputError(f"{path}: not a JSON list of prompts: {error}") from None
        return [(f"{path}: entry {number}", raw) for number, raw in enumerate(array, 1)]
    lines = enumerate(data.splitlines(), 1)
    return [(f"{path}:{number}", line) for number, line in lines if line.strip() and not line.startswith((b"#", b"//"))]


def read_prompts(path: Path) -> OwnPrompts:
    entries, conversations = _entries(path), []
    chosen = sorted(random.Random(0).sample(range(len(entries)), min(len(entries), MAX_ENTRIES)))
    for where, raw in map(entries.__getitem__, chosen):
        try:
            conversations.append(_turns(msgspec.json.decode(raw)))
        except (msgspec.DecodeError, RecursionError) as error:
            raise InputError(f"{where}: expected one JSON object a line, or one JSON list: {error}") from None
        except ValueError as error:
            raise InputError(f"{where}: {error}") from None
    if not any(conversations):
        raise InputError(f"{path}: holds no prompts")
    return OwnPrompts([turns for turns in conversations if turns], len(entries), conversations.count([]))
