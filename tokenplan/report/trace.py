"""A traffic file's description, on a terminal and as a page that needs no network."""

import numpy as np
from rich.console import Console

from tokenplan.report.console import say, table, warn
from tokenplan.report.plotting import COLOURS, Figure, figure_of, log_axis, titled
from tokenplan.report.wording import figure
from tokenplan.scenarios.units import DAY_S, HOUR_S, write_duration
from tokenplan.schema.trace import RateCurve, TokenLengths, TraceSummary

Grid = tuple[list[str], list[list[str]]]

_BARS = " ▁▂▃▄▅▆▇█"
_HEIGHT = 6
_WIDTH = 70


def _unit(span_s: float) -> tuple[float, str]:
    units = ((DAY_S, "days"), (HOUR_S, "hours"), (60, "minutes"))
    return next((unit for unit in units if span_s >= 2 * unit[0]), (1, "seconds"))


def _span(span_s: float) -> str:
    unit_s, name = _unit(span_s)
    return f"{figure(span_s / unit_s)} {name}"


def headline(trace: TraceSummary) -> str:
    requests = f"{trace.requests:,} request{'s' * (trace.requests != 1)}"
    what = f"rates in steps of {write_duration(trace.step_s)}" if trace.step_s else requests
    rate = "" if trace.mean_rate is None else f", a mean of {figure(trace.mean_rate)} requests/s"
    return f"{what[0].upper()}{what[1:]} over {_span(trace.duration_s)}{rate}."


def source(trace: TraceSummary) -> str:
    start = f" It starts at {trace.start.replace('T', ' ')}." if trace.start else ""
    return f"Imported from {trace.file}, columns {', '.join(trace.columns)}.{start}"


def peaks(trace: TraceSummary) -> Grid:
    rows = [
        [write_duration(one.scale_s), figure(one.busiest_rate), f"{one.busiest_to_mean:.2f}", figure(one.dispersion)]
        for one in trace.burstiness
    ]
    kept = 4 if trace.kind == "requests" else 3
    return ["Busiest", "Requests/s", "× mean", "Dispersion"][:kept], [row[:kept] for row in rows]


def _lengths(trace: TraceSummary) -> dict[str, TokenLengths]:
    return {name: one for name, one in (("Input", trace.input_tokens), ("Output", trace.output_tokens)) if one}


def tokens(trace: TraceSummary) -> Grid:
    rows = [
        [name, figure(one.mean), *(f"{value:,}" for value in (one.p50, one.p90, one.p99, one.max, one.sum))]
        for name, one in _lengths(trace).items()
    ]
    return ["Tokens", "Mean", "P50", "P90", "P99", "Max", "Sum"], rows


def about_gaps(trace: TraceSummary) -> str | None:
    if trace.gap_cv is None:
        return None
    return (
        f"The gaps between requests have a CV of {trace.gap_cv:.2f}. Poisson arrivals have a CV and a dispersion of 1."
    )


def about_lengths(trace: TraceSummary) -> str:
    parts = []
    if trace.length_correlation is not None:
        parts.append(f"Input and output lengths have a rank correlation of {trace.length_correlation:.2f}.")
    if trace.prefix_reuse is not None:
        parts.append(
            f"{trace.prefix_reuse:.1%} of prompt blocks had been seen before; the block assumes no cache hits."
        )
    return " ".join(parts)


def _hours(trace: TraceSummary) -> str:
    return (
        f"Hour of the day ({trace.time_zone or 'UTC, unless times state no zone'})"
        if trace.start
        else "Hour, from the file's start"
    )


def _bars(console: Console, values: list[float], width: int, height: int) -> None:
    """Each value is `width` wide. A terminal without block characters gets # instead."""
    top, bars = max(values) or 1, _BARS if console.encoding.startswith("utf") else "    #####"
    for row in range(height - 1, -1, -1):
        eighths = np.clip(np.rint(8 * (np.array(values) / top * height - row)), 0, 8).astype(int)
        label = figure(top) if row == height - 1 else "" if row else "0"
        say(console, f"{label:>7} |" + "".join(bars[one] * width for one in eighths).rstrip())


def _plot(console: Console, rate: RateCurve, span_s: float) -> None:
    parts = np.array_split(np.array(rate.rates), min(len(rate.rates), _WIDTH))
    step, width = write_duration(rate.step_s), _WIDTH // len(parts)
    say(
        console,
        f"\nRequests/s in {'each' if len(parts) == len(rate.rates) else 'the busiest'} {step}"
        + " of each column" * (len(parts) < len(rate.rates)),
    )
    _bars(console, [float(part.max()) for part in parts], width, _HEIGHT)
    say(console, " " * 9 + "0" + _span(span_s).rjust(width * len(parts) - 1))


def show_trace(console: Console, trace: TraceSummary) -> None:
    say(console, headline(trace), "bold")
    say(console, source(trace))
    if trace.rate:
        _plot(console, trace.rate, trace.duration_s)
    if trace.daily_shape:
        say(console, f"\nDaily shape, × the mean. {_hours(trace)}")
        _bars(console, trace.daily_shape, 3, _HEIGHT // 2)
        say(console, " " * 9 + "".join(f"{hour:<9}" for hour in range(0, 24, 3)).rstrip())
    for grid, remark in ((peaks(trace), about_gaps(trace)), (tokens(trace), about_lengths(trace))):
        if grid[1]:
            table(console, *grid)
        say(console, remark)
    warn(console, trace.warnings)
    if trace.study_block:
        say(console, "\n# For a study, in place of the file:")
        console.out(trace.study_block, end="", highlight=False)  # never wrapped or padded, so that it can be pasted


def _charts(trace: TraceSummary) -> dict[str, Figure]:
    charts, colour = {}, {"color": COLOURS[0]}
    if rate := trace.rate:
        unit_s, unit = _unit(trace.duration_s)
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
            bars, titled(_hours(trace)) | {"dtick": 3}, titled("× the mean"), showlegend=False
        )
    if lengths := _lengths(trace):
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


def render_trace(trace: TraceSummary) -> str:
    from jinja2 import Environment, PackageLoader, StrictUndefined
    from plotly.offline import get_plotlyjs

    templates = Environment(loader=PackageLoader("tokenplan.report", ""), autoescape=True, undefined=StrictUndefined)
    tables = {"Peaks": (peaks(trace), about_gaps(trace)), "Tokens": (tokens(trace), about_lengths(trace))}
    words = {"headline": headline(trace), "source": source(trace), "tables": tables, "charts": _charts(trace)}
    return templates.get_template("trace.html").render(words, trace=trace, plotly_js=get_plotlyjs())
