"""What `trace` prints."""

import numpy as np
from rich.console import Console

from tokenplan.report.sections.trace import (
    about_gaps,
    about_lengths,
    headline,
    hours,
    peaks,
    source,
    span,
    tokens,
)
from tokenplan.report.sections.wording import figure
from tokenplan.report.terminal.console import say, table, warn
from tokenplan.scenarios.units import write_duration
from tokenplan.schema.trace import RateCurve, TraceSummary

_BARS = " ▁▂▃▄▅▆▇█"
_HEIGHT = 6
_WIDTH = 70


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
    say(console, " " * 9 + "0" + span(span_s).rjust(width * len(parts) - 1))


def show_trace(console: Console, trace: TraceSummary) -> None:
    say(console, headline(trace), "bold")
    say(console, source(trace))
    if trace.rate:
        _plot(console, trace.rate, trace.duration_s)
    if trace.daily_shape:
        say(console, f"\nDaily shape, × the mean. {hours(trace)}")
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
