from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tokenplan.servers.protocols.sse import MAX_EVENT_BYTES, EventDecoder, OversizedEventError

LINES = st.lists(st.text("ab :{é\u2028", max_size=5).map(str.encode), min_size=1, max_size=3)


def decode(*reads):
    decoder = EventDecoder()
    return [event for read in reads for event in decoder.feed(read)] + decoder.finish()


@settings(derandomize=True, database=None, deadline=None, max_examples=200)
@given(
    events=st.lists(st.tuples(LINES, st.booleans()), min_size=1, max_size=3),
    ending=st.sampled_from([b"\n", b"\r\n", b"\r"]),
    noise=st.sampled_from([b": keep-alive", b"id: 7", b"retry: 10", b"data-like: x"]),
    cuts=st.lists(st.integers(0, 120), max_size=12),
)
def test_any_split_and_line_ending_give_the_same_events(events, ending, noise, cuts):
    lines = []
    for data, is_error in events:
        lines += [noise, b"", b"event: error" if is_error else noise, *(b"data: " + line for line in data), b""]
    stream = b"".join(line + ending for line in lines)
    expected = [(b"\n".join(data), is_error) for data, is_error in events]
    assert decode(*(stream[start:end] for start, end in pairwise([0, *sorted(cuts), None]))) == expected
    assert decode(*(bytes([byte]) for byte in stream)) == expected


@pytest.mark.parametrize(
    ("stream", "event"),
    [
        (b"data:x\n\n", (b"x", False)),
        (b"\xef\xbb\xbfdata: x\n\n", (b"x", False)),
        (b"data: x", (b"x", False)),
        (b"error: x\n\n", (b"x", True)),
    ],
)
def test_the_forms_of_real_servers_are_read(stream, event):
    assert decode(stream) == [event]


def test_an_event_is_delivered_by_the_read_that_ends_it():
    decoder = EventDecoder()
    assert [decoder.feed(read) for read in (b"data: x\r\n", b"\r", b"\n")] == [[], [(b"x", False)], []]


@pytest.mark.parametrize("ending", [b"", b"\n"])
def test_an_endless_event_is_stopped_at_the_limit(ending):
    with pytest.raises(OversizedEventError):
        decode(*[b"data: " + b"x" * (MAX_EVENT_BYTES // 4) + ending] * 5)
