import json

import numpy as np
import pytest

from tokenplan.scenarios.errors import InputError
from tokenplan.scenarios.workload.prompt_files import MAX_ENTRIES, read_prompts
from tokenplan.scenarios.workload.workload import Workload

SHAREGPT = [
    {"conversations": [{"from": "gpt", "value": "Hello"}]},
    {
        "id": "a",
        "conversations": [
            {"from": "system", "value": "Be kind"},
            {"from": "human", "value": "x" * 32},
            {"from": "gpt", "value": "y" * 400},
            {"from": "human", "value": "z" * 20},
            {"from": "gpt", "value": "w" * 80},
        ],
    },
]


@pytest.fixture
def file(tmp_path):
    def write(text, encoding="utf-8"):
        (tmp_path / "p.json").write_text(text, encoding=encoding)
        return tmp_path / "p.json"

    return write


def test_a_sharegpt_dialogue_is_played_turn_by_turn_at_its_answers_lengths(file):
    workload = Workload(prompts=file(json.dumps(SHAREGPT, indent=1)), turns=5)
    assert workload.population.texts == [[("system", "Be kind"), ("user", "x" * 32)], [("user", "z" * 20)]]
    assert (workload.lengths.input_tokens.tolist(), workload.lengths.output_tokens.tolist()) == ([10, 115], [100, 20])
    assert "1 entries" in workload.warnings[0]
    assert "the longest has 2" in workload.warnings[1]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_json_lines_as_people_save_them(file, encoding):
    text = '{"prompt": "é\u2028a", "max_tokens": "7"}\r\n\r\n"bare"\r\n{"Text": "c"}'
    turns = [turn for [turn] in read_prompts(file(text, encoding)).conversations]
    assert [(turn.messages[0][1], turn.output_tokens) for turn in turns] == [
        ("é\u2028a", 7),
        ("bare", None),
        ("c", None),
    ]


def test_a_large_file_is_sampled_throughout_and_says_so(file):
    workload = Workload(prompts=file("\n".join(json.dumps({"prompt": str(n)}) for n in range(10_000))))
    numbers = [int(text) for [(_, text)] in workload.population.texts]
    assert (len(numbers), np.mean(numbers)) == (MAX_ENTRIES, pytest.approx(5000, rel=0.05))
    assert ["at random" in workload.warnings[0], "256 tokens are assumed" in workload.warnings[1]] == [True, True]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"prompt": "a"}\n{"prompt": ', "p.json:2: expected one JSON object a line"),
        ('{"promt": "a"}', 'expected a key "prompt"'),
        ('{"prompt": "a", "max_tokens": 0}', "max_tokens must be"),
        ('[{"messages": [{"role": "tool", "content": "a"}]}]', 'entry 1: the role "tool"'),
        ('{"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}', "must be text"),
        ("", "holds no prompts"),
    ],
)
def test_a_wrong_file_is_refused_with_its_place(file, text, message):
    with pytest.raises(InputError, match=message):
        read_prompts(file(text))


def test_a_mixs_weights_are_shares_of_requests_however_many_turns():
    mix = {
        "chat": {"input_tokens": 10, "output_tokens": 5, "turns": 4},
        "one": {"input_tokens": 99, "output_tokens": 1},
    }
    population = Workload(mix=mix).population
    kinds = [script.kind for script in population.draw(1000, np.random.default_rng(0)) for _ in script.turns]
    assert (np.mean(kinds), population.lengths.kinds.mean()) == pytest.approx((0.5, 0.5), abs=0.01)
    assert sorted(set(population.lengths.input_tokens.tolist())) == [10, 25, 40, 55, 99]


def test_lines_copied_with_their_code_fence_are_read(file):
    [[turn]] = read_prompts(file('```json\n{"prompt": "Why?"}\n```\n')).conversations
    assert turn.messages == [("user", "Why?")]
