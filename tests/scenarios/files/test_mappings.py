import copy
from datetime import date
from decimal import Decimal
from pathlib import Path

import numpy as np
import pytest

from tokenplan.scenarios.errors import InputError
from tokenplan.scenarios.files.settings import Document
from tokenplan.scenarios.study.study import Study

YAML = """\
format: 1
model: m
workload: {input_tokens: {median: 1000, p99: 4000}, output_tokens: 250, correlation: 0.3}
sla: [ttft p99 <= 500ms]
traffic: {mean_rate: 40/s, growth: }
candidates:
  1.5:
    profile: profiles/p.yaml
    price: {rent: 3.20/h, as_of: 2026-03-01}
"""


def study(**changes):
    return {
        "format": 1,
        "model": " m ",
        "workload": {
            "input_tokens": {"median": np.int64(1000), "p99": 4000},
            "output_tokens": 250,
            "correlation": np.float32(0.3),
        },
        "sla": ("ttft p99 <=\xa0500ms",),
        "traffic": {"mean_rate": np.str_("40/s"), "growth": None},
        "candidates": {
            1.5: {"profile": Path("profiles/p.yaml"), "price": {"rent": "3.20/h", "as_of": date(2026, 3, 1)}}
        },
    } | changes


def refusal(mapping):
    with pytest.raises(InputError) as caught:
        Document.of_mapping(mapping).parse(Study)
    return str(caught.value)


def test_a_dict_is_read_as_the_same_study_in_yaml(tmp_path):
    path = tmp_path / "study.yaml"
    path.write_text(YAML)
    document = Document.of_mapping(study(), tmp_path)
    assert document.data == Document(path).data
    assert document.path.parent == tmp_path
    assert document.parse(Study).candidates["1.5"].profile == tmp_path / "profiles" / "p.yaml"


def test_the_callers_dict_is_not_shared():
    given = study()
    before = copy.deepcopy(given)
    Document.of_mapping(given).data["traffic"]["mean_rate"] = "1/s"
    assert given == before


def test_extra_body_keeps_its_types():
    body = {"a": 1, "b": 1.0, "c": "1", "d": np.True_, "e": "true", "f": None, "g": [" x\xa0", 1e-7], "h": {7: -100}}
    candidate = {"url": "http://127.0.0.1:1/v1", "extra_body": body, "price": {"rent": "1/h"}}
    read = Document.of_mapping(study(candidates={"a": candidate})).parse(Study).candidates["a"].extra_body
    assert repr(read) == repr(body | {"d": True, "h": {"7": -100}})


@pytest.mark.parametrize(
    ("traffic", "message"),
    [
        ({"mean_rate": 40}, 'traffic.mean_rate: "40" needs a unit; write it like 40/s or 600/min'),
        ({"meanrate": "4/s"}, 'traffic: unknown key "meanrate"; did you mean "mean_rate"?'),
        ({"key:secret": None}, 'traffic: unknown key; put a space after the colon in "key:"'),
        ({"gap_cv": Decimal(1)}, "traffic.gap_cv: expected text, a number, a date, a list or a dict, not Decimal"),
        (
            {"x": np.timedelta64(1, "h")},
            "traffic.x: expected text, a number, a date, a list or a dict, not timedelta64",
        ),
        ({"gap_cv": np.nan}, "traffic.gap_cv: nan is not a finite number"),
        ({"gap_cv": 10**5000}, "traffic.gap_cv: the number is too large"),
        ({None: 1}, "traffic: a key must be plain text, not NoneType"),
        ({1: 1, "1": 1}, 'traffic: "1" is given twice'),
    ],
)
def test_an_error_names_the_key_and_no_line(traffic, message):
    assert refusal(study(traffic=traffic)) == f"study: {message}"


def test_a_dict_has_the_limits_of_a_file():
    endless = {}
    endless["again"] = endless
    assert refusal(endless) == refusal({"sla": [1] * 50_000}) == "study: beyond the limit of 50,000 values or 20 levels"
    assert refusal({"name": "x" * 2**20}) == "study: larger than the limit of 1 MB"
    assert refusal([1]) == "study: expected a dict of keys and values, not list"
