"""The chart of latency over prompt length."""

from tokenplan.report.charts.plotting import Figure, Palette, figure_of, label, titled
from tokenplan.schema.documents import Plan


def staircases(plan: Plan, colours: Palette) -> list[tuple[str, Figure]]:
    traces = [
        {
            "name": label(one),
            "x": [tokens for tokens, _ in one.staircase.points],
            "y": [ttft_ms for _, ttft_ms in one.staircase.points],
            "mode": "lines+markers",
            "line": {"color": colours[one.name]},
            "hovertemplate": "%{x:,.0f}: %{y:,.1f} ms",
        }
        for one in plan.candidates
        if one.staircase and one.staircase.points
    ]
    chart = figure_of(traces, titled("Prompt tokens"), titled("TTFT of one request alone, ms"))
    return [("Latency over prompt length: flat treads show padding", chart)] * bool(traces)
