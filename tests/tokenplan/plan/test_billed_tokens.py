"""A tested API is priced for the tokens that it billed."""

import pytest

from tests.synthetic import FACTS, lengths_of, record, recorded
from tokenplan.inputs.case import Requirements, case_of
from tokenplan.inputs.stored import Stored
from tokenplan.inputs.study_file import load_study
from tokenplan.plan.capacity.api import capacity_of_tested_api
from tokenplan.plan.capacity.value import Capacity, MeanTokens
from tokenplan.plan.evidence import Evidence
from tokenplan.plan.metered import with_measurements
from tokenplan.scenarios.sla import parse_rule
from tokenplan.scenarios.study.study import Search
from tokenplan.simulator.cost.inputs import values_of
from tokenplan.simulator.cost.lines import Usage, token_bill

RULES = (parse_rule("ttft p99 <= 1s"),)


def capacity_of(**fields):
    records = [record(start_s=at, tokens=40, **fields) for at in range(20)]
    stage = recorded(records, closes_s=20, rules=RULES, purpose="confirm", concurrency=None, rate=1)
    requirements = Requirements(lengths_of(10, 40), (), (), False, False, RULES, 0)
    return capacity_of_tested_api(Stored(FACTS, [stage]), requirements, Search(), 1)


@pytest.mark.parametrize(("billed", "priced"), [(40, 40), (70, 70), (20, 40)])
def test_reasoning_beyond_the_cap_is_priced_and_a_short_answer_saves_nothing(billed, priced):
    assert capacity_of(output_tokens=billed).tokens.output == priced


def test_cache_writes_are_named():
    assert "wrote 80% of the prompt tokens" in str(capacity_of(cache_write_tokens=8).findings)


def test_an_overflow_is_billed_as_the_apis_own_test_was():
    """Of a prompt's 100 tokens 80 are shared. The API found 20 of them, and billed 70 output tokens for 40."""
    workload = {"input_tokens": 100, "output_tokens": 40, "shared_prefix": 80}
    api = {"price": {"per_million": {"input": 2, "cached": 1, "output": 10}}}
    fleet = {"url": "http://127.0.0.1:1/v1", "price": {"rent": "1/h"}, "overflow": "api"}
    study = {"model": "m", "sla": ["ttft p99 <= 1s"], "workload": workload, "traffic": {"mean_rate": "1/s"}}
    file = load_study(study | {"candidates": {"fleet": fleet, "api": api}})
    tested = Capacity([], tokens=MeanTokens(100, 20, 70))
    metered = with_measurements(case_of(file, "fleet", None), Evidence(None, None, None, []), Capacity([]), tested)
    tokens = {"input_tokens": 100e6, "cached_tokens": 80e6, "output_tokens": 40e6}
    usage = Usage(month=0, months=1, requests=1e6, api_share=0.5, **tokens)
    assert token_bill(values_of(metered.case.terms.inputs), usage) == pytest.approx((80 * 2 + 20 * 1 + 70 * 10) / 2)
    assert "bills 1.75 times" in metered.warnings[0]
