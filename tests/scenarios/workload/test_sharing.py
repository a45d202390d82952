"""Stated prefixes, turns and pauses, and the sessions that are drawn from them."""

import numpy as np
import pytest
from pydantic import ValidationError

from tokenplan.scenarios.traces.starts import SessionStream
from tokenplan.scenarios.workload.workload import Workload

FIXED = {"input_tokens": 1000, "output_tokens": 100}
SPREAD = {"input_tokens": {"median": 1000, "p99": 8000}, "output_tokens": 100}


def sessions_of(block):
    return Workload.model_validate(block).population.sessions


def stream_of(block, rate=None):
    return SessionStream(sessions_of(block), rate, np.random.default_rng(0))


def distinct_tokens(starts):
    """Returns the size of all the shared text that these sessions send."""
    rows, which = starts.every_turn()
    tree = starts.sessions.runs
    paths, runs = tree.paths(starts.sessions.last_runs[rows])
    _, firsts = np.unique(tree.keys(runs, starts.copies[which][paths]), return_index=True)
    return tree.tokens[runs[firsts]].sum()


def test_requests_that_share_nothing_have_no_sessions():
    assert sessions_of(SPREAD | {"think_time": "1s"}) is None


def test_a_turn_carries_the_prefix_and_all_that_was_said():
    sessions = sessions_of(FIXED | {"shared_prefix": 600, "turns": 3, "think_time": "2s"})
    assert sessions.lengths.input_tokens[:4].tolist() == [1000, 1500, 2000, 1000]
    assert sessions.goes_on[:4].tolist() == [True, True, False, True]
    assert set(sessions.think_s) == {2}
    _, runs = sessions.runs.paths(sessions.last_runs[2:3])
    assert sessions.runs.ends[runs].tolist() == [600, 1100, 1600]
    assert sessions.runs.common[runs].tolist() == [True, False, False]


def test_more_sessions_share_their_groups_prefix_and_nothing_else():
    starts = stream_of(FIXED | {"shared_prefix": {"tokens": 600, "groups": 150}, "turns": 2}).take(20_000)
    assert distinct_tokens(starts) == 150 * 600 + 20_000 * 500


def test_a_part_of_a_fleet_has_its_part_of_the_groups():
    sessions = sessions_of(FIXED | {"shared_prefix": {"tokens": 600, "groups": 150}})
    sizes = [
        distinct_tokens(SessionStream(sessions.part(share), None, np.random.default_rng(0)).take(5000))
        for share in (0.2, 0.001)
    ]
    assert sizes == [30 * 600, 600]


@pytest.mark.parametrize("tokens", [600, "80%"])
def test_a_part_of_the_groups_has_the_lengths_of_the_whole_and_equally_busy_groups(tokens):
    sharing = {"shared_prefix": {"tokens": tokens, "groups": 20}, "turns": {"median": 4, "p99": 30}}
    whole = sessions_of(SPREAD | sharing)
    part = whole.part(0.15)
    assert part.mean_turns == whole.mean_turns
    assert np.array_equal(part.runs.ends_of(part.last_runs), whole.runs.ends_of(whole.last_runs))
    assert np.array_equal(part.runs.tokens, whole.runs.tokens)
    groups = part.runs.roots[part.last_runs]
    assert np.array_equal(groups, groups[part.first_rows][part.numbers])  # a session stays in its group
    _, sizes = np.unique(groups[part.classes[0].first_rows], return_counts=True)
    assert sizes == pytest.approx([len(whole.first_rows) / 3] * 3, abs=2)


@pytest.mark.parametrize("prefix", ["80%", {"tokens": "80%", "groups": 7}])
def test_a_share_is_of_each_prompt_and_leaves_the_lengths_alone(prefix):
    sessions = sessions_of(SPREAD | {"shared_prefix": prefix})
    prompts = sessions.lengths.input_tokens
    shared = sessions.runs.ends_of(sessions.last_runs)
    assert sorted(prompts) == sorted(Workload.model_validate(SPREAD).lengths.input_tokens)
    assert shared.sum() / prompts.sum() == pytest.approx(0.8, abs=0.001)
    assert np.abs(shared / prompts - 0.8).max() < 0.06


def test_turns_and_pauses_have_their_stated_percentiles():
    sessions = sessions_of(FIXED | {"turns": {"median": 5, "p99": 40}, "think_time": {"median": "4s", "p99": "1min"}})
    assert np.percentile(sessions.turns_left[sessions.first_rows], [50, 99]) == pytest.approx([5, 40], rel=0.03)
    assert np.percentile(sessions.think_s, [50, 99]) == pytest.approx([4, 60], rel=0.03)


def test_a_mix_keeps_its_shares_of_requests_and_its_classes_apart():
    chat = FIXED | {"shared_prefix": 600, "turns": 4, "weight": 3}
    starts = stream_of({"mix": {"chat": chat, "once": FIXED | {"shared_prefix": 200}}}).take(20_000)
    rows, _ = starts.every_turn()
    assert starts.sessions.lengths.kinds[rows].mean() == pytest.approx(0.25, abs=0.01)
    assert distinct_tokens(starts) == 600 + 200 + 3 * 500 * (starts.lengths.kinds == 0).sum()


def test_the_sessions_under_way_are_as_many_as_littles_law_says():
    times_s, starts = stream_of(FIXED | {"turns": 5, "think_time": "8s"}, rate=1000).under_way(e2e_s=2)
    assert len(starts) == pytest.approx(200 * 4 * 10, rel=0.03)
    assert np.bincount(starts.sessions.turns_left[starts.rows])[1:] == pytest.approx([2000] * 4, rel=0.06)
    assert np.percentile(times_s, [0, 50, 100]) == pytest.approx([0, 5, 10], abs=0.2)


@pytest.mark.parametrize(
    "stated",
    [
        {"shared_prefix": 64, "turns": 3, "think_time": "1.5s"},
        {"shared_prefix": "80%", "turns": {"median": 2, "p99": 9, "max": 12}},
        {"shared_prefix": {"tokens": 64, "groups": 3}, "think_time": {"median": "1s", "p99": "9s", "max": "10s"}},
    ],
)
def test_the_keys_are_written_back_as_they_were_given(stated):
    written = Workload.model_validate(FIXED | stated).model_dump(mode="json")
    assert {key: written[key] for key in stated} == stated


def test_every_way_of_sharing_has_a_signature_of_its_own():
    ways = [
        *({"shared_prefix": prefix} for prefix in (80, "80%", {"tokens": 80, "groups": 2})),
        *({"turns": turns} for turns in (3, {"median": 3, "p99": 9}, {"median": 3, "p99": 9, "max": 9})),
        *({"think_time": pause} for pause in ("1s", {"median": "1s", "p99": "2s"})),
    ]
    assert len({Workload.model_validate(FIXED | way).signature for way in [{}, *ways]}) == 1 + len(ways)


@pytest.mark.parametrize(
    ("stated", "message"),
    [
        ({"shared_prefix": "100%"}, "below 100%"),
        ({"shared_prefix": 0.8}, "not a count or a share"),
        ({"shared_prefix": {"tokens": 1000, "groups": 2}}, "less than input_tokens"),
        ({"shared_prefix": {"tokens": 0, "groups": 2}}, "above 0 if there are groups"),
        ({"turns": {"median": 5, "p99": 3}}, "at least the median"),
        ({"turns": 1001}, "from 1 to 1,000"),
        ({"think_time": {"median": "0s", "p99": "3s"}}, "above 0 if the P99 is"),
        ({"think_time": "2h"}, "at most 1h"),
    ],
)
def test_what_cannot_be_is_refused(stated, message):
    with pytest.raises(ValidationError, match=message):
        Workload.model_validate(FIXED | stated)
