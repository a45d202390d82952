"""An API's price for cached tokens, on traces with block ids. A block here is 100 tokens."""

import json
import random
from pathlib import Path

import pytest

from tokenplan.scenarios.tables.table_file import TableFile
from tokenplan.scenarios.traces.reuse import read_reuse

MILLIONS = 730 * 3600 / 1e6  # of requests in a month, at one a second
PRICE = {"per_million": {"input": 1, "cached": 0.1, "output": 3}}
# Of 10 blocks, the second request finds 2 after a minute, and the third finds 3 after ten more.
REQUESTS = [(0, [1, 2]), (60, [1, 2, 3]), (660, [1, 2, 3, 4]), (661, [5])]


def write_trace(requests):
    rows = [
        {"start_s": at_s, "input_tokens": 100 * max(len(ids), 1), "output_tokens": 10, "hash_ids": ids}
        for at_s, ids in requests
    ]
    Path("t.jsonl").write_text("\n".join(map(json.dumps, rows)))


@pytest.fixture
def api(cli, study):
    def plan(price=PRICE, workload=None):
        write_trace(REQUESTS)
        changes = {"workload": workload or {"trace": "t.jsonl"}, "traffic": {"mean_rate": "1/s"}}
        return cli("plan", study({"api": {"price": price}}, **changes), "-o", "out", "--json").json["candidates"][0]

    return plan


@pytest.mark.parametrize(("stated", "cached_blocks"), [({}, 2), ({"cache_lifetime": "1h"}, 5)])
def test_reuse_within_the_caches_lifetime_has_the_cached_price(api, stated, cached_blocks):
    plan = api(PRICE | stated)
    cached = 100 * cached_blocks / 4
    assert plan["cost_per_month"] == pytest.approx(MILLIONS * ((250 - cached) + 0.1 * cached + 3 * 10))
    [shown] = [one for one in plan["assumptions"] if one["name"] == "prompt tokens at the cached price"]
    assert shown["value"].startswith(f"{10 * cached_blocks}%, if the API keeps a prompt for")
    assert shown["evidence"] == "assumed"


def test_in_a_mix_a_trace_reuses_its_own_share_beside_another_classs_prefix(api):
    other = {"input_tokens": 1000, "output_tokens": 10, "shared_prefix": 400, "weight": 3}
    plan = api(workload={"mix": {"traced": {"trace": "t.jsonl"}, "other": other}})
    cached = plan["months"][0]["usage"]["cached_tokens"] / 1e6 / MILLIONS
    assert cached == pytest.approx(0.25 * 50 + 0.75 * 400, rel=0.01)


def test_a_lifetime_with_no_cached_price_is_refused(cli, study):
    price = {"per_million": {"input": 1, "output": 3}, "cache_lifetime": "1h"}
    assert "cache_lifetime: applies to" in cli("plan", study({"api": {"price": price}}), "-o", "out").message(2)


def test_the_share_equals_that_of_a_cache_played_request_by_request():
    rng = random.Random(0)
    requests = [(at_s, [rng.randrange(12) for _ in range(rng.randrange(5))]) for at_s in rng.sample(range(9000), 300)]
    requests = [(at_s, list(dict.fromkeys(ids))) for at_s, ids in requests]
    write_trace(requests)
    last_sent_s = {}
    found = 0
    for at_s, ids in sorted(requests):
        for block in ids:
            if at_s - last_sent_s.get(block, -9999) > 200:
                break
            found += 1
        last_sent_s |= dict.fromkeys(ids, at_s)
    blocks = sum(max(len(ids), 1) for _, ids in requests)
    assert 0.2 < found / blocks < 0.8
    assert read_reuse(TableFile(file=Path("t.jsonl"))).share_within(200) == pytest.approx(found / blocks)
