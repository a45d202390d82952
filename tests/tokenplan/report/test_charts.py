"""Where a chart puts its values."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tokenplan.report.charts.drawing import drawing_of
from tokenplan.report.charts.figures import DOT, Axis, Plot, PlotLine
from tokenplan.report.charts.scales import scale_of, tick_label


def drawn(points, y=Axis("y"), **style):  # noqa: B008
    return drawing_of(Plot("", Axis("x"), y, [PlotLine("a", points, "red", **style)]))


def test_a_point_lies_at_its_share_of_each_axis_beside_round_ticks():
    drawing = drawn([(0, 0), (30, 150), (97, 380)], marks=DOT)
    assert [tick.text for tick in drawing.x_ticks] == ["0", "20", "40", "60", "80", "100"]
    assert [(tick.at, tick.text) for tick in drawing.y_ticks][-2:] == [(25, "300"), (0, "400")]
    assert drawing.series[0].path == "M0 100L30 62.5L97 5"
    assert drawing.series[0].marks[1] == (30, 62.5, DOT, "30: 150")


def test_a_logarithmic_axis_gives_each_tenfold_step_the_same_room():
    drawing = drawn([(1, 1), (2, 10), (3, 100), (4, 0)], y=Axis("y", logarithmic=True), marks=DOT)
    low, middle, high = (mark.y for mark in drawing.series[0].marks)  # and zero has no place on it
    assert (middle, low - middle) == (50, pytest.approx(middle - high))
    assert {tick.text: tick.at for tick in drawing.y_ticks}["10"] == 50


def test_an_unknown_value_leaves_a_gap_and_is_not_drawn_as_zero():
    drawing = drawn([(0, 5), (1, 5), (2, None), (4, 1), (5, 2)], steps="after")
    assert drawing.series[0].path == "M0 0H20V0M80 80H100V60"


@given(st.lists(st.floats(1e-9, 1e13) | st.just(0.0), max_size=5), st.booleans())
def test_any_values_fit_their_axis_which_has_a_few_distinct_labels(values, logarithmic):
    axis = Axis("", logarithmic)
    scale = scale_of(axis, values)
    assert all(-1e-6 <= scale.share(value) <= 1 + 1e-6 for value in values if scale.can_place(value))
    assert 2 <= len({tick_label(axis, tick) for tick in scale.ticks}) == len(scale.ticks) <= 7


def test_an_axis_of_counts_is_marked_only_at_whole_numbers():
    line = PlotLine("a", [(1, 1), (4, 2)], "red")
    drawing = drawing_of(Plot("", Axis("x", logarithmic=True, counts=True), Axis("y"), [line]))
    assert [tick.text for tick in drawing.x_ticks] == ["1", "2", "3"]
