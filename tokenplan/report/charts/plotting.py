"""What the page's charts share."""

import html
from typing import Any

from tokenplan.schema.documents import CandidatePlan, Plan

Figure = dict[str, Any]
Palette = dict[str, str]  # by candidate

# Okabe and Ito's colours, which stay apart for colour-blind readers.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
INK = "#333333"


def label(candidate: CandidatePlan) -> str:
    """Plotly reads tags in text, so a name is escaped."""
    notes = [note for note in (candidate.evidence, candidate.verdict) if note not in (None, "measured", "pass")]
    return html.escape(candidate.name, quote=False) + (f" ({', '.join(map(str, notes))})" if notes else "")


def figure_of(traces: list[Figure], x: Figure, y: Figure, **more: Any) -> Figure:
    axis = {"automargin": True, "fixedrange": True, "gridcolor": "#e8e8e8", "zeroline": False}
    layout = {
        "xaxis": axis | x,
        "yaxis": axis | y,
        "font": {"family": "system-ui, sans-serif", "size": 13, "color": INK},
        "legend": {"orientation": "h", "x": 0, "y": 1.02, "yanchor": "bottom", "traceorder": "normal"},
        "showlegend": True,
        "margin": {"l": 10, "r": 15, "t": 10, "b": 10},
        "hoverlabel": {"namelength": -1},
    }
    return {"data": traces, "layout": layout | more}


def star(x: float | None, y: float | None, colour: str, hover: str) -> Figure:
    marker = {"symbol": "star", "size": 19, "color": colour, "line": {"color": "white", "width": 1}}
    hover += "<extra></extra>"
    return {"x": [x], "y": [y], "mode": "markers", "marker": marker, "showlegend": False, "hovertemplate": hover}


def log_axis(title: str, values: list[float]) -> Figure:
    """Plotly labels a log axis with bare digits, which read as the wrong number, so the ticks are ours."""
    spread = max(values) / min(values)
    steps = (1,) if spread > 1000 else (1, 2, 5) if spread > 8 else (1, 1.5, 2, 3, 4, 5, 7)
    ticks = [float(f"{step}e{power}") for power in range(-6, 10) for step in steps]
    if spread < 2:
        return {"title": {"text": title}, "rangemode": "tozero"}
    return {"title": {"text": title}, "type": "log", "tickvals": ticks, "ticktext": [f"{tick:,.10g}" for tick in ticks]}


def titled(text: str) -> Figure:
    return {"title": {"text": text}, "rangemode": "tozero"}


def palette(plan: Plan) -> Palette:
    return {candidate.name: COLOURS[index % len(COLOURS)] for index, candidate in enumerate(plan.candidates)}
