"""The text that users send shares what the workload says, and nothing else. A word is a token here."""

import numpy as np
import pytest

from tests.scenarios.prefixes.logs import BLOCK, branching_rows, in_common, saved
from tokenplan.loadgen.client.prompts import Conversation, Kind, PromptWriter, TokenScale
from tokenplan.scenarios.traces.starts import Starts
from tokenplan.scenarios.workload.workload import Workload

CHANCE = 4  # words that two texts may start with alike


def spoken(script, kind=None, writer=None, playing=""):
    """Returns each prompt's words, and what was asked."""
    conversation = Conversation(script, kind or Kind(), TokenScale(), writer or PromptWriter(999, seed=1), [], playing)
    prompts = []
    while conversation.turns_left:
        ask = conversation.next_turn()
        prompts.append((" ".join(text for _, text in conversation.messages).split(), ask))
        conversation.hear(" ".join(["answer"] * ask.output_tokens), ask.output_tokens)
    return prompts


def replayed(path):
    [part] = Workload(trace=path).population.parts
    runs = part.written_runs
    kind = Kind(run_parents=runs.parents.tolist(), run_ends=runs.ends.tolist())
    return part.scripts(Starts.as_logged(part.sessions), 0), kind


def test_prompts_share_what_their_ids_say_whichever_worker_writes_them(tmp_path):
    rows = branching_rows(40)
    scripts, kind = replayed(saved(rows, tmp_path))
    writers = [PromptWriter(999, seed=1), PromptWriter(5000, seed=1)]
    prompts = [spoken(script, kind, writers[at % 2])[0] for at, script in enumerate(scripts)]
    for at, (words, ask) in enumerate(prompts):
        said = [BLOCK * in_common(rows[at]["hash_ids"], other["hash_ids"]) for other in rows[:at]]
        beyond = np.array([in_common(words, other) for other, _ in prompts[:at]]) - said
        assert ((beyond >= 0) & (beyond <= CHANCE)).all()
        assert (len(words), ask.shared_tokens) == (rows[at]["input_tokens"], max(said, default=0))


def test_another_playing_of_a_trace_shares_nothing_with_it(tmp_path):
    scripts, kind = replayed(saved(branching_rows(40), tmp_path))
    [(first, _)], [(second, _)] = (spoken(scripts[-1], kind, playing=playing) for playing in "ab")
    assert in_common(first, second) <= CHANCE


def test_a_session_with_no_ids_repeats_what_its_lengths_have_room_for(tmp_path):
    lengths = [100, 200, 210, 50, 90]
    rows = [{"start_s": at, "input_tokens": size, "output_tokens": 20, "session": 1} for at, size in enumerate(lengths)]
    [script], kind = replayed(saved(rows, tmp_path))
    prompts = spoken(script, kind)
    assert [len(words) for words, _ in prompts] == [ask.input_tokens for _, ask in prompts] == lengths
    assert [ask.shared_tokens for _, ask in prompts] == [0, 120, 200, 0, 70]
    assert prompts[1][0][:120] == prompts[0][0] + ["answer"] * 20
    assert prompts[2][0][:200] == prompts[1][0]


@pytest.mark.parametrize("tokens", [50, "50%"])
def test_prompts_of_one_group_share_its_prefix(tokens):
    block = {
        "input_tokens": {"median": 200, "p99": 400},
        "output_tokens": 5,
        "shared_prefix": {"tokens": tokens, "groups": 3},
    }
    scripts = Workload.model_validate(block).population.draw(30, np.random.default_rng(0))
    prompts = [spoken(script)[0][0] for script in scripts]
    assert {script.group for script in scripts} == {0, 1, 2}
    for at, script in enumerate(scripts):
        for other, words in zip(scripts[:at], prompts, strict=False):
            stated = min(script.prefix_tokens, other.prefix_tokens) if script.group == other.group else 0
            assert 0 <= in_common(prompts[at], words) - stated <= CHANCE
