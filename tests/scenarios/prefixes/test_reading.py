import gzip
import json

import numpy as np
import pytest

from tests.scenarios.prefixes.logs import BLOCK, branching_rows, in_common, read, saved
from tokenplan.scenarios.errors import InputError
from tokenplan.scenarios.prefixes.block_ids import implied_block_tokens
from tokenplan.scenarios.tables import builder
from tokenplan.scenarios.traces.starts import SessionStream
from tokenplan.scenarios.workload.workload import Workload


def test_two_prompts_share_the_runs_that_their_ids_say(tmp_path):
    rows = branching_rows(120)
    blocks = read(saved(rows, tmp_path)).blocks
    paths, runs = blocks.runs.paths(blocks.last_runs)
    held = [set(runs[paths == at].tolist()) for at in range(len(rows))]
    assert (blocks.runs.parents < np.arange(len(blocks.runs))).all()
    for at, row in enumerate(rows):
        found = [sum(blocks.runs.tokens[run] for run in held[at] & other) for other in held[:at]]
        assert found == [BLOCK * in_common(row["hash_ids"], other["hash_ids"]) for other in rows[:at]]


@pytest.mark.parametrize("size", [1, 16, 100, 250, 512])
@pytest.mark.parametrize("rounding", [np.floor, np.ceil])
def test_the_block_size_is_what_the_lengths_imply(size, rounding):
    tokens = np.random.default_rng(0).integers(size, 40 * size + 40, 200)
    assert implied_block_tokens(tokens, rounding(tokens / size).astype(np.int64)) == size


@pytest.mark.parametrize(
    ("ids", "settings", "line"), [([1, 2], {}, 41), ([7] * 99, {}, 41), (None, {"block_tokens": 64}, 1)]
)
def test_ids_that_contradict_the_lengths_are_refused_with_the_line(tmp_path, ids, settings, line):
    rows = [{"start_s": -at, "input_tokens": 80, "output_tokens": 1, "hash_ids": [1, 2, 3, 4, at]} for at in range(60)]
    rows[40]["hash_ids"] = ids or rows[40]["hash_ids"]
    path = saved([row | {"start_s": 100.5 + row["start_s"] * (1 if ids else -1)} for row in rows], tmp_path)
    with pytest.raises(InputError, match=rf"t\.jsonl:{line}: hash_ids has \d+ ids for 80 input tokens"):
        read(path, **settings)
    assert read(path, prefixes="ignore") is None


@pytest.mark.parametrize("cell", ['"[{}, {}]"', "{} {}", "{}|{}", "\"['a{}', 'a{}']\""])
def test_a_csv_may_write_its_lists_in_several_ways(tmp_path, cell):
    path = tmp_path / "t.csv"
    lines = [f"{at},32,5,{cell.format(1, at + 2)}" for at in range(3)]
    path.write_text("\n".join(["start_s,input_tokens,output_tokens,hash_ids", *lines]))
    assert read(path).sessions().lengths.shared_tokens.tolist() == [0, 16, 16]


def test_of_the_sizes_that_fit_a_few_prompts_a_power_of_two_is_taken():
    assert implied_block_tokens(np.array([2053, 3077, 4101]), np.array([2, 3, 4])) == 1024


def session_rows(*sessions):
    return [
        {"start_s": 10 * turn + name, "input_tokens": tokens, "output_tokens": 20, "session_id": f"s{name}"}
        for name, prompts in enumerate(sessions)
        for turn, tokens in enumerate(prompts)
    ]


def test_a_turn_of_a_session_repeats_as_much_of_the_last_as_it_has_room_for(tmp_path):
    log = read(saved(session_rows([100, 200, 210, 50, 90], [70]), tmp_path))
    sessions = log.sessions()
    assert sessions.lengths.shared_tokens.tolist() == [0, 120, 200, 0, 70, 0]
    assert sessions.runs.ends_of(sessions.last_runs).tolist() == [120, 200, 200, 70, 70, 0]
    assert sessions.gap_s.tolist() == [10, 10, 10, 10, 0, 0]
    assert log.session_starts_s.tolist() == [0, 1]


def test_sessions_whose_prompts_do_not_grow_are_not_conversations(tmp_path):
    notes = []
    prompts = np.random.default_rng(0).integers(50, 500, (5, 30)).tolist()
    assert read(saved(session_rows(*prompts), tmp_path), notes) is None
    assert "not taken for conversations" in notes[0]


def agent(ids, **more):
    requests = [
        {
            "t": 20.0 * at,
            "type": "n",
            "in": 64 * len(one) + 9,
            "out": 5,
            "hash_ids": one,
            "api_time": 4,
            "think_time": 15,
        }
        for at, one in enumerate(ids)
    ]
    return {"id": "x", "block_size": 64, "requests": requests} | more


@pytest.mark.parametrize(("scope", "second_starts_with"), [("local", 0), ("global", 64)])
@pytest.mark.parametrize("layout", ["folder", "lines", "list"])
def test_agents_ids_count_within_one_session_unless_they_are_global(tmp_path, layout, scope, second_starts_with):
    agents = [agent([[1, 2], [1, 2, 3]], hash_id_scope=scope), agent([[1, 7], [1, 7, 8]], hash_id_scope=scope)]
    if layout == "folder":
        (tmp_path / "a.json").write_text(json.dumps(agents[0], indent=2), "utf-16")
        (tmp_path / "b.json.gz").write_bytes(gzip.compress(json.dumps(agents[1]).encode()))
        (tmp_path / "README").write_text("Two sessions")
    sessions = read(
        tmp_path if layout == "folder" else saved(agents if layout == "lines" else [agents], tmp_path)
    ).sessions()
    assert sessions.lengths.shared_tokens.tolist() == [0, 128, second_starts_with, 128]
    assert sessions.think_s.tolist() == [15, 0, 15, 0]


@pytest.mark.parametrize("inner_s", [1, 11])
def test_a_sub_agents_requests_are_turns_of_its_session(tmp_path, inner_s):
    session = agent([[1], [1, 2]])
    inner = {"t": inner_s, "in": 64, "out": 1, "hash_ids": [9], "api_time": 2}
    session["requests"].insert(1, {"t": 10, "type": "subagent", "requests": [inner]})
    sessions = read(saved([session], tmp_path)).sessions()
    assert sessions.lengths.shared_tokens.tolist() == [0, 0, 64]
    assert sessions.think_s.tolist() == [7, 7, 0]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"in": 640}, r"t.jsonl:2: request 2: hash_ids has 2 ids for 640"),
        ({"out": None}, r't.jsonl:2: request 2 needs "in" and "out"'),
        ({"out": -1}, r"t.jsonl:2: not a session .*requests\[1\].out"),
    ],
)
def test_a_fault_in_an_agents_session_is_named(tmp_path, change, message):
    broken = agent([[1], [1, 2]])
    broken["requests"][1] |= change
    with pytest.raises(InputError, match=message):
        read(saved([agent([[1]]), broken], tmp_path))


def test_an_agents_requests_without_ids_share_nothing_and_are_counted(tmp_path):
    with_ids = agent([[1], [1, 2]])
    without = agent([[1], [1, 2], [1, 2, 3]])
    for request in without["requests"]:
        del request["hash_ids"]
    notes = []
    sessions = read(saved([with_ids, without], tmp_path), notes).sessions()
    assert sessions.lengths.shared_tokens.tolist() == [0, 64, 0, 0, 0]
    assert notes == ["3 requests of t.jsonl have no block ids, and so share nothing."]
    notes = []
    read(saved([without], tmp_path), notes)  # with no ids at all, a turn repeats the last
    assert notes == []


def test_an_empty_column_of_ids_is_not_dropped_in_silence(tmp_path):
    notes = []
    assert read(saved([row | {"hash_ids": []} for row in branching_rows(5)], tmp_path), notes) is None
    assert notes == ["hash_ids of t.jsonl holds no lists of block ids, so it is left out."]


def test_one_id_for_each_request_is_doubted(tmp_path):
    notes = []
    read(saved([row | {"hash_ids": [7]} for row in branching_rows(5)], tmp_path), notes)
    assert "has one id for each request" in notes[0]


def test_a_scaled_trace_shares_the_same_part_of_its_prompts(tmp_path):
    path = saved(branching_rows(), tmp_path)
    lengths = [Workload(trace=path, scale=scale).lengths for scale in (1, 0.3, 0.01)]
    shares = [one.shared_tokens.sum() / one.input_tokens.sum() for one in lengths]
    assert shares[1] == pytest.approx(shares[0], abs=0.01)
    assert (Workload(trace=path, scale=0.01).population.sessions.runs.tokens > 0).all()


def test_the_ids_of_a_large_file_stand_for_its_later_rows(tmp_path, monkeypatch):
    monkeypatch.setattr(builder, "_SAMPLED_BYTES", 3000)
    monkeypatch.setattr("tokenplan.scenarios.files.text._PIECE_BYTES", 2**13)
    workload = Workload(trace=saved(branching_rows(), tmp_path))
    assert len(workload.population.sessions) < len(workload.lengths) == 300
    assert "share is read from" in workload.warnings[0]


@pytest.mark.parametrize("times_the_trace", [0.3, 1, 7.5])
def test_more_of_a_trace_is_more_sessions_at_the_same_pace(tmp_path, times_the_trace):
    # A conversation starts each second, and has a second turn after 50.5 s.
    rows = [
        {"start_s": at + 50.5 * turn, "input_tokens": 64 + 16 * turn, "output_tokens": 1, "hash_ids": [at] * (4 + turn)}
        for at in range(2000)
        for turn in (0, 1)
    ]
    sessions = Workload(trace=saved(rows, tmp_path)).population.sessions
    rate = 2 * times_the_trace
    stream = SessionStream(sessions, rate, np.random.default_rng(0))
    parts = [stream.take(count) for count in (1, 9999, 30_000)]
    last_runs = sessions.last_runs[np.concatenate([part.rows for part in parts])]
    keys = sessions.runs.keys(last_runs, np.concatenate([part.copies for part in parts]))
    assert np.unique(keys, return_counts=True)[1].max() == 2
    order = np.argsort(keys, kind="stable")
    waits_s = np.diff(order)[np.diff(keys[order]) == 0] / rate
    assert len(waits_s) == pytest.approx(20_000, rel=0.02)
    assert np.median(waits_s) == pytest.approx(50.5, rel=0.05)


def test_the_signature_covers_the_ids_and_not_how_they_are_numbered(tmp_path):
    rows = branching_rows(50)
    renumbered = [row | {"hash_ids": [f"h{one}" for one in row["hash_ids"]]} for row in rows]
    changed = [*rows[:-1], rows[-1] | {"hash_ids": [99, *rows[-1]["hash_ids"][1:]]}]
    plain = [{key: value for key, value in row.items() if key != "hash_ids"} for row in rows]
    workloads = [
        Workload(trace=saved(one, tmp_path, f"{at}.jsonl")) for at, one in enumerate([rows, renumbered, changed, plain])
    ]
    signatures = [workload.signature for workload in workloads]
    assert signatures[0] == signatures[1]
    assert len(set(signatures)) == 3
    assert {workload.unshared_signature for workload in workloads} == {signatures[-1]}
