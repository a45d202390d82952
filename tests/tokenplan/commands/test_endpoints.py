"""bench and search, with real Locust processes, against a server that keeps its own counts."""

import json
import threading
from pathlib import Path

import pytest

from tests.mock_server import PROBES, TEMPLATE_TOKENS, MockServer, after_the_probe, slow_above
from tests.tokenplan.conftest import SMALL


@pytest.mark.parametrize(("protocol", "overhead"), [("openai-chat", TEMPLATE_TOKENS), ("openai-completions", 0)])
def test_exactly_the_asked_requests_are_sent_fresh_and_at_the_asked_length(bench, protocol, overhead):
    with MockServer() as server:
        result = bench(server, "--concurrency", "1,4", "--requests", 21, "--workers", 2, "--protocol", protocol)
    assert (result.status, result.json["verdict"], result.json["evidence"]) == (0, None, "measured")
    for stage in result.json["stages"]:
        assert stage["requests"] == {"sent": 21, "ok": 21, "failed": 0, "unfinished": 0}
        assert stage["client_totals"] == {"input_tokens": 21 * 40, "output_tokens": 21 * 5}
    load = server.prompts[PROBES:]
    assert len(load) == len({" ".join(prompt.split()[:8]) for prompt in load}) == 42
    assert {len(prompt.split()) + overhead for prompt in load} == {40}


def test_the_server_sees_all_two_hundred_users(bench):
    def when_all_are_here(server):
        if server.in_flight == 200:
            threading.Timer(0, server.closing.set).start()
        return "hang"

    with MockServer(fault=after_the_probe(when_all_are_here)) as server:
        bench(server, "--concurrency", 200, "--requests", 200, "--request-timeout", "30s")
    assert server.peak == 200


def test_the_first_token_is_timed_not_the_headers(bench):
    with MockServer(first_token_s=lambda _: 0.2, gap_s=0.05) as server:
        [stage] = bench(server, "--concurrency", 3, "--duration", "1.5s").json["stages"]
    assert 200 <= stage["ttft_ms"]["p50"] < 400 <= stage["e2e_ms"]["p50"]
    assert stage["tpot_ms"]["p50"] == pytest.approx(50, rel=0.5)
    assert stage["window_s"] == pytest.approx(1.5)


def test_an_open_loop_does_not_wait_for_a_slow_server(bench):
    with MockServer(first_token_s=lambda server: 1.5 * (len(server.prompts) > PROBES)) as server:
        [stage] = bench(server, "--rate", "100/s", "--requests", 50, "-o", "out").json["stages"]
    [log] = Path("out").glob("measurements/*/stage-001.jsonl")
    assert 0.3 < max(json.loads(line)["start_s"] for line in log.read_text().splitlines()) < 0.8
    assert (stage["requests"]["ok"], stage["rate"], stage["concurrency"]) == (50, 100, None)
    assert server.peak > 25


def test_a_light_open_loop_reuses_its_idle_users(bench):
    with MockServer() as server:
        [stage] = bench(server, "--rate", "40/s", "--duration", "2s").json["stages"]
    assert 50 < stage["requests"]["ok"] == stage["requests"]["sent"] < 110
    assert server.connections < 30


@pytest.mark.parametrize(
    ("fault", "cause"), [(429, "HTTP 429"), ("error", "out of memory"), ("cut", "mid-reply"), ("hang", "timeout")]
)
def test_failures_fail_the_level_and_give_their_cause(bench, fault, cause):
    with MockServer(fault=after_the_probe(lambda server: fault if len(server.prompts) % 4 else None)) as server:
        result = bench(server, "--concurrency", 8, "--requests", 16, "--request-timeout", "2s", "--sla", "ttft p99<=9s")
    [stage] = result.json["stages"]
    assert (result.status, stage["requests"]["failed"], len(server.prompts)) == (1, 12, PROBES + 16)
    assert cause in stage["warnings"][0]


def test_a_strict_gateway_gets_plain_requests_and_short_answers_are_reported(bench):
    with MockServer(unknown_fields=("ignore_eos", "min_tokens"), stop_at=2) as server:
        result = bench(server, "--requests", 3).json
    assert "ignore_eos" in result["warnings"][0]
    assert result["stages"][0]["warnings"][0].startswith("Answers were 40%")


def test_a_moment_of_errors_is_reported_and_is_not_the_limit(cli):
    def fault(server):
        if server.in_flight >= 3 and not began:
            began.append(len(server.requests))
        return 503 if began and len(server.requests) < began[0] + 24 else None

    began = []
    with MockServer(fault=fault) as server:
        flags = ("--sla", "ttft p90 <= 1s", "--max-concurrency", 6, "--json")
        found = cli("search", "--url", server.url, *SMALL, *flags).json
    assert (found["verdict"], found["max_concurrency"]) == ("pass", 6)
    assert "had a blip at concurrency 4" in str(found["warnings"])


def test_search_returns_a_known_limit(cli):
    with slow_above(5) as server:
        result = cli("search", "--url", server.url, *SMALL, "--sla", "ttft p99 <= 1s", "e2e p95 <= 9s", "--json")
    found = result.json
    assert (result.status, found["verdict"], found["max_concurrency"], found["limit_found"]) == (0, "pass", 5, True)
    assert (found["engine_batch"], len(found["sla"])) == (None, 2)


def test_an_sla_that_no_level_meets_exits_1_and_names_the_rule(cli):
    with MockServer() as server:
        result = cli("search", "--url", server.url, *SMALL, "--sla", "e2e p99 <= 9s", "--sla", "ttft p99 <= 1ms")
    assert result.status == 1
    assert 'one request at a time fails "ttft p99 <= 1ms"' in result.out


def test_a_search_out_of_time_exits_3(cli):
    with MockServer(first_token_s=lambda _: 0.1) as server:
        flags = ("--sla", "ttft p99 <= 9s", "--time-budget", "2s", "--json")
        result = cli("search", "--url", server.url, *SMALL, *flags)
    assert (result.status, result.json["verdict"], result.json["max_concurrency"]) == (3, "unproven", None)
