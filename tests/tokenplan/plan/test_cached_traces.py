"""An API's prices for reading and writing its cache, on sessions and on traces with block ids."""

import json
import math
from pathlib import Path

import numpy as np
import pytest

from tokenplan.scenarios.traces.starts import SessionStream
from tokenplan.scenarios.workload.api_cache import CacheRules
from tokenplan.scenarios.workload.workload import Workload

MILLIONS = 730 * 3600 / 1e6  # of requests in a month, at one a second
PRICE = {"per_million": {"input": 1, "cached": 0.1, "output": 3}}
# Of 10 blocks of 100 tokens, the second request finds 2 after a minute, and the third finds 3 after ten more.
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


def prompt_tokens(plan):
    """Returns the cached and the written tokens of a mean request."""
    usage = plan["months"][0]["usage"]
    return [usage.get(name, 0) / usage["requests"] for name in ("cached_tokens", "written_tokens")]


WRITES = {"per_million": PRICE["per_million"] | {"cache_write": 1.25}}
CHAT = {"input_tokens": 1000, "output_tokens": 100, "turns": 3}  # prompts of 1,000, 2,100 and 3,200 tokens


def test_what_is_not_read_is_written_at_its_own_price(api):
    plan = api(WRITES)
    assert plan["cost_per_month"] == pytest.approx(MILLIONS * (0.1 * 50 + 1.25 * 200 + 3 * 10))
    assert "prompt tokens at the price of a cache write" in [one["name"] for one in plan["assumptions"]]


@pytest.mark.parametrize(
    ("price", "workload", "expected"),
    [
        (PRICE, CHAT, [(1100 + 2200) / 3, 0]),
        (PRICE, CHAT | {"think_time": "6min"}, [0, 0]),
        (PRICE | {"cache_lifetime": "1h"}, CHAT | {"think_time": "6min"}, [1100, 0]),
        (PRICE | {"cache_minimum": 2048}, CHAT, [2200 / 3, 0]),
        (WRITES, CHAT, [(1000 + 2100) / 3, 3200 / 3]),  # each token of the last prompt is written once
        (WRITES, CHAT | {"turns": 1, "shared_prefix": 600}, [600, 0]),
        (WRITES, CHAT | {"turns": 1}, [0, 0]),
    ],
)
def test_a_conversations_history_is_cached_while_it_lives(api, price, workload, expected):
    assert prompt_tokens(api(price, workload)) == pytest.approx(expected)


def test_a_rare_prefix_expires_as_poisson_arrivals_say(api):
    workload = {"input_tokens": 1000, "output_tokens": 10, "shared_prefix": {"tokens": 600, "groups": 300}}
    assert prompt_tokens(api(WRITES, workload)) == pytest.approx([600 * (1 - math.exp(-1)), 600 * math.exp(-1)])


def test_stated_sessions_are_priced_as_a_cache_played_request_by_request():
    block = {
        "input_tokens": {"median": 1000, "p99": 4000},
        "output_tokens": 100,
        "shared_prefix": {"tokens": "80%", "groups": 100},
        "turns": {"median": 2, "p99": 6},
        "think_time": {"median": "200s", "p99": "20min"},
    }
    workload = Workload.model_validate(block)
    sessions = workload.population.sessions
    rng = np.random.default_rng(0)
    starts = SessionStream(sessions, 0.5, rng).take(20_000)
    rows, which = starts.every_turn()
    clock_s = np.cumsum(sessions.think_s) - sessions.think_s
    begun_s = np.cumsum(rng.exponential(sessions.mean_turns / 0.5, len(starts)))
    times_s = begun_s[which] + clock_s[rows] - clock_s[starts.rows[which]]
    paths, runs = sessions.runs.paths(sessions.last_runs[rows])
    keys = sessions.runs.keys(runs, starts.copies[which][paths])
    used_s = {}
    found = 0
    for at in np.argsort(times_s[paths], kind="stable").tolist():
        found += sessions.runs.tokens[runs[at]] * (times_s[paths[at]] - used_s.get(keys[at], -1e9) <= 300)
        used_s[keys[at]] = times_s[paths[at]]
    expected = workload.api_cache_use(CacheRules(300), 0.5).read_tokens
    assert expected < 0.8 * workload.lengths.shared_tokens.mean()
    assert expected == pytest.approx(found / len(rows), rel=0.02)
