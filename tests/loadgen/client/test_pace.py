"""TPOT, for a server that takes 100 ms to its first token and 30 ms for each next one, however its tokens arrive."""

import random
from itertools import product

import pytest

from tests.aws import made_up_keys  # noqa: F401
from tests.loadgen.client.test_exchange import DONE, delta, play, usage
from tests.servers.protocols.test_conformance import Case
from tests.vendors import VENDORS, Reply
from tokenplan.loadgen.client.pace import with_local_count

COUNTING = [name for name, vendor in VENDORS.items() if "counts" in vendor.tells]
PROSE = (
    "Once upon a time , in a small town by the river , there lived an extraordinary clock maker who never slept . "
    "Every night she walked along the bank and listened to the water , counting the seconds until dawn"
)
WORDINGS = {
    "letters": [" x"] * 40,
    "numbered": [f"tok{number} " for number in range(40)],
    "prose": [word if word in ",." else f" {word}" for word in PROSE.split()][:40],
    "chinese": list("从前在河边的一个小镇上住着一位从不睡觉的钟表匠她每天晚上沿着河岸散步听着流水的声音")[:40],
}


def made_s(token):
    return 0.1 + 0.03 * token


def streamed(name, texts, times_s, tokens=40):
    case = Case(name)
    stream = case.vendor.write(Reply(tuple(texts), (), hidden=tokens - len(texts)))
    times_s = [0] * len(stream.opening) + list(times_s) + [times_s[-1]] * len(stream.closing)
    return case.read(stream.opening + stream.outputs + stream.closing, times=times_s, keep_text=False)[0]


def in_events(tokens, sizes, name="openai-chat", made=made_s):
    """Each event is sent when its last token is made."""
    texts = []
    times_s = []
    sent = 0
    for size in sizes:
        texts.append("".join(tokens[sent : sent + size]))
        sent += size
        times_s.append(made(sent - 1))
    return streamed(name, texts, times_s, len(tokens))


def held(releases, spacing_s, name="openai-chat"):
    """Each token is an event, held until the next of the tokens `releases` is made."""
    times_s = []
    for token in range(40):
        release = min(last for last in releases if last >= token)
        times_s.append(max(made_s(release), times_s[-1] + spacing_s if times_s else 0))
    return streamed(name, WORDINGS["prose"], times_s)


@pytest.mark.parametrize("name", COUNTING)
def test_in_every_protocol(name):
    tokens = WORDINGS["letters"]
    plain = in_events(tokens, [1] * 40, name)
    hidden = streamed(name, tokens[30:], [made_s(token) for token in range(30, 40)])
    assert (plain.hidden_tokens, hidden.hidden_tokens, hidden.output_tokens) == (0, 30, 40)
    for record in (plain, hidden, held([19, 39], 0, name)):
        assert record.tpot_s == pytest.approx(0.03)
    if name != "gemini":  # whose test stream counts an event as a token
        assert in_events(tokens, [20, 20], name).tpot_s == pytest.approx(0.03)


@pytest.mark.parametrize("wording", WORDINGS)
@pytest.mark.parametrize("sizes", [[2] * 20, [5] * 8, [20, 20], [30, 10], [25] + [1] * 15, [1, 39], [1, 13, 13, 13]])
def test_bundles_of_any_size(wording, sizes):
    record = in_events(WORDINGS[wording], sizes)
    assert record.tpot_s == pytest.approx(0.03, rel=0.12 if wording == "prose" else 1e-6)
    assert record.hidden_tokens == 0


@pytest.mark.parametrize("spacing_s", [0, 0.00005, 0.001])
@pytest.mark.parametrize("releases", [[19, 39], [9, 19, 29, 39], [24, *range(25, 40)], [3, *range(4, 40)]])
def test_events_that_were_held_and_let_out_together(releases, spacing_s):
    assert held(releases, spacing_s).tpot_s == pytest.approx(0.03, rel=0.06)


def test_a_burst_goes_on_after_its_sender_lost_the_processor():
    times_s = [made_s(19) + 0.0001 * token + 0.008 * (token > 5) for token in range(20)]
    record = streamed("openai-chat", WORDINGS["prose"], times_s + [made_s(token) for token in range(20, 40)])
    assert record.tpot_s == pytest.approx(0.03, rel=0.02)


@pytest.mark.parametrize(
    "record",
    [
        lambda: in_events(WORDINGS["prose"], [40]),
        lambda: in_events(WORDINGS["letters"], [38, 2]),
        lambda: held([39], 0),
        lambda: held([39], 0.0001),
    ],
)
def test_an_answer_that_was_held_whole_has_no_tpot(record):
    assert (record().tpot_s, record().slowest_tpot_s) == (None, pytest.approx(1.27 / 39, rel=0.01))


@pytest.mark.parametrize(
    ("wording", "hidden"), [*product(["letters", "numbered", "prose"], [5, 15, 30]), ("chinese", 30)]
)
def test_hidden_reasoning_with_no_details(wording, hidden):
    times_s = [made_s(token) for token in range(hidden, 40)]
    record = streamed("openai-chat", WORDINGS[wording][hidden:], times_s)
    assert (record.tpot_s, record.hidden_tokens) == (pytest.approx(0.03), hidden)


def test_characters_that_may_take_several_tokens_are_not_hidden_but_leave_a_doubt():
    emoji = streamed("openai-chat", ["😀"] * 10, [made_s(token) for token in range(3, 40, 4)])
    assert (emoji.tpot_s, emoji.hidden_tokens) == (pytest.approx(0.03), 0)
    assert emoji.slowest_tpot_s < 0.033
    hidden = streamed("openai-chat", WORDINGS["chinese"][15:], [made_s(token) for token in range(15, 40)])
    assert hidden.slowest_tpot_s == 0.03


def test_hidden_reasoning_and_bundles_together():
    record = streamed("openai-chat", [" x" * 5] * 3, [made_s(29), made_s(34), made_s(39)])
    assert (record.tpot_s, record.hidden_tokens) == (pytest.approx(0.03), 25)


def with_details(tokens, reasoning):
    counts = usage(tokens)
    counts["usage"]["total_tokens"] = 9 + tokens
    counts["usage"]["completion_tokens_details"] = {"reasoning_tokens": reasoning}
    return counts


@pytest.mark.parametrize("details", [usage(40), with_details(40, 30)])
def test_a_summary_of_the_reasoning_is_not_timed(details):
    summary = [(made_s(token), delta(reasoning="I weigh it up.")) for token in (27, 29)]
    answer = [(made_s(token), delta(content=" x")) for token in range(30, 40)]
    record = play(*summary, *answer, (2, details), (2, DONE))
    assert (record.tpot_s, record.ttft_s) == (pytest.approx(0.03), pytest.approx(made_s(27)))


@pytest.mark.parametrize("field", ["reasoning", "content"])
def test_reasoning_that_is_streamed_whole_is_timed(field):
    events = [(made_s(token), delta(**{field if token < 30 else "content": " x"})) for token in range(40)]
    record = play(*events, (2, with_details(40, 30)), (2, DONE))
    assert (record.tokens_in_tpot, record.hidden_tokens, record.stated_output_tokens) == (39, 0, None)


@pytest.mark.parametrize("wording", WORDINGS)
@pytest.mark.parametrize("queued_s", [0, 5])
def test_speculative_decoding_keeps_its_true_pace(wording, queued_s):
    rng = random.Random(1)
    for _ in range(20):
        sizes = [1]
        while sum(sizes) < 40:
            sizes.append(min(rng.randint(1, 5), 40 - sum(sizes)))
        step_of = [step for step, size in enumerate(sizes) for _ in range(size)]
        record = in_events(WORDINGS[wording], sizes, made=lambda token, steps=step_of: queued_s + made_s(steps[token]))
        assert record.tpot_s == pytest.approx(0.03 * (len(sizes) - 1) / 39)
        assert (record.hidden_tokens, record.slowest_tpot_s) == (0, None)


def test_tokens_with_no_text_are_not_hidden():
    events = [(2 + made_s(token), delta(content="" if token % 3 else " x")) for token in range(40)]
    record = play(*events, (4, usage(40)), (4, DONE))
    assert (record.tpot_s, record.hidden_tokens) == (pytest.approx(0.03), 0)


def test_tokens_with_no_text_after_the_last_output_are_not_timed():
    events = [(made_s(token), delta(content=" x" if token < 20 else "")) for token in range(40)]
    record = play(*events, (4, usage(40)), (4, DONE))
    assert (record.tpot_s, record.slowest_tpot_s) == (pytest.approx(0.03), None)


def test_a_client_that_reads_late_sees_the_same_pace():
    record = held([5, 6, 7, 12, 13, *range(20, 36), 39], 0)
    assert record.tpot_s == pytest.approx(0.03)
    assert record.slowest_tpot_s < 0.031


def test_a_quick_server_that_stalls_is_not_taken_for_a_burst():
    times_s = [0.02 + 0.0015 * token + 0.5 * (token >= 30) for token in range(40)]
    assert streamed("openai-chat", WORDINGS["prose"], times_s).tpot_s == pytest.approx(0.0015 + 0.5 / 39)


def test_a_count_that_neither_the_text_nor_the_clock_bears_out_is_in_doubt():
    record = streamed("openai-chat", [" x"] * 10, [made_s(token) for token in range(10)])
    assert (record.output_tokens, record.slowest_tpot_s) == (40, 0.03)


@pytest.mark.parametrize("sizes", [[20, 20], [25] + [1] * 15, [1] * 40])
def test_a_tokenizers_count_is_shared_out_by_the_text(sizes):
    record = in_events(WORDINGS["letters"], sizes, "triton-llmapi")
    assert record.tpot_s >= 0.03 - 1e-9
    assert with_local_count(record, 40).tpot_s == pytest.approx(0.03)
