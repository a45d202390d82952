"""Limits for paid endpoints hold by the server's own count."""

from pathlib import Path

import pytest

from tests.mock_server import MockServer


@pytest.mark.parametrize("load", [("--concurrency", 8), ("--rate", "100/s")])
def test_the_request_limit_holds_over_several_workers_probe_included(bench, load):
    with MockServer() as server:
        result = bench(server, *load, "--duration", "60s", "--workers", 2, "--limit-requests", 77)
    assert 60 <= len(server.requests) <= 77
    assert (result.status, result.json["warnings"][0].startswith("The load stopped at its limit (77 requests)")) == (
        3,
        True,
    )
    assert result.err.startswith("Estimate:")


def test_the_token_limit_ends_a_study_and_it_still_reports(cli, study):
    with MockServer() as server:
        result = cli("run", study({"a": {"url": server.url, "limits": {"tokens": 3000}}}), "-o", "out", "--json")
    assert 2700 <= sum(request.tokens + request.body["max_tokens"] for request in server.requests) <= 3000
    assert (result.status, result.json["verdict"]) == (3, "unproven")
    assert "stopped at its limit" in result.json["candidates"][0]["warnings"][0]


def test_a_counted_load_over_its_limit_is_refused_before_any_request(bench):
    with MockServer() as server:
        line = bench(server, "--requests", 1000, "--limit-tokens", 10_000).message(2)
    assert ("45,000, over the limit of 10,000" in line, server.connections) == (True, 0)


def test_a_dry_run_estimates_and_sends_nothing(bench):
    with MockServer() as server:
        estimate = bench(server, "--rate", "5/s,10/s", "--duration", "1min", "--dry-run").json["estimate"]
        unknown = bench(server, "--concurrency", 4, "--dry-run").json["estimate"]
    assert (estimate["requests"], estimate["input_tokens"], estimate["most_s"]) == ([900, 900], [36_000] * 2, 120)
    assert (unknown["requests"], server.connections) == (None, 0)


def test_the_time_limit_holds_in_the_probe(bench):
    with MockServer(first_token_s=lambda _: 0.6) as server:
        assert "longer than the time limit of 1s" in bench(server, "--limit-time", "1s").message(2)
    assert len(server.requests) <= 2


def test_an_exact_load_that_fits_runs_whole_however_its_tokens_fall_to_workers(cli):
    rows = "".join(f"{n / 50},{20 if n % 2 else 2000},2\n" for n in range(20))
    Path("t.csv").write_text("start_s,input_tokens,output_tokens\n" + rows)
    with MockServer() as server:
        result = cli(
            "bench", "--url", server.url, "--trace", "t.csv", "--workers", 2, "--limit-tokens", 25_000, "--json"
        )
    assert (result.status, len(server.load), result.json["stages"][0]["rate"]) == (0, 20, pytest.approx(50))


def test_arrivals_that_never_left_the_client_are_not_charged(bench):
    with MockServer(first_token_s=lambda _: 0.1) as server:
        result = bench(server, "--rate", "100/s", "--max-in-flight", 1, "--limit-time", "2.5s", "--workers", 2).json
    assert f"after {len(server.requests)} requests" in result["warnings"][0]
    assert result["stages"][0]["requests"]["unfinished"] > 50 > 1 >= result["stages"][0]["achieved_concurrency"]
