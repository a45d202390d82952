"""Traces with block ids and sessions, as the server sees them."""

import json
from pathlib import Path

import numpy as np
import pytest
from msgspec.structs import replace

from tests.mock_server import MockServer
from tests.scenarios.prefixes.logs import BLOCK, branching_rows, in_common, saved
from tests.synthetic import FACTS
from tokenplan.inputs.stored import stored_for
from tokenplan.inputs.study_file import load_study
from tokenplan.loadgen.results.folder import open_run


def test_a_replay_hits_the_servers_cache_as_its_ids_say(cli):
    rows = [row | {"input_tokens": row["input_tokens"] + 64, "output_tokens": 2} for row in branching_rows(30)]
    rows = [row | {"hash_ids": [0, 0, 0, 0, *row["hash_ids"]]} for row in rows]
    said = sum(
        BLOCK * max(in_common(row["hash_ids"], other["hash_ids"]) for other in rows[:at])
        for at, row in enumerate(rows)
        if at
    )
    with MockServer(caches=True) as server:
        flags = ("--trace", saved(rows, "."), "--speed", 50, "--workers", 2, "--json")
        [stage] = cli("bench", "--url", server.url, *flags).json["stages"]
    assert sorted(request.tokens for request in server.load) == sorted(row["input_tokens"] for row in rows)
    assert stage["prefix_hit_share"] == pytest.approx(said / sum(row["input_tokens"] for row in rows), abs=0.04)


def test_a_replayed_turn_waits_for_its_answer_and_its_time(cli):
    turns = [("a", 0, 50), ("a", 0.01, 90), ("a", 1.01, 120), ("b", 0.1, 60), ("c", 0.2, 70)]
    rows = [{"session": name, "start_s": at_s, "input_tokens": size, "output_tokens": 2} for name, at_s, size in turns]
    with MockServer(first_token_s=lambda server: 0.3 * bool(server.load)) as server:
        result = cli("bench", "--url", server.url, "--trace", saved(rows, "."), "--workers", 2, "-o", "out", "--json")
    [log] = Path("out").glob("measurements/*/stage-001.jsonl")
    starts_s = np.sort([json.loads(line)["start_s"] for line in log.read_text().splitlines()])
    assert result.json["stages"][0]["requests"]["ok"] == 5
    assert starts_s[:3] == pytest.approx([0, 0.1, 0.2], abs=1e-4)
    assert starts_s[3] > 0.3
    assert starts_s[4] - starts_s[3] == pytest.approx(1, abs=0.2)
    assert max(len(request.body["messages"]) for request in server.load) == 5


def test_a_run_that_sent_no_shared_text_is_found_until_the_trace_is_measured_again(study):
    saved(branching_rows(30), ".")
    candidates = {"a": {"url": "http://127.0.0.1:9/v1", "price": {"rent": "1/h"}}}
    file = load_study(study(candidates, workload={"trace": "t.jsonl"}))
    workload = file.study.workload
    with open_run(Path("out")) as folder:
        for signature in (workload.unshared_signature, workload.signature):
            file.measurement_of(signature, folder, "a").save_facts(replace(FACTS, workload_signature=signature))
            stored = stored_for(file, "a", folder)
            assert stored.facts.workload_signature == signature
            assert any("no cache hits" in text for text in stored.warnings) == (signature != workload.signature)


def test_a_timed_stage_starts_with_sessions_under_way(cli):
    Path("w.yaml").write_text("{input_tokens: 40, output_tokens: 2, turns: {median: 20, p99: 40}, think_time: 50ms}")
    with MockServer() as server:
        cli("bench", "--url", server.url, "--workload", "w.yaml", "--rate", "100/s", "--limit-requests", 40)
    opening = [request.tokens for request in server.load if len(request.body["messages"]) == 1]
    assert max(opening) > 100
