"""Reuse by a cache's size and lifetime, against caches that hold single tokens and are played request by request."""

from collections import OrderedDict

import pytest

from tests.scenarios.prefixes.logs import BLOCK, branching_rows, read, saved
from tokenplan.scenarios.prefixes.reuse import Reuse

ROWS = branching_rows()
PROMPT_TOKENS = sum(row["input_tokens"] for row in ROWS)


@pytest.fixture(scope="module")
def reuse(tmp_path_factory):
    return Reuse.of_log(read(saved(ROWS, tmp_path_factory.mktemp("trace"))))


def tokens_of(number, row):
    ids = row["hash_ids"]
    shared = [(*ids[: at // BLOCK + 1], at) for at in range(BLOCK * len(ids))]
    return shared + [f"{number} {at}" for at in range(len(shared), row["input_tokens"] + row["output_tokens"])]


@pytest.mark.parametrize("size", [100, 1000, 4000, 10**6])
def test_a_cache_of_a_size_evicts_the_least_recent_tail_first(reuse, size):
    cache = OrderedDict()
    found = 0
    for number, row in enumerate(ROWS):
        tokens = tokens_of(number, row)
        found += sum(token in cache for token in tokens)
        for token in reversed(tokens):
            cache[token] = None
            cache.move_to_end(token)
        while len(cache) > size:
            cache.popitem(last=False)
    assert found
    assert reuse.share_in_cache_of(size) == pytest.approx(found / PROMPT_TOKENS)
    assert len(cache) == min(reuse.distinct_tokens, size)


def test_a_cache_with_a_lifetime_starts_it_again_at_each_use(reuse):
    used_s = {}
    found = 0
    for number, row in enumerate(ROWS):
        tokens = tokens_of(number, row)
        found += sum(row["start_s"] - used_s.get(token, -999) <= 60 for token in tokens)
        used_s |= dict.fromkeys(tokens, row["start_s"])
    assert 0.2 < found / PROMPT_TOKENS < 0.6
    assert reuse.tokens_within(60).sum() == found
