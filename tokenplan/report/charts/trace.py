"""The charts of a traffic file."""

import numpy as np

from tokenplan.report.charts.plotting import COLOURS, Figure, figure_of, log_axis, titled
from tokenplan.report.sections.trace import (
    hours,
    lengths_of,
    time_unit,
)
from tokenplan.scenarios.units import write_duration
from tokenplan.schema.trace import TraceSummary


def trace_charts(trace: TraceSummary) -> dict[str, Figure]:
    charts, colour = {}, {"color": COLOURS[0]}
    if rate := trace.rate:
        unit_s, unit = time_unit(trace.duration_s)
        x = [*(at * rate.step_s / unit_s for at in range(len(rate.rates))), trace.duration_s / unit_s]
        line: Figure = {
            "x": x,
            "y": [*rate.rates, rate.rates[-1]],
            "mode": "lines",
            "line": colour | {"shape": "hv", "width": 1.5},
        }
        mean: Figure = {
            "x": [0, x[-1]],
            "y": [trace.mean_rate] * 2,
            "mode": "lines",
            "line": {"color": COLOURS[1], "dash": "dash"},
        }
        lines: list[Figure] = [line | {"name": f"each {write_duration(rate.step_s)}"}, mean | {"name": "mean"}]
        charts["Rate"] = figure_of(lines, titled(f"{unit.capitalize()} from the start"), titled("Requests/s"))
    if trace.daily_shape:
        bars = [{"type": "bar", "x": list(range(24)), "y": trace.daily_shape, "marker": colour}]
        charts["Daily shape"] = figure_of(
            bars, titled(hours(trace)) | {"dtick": 3}, titled("× the mean"), showlegend=False
        )
    if lengths := lengths_of(trace):
        lines = [
            {
                "x": [top for top, _ in one.histogram],
                "y": np.cumsum([100 * n / trace.requests for _, n in one.histogram]).tolist(),
            }
            | {"name": name, "mode": "lines+markers", "line": {"color": ink}}
            for (name, one), ink in zip(lengths.items(), COLOURS, strict=False)
        ]
        tops = [float(top) for one in lengths.values() for top, _ in one.histogram]
        charts["Lengths"] = figure_of(lines, log_axis("Tokens", tops), titled("% of requests up to this length"))
    return charts
