"""Which of an answer's tokens its TPOT is taken over.

TPOT is the time between two arrivals, divided by the tokens that were made in that time. Two kinds of token were
made earlier, and would make a server look faster than it is:

- Hidden ones, which are billed and never streamed, or streamed only as a summary. The server's details give their
  number. Without details, they show as a count that is too large for the text.
- Those of the first arrival. That is one token in a plain stream, and a whole bundle where something on the way holds
  tokens back, whether the bundle is one event, one read, or a burst of reads. A client that reads late sees the same.

Later events of several tokens, as from speculative decoding, need no care: their tokens were made in the timed span.

The time since the request was sent bounds any such estimate, since every token was made within it. Where the stream
allows a slower pace than the one that is reported, that is kept too, and no proof rests on the difference.
"""

import math
import re
from bisect import bisect_right
from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from tokenplan.loadgen.client.counts import clearly_exceeds, words_in
from tokenplan.scenarios.records.requests import BURST_GAP_US, RequestRecord, burst_gap_us
from tokenplan.servers.protocols.answer import Answer

# About what a tokenizer makes one token of: a short run of letters, or any other character but a space.
_TOKEN = re.compile(r"[A-Za-z]{1,8}|[^ ]")
_TEXT_SLACK = 1.25  # for languages and vocabularies that need more tokens than that
_SEVERAL_WORDS = 1.05  # words for each event, above which events are not single tokens
_LONGEST_MEAN_WORD = 12  # characters; a text with longer ones is not written with spaces
_USUAL_TOKEN_CHARS = 3  # or more
_ONE_WRITE_GAP_US = 500  # between events that left together and were read apart
_FEWEST_TIMED = 5  # tokens, after a first arrival that held most of the answer
_FEWEST_HELD = 8  # tokens, for an answer in one piece to be a sign of buffering
_BEYOND_THE_CLOCK = 1.5  # an estimate this many times the bound is wrong, and not merely rough
_LATE_AND_QUICK = 10  # the bound over the pace that was seen, for an answer that may have been held whole


class Pace(msgspec.Struct, frozen=True, gc=False):
    """These are the record's fields of the same names."""

    hidden_tokens: int = 0
    timed_from: int = 0
    timed_tokens: int | None = None
    timed_share: float | None = None
    slowest_tpot_s: float | None = None


_PLAIN = Pace()


class _Streamed(NamedTuple):
    """The part of an answer whose tokens were all streamed, from one event to the end."""

    first_event: int
    tokens: int


def _blanks_between(answer: Answer, first_event: int, last_event: int) -> int:
    """Returns the number of events with no text between two that had some. Each was a special token, or a byte."""
    return max(bisect_right(answer.blanks, last_event) - bisect_right(answer.blanks, first_event), 0)


def _estimated_tokens(answer: Answer, first_event: int) -> tuple[int, float]:
    """Returns about how many tokens the events from this one on held, and the most that is plausible."""
    texts = answer.texts[first_event:]
    text = "".join(texts)
    blanks = _blanks_between(answer, first_event, len(answer.texts) - 1)
    words = len(text.split())
    if words <= _SEVERAL_WORDS * len(texts) and len(text) <= _LONGEST_MEAN_WORD * len(texts):
        unspaced = len(text) - len(text.encode("ascii", "ignore"))  # characters, as of a script with no spaces
        tokens = max(len(texts), words) + blanks
        return tokens, max(tokens, unspaced + blanks)
    tokens = max(len(_TOKEN.findall(text)), len(texts)) + blanks
    return tokens, max(_TEXT_SLACK * tokens, len(text) / _USUAL_TOKEN_CHARS)


def _holds(answer: Answer, first_event: int, tokens: int) -> bool:
    """Returns whether the events from this one on can have held so many tokens."""
    if not clearly_exceeds(tokens, len(answer.texts) - first_event):
        return True
    if not clearly_exceeds(tokens, words_in(answer.texts[first_event:])):
        return True
    _, most = _estimated_tokens(answer, first_event)
    return not clearly_exceeds(tokens, round(most))


def _streamed_by_the_details(answer: Answer, output_tokens: int) -> _Streamed:
    reasoning = answer.usage.reasoning
    whole = _Streamed(0, output_tokens)
    if not reasoning:
        return whole
    thoughts = answer.reasoning_events
    if thoughts and not clearly_exceeds(reasoning, thoughts):
        return whole
    if thoughts and not clearly_exceeds(reasoning, words_in(answer.texts[:thoughts])):
        return whole
    if thoughts == len(answer.texts) and _holds(answer, 0, output_tokens):
        return whole
    rest = max(output_tokens - reasoning, 0)
    if not thoughts and clearly_exceeds(words_in(answer.texts), rest):
        return whole  # the reasoning is in the answer's own text, between tags
    if len(answer.texts) - thoughts < _FEWEST_TIMED and thoughts and _holds(answer, 0, output_tokens):
        return whole
    return _Streamed(thoughts, rest)  # nothing says how many tokens a summary of the reasoning stands for


def _streamed_by_the_text(answer: Answer, stated: _Streamed) -> _Streamed:
    """Returns the part again, less the tokens that its text has no room for."""
    if _holds(answer, stated.first_event, stated.tokens):
        return stated
    first_event = stated.first_event
    if len(answer.texts) - answer.reasoning_events >= _FEWEST_TIMED:
        first_event = answer.reasoning_events  # which may be only a summary
    tokens, _ = _estimated_tokens(answer, first_event)
    return _Streamed(first_event, min(tokens, stated.tokens))


def _events_with_the_first(gaps_us: Sequence[int], waited_us: int) -> int:
    """Returns how many more events came in one read or burst with the first, for which we had waited this long."""
    if not gaps_us or gaps_us[0] >= BURST_GAP_US:
        return 0
    close_us = burst_gap_us(gaps_us)
    together = 0
    together_us = 0
    elapsed_us = 0
    # One long gap does not end a burst, since its sender or reader may have lost the processor for a moment.
    for count, gap_us in enumerate(gaps_us, 1):
        elapsed_us += gap_us
        if elapsed_us > close_us * len(gaps_us):
            break
        if gap_us <= close_us and elapsed_us <= close_us * count:
            together = count
            together_us = elapsed_us
    if together_us > together * _ONE_WRITE_GAP_US and together < len(gaps_us):
        # A very quick server that stalls later looks the same, but then there was no time to make the burst in.
        later_gap_us = (sum(gaps_us) - together_us) / (len(gaps_us) - together)
        if together * later_gap_us > _BEYOND_THE_CLOCK * (waited_us + together_us):
            return 0
    return together


def _share_of_text(texts: Sequence[str], events: int) -> float:
    """Returns the share of the text that its first events hold: by words where they tell, or else by characters."""
    whole = "".join(texts)
    words = len(whole.split())
    if words > _SEVERAL_WORDS * len(texts) and len(whole) <= _LONGEST_MEAN_WORD * words:
        return words_in(texts[:events]) / words
    return sum(map(len, texts[:events])) / len(whole)


def _tokens_of_first(events: int, answer: Answer, streamed: _Streamed) -> int:
    """Returns how many tokens the first events of the streamed part held."""
    first, tokens = streamed
    texts = answer.texts[first:]
    with_blanks = len(texts) + _blanks_between(answer, first, len(answer.texts) - 1)
    if clearly_exceeds(tokens, with_blanks):
        return max(round(tokens * _share_of_text(texts, events)), events)
    if tokens < len(texts):
        return max(round(tokens * events / len(texts)), 1)
    return events + _blanks_between(answer, first, first + events - 1)


class _Span(NamedTuple):
    """The time from one event to the last, and the tokens that came in it."""

    first_event: int
    tokens: int
    time_us: int
    earlier_tokens: int  # of the first arrival

    def us_per_token(self, fewer_tokens: int = 0) -> float:
        return self.time_us / max(self.tokens - fewer_tokens, 1)

    @property
    def shows_a_pace(self) -> bool:
        return self.time_us > 0 and self.tokens >= min(self.earlier_tokens, _FEWEST_TIMED) and self.tokens > 0


def _span_of(streamed: _Streamed, answer: Answer, moments_us: Sequence[int], gaps_us: Sequence[int]) -> _Span:
    first = streamed.first_event
    if first >= len(moments_us):
        return _Span(0, 0, 0, 0)
    together = _events_with_the_first(gaps_us[first:], moments_us[first])
    earlier = _tokens_of_first(together + 1, answer, streamed)
    return _Span(first + together, streamed.tokens - earlier, moments_us[-1] - moments_us[first + together], earlier)


def _came_in_one_burst(span: _Span, gaps_us: Sequence[int], bound_us: float) -> bool:
    if bound_us < max(_LATE_AND_QUICK * span.us_per_token(), BURST_GAP_US):
        return False
    return span.time_us < _ONE_WRITE_GAP_US * (len(gaps_us) - span.first_event)


def _slowest_us(span: _Span, bound_us: float) -> float:
    """Returns the slowest pace that the arrivals allow."""
    if span.earlier_tokens > 1 and span.first_event:
        return min(span.us_per_token(1), bound_us)  # a buffer may be sent when the next token is all but made
    return span.us_per_token()


def _less_trailing_blanks(answer: Answer, stated: _Streamed) -> _Streamed:
    """A model that is forced to go on may end in special tokens, which have no text and come after the last output."""
    events = len(answer.texts)
    trailing = len(answer.blanks) - bisect_right(answer.blanks, events - 1)
    if not clearly_exceeds(trailing, 0):
        return stated
    return stated._replace(tokens=max(stated.tokens - trailing, min(events - stated.first_event, stated.tokens)))


class _Reading(NamedTuple):
    """One account of a stream."""

    streamed: _Streamed
    span: _Span
    slowest_us: float
    bound_us: float  # the mean pace of all the tokens that the server says it streamed, from the request's start


def _may_be_bytes(answer: Answer, stated: _Streamed) -> bool:
    """Returns whether the count fits if each byte of an emoji or another script took a token, as with some models."""
    text = "".join(answer.texts[stated.first_event :])
    further_bytes = len(text.encode(errors="replace")) - len(text)
    if not further_bytes:
        return False
    _, most = _estimated_tokens(answer, stated.first_event)
    return not clearly_exceeds(stated.tokens, round(max(most, len(_TOKEN.findall(text)))) + further_bytes)


def _reading_of(stated: _Streamed, answer: Answer, moments_us: Sequence[int], gaps_us: Sequence[int]) -> _Reading:
    """Goes by the text as far as the clock allows, since hidden tokens need time to be made in."""
    streamed = _streamed_by_the_text(answer, stated)
    span = _span_of(streamed, answer, moments_us, gaps_us)
    bound_us = moments_us[-1] / max(stated.tokens - 1, 1)
    slowest_us = _slowest_us(span, bound_us)
    if streamed != stated and _may_be_bytes(answer, stated):
        return _Reading(stated, _span_of(stated, answer, moments_us, gaps_us), min(slowest_us, bound_us), bound_us)
    if streamed == stated or span.us_per_token() <= bound_us:
        return _Reading(streamed, span, slowest_us, bound_us)
    if span.us_per_token() <= _BEYOND_THE_CLOCK * bound_us:
        return _Reading(streamed, span._replace(tokens=math.floor(span.time_us / bound_us)), slowest_us, bound_us)
    if sum(map(len, answer.texts[stated.first_event :])) >= _USUAL_TOKEN_CHARS * stated.tokens:
        slowest_us = 0  # the text is long enough for the count after all, and only lacks spaces
    return _Reading(stated, _span_of(stated, answer, moments_us, gaps_us), slowest_us, bound_us)


def pace_of(
    answer: Answer, output_tokens: int | None, moments_us: Sequence[int], gaps_us: Sequence[int], held_s: float
) -> Pace:
    """`output_tokens` is the billed count, or None if the server gave none. `moments_us` count from the start.

    `held_s` is how long the probe found this server's answers to be held back.
    """
    tokens = output_tokens or len(moments_us)
    if not moments_us or tokens < 2:
        return _PLAIN
    stated = _streamed_by_the_details(answer, tokens) if output_tokens else _Streamed(0, tokens)
    streamed, span, slowest_us, bound_us = _reading_of(
        _less_trailing_blanks(answer, stated), answer, moments_us, gaps_us
    )
    hidden_tokens = _hidden_tokens(answer, tokens, streamed)
    if not span.shows_a_pace or _came_in_one_burst(span, gaps_us, bound_us):
        slowest_s = round(moments_us[-1] / (tokens - 1) / 1e6, 6) if tokens >= _FEWEST_HELD else None
        return Pace(hidden_tokens, timed_tokens=0, slowest_tpot_s=slowest_s)
    if (tokens - span.tokens) * span.us_per_token() < held_s * 1e6 / 2:
        slowest_us = bound_us  # more was held than came in the first arrival, so the rest was let out gradually
    timed_share = None
    if output_tokens is None:
        timed_share = round(1 - _share_of_text(answer.texts, span.first_event + 1), 4)
    return Pace(
        hidden_tokens=hidden_tokens,
        timed_from=span.first_event,
        timed_tokens=None if span.tokens == tokens - 1 else span.tokens,
        timed_share=timed_share,
        slowest_tpot_s=round(slowest_us / 1e6, 6) if slowest_us > span.us_per_token() else None,
    )


def _hidden_tokens(answer: Answer, tokens: int, streamed: _Streamed) -> int:
    """Reasoning that was streamed and is only not timed is not hidden."""
    thoughts = answer.texts[: streamed.first_event]
    untimed = tokens - streamed.tokens
    shown = max(len(_TOKEN.findall("".join(thoughts))), len(thoughts)) if thoughts else 0
    if shown and untimed <= _TEXT_SLACK * shown:
        return 0
    return untimed - shown


def with_local_count(record: RequestRecord, tokens: int) -> RequestRecord:
    """Returns the record of an answer that the server did not count, with a tokenizer's count of it."""
    timed_tokens = record.timed_tokens
    if record.timed_share is not None:
        timed_tokens = min(round(tokens * record.timed_share), tokens - 1)
        if not clearly_exceeds(tokens, record.output_tokens):
            timed_tokens = max(tokens - record.timed_from - 1, 0)
    return msgspec.structs.replace(
        record, output_tokens=tokens, timed_tokens=timed_tokens, counted_events=False, counted_locally=True
    )
