"""Stored measurements are found by these signatures, so none of them may ever change."""

import json

import pytest

from tokenplan.scenarios.workload.workload import Workload

DIALOGUE = [
    {"from": "system", "value": "Be brief.\n"},
    {"from": "human", "value": 'It\'s "5 €" \\ 你好 🙂\xa0\x07'},
    {"from": "gpt", "value": "That's so."},
    {"from": "human", "value": "Why?"},
]
ENTRIES = [
    {"prompt": 'Say "hi"', "max_tokens": 1200},
    {"messages": [{"role": "system", "content": "Sois bref, é"}, {"role": "user", "content": "It's me"}]},
    {"conversations": DIALOGUE},
]
FIXED = {"input_tokens": 256, "output_tokens": 128}
SPREAD = {"median": 1000, "p99": 4000}
EVERY_PERCENTILE = {"p1": 100, "p10": 300, "p25": 600, "p75": 1500, "p90": 2000, "p95": 3000, "p999": 6000} | SPREAD
OWN = {"prompts": "prompts.jsonl"}
TRACED = {"trace": "trace.csv"}
EXTRAS = {"correlation": -0.5, "shared_prefix": 64, "turns": 3, "think_time": "1.5s"}

SIGNATURES = [
    ("cfd02b57126995bf", FIXED),
    ("50adc1e0d1cbb1ff", {"input_tokens": SPREAD | {"max": 4096}, "output_tokens": SPREAD | {"mean": 1200}}),
    ("6a83d85f6c21b11a", {"input_tokens": EVERY_PERCENTILE | {"max": 8000, "mean": 1150.5}, "output_tokens": 1}),
    ("08952d0b5a5cd27b", FIXED | {"correlation": 1}),
    ("73fedf3e644b6857", FIXED | {"shared_prefix": 64}),
    ("c387fd7d75ee0923", FIXED | {"turns": 3}),
    ("6fd408b4e3970967", FIXED | {"think_time": "120s"}),
    ("a5405a72dbff0d5e", FIXED | {"think_time": "250ms"}),
    (
        "cfd02b57126995bf",
        FIXED | {"correlation": 0, "shared_prefix": 0, "turns": 1, "think_time": "0s", "verbatim": False},
    ),
    ("d24374fc128045ed", FIXED | EXTRAS),
    ("6b5d39246a5a8341", OWN),
    ("0f86e64adfe3f2ae", OWN | {"output_tokens": 2000}),
    ("c7786362c6893d12", OWN | {"output_tokens": SPREAD}),
    ("c46dd3d470062a74", OWN | {"verbatim": True, "turns": 2, "think_time": "5s"}),
    ("9b61de5cab387526", TRACED),
    ("d0873e7e1f89b47f", TRACED | {"scale": 0.5, "shared_prefix": 8}),
    ("37781645a2c2792b", {"mix": {"chat": FIXED}}),
    (
        "9cc2d8d171dca32e",
        {"mix": {"chat": FIXED | EXTRAS | {"weight": 3}, "é.1": OWN | {"weight": 0.25}, "log": TRACED}},
    ),
]


@pytest.mark.parametrize(("expected", "block"), SIGNATURES)
def test_a_workload_keeps_its_signature(tmp_path, expected, block):
    lines = [json.dumps(entry, ensure_ascii=False) for entry in ENTRIES]
    (tmp_path / "prompts.jsonl").write_text("\n".join(lines), encoding="utf-8")
    (tmp_path / "trace.csv").write_text("input_tokens,output_tokens\n900,40\n30,7\n55,0\n")
    assert Workload.model_validate(block, context={"folder": tmp_path}).signature == expected
