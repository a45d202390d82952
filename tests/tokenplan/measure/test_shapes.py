"""Load shapes and prompts, as the server sees them."""

import json
from pathlib import Path

import numpy as np
import pytest

from tests.mock_server import TEMPLATE_TOKENS, MockServer


def starts_s(folder="out"):
    [log] = Path(folder).glob("measurements/*/stage-001.jsonl")
    return np.sort([json.loads(line)["start_s"] for line in log.read_text().splitlines()])


def test_constant_arrivals_stay_constant_over_several_workers(bench):
    with MockServer() as server:
        bench(server, "--rate", "50/s", "--arrivals", "constant", "--requests", 60, "--workers", 2, "-o", "out")
    assert starts_s() == pytest.approx(np.arange(60) / 50, abs=1e-5)
    assert server.load[-1].at - server.load[0].at == pytest.approx(59 / 50, abs=0.3)


def test_latency_counts_from_the_due_time_under_a_cap(bench):
    with MockServer(first_token_s=lambda server: 0.5 * bool(server.load), gap_s=0) as server:
        flags = ("--rate", "10/s", "--arrivals", "constant", "--max-in-flight", 1, "--requests", 6)
        [stage] = bench(server, *flags).json["stages"]
    assert (server.peak, stage["valid"]) == (1, True)
    assert stage["ttft_ms"]["p99"] == pytest.approx(6 * 500 - 5 * 100, rel=0.15)


def test_a_ramp_is_reported_in_slices_that_prove_nothing(bench):
    with MockServer(first_token_s=lambda _: 0.1) as server:
        result = bench(server, "--concurrency", "1..10", "--duration", "3s", "--sla", "ttft p50 <= 9s")
    stages = result.json["stages"]
    assert [stage["concurrency"] for stage in stages] == [2, 4, 6, 8, 10]
    assert [stage["achieved_concurrency"] for stage in stages] == pytest.approx([1.5, 3.5, 5.5, 7.5, 9.5], rel=0.2)
    assert (result.status, server.peak) == (3, 10)


def test_a_trace_is_replayed_with_its_lengths_at_the_asked_speed(cli):
    Path("trace.csv").write_text("start_s,input_tokens,output_tokens\n14,50,4\n10,20,2\n10.5,30,3\n90,60,5\n")
    with MockServer() as server:
        cli("bench", "--url", server.url, "--trace", "trace.csv", "--speed", 4, "--duration", "5s", "-o", "out")
    assert [(request.tokens, request.body["max_tokens"]) for request in server.load] == [(20, 2), (30, 3), (50, 4)]
    assert starts_s() == pytest.approx([0, 0.125, 1], abs=1e-5)


def test_a_conversation_carries_its_history_and_pauses_to_think(bench):
    with MockServer(caches=True) as server:
        [stage] = bench(server, "--turns", 3, "--think-time", "300ms", "--requests", 4).json["stages"]
    first, second, third, anew = (request.body["messages"] for request in server.load)
    assert third[:3] == second
    assert second[:2] == [*first, {"role": "assistant", "content": " x" * 5}]
    assert (len(third), len(anew), anew != first) == (5, 1, True)
    assert np.diff([request.at for request in server.load]).min() > 0.3
    assert stage["e2e_ms"]["p50"] < 300
    assert stage["prefix_hit_share"] > 0.3


def test_each_class_of_a_mix_has_its_share_and_its_own_sla(cli):
    Path("mix.yaml").write_text(
        "mix:\n"
        "  chat: {weight: 4, input_tokens: 20, output_tokens: 2, sla: [e2e p50 <= 200ms]}\n"
        "  Batch: {weight: 1, input_tokens: 90, output_tokens: 80, deadline: 100ms}\n"
    )
    with MockServer() as server:
        result = cli(
            "bench", "--url", server.url, "--workload", "mix.yaml", "--concurrency", 5, "--requests", 50, "--json"
        )
    [stage] = result.json["stages"]
    assert [part["requests"]["ok"] for part in stage["classes"].values()] == [40, 10]
    assert sum(request.tokens == 90 for request in server.load) == 10
    assert [(rule["rule"], rule["holds"]) for rule in stage["rules"]] == [
        ("e2e p50 <= 200ms for chat", True),
        ("e2e p99 <= 100ms for Batch", False),
    ]
    assert result.status == 1
    assert stage["goodput_requests_per_s"] == pytest.approx(0.8 * stage["requests_per_s"], rel=0.1)


def test_a_shared_prefix_is_shared_by_every_worker_and_stage_and_nothing_else_is(bench):
    flags = ("--input-tokens", 400, "--shared-prefix", 300, "--concurrency", "1,2", "--requests", 10, "--workers", 2)
    with MockServer(caches=True) as server:
        stage = bench(server, *flags).json["stages"][1]
    words = [request.body["messages"][0]["content"].split() for request in server.load]
    assert (len({tuple(w[:300]) for w in words}), len({tuple(w[300:306]) for w in words})) == (1, 20)
    assert {request.tokens for request in server.load} == {400}
    assert (stage["prefix_hit_share"], stage["intended_prefix_hit_share"]) == pytest.approx((0.75, 0.77), abs=0.01)


def test_two_runs_with_one_seed_have_the_same_lengths_and_fresh_text(cli):
    Path("w.yaml").write_text("input_tokens: {median: 100, p99: 300}\noutput_tokens: 2")
    with MockServer(caches=True) as server:
        for _ in range(2):
            result = cli("bench", "--url", server.url, "--workload", "w.yaml", "--requests", 10, "--json")
    first, second = ([request.tokens for request in part] for part in (server.load[:10], server.requests[-10:]))
    assert (first == second, len(set(first)) > 5) == (True, True)
    assert result.json["stages"][0]["prefix_hit_share"] < 0.03


@pytest.mark.parametrize("verbatim", [False, True])
def test_own_prompts_are_sent_whole(cli, verbatim):
    text = 'naïve\u00a0"text" ${HOME} 😀'
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": text}]
    Path("p.jsonl").write_text(json.dumps({"messages": messages, "max_tokens": 3}, ensure_ascii=False))
    with MockServer() as server:
        flags = ("--prompts", "p.jsonl", "--requests", 3, "--json", *["--verbatim"] * verbatim)
        [stage] = cli("bench", "--url", server.url, *flags).json["stages"]
    sent = [request.body["messages"] for request in server.requests[-3:]]
    assert all(system == messages[0] and user["content"].endswith(text) for system, user in sent)
    assert len({user["content"] for _, user in sent}) == (1 if verbatim else 3)
    assert (stage["mean_output_tokens"], stage["warnings"]) == (3, [])


def test_a_tokenizer_counts_what_the_server_does_not(bench):
    model = {"type": "WordLevel", "vocab": {"?": 0}, "unk_token": "?"}
    Path("tokenizer.json").write_text(
        json.dumps({"version": "1.0", "pre_tokenizer": {"type": "Whitespace"}, "model": model})
    )
    with MockServer(gives_usage=False, word=" three more words") as server:
        [events] = bench(server, "--requests", 2).json["stages"]
        [counted] = bench(server, "--requests", 2, "--tokenizer", "tokenizer.json").json["stages"]
        assert "cannot load the tokenizer" in bench(server, "--tokenizer", "absent.json").message(2)
    assert (events["mean_output_tokens"], counted["mean_output_tokens"]) == (5, 15)
    assert server.requests[-1].tokens == 40 + TEMPLATE_TOKENS  # which only the server could have told us


def test_a_mix_warms_up_for_its_slowest_class(cli):
    Path("mix.yaml").write_text(
        "mix: {chat: {weight: 19, input_tokens: 20, output_tokens: 2}, long: {input_tokens: 20, output_tokens: 300}}"
    )
    with MockServer() as server:
        cli("bench", "--url", server.url, "--workload", "mix.yaml", "--rate", "20/s", "--duration", "0.2s", "-o", "out")
    [saved] = Path("out").glob("measurements/*/stage-001.json")
    assert json.loads(saved.read_text())["stage"]["opens_s"] > 300 * server.gap_s


def test_users_split_unevenly_over_workers_all_stay_busy(bench):
    with MockServer(first_token_s=lambda _: 0.1) as server:
        [stage] = bench(server, "--concurrency", 3, "--requests", 18, "--workers", 2).json["stages"]
    assert stage["achieved_concurrency"] > 2.5


def test_a_rate_that_conversations_fall_short_of_is_warned_of(bench):
    flags = ("--rate", "40/s", "--arrivals", "constant", "--turns", 4, "--think-time", "5s", "--requests", 11)
    with MockServer() as server:
        [stage] = bench(server, *flags).json["stages"]
    assert stage["achieved_rate"] == pytest.approx(10)
    assert "10 requests/s were sent, not 40" in stage["warnings"][0]
