"""A request's tokens as they are billed, from what the server stated and what it streamed.

Vendors bill reasoning as output, and a prompt's cached part as input. Some servers leave one or the other out of
the main count. So the main counts are checked against the total, the details and the stream, in that order.
"""

from collections.abc import Sequence

import msgspec

from tokenplan.servers.protocols.usage import StatedUsage, valid_count

_SLACK = 1.05
_SLACK_TOKENS = 2
_SHORTEST_MEAN_TOKEN = 2.5  # characters


class BilledTokens(msgspec.Struct, frozen=True, gc=False):
    """None is a count that the server did not give."""

    input: int | None  # with what the cache read and wrote
    output: int | None  # with the reasoning
    stated_output: int | None  # the server's own main count, where the rest of what it sent disagrees


def words_in(texts: Sequence[str]) -> int:
    """Returns the number of words in consecutive pieces of a text, each of which took at least a token."""
    return len("".join(texts).split())


def clearly_exceeds(tokens: float, count: int) -> bool:
    return tokens > count * _SLACK + _SLACK_TOKENS


def _input_tokens(usage: StatedUsage, asked_tokens: int) -> int | None:
    if usage.prompt is None:
        return None
    in_cache = (usage.cached or 0) + (usage.cache_writes or 0)
    with_cache = valid_count(usage.prompt + in_cache)
    if usage.cache_is_apart or (usage.cached or 0) > usage.prompt:
        return with_cache
    if not in_cache:
        return usage.prompt
    beyond_the_parts = (usage.total or 0) - usage.prompt - (usage.output or 0)
    reasoning = usage.reasoning or 0
    if beyond_the_parts != reasoning and beyond_the_parts in (in_cache, in_cache + reasoning):
        return with_cache
    if usage.cache_is_apart is None:
        # Gateways that rename Anthropic's counts differ on this, but we know about how long our own prompt was.
        is_nearer = abs(usage.prompt + in_cache - asked_tokens) < abs(usage.prompt - asked_tokens)
        if is_nearer or in_cache > usage.prompt:
            return with_cache
    return usage.prompt


def _output_in_total(usage: StatedUsage, input_tokens: int | None) -> int | None:
    """Returns what the total leaves for the output. A total may leave the cache out, as the prompt's count does."""
    if usage.total is None or input_tokens is None:
        return None
    output = usage.output or 0
    without_cache = usage.total - (usage.prompt or 0)
    if without_cache in (output, output + (usage.reasoning or 0)):
        return without_cache
    return usage.total - input_tokens


def _is_cut_fine(texts: Sequence[str]) -> bool:
    """Returns whether the events are too short to be tokens, as from a gateway that smooths the stream."""
    return sum(map(len, texts)) < _SHORTEST_MEAN_TOKEN * len(texts)


def _reasoning_left_out(usage: StatedUsage, texts: Sequence[str], reasoning_events: int) -> int:
    """Returns the tokens of reasoning that the details or the stream show the output count to lack."""
    stated = usage.output or 0
    reasoning = usage.reasoning or 0
    if reasoning > stated:
        return reasoning
    answer_events = len(texts) - reasoning_events
    if not reasoning_events:
        # An answer that takes up the whole count leaves no room in it for hidden reasoning. Reasoning between tags
        # in the answer's own text looks the same, but then a total agrees with the count.
        is_full = answer_events >= stated and clearly_exceeds(answer_events + reasoning, stated)
        return reasoning if is_full and usage.total is None and "think>" not in "".join(texts) else 0
    if len(texts) == stated:
        return 0
    thoughts = texts[:reasoning_events]
    streamed = max(reasoning_events, words_in(thoughts))
    if answer_events == stated or clearly_exceeds(words_in(texts), stated):
        return reasoning or streamed
    if clearly_exceeds(len(texts), stated) and answer_events <= stated and not _is_cut_fine(texts):
        return reasoning or streamed
    return 0


def billed_tokens(usage: StatedUsage, asked_input: int, texts: Sequence[str], reasoning_events: int) -> BilledTokens:
    """`texts` are those of the output events, of which the first `reasoning_events` held reasoning."""
    input_tokens = _input_tokens(usage, asked_input)
    stated = usage.output or 0
    in_total = _output_in_total(usage, input_tokens)
    if usage.reasoning_is_apart and in_total != stated:
        stated += usage.reasoning or 0
        output = stated
    elif in_total is not None and in_total > stated:
        output = in_total
    elif stated or usage.reasoning:
        output = stated + _reasoning_left_out(usage, texts, reasoning_events)
    else:
        output = 0
    output = max(output, in_total or 0)
    if not output:
        return BilledTokens(input_tokens, None, None)
    words = 0 if len(texts) == output else words_in(texts)
    if clearly_exceeds(words, output):
        output = words
    total_is_short = in_total is not None and in_total < stated
    disagrees = output != stated or total_is_short
    return BilledTokens(input_tokens, valid_count(output), stated if disagrees else None)
