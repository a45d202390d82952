"""What the emulator's server reports of its prefix cache."""

import asyncio
import re

from aiohttp.test_utils import TestClient, TestServer

from tokenplan.scenarios.profile import Profile
from tokenplan.servers.emulator.server import Emulator


async def hits_and_metrics(prompts, **keys):
    emulator = Emulator(Profile(step={"base": "10us"}, block_tokens=4, **keys), None)
    stepping = asyncio.create_task(emulator.run())
    hits = []
    async with TestClient(TestServer(emulator.application())) as client:
        for prompt in prompts:
            reply = await client.post("/v1/completions", json={"prompt": prompt, "max_tokens": 4})
            hits.append((await reply.json())["usage"]["prompt_tokens_details"]["cached_tokens"])
        page = await (await client.get("/metrics")).text()
    stepping.cancel()
    return hits, page


def counters(page):
    return {name: int(count) for name, count in re.findall(r"vllm:(\w*prefix_cache_\w+)_total\S* (\d+)", page)}


def words(letter, count):
    return " ".join(f"{letter}{number}" for number in range(count))


def test_a_later_turn_finds_the_last_answer_and_the_metrics_count_as_vllms_do():
    prompts = [words("a", 10), words("a", 10) + " token" * 4 + " and then", words("b", 10)]
    hits, page = asyncio.run(hits_and_metrics(prompts, prefix_cache=True, kv_tokens=400))
    assert hits == [0, 12, 0]
    assert counters(page) == {"prefix_cache_queries": 36, "prefix_cache_hits": 12}
    assert 'block_size="4",enable_prefix_caching="True",num_gpu_blocks="100"' in page


def test_a_full_cache_forgets_a_tail_that_host_memory_still_has():
    prompts = [words("a", 21), words("b", 21), words("a", 21)]
    small = {"prefix_cache": True, "kv_tokens": 34}
    assert asyncio.run(hits_and_metrics(prompts, **small))[0] == [0, 0, 8]
    hits, page = asyncio.run(hits_and_metrics(prompts, **small, host_cache={"tokens": 99, "load_rate": "1000000/s"}))
    assert hits == [0, 0, 20]
    assert (counters(page)["prefix_cache_hits"], counters(page)["external_prefix_cache_hits"]) == (8, 12)


def test_prefix_hits_alone_take_their_share_of_what_was_ever_seen():
    prompts = [words("a", 21), words("b", 21), words("a", 21)]
    assert asyncio.run(hits_and_metrics(prompts, prefix_hits=0.5, kv_tokens=34))[0] == [0, 0, 10]
