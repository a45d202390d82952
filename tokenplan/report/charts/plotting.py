"""What the charts share: colours, axes, marks and the layout."""

import html
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from tokenplan.schema.documents import CandidatePlan, Plan

Figure = dict[str, Any]  # a whole figure, or any part of one: a trace, an axis or a shape
Palette = dict[str, str]  # a colour for each candidate's name

# Okabe and Ito's colours, which stay apart for colour-blind readers.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
INK = "#333333"
CATEGORIES_DOWNWARD = {"type": "category", "autorange": "reversed"}


class TitledFigure(NamedTuple):
    title: str
    figure: Figure


def palette(plan: Plan) -> Palette:
    return {candidate.name: COLOURS[index % len(COLOURS)] for index, candidate in enumerate(plan.candidates)}


def as_plain(text: str) -> str:
    """Escapes a text from the study, since Plotly reads tags in it."""
    return html.escape(text, quote=False)


def label(candidate: CandidatePlan) -> str:
    """Returns a candidate's name, with a note unless it is a measured pass."""
    notes: list[str] = []
    if candidate.evidence and candidate.evidence != "measured":
        notes.append(candidate.evidence)
    if candidate.verdict != "pass":
        notes.append(candidate.verdict)
    name = as_plain(candidate.name)
    return f"{name} ({', '.join(notes)})" if notes else name


def figure_of(traces: list[Figure], x_axis: Figure, y_axis: Figure, **more_layout: Any) -> Figure:
    any_axis = {"automargin": True, "fixedrange": True, "gridcolor": "#e8e8e8", "zeroline": False}
    layout = {
        "xaxis": any_axis | x_axis,
        "yaxis": any_axis | y_axis,
        "font": {"family": "system-ui, sans-serif", "size": 13, "color": INK},
        "legend": {"orientation": "h", "x": 0, "y": 1.02, "yanchor": "bottom", "traceorder": "normal"},
        "showlegend": True,
        "margin": {"l": 10, "r": 15, "t": 10, "b": 10},
        "hoverlabel": {"namelength": -1},
    }
    return {"data": traces, "layout": layout | more_layout}


def coordinates(points: Sequence[tuple[float | None, float | None]]) -> Figure:
    """Returns the keys of a trace that goes through these points."""
    return {"x": [x for x, _ in points], "y": [y for _, y in points]}


def values_along(axis: str, traces: Iterable[Figure]) -> list[float]:
    """Returns all the traces' values on the axis "x" or "y"."""
    return [value for trace in traces for value in trace[axis]]


def star(x: float | None, y: float | None, colour: str, hover: str) -> Figure:
    return {
        "x": [x],
        "y": [y],
        "mode": "markers",
        "marker": {"symbol": "star", "size": 19, "color": colour, "line": {"color": "white", "width": 1}},
        "showlegend": False,
        "hovertemplate": f"{hover}<extra></extra>",
    }


def dashed_line(name: str, x: list[float], y: list[float], width: float = 1) -> Figure:
    """Returns a trace to read the others against, such as the SLA."""
    return {"name": name, "x": x, "y": y, "mode": "lines", "line": {"color": INK, "dash": "dash", "width": width}}


def uprights(places: Iterable[float]) -> list[Figure]:
    """Returns a dotted line of the chart's whole height at each place."""
    line = {"color": INK, "width": 1, "dash": "dot"}
    return [{"type": "line", "yref": "paper", "x0": x, "x1": x, "y0": 0, "y1": 1, "line": line} for x in places]


def axis_from_zero(title: str) -> Figure:
    return {"title": {"text": title}, "rangemode": "tozero"}


def log_axis(title: str, values: list[float]) -> Figure:
    """Returns a logarithmic axis, or a plain one where the values lie within a factor of two."""
    spread = max(values) / min(values)
    if spread < 2:
        return axis_from_zero(title)
    # Plotly labels a log axis with bare digits, which read as the wrong number, so the ticks are ours.
    steps: tuple[float, ...]
    if spread > 1000:
        steps = (1,)
    elif spread > 8:
        steps = (1, 2, 5)
    else:
        steps = (1, 1.5, 2, 3, 4, 5, 7)
    ticks = [float(f"{step}e{power}") for power in range(-6, 10) for step in steps]
    return {"title": {"text": title}, "type": "log", "tickvals": ticks, "ticktext": [f"{tick:,.10g}" for tick in ticks]}
