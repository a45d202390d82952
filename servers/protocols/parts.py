"""The text in a delta that is not a plain string: a list of content parts, or a tool call."""

from typing import Any

_THINKING_TYPES = ("thinking", "reasoning", "thought")  # how a part's type starts
_TEXT_KEYS = ("text", "thinking", "reasoning", "summary", "content", "refusal")
_CALL_KEYS = ("function", "custom", "name", "arguments", "input")


def _strings_in(value: Any, keys: tuple[str, ...]) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, list):
        return "".join(_strings_in(item, keys) for item in value)
    if isinstance(value, dict):
        return "".join(_strings_in(value[key], keys) for key in keys if key in value)
    return ""


def text_in(parts: Any) -> str:
    """Returns the text of parts at any depth. Signatures and encrypted reasoning are not text."""
    return _strings_in(parts, _TEXT_KEYS)


def call_text_in(calls: Any) -> str:
    """Returns what the model wrote for these tool calls. A call with neither name nor arguments is still output."""
    return _strings_in(calls, _CALL_KEYS) or str(calls)


def _is_thinking(part: Any) -> bool:
    if not isinstance(part, dict):
        return False
    return bool(part.get("thought")) or str(part.get("type")).startswith(_THINKING_TYPES)


def answer_and_reasoning_in(content: Any) -> tuple[str, str]:
    """Returns the two kinds of text in a content, which is a string, a part or a list of parts."""
    parts = content if isinstance(content, list) else [content]
    answer = text_in([part for part in parts if not _is_thinking(part)])
    return answer, text_in([part for part in parts if _is_thinking(part)])
