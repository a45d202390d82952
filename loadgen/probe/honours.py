"""What a server honours, judged from the probe's answers. None is a thing that they could not show."""

from collections.abc import Sequence
from typing import NamedTuple

from tokenplan.scenarios.records.requests import RequestRecord

# Few models go on for long after this, unless they are made to.
BRIEF_ENDING = ("Now", "say", "only", "the", "word", "yes")
_OVERSHOOT = 3  # tokens, since a server may finish a character


class AnswerPair(NamedTuple):
    """Two answers to one prompt that invites a short one."""

    as_loaded: RequestRecord  # asked for as the load will ask, which may force the length
    unforced: RequestRecord


def _honours_cap(answered: Sequence[RequestRecord], least_cap: int) -> bool | None:
    beyond = [record.output_tokens - max(record.asked_output_tokens, least_cap) for record in answered]
    if not beyond or max(beyond) < 0:
        return None  # no answer reached its cap
    return max(beyond) <= _OVERSHOOT


def _honours_forced_length(pair: AnswerPair) -> bool | None:
    """A full answer shows nothing unless the same prompt, unforced, got a shorter one."""
    forced, unforced = pair
    if forced.error:
        return None
    if forced.output_tokens < forced.asked_output_tokens:
        return None if forced.counted_events else False
    if not unforced.error and unforced.output_tokens < unforced.asked_output_tokens:
        return True
    return None


def honours(
    records: Sequence[RequestRecord], pair: AnswerPair, *, forcing: bool | None, least_cap: int
) -> dict[str, bool | None]:
    """Returns what the server honours. `forcing` is whether it took a forced length, or None if none was wanted."""
    answered = [record for record in records if not record.error]
    counts_cached = any(record.cached_tokens is not None for record in answered)
    return {
        "cap": _honours_cap(answered, least_cap),
        "forced_length": _honours_forced_length(pair) if forcing else forcing,
        "token_counts": all(record.input_tokens is not None and not record.counted_events for record in answered),
        # The second answer to one prompt is the one that would have shown a hit.
        "cached_counts": None if pair.unforced.error and not counts_cached else counts_cached,
    }
