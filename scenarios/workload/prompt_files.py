"""The user's own prompts, from JSON Lines or a ShareGPT file."""

import codecs
import random
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from tokenplan.scenarios.errors import InputError
from tokenplan.scenarios.files.text import decode_text, read_bytes
from tokenplan.scenarios.tables.cells import MAX_TOKENS
from tokenplan.scenarios.workload.scripts import Message

MAX_FILE_MB = 1000
MAX_ENTRIES = 2000  # a larger file is sampled

_DECODED_WHOLE_MB = 50  # a larger file must be UTF-8, since a decoded copy can take four times its size
_NOT_AN_ENTRY = (b"#", b"//", b"```")  # comments, and the fence of text copied from a page
_LIST_KEYS = ("messages", "conversations", "conversation")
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


def _is_text_part(part: Any) -> bool:
    return isinstance(part, dict) and isinstance(part.get("text"), str)


def _message(given: Any) -> Message:
    if not isinstance(given, dict):
        raise ValueError("a message must be an object with a role and its content")
    written_role = str(given.get("role", given.get("from")))
    role = _ROLES.get(written_role.strip().lower())
    if role is None:
        raise ValueError(f'the role "{written_role[:40]}" is not one of user, assistant and system')
    content = given.get("content", given.get("value"))
    if isinstance(content, list) and all(map(_is_text_part, content)):
        content = "\n".join(part["text"] for part in content)
    if not isinstance(content, str):
        raise ValueError("a message's content must be text")
    return role, content


def _output_tokens(entry: dict[str, Any]) -> int | None:
    for key in _LENGTH_KEYS:
        if entry.get(key) is not None:
            digits = str(entry[key]).strip().removesuffix(".0")
            if not digits.isdecimal() or not 1 <= int(digits) <= MAX_TOKENS:
                raise ValueError(f"{key} must be a whole number from 1 to {MAX_TOKENS:,}")
            return int(digits)
    return None


def _messages(key: str, value: Any) -> list[Message]:
    if key in _LIST_KEYS:
        if not isinstance(value, list):
            raise ValueError(f'"{key}" must be a list of messages')
        return [_message(item) for item in value]
    if not isinstance(value, str):
        raise ValueError(f'"{key}" must be text')
    return [("user", value)]


def _answer_after(messages: list[Message], question: int) -> str | None:
    if question + 1 == len(messages):
        return None
    role, text = messages[question + 1]
    return text if role == "assistant" else None


def _turns(entry: Any) -> list[OwnTurn]:
    """`messages` is one request, as an API takes it. `conversations` is a dialogue, played turn by turn."""
    if isinstance(entry, str):
        entry = {"prompt": entry}
    if not isinstance(entry, dict):
        raise ValueError('expected an object, like {"prompt": "..."}')
    entry = {key.strip().lower(): value for key, value in entry.items()}
    key = next((key for key in (*_LIST_KEYS, *_TEXT_KEYS) if key in entry), None)
    if key is None:
        raise ValueError('expected a key "prompt", "messages" or "conversations"')
    messages = _messages(key, entry[key])
    is_one_request = key == "messages"
    questions = [at for at, (role, text) in enumerate(messages) if role == "user" and text.strip()]
    if is_one_request:
        questions = questions[-1:]
    turns = []
    start = 0
    for question in questions:
        sent = messages[start : question + 1]
        if not is_one_request:  # the server's own answers take the place of the recorded ones
            sent = [(role, text) for role, text in sent if role != "assistant"]
        turns.append(OwnTurn(sent, _answer_after(messages, question), _output_tokens(entry)))
        start = question + 1
    return turns


class _Entry(NamedTuple):
    where: str  # for messages
    json: bytes | msgspec.Raw


def _entries(path: Path) -> list[_Entry]:
    """Returns the entries undecoded, since only a sample of a large file is used."""
    data = read_bytes(path, MAX_FILE_MB)
    if len(data) < _DECODED_WHOLE_MB * 2**20:
        data = decode_text(path, data).encode()
    data = data.removeprefix(codecs.BOM_UTF8)
    if data[:4096].lstrip().startswith(b"["):
        try:
            array = msgspec.json.decode(data, type=list[msgspec.Raw])
        except (ValueError, RecursionError) as error:
            raise InputError(f"{path}: not a JSON list of prompts: {error}") from None
        return [_Entry(f"{path}: entry {number}", raw) for number, raw in enumerate(array, 1)]
    return [
        _Entry(f"{path}:{number}", line)
        for number, line in enumerate(data.splitlines(), 1)
        if line.strip() and not line.startswith(_NOT_AN_ENTRY)
    ]


def read_prompts(path: Path) -> OwnPrompts:
    entries = _entries(path)
    chosen = random.Random(0).sample(range(len(entries)), min(len(entries), MAX_ENTRIES))
    conversations = []
    for index in sorted(chosen):
        entry = entries[index]
        try:
            turns = _turns(msgspec.json.decode(entry.json))
        except (msgspec.DecodeError, RecursionError) as error:
            raise InputError(f"{entry.where}: expected one JSON object a line, or one JSON list: {error}") from None
        except ValueError as error:
            raise InputError(f"{entry.where}: {error}") from None
        if turns:
            conversations.append(turns)
    if not conversations:
        raise InputError(f"{path}: holds no prompts")
    return OwnPrompts(conversations, entries=len(entries), empty=len(chosen) - len(conversations))
