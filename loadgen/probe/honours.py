"""What a server honours, judged from the probe's answers. None is a thing that they could not show."""

from collections.abc import Sequence

from tokenplan.scenarios.records.requests import RequestRecord

# Few models go on for long after this, unless they are made to.
BRIEF_ENDING = ("Now", "say", "only", "the", "word", "yes")
_OVERSHOOT = 3  # tokens, since a server may finish a character


def _cap(records: Sequence[RequestRecord], least: int) -> bool | None:
    beyond = [record.output_tokens - max(record.asked_output_tokens, least) for record in records if not record.error]
    return max(beyond) <= _OVERSHOOT if beyond and max(beyond) >= 0 else None


def _forced(forced: RequestRecord, free: RequestRecord) -> bool | None:
    """A full answer shows nothing unless the same prompt, unforced, got a shorter one."""
    if forced.error:
        return None
    if forced.output_tokens < forced.asked_output_tokens:
        return None if forced.counted_events else False
    return True if not free.error and free.output_tokens < free.asked_output_tokens else None


def honours(
    records: Sequence[RequestRecord], pair: tuple[RequestRecord, RequestRecord], *, forcing: bool | None, least: int
) -> dict[str, bool | None]:
    """`pair` are answers to one prompt, as the load asks and unforced. `forcing` is None if that was not wanted."""
    answered = [record for record in records if not record.error]
    cached = any(record.cached_tokens is not None for record in answered)
    return {
        "cap": _cap(records, least),
        "forced_length": _forced(*pair) if forcing else forcing,
        "token_counts": all(record.input_tokens is not None and not record.counted_events for record in answered),
        "cached_counts": None if pair[1].error and not cached else cached,
    }
