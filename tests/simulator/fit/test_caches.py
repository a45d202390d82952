"""Learning a prefix cache from stages that a plain server served, one request at a time, in made-up time."""

from collections import OrderedDict
from itertools import cycle

import numpy as np
import pytest

from tests.synthetic import FACTS
from tokenplan.loadgen.client.prompts import Conversation, Kind, PromptWriter, TokenScale
from tokenplan.loadgen.results.recorded import Recorded
from tokenplan.scenarios.records.requests import RequestRecord
from tokenplan.scenarios.records.stages import Stage
from tokenplan.scenarios.records.telemetry import KvCache
from tokenplan.scenarios.workload.workload import Workload
from tokenplan.simulator.fit.caches import kv_overlap, learn_cache
from tokenplan.simulator.fit.fitting import fit_profile
from tokenplan.simulator.fit.stages import known_from, origin_of, replays_of
from tokenplan.simulator.fit.structure import Known

BLOCK = 32
WORKLOAD = {
    "input_tokens": {"median": 400, "p99": 900},
    "output_tokens": 8,
    "shared_prefix": {"tokens": "50%", "groups": 6},
    "turns": {"median": 3, "p99": 6},
}


def found_words(cache, words, answer, size):
    """Looks a prompt up by its blocks' own words, and keeps it with its answer."""
    text = words + answer
    blocks = [hash(tuple(text[:end])) for end in range(BLOCK, len(text) + 1, BLOCK)]
    found = BLOCK * sum(block in cache for block in blocks[: len(words) // BLOCK])
    for block in reversed(blocks):
        cache[block] = None
        cache.move_to_end(block)
    while BLOCK * len(cache) > size:
        cache.popitem(last=False)
    return found


def served(size, *, hit_s=0.0, kept=1.0, by_request=True, stated=None, users=12):
    """A prompt's token takes 1 ms, or `hit_s` if it is found. The server finds only `kept` of what it holds."""
    rng = np.random.default_rng(users)
    writer = PromptWriter(2000, seed=users)
    scripts = cycle(Workload.model_validate(WORKLOAD).population.draw(200, rng))
    talking = {}
    cache = OrderedDict()
    records = []
    all_found = 0
    for number, user in enumerate(rng.integers(users, size=240).tolist()):
        if user not in talking or not talking[user].turns_left:
            talking[user] = Conversation(next(scripts), Kind(), TokenScale(), writer, [])
        ask = talking[user].next_turn()
        words = " ".join(text for _, text in talking[user].messages).split()
        talking[user].hear("a " * 8, 8)
        found = int(found_words(cache, words, ["a"] * 8, size) * kept)
        all_found += found
        ttft_s = 0.02 + (len(words) - found) / 1000 + found * hit_s
        record = RequestRecord(
            start_s=5.0 * number,
            ended_s=ttft_s + 0.14,
            outcome="ok",
            ttft_s=ttft_s,
            gaps_us=(20_000,) * 7,
            asked_input_tokens=ask.input_tokens,
            asked_output_tokens=8,
            output_tokens=8,
            shared_tokens=ask.shared_tokens,
            pieces=ask.pieces,
            cached_tokens=found if by_request else None,
        )
        records.append(record)
    share = all_found / sum(record.prompt_tokens for record in records)
    span = {"opens_s": 0, "closes_s": 1200, "duration_s": 1200}
    stage = Stage(purpose="counted", rate=0.2, server_cache_share=share, kv_cache=stated, **span)
    return Recorded.from_records(stage, [records], ())


@pytest.mark.parametrize("size", [3000, 9000])
def test_the_size_and_the_block_are_inferred_from_the_hits(size):
    cache = learn_cache([served(size)], None, 1)
    assert (cache.kv_tokens, cache.block_tokens) == (pytest.approx(size, rel=0.05), BLOCK)
    assert (cache.is_inferred, cache.misses_more) == (True, False)


def test_the_totals_of_several_stages_show_the_size_too():
    stages = [served(6000, by_request=False, users=users) for users in (2, 8, 30)]
    assert learn_cache(stages, None, 1).kv_tokens == pytest.approx(6000, rel=0.15)


@pytest.mark.parametrize("kept", [1, 0.5])
def test_a_cache_that_never_filled_has_no_size(kept):
    stages = [served(10**7, kept=kept)]
    assert learn_cache(stages, None, 1) is None
    assert known_from(stages, FACTS, Known()).prefix_hits == pytest.approx(kept, abs=0.05)


@pytest.mark.parametrize(("stated", "learnt"), [(6016, 6016), (60_000, pytest.approx(6016, rel=0.05))])
def test_the_stated_size_holds_unless_the_hits_contradict_it(stated, learnt):
    assert learn_cache([served(6016, stated=KvCache(stated, BLOCK, True))], None, 1).kv_tokens == learnt


def fitted(stage):
    known = known_from([stage], FACTS, Known())
    return fit_profile(replays_of([stage]), [], known, origin_of(FACTS), checked=False)


@pytest.mark.parametrize(("hit_s", "saved"), [(0, 1), (0.0004, 0.6)])
def test_the_profile_has_the_cache_and_what_a_hit_saves(hit_s, saved):
    profile = fitted(served(6000, hit_s=hit_s))
    assert (profile.prefix_cache, profile.block_tokens, "kv_tokens" in profile.fit.inferred) == (True, BLOCK, True)
    assert profile.engine.prefix_hits == pytest.approx(saved, abs=0.051)
    assert profile.step.per_prefill_token_s == pytest.approx(0.001, rel=0.1)


def test_hits_that_the_size_does_not_explain_lower_what_a_hit_saves():
    profile = fitted(served(10**6, kept=0.5, stated=KvCache(10**6, BLOCK, True)))
    assert (profile.kv_tokens, profile.prefix_hits) == (10**6, pytest.approx(0.5, abs=0.03))


def test_running_requests_hold_a_shared_prefix_once():
    times = {"start_s": 0, "ended_s": 2, "ttft_s": 1, "gaps_us": (10**6,), "outcome": "ok"}
    records = [
        RequestRecord(asked_input_tokens=1000, asked_output_tokens=0, pieces=((1, 900), (own, 1000)), **times)
        for own in range(2, 12)
    ]
    stage = Stage(purpose="counted", opens_s=0, closes_s=2, duration_s=2)
    assert kv_overlap(Recorded.from_records(stage, [records], ())) == pytest.approx(10_000 / 1900)
