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
        ('[{"messages": [{"role": "judge", "content": "a"}]}]', 'entry 1: the role "judge"'),
        ('{"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}', "no prompts with text"),
        ('{"messages": [{"role": "user", "content": 5}]}', "must be text"),
        ('{"url": "/v1/embeddings", "body": {"input": "a"}}', "generates no text"),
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


ASKED = [("system", "Be kind"), ("user", "Why?")]
CHAT = [{"role": role, "content": text} for role, text in ASKED]


@pytest.mark.parametrize(
    ("entry", "messages", "unused"),
    [
        ({"instruction": "Sort", "input": "b a", "output": "a b", "text": "x"}, [("user", "Sort\n\nb a")], ("text",)),
        ({"instruction": "Sort", "input": "", "output": "a b"}, [("user", "Sort")], ()),
        ({"instruction": "Who?", "context": "Ann", "category": "qa"}, [("user", "Who?\n\nAnn")], ("category",)),
        ({"instruction": "C", "history": [["A", "B"]]}, [("user", "A"), ("assistant", "B"), ("user", "C")], ()),
        ({"system_prompt": "Be kind", "question": "Why?"}, ASKED, ()),
        ({"prompt": CHAT}, ASKED, ()),
        ({"custom_id": "1", "body": {"messages": CHAT, "temperature": 0}}, ASKED, ("custom_id", "temperature")),
        ({"body": {"instructions": "Be kind", "input": "Why?"}}, ASKED, ()),
        ({"params": {"system": [{"type": "text", "text": "Be kind"}], "messages": CHAT[1:]}}, ASKED, ()),
        (
            {
                "request": {
                    "systemInstruction": {"parts": [{"text": "Be kind"}]},
                    "contents": [{"parts": [{"text": "Why?"}]}],
                }
            },
            ASKED,
            (),
        ),
        ({"input": [CHAT[0], {"role": "user", "content": [{"type": "input_text", "text": "Why?"}]}]}, ASKED, ()),
        (
            {"messages": [CHAT[0], CHAT[1] | {"name": "ann"}], "tools": [{"type": "web_search"}]},
            ASKED,
            ("messages.name", "tools.web_search"),
        ),
    ],
)
def test_all_that_an_entry_asks_is_sent_and_the_rest_is_named(file, entry, messages, unused):
    prompts = read_prompts(file(json.dumps(entry)))
    assert (prompts.conversations[0][0].messages, prompts.unused) == (messages, unused)


def test_an_answers_length_comes_from_alpacas_output_or_a_batchs_cap(file):
    entries = [{"instruction": "a", "output": "x" * 80}, {"body": {"messages": CHAT, "max_completion_tokens": 9}}]
    assert Workload(prompts=file(json.dumps(entries))).lengths.output_tokens.tolist() == [20, 9]


@pytest.mark.parametrize("turns", [["One", "Two"], [{"content": "One"}, {"content": "Two"}]])
def test_mt_benchs_turns_are_a_conversation(file, turns):
    path = file(json.dumps({"question_id": 81, "turns": turns}))
    assert Workload(prompts=path, turns=2).population.texts == [[("user", "One")], [("user", "Two")]]
    assert Workload(prompts=path).warnings[1:] == [
        "Entries of p.json have up to 2 turns, and only the first is asked; set turns.",
        'These keys of p.json are not used: "question_id".',
    ]


def test_an_image_is_left_out_with_a_warning(file):
    parts = [{"type": "image_url", "image_url": {"url": "data:,"}}, {"type": "text", "text": "What?"}]
    workload = Workload(prompts=file(json.dumps({"messages": [{"role": "user", "content": parts}], "max_tokens": 5})))
    assert workload.population.texts == [[("user", "What?")]]
    assert "shorter and cheaper" in workload.warnings[0]


def test_tools_count_in_the_prompts_length(file):
    tools = [{"type": "function", "function": {"name": "f", "description": "x" * 4000}}]
    [tokens] = Workload(prompts=file(json.dumps({"messages": CHAT, "tools": tools}))).lengths.input_tokens
    assert tokens == pytest.approx(1000, abs=20)


def test_a_tools_result_in_a_dialogue_is_a_request_of_its_own(file):
    said = [
        ("human", "Rain?"),
        ("function_call", '{"name": "f", "arguments": {}}'),
        ("observation", "No"),
        ("gpt", "Dry"),
    ]
    entry = {"conversations": [{"from": role, "value": text} for role, text in said], "tools": '[{"name": "f"}]'}
    [turns] = read_prompts(file(json.dumps(entry))).conversations
    assert [[role for role, _ in turn.messages] for turn in turns] == [["tools", "user"], ["tool_call", "tool_result"]]
    assert [turn.answer for turn in turns] == ["f({})", "Dry"]
