"""A server's counts of tokens, under any vendor's names.

A gateway often passes on the usage of the vendor behind it, so every protocol is read with all the names.
"""

from typing import Any

import msgspec

_MAX_COUNT = 2**31

# A dot goes into an object. Of the names for one count, the first that has it holds.
_PROMPT = (
    "prompt_tokens",
    "input_tokens",
    "inputTokens",
    "promptTokens",
    "promptTokenCount",
    "prompt_token_count",
    "inputTokenCount",
    "prompt_eval_count",
)
_OUTPUT = (
    "completion_tokens",
    "output_tokens",
    "outputTokens",
    "completionTokens",
    "candidatesTokenCount",
    "candidates_token_count",
    "outputTokenCount",
    "eval_count",
)
_TOTAL = ("total_tokens", "totalTokens", "totalTokenCount", "total_token_count")
_REASONING = (
    "completion_tokens_details.reasoning_tokens",
    "output_tokens_details.reasoning_tokens",
    "output_tokens_details.thinking_tokens",
    "reasoning_tokens",
    "reasoningTokens",
)
_THOUGHTS = ("thoughtsTokenCount", "thoughts_token_count")  # Gemini's reasoning, which its output count leaves out
_TOOL_RESULTS = ("toolUsePromptTokenCount", "tool_use_prompt_token_count")  # which its prompt count leaves out
_CACHED_WITHIN = (
    "prompt_tokens_details.cached_tokens",
    "input_tokens_details.cached_tokens",
    "cached_tokens",
    "prompt_cache_hit_tokens",
    "cachedContentTokenCount",
    "cached_content_token_count",
)
_WRITTEN_WITHIN = (
    "prompt_tokens_details.cache_write_tokens",
    "input_tokens_details.cache_write_tokens",
    "prompt_tokens_details.cache_creation_tokens",
)
# Anthropic's and Bedrock's, whose own prompt counts leave them out.
_CACHED_APART = ("cache_read_input_tokens", "cacheReadInputTokens", "cacheReadInputTokenCount")
_WRITTEN_APART = ("cache_creation_input_tokens", "cacheWriteInputTokens", "cacheWriteInputTokenCount")


def valid_count(tokens: int | None) -> int | None:
    """Returns a server's count of tokens, or None if it is missing, negative or absurdly large."""
    return tokens if tokens is not None and 0 <= tokens < _MAX_COUNT else None


def _flattened(usage: dict[str, Any]) -> dict[str, Any]:
    flat = dict(usage)
    for name, value in usage.items():
        if isinstance(value, dict):
            flat.update({f"{name}.{inner}": count for inner, count in value.items()})
    return flat


def _count(flat: dict[str, Any], names: tuple[str, ...]) -> int | None:
    """A zero gives way to another name's count, since gateways fill the fields that they do not know with zeros."""
    found = None
    for name in names:
        if name in flat and flat[name] is not None:
            try:
                found = valid_count(msgspec.convert(flat[name], int, strict=False))
            except msgspec.ValidationError:
                continue
            if found:
                break
    return found


def _latest(later: int | None, earlier: int | None) -> int | None:
    """A later count replaces an earlier one, unless it is a zero that only fills its place."""
    return later if later or earlier is None else earlier


class StatedUsage(msgspec.Struct, gc=False):
    """What a server has said of one request's tokens so far. None is a count that it has not given."""

    prompt: int | None = None
    cached: int | None = None
    cache_writes: int | None = None
    output: int | None = None
    reasoning: int | None = None
    total: int | None = None
    cache_is_apart: bool | None = False  # from `prompt`; None where the names leave that open
    reasoning_is_apart: bool = False  # from `output`, by the vendor's own definition

    def update(self, usage: object) -> None:
        """Takes in a usage object. Counts run from the start of the request, so they are never added up."""
        if not isinstance(usage, dict):
            return
        flat = _flattened(usage)
        self._update_input(flat)
        thoughts = _count(flat, _THOUGHTS)
        if thoughts:
            self.reasoning_is_apart = True
        self.reasoning = _latest(thoughts or _count(flat, _REASONING), self.reasoning)
        output = _count(flat, _OUTPUT)
        total = _count(flat, _TOTAL)
        if output or total:
            self.total = total or None  # an earlier total does not go with a later output
        self.output = output or self.output

    def _update_input(self, flat: dict[str, Any]) -> None:
        prompt = _count(flat, _PROMPT)
        cached_within = _count(flat, _CACHED_WITHIN)
        written_within = _count(flat, _WRITTEN_WITHIN)
        cached_apart = _count(flat, _CACHED_APART)
        written_apart = _count(flat, _WRITTEN_APART)
        if cached_apart or written_apart:
            is_translated = "prompt_tokens" in flat or bool(cached_within or written_within)
            self.cache_is_apart = None if is_translated else True
        if prompt:
            self.prompt = prompt + (_count(flat, _TOOL_RESULTS) or 0)
        elif prompt == 0 and (cached_apart or written_apart):
            self.prompt = 0  # the cache had all of it
        self.cached = _latest(_latest(cached_within, cached_apart), self.cached)
        self.cache_writes = _latest(_latest(written_within, written_apart), self.cache_writes)
