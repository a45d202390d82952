import typing

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tokenplan.plan import findings as found
from tokenplan.plan.verdict import Judgement, judge, study_exit_status, warnings_of

PROVEN = found.Concluded("pass", "proven")
SIMULATED = found.HoldsInSimulation("simulated")
FIRST = [
    PROVEN,
    found.Concluded("fail", "missed"),
    found.Concluded("unproven", "too few"),
    SIMULATED,
    found.MissesInSimulation("slow"),
    found.CannotBeJudged("untested"),
    found.NeverMeasured(),
]
LATER = [
    found.Caveat("mind"),
    found.Unsupported("x"),
    found.PoorFit("x"),
    found.NoSafeRate(),
    found.MeasuringFailed("x", 4, has_stages=True),
    found.NoFleetMeetsSla("x"),
    found.FleetCannotBeHad("x"),
    found.OverThePowerCap("x"),
    found.AnswersWrongly("x"),
    found.AnswersUnproven("x"),
    found.FailsGates("x"),
    found.GatesUnknown("x"),
    found.OverflowFails("api"),
    found.OverflowUnproven("api"),
    found.StandInUnproven("api"),
]


def test_every_kind_of_finding_is_tried_here_and_can_be_stored():
    assert {type(finding) for finding in FIRST + LATER} == set(typing.get_args(found.Finding))
    assert msgspec.msgpack.decode(msgspec.msgpack.encode(LATER), type=list[found.Finding]) == LATER


@settings(derandomize=True)
@given(st.sampled_from(FIRST), st.lists(st.sampled_from(LATER), max_size=4))
def test_only_a_load_test_with_nothing_against_it_is_a_pass(first, later):
    harmless = all(isinstance(finding, found.Caveat | found.MeasuringFailed) for finding in later)
    judgement = judge([first, *later])
    assert (judgement.verdict == "pass") == (first is PROVEN and harmless)
    assert judgement.verdict != "pass" or judgement.exit_status == 0


@pytest.mark.parametrize(
    ("findings", "expected"),
    [
        ([SIMULATED], ("unproven", "simulated", 0)),
        ([SIMULATED, found.NoFleetMeetsSla("none")], ("fail", "none", 1)),
        ([PROVEN, found.NoFleetMeetsSla("none")], ("unproven", "proven; yet none", 3)),
        (
            [found.HoldsInSimulation("held", held_to_results=True), found.NoFleetMeetsSla("none")],
            ("unproven", "held; yet none", 3),
        ),
        (
            [found.NeverMeasured(), found.MeasuringFailed("no answer", 4, has_stages=False)],
            ("unproven", "no answer", 4),
        ),
        ([FIRST[1], found.FailsGates("region")], ("fail", "it is ruled out by region; besides, missed", 1)),
        ([FIRST[1], found.AnswersWrongly("x"), found.GatesUnknown("x")], ("fail", "missed", 1)),
    ],
)
def test_findings_fold_in_the_order_of_the_chain(findings, expected):
    assert judge(findings) == Judgement(*expected)


def test_a_study_exits_as_its_best_candidate_that_was_tried():
    def status(*statuses):
        return study_exit_status(Judgement("unproven", "", status) for status in statuses)

    assert [status(4, 1, 3, 0), status(4, 1, 3), status(4, 1, None), status(None)] == [0, 3, 1, 3]


def test_a_warning_is_given_once_and_an_early_end_comes_first():
    findings = [*found.caveats(["a", "b", "a"]), found.MeasuringFailed("it died", 4, has_stages=True)]
    assert warnings_of(findings) == ["The search ended early: it died", "a", "b"]
