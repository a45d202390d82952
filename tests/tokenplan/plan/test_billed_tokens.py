"""A tested API is priced for the tokens that it billed."""

import pytest

from tests.synthetic import FACTS, lengths_of, record, recorded
from tokenplan.inputs.case import Requirements
from tokenplan.inputs.stored import Stored
from tokenplan.plan.capacity.api import capacity_of_tested_api
from tokenplan.scenarios.sla import parse_rule
from tokenplan.scenarios.study.study import Search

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
