"""A plot laid out for its template. Places are percentages of the plot's box, so that it fits any width."""

import itertools
import math
from dataclasses import dataclass
from typing import NamedTuple

from tokenplan.report.charts.figures import Axis, Plot, PlotLine
from tokenplan.report.charts.scales import Scale, scale_of, tick_label
from tokenplan.report.sections.wording import figure, percent

_MOST_READINGS = 12  # on a line with no marks, the points that show their values under the pointer

Place = tuple[float, float]


class Tick(NamedTuple):
    at: float
    text: str


class Mark(NamedTuple):
    x: float
    y: float
    symbol: str  # none for a point that shows only under the pointer
    reading: str


@dataclass(frozen=True)
class DrawnLine:
    series: PlotLine
    path: str
    marks: list[Mark]


@dataclass(frozen=True)
class Drawing:
    x_ticks: list[Tick]
    y_ticks: list[Tick]
    right_ticks: list[Tick]
    uprights: list[float]
    series: list[DrawnLine]


class _Frame(NamedTuple):
    """The two axes that a series is drawn against."""

    x_axis: Axis
    y_axis: Axis
    x: Scale
    y: Scale

    def place(self, x: float | None, y: float | None) -> Place | None:
        if x is None or y is None or not (self.x.can_place(x) and self.y.can_place(y)):
            return None
        return _across(self.x, x), _down(self.y, y)

    def reading(self, x: float | None, y: float | None) -> str:
        return f"{_value(self.x_axis, x)}: {_value(self.y_axis, y)}"


def _across(scale: Scale, value: float) -> float:
    return round(100 * scale.share(value), 1)


def _down(scale: Scale, value: float) -> float:
    return round(100 - 100 * scale.share(value), 1)


def _value(axis: Axis, value: float | None) -> str:
    if axis.percent:
        return percent(value)
    return f"{value:,.0f}" if value is not None and float(value).is_integer() else figure(value)


def _stretch(places: list[Place], series: PlotLine) -> str:
    """Returns the SVG path of points that have no gap between them."""
    first_x, first_y = places[0]
    moves = [f"M{first_x:g} {first_y:g}"]
    for (x_before, _), (x, y) in itertools.pairwise(places):
        if series.steps == "after":
            moves.append(f"H{x:g}V{y:g}")
        elif series.steps == "around":
            moves.append(f"H{(x_before + x) / 2:.4g}V{y:g}H{x:g}")
        else:
            moves.append(f"L{x:g} {y:g}")
    if series.line == "filled":
        moves.append(f"V100H{first_x:g}Z")
    return "".join(moves)


def _path(places: list[Place | None], series: PlotLine) -> str:
    if series.line == "none":
        return ""
    stretches = [list(filter(None, group)) for _, group in itertools.groupby(places, bool)]
    return "".join(_stretch(stretch, series) for stretch in stretches if stretch)


def _marks(places: list[Place | None], series: PlotLine, frame: _Frame) -> list[Mark]:
    stride = 1 if series.marks else max(math.ceil(len(places) / _MOST_READINGS), 1)
    symbols = itertools.cycle(series.marks or [""])
    marks = []
    for place, point, symbol in zip(places[::stride], series.points[::stride], symbols, strict=False):
        if place and 0 <= place[0] <= 100:
            marks.append(Mark(*place, symbol, frame.reading(*point)))
    return marks


def _drawn(series: PlotLine, frame: _Frame) -> DrawnLine:
    places = [frame.place(x, y) for x, y in series.points]
    return DrawnLine(series, _path(places, series), _marks(places, series, frame))


def _scale(axis: Axis, series: list[PlotLine], coordinate: int) -> Scale:
    values = [point[coordinate] for one in series for point in one.points]
    return scale_of(axis, [value for value in values if value is not None and math.isfinite(value)])


def _x_ticks(axis: Axis, scale: Scale) -> list[float]:
    return [tick for tick in scale.ticks if float(tick).is_integer() or not axis.counts]


def _y_ticks(frame: _Frame) -> list[Tick]:
    return [Tick(_down(frame.y, tick), tick_label(frame.y_axis, tick)) for tick in frame.y.ticks]


def drawing_of(plot: Plot) -> Drawing:
    x = _scale(plot.x, list(plot.series), 0)
    on_the_left = [series for series in plot.series if not series.on_the_right]
    on_the_right = [series for series in plot.series if series.on_the_right]
    left = _Frame(plot.x, plot.y, x, _scale(plot.y, on_the_left, 1))
    right = _Frame(plot.x, plot.right, x, _scale(plot.right, on_the_right, 1)) if plot.right else left
    return Drawing(
        x_ticks=[Tick(_across(x, tick), tick_label(plot.x, tick)) for tick in _x_ticks(plot.x, x)],
        y_ticks=_y_ticks(left),
        right_ticks=_y_ticks(right) if plot.right else [],
        uprights=[_across(x, place) for place in plot.uprights if x.low <= place <= x.high],
        series=[_drawn(series, right if series.on_the_right else left) for series in plot.series],
    )
