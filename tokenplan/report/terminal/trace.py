"""What `trace` prints."""

import numpy as np
from rich.console import Console

from tokenplan.report.sections.trace import duration, headline, hours_label, sheets, source
from tokenplan.report.sections.wording import figure
from tokenplan.report.terminal.console import say, table, warn
from tokenplan.scenarios.units import write_duration
from tokenplan.schema.trace import RateCurve, TraceSummary

# Each is indexed by how many eighths of a character are filled.
_BLOCKS = " ▁▂▃▄▅▆▇█"
_ASCII_BLOCKS = "    #####"
_PLOT_HEIGHT = 6
_PLOT_WIDTH = 70
_MARGIN = " " * 9  # as wide as a row's label and the axis


def _show_bars(console: Console, values: list[float], bar_width: int, height: int) -> None:
    """Prints a bar chart from its top row down. A terminal without block characters gets # instead."""
    blocks = _BLOCKS if console.encoding.startswith("utf") else _ASCII_BLOCKS
    top = max(values) or 1
    heights = np.array(values) / top * height
    labels = {0: "0", height - 1: figure(top)}
    for row in reversed(range(height)):
        eighths = np.clip(np.rint(8 * (heights - row)), 0, 8).astype(int)
        bars = "".join(blocks[filled] * bar_width for filled in eighths)
        say(console, f"{labels.get(row, ''):>7} |{bars.rstrip()}")


def _show_rate(console: Console, curve: RateCurve, span_s: float) -> None:
    columns = np.array_split(np.array(curve.rates), min(len(curve.rates), _PLOT_WIDTH))
    bar_width = _PLOT_WIDTH // len(columns)
    step = write_duration(curve.step_s)
    if len(columns) == len(curve.rates):
        say(console, f"\nRequests/s in each {step}")
    else:
        say(console, f"\nRequests/s in the busiest {step} of each column")
    _show_bars(console, [float(rates.max()) for rates in columns], bar_width, _PLOT_HEIGHT)
    axis = "0" + duration(span_s).rjust(bar_width * len(columns) - 1)
    say(console, _MARGIN + axis)


def _show_daily_shape(console: Console, shape: list[float], label: str) -> None:
    say(console, f"\nDaily shape, as a multiple of the mean rate. {label}")
    _show_bars(console, shape, bar_width=3, height=_PLOT_HEIGHT // 2)
    axis = "".join(f"{hour:<9}" for hour in range(0, 24, 3))
    say(console, _MARGIN + axis.rstrip())


def show_trace(console: Console, trace: TraceSummary) -> None:
    say(console, headline(trace), "bold")
    say(console, source(trace))
    if trace.rate:
        _show_rate(console, trace.rate, trace.duration_s)
    if trace.daily_shape:
        _show_daily_shape(console, trace.daily_shape, hours_label(trace))
    for sheet, remark in sheets(trace):
        if sheet.rows:
            table(console, sheet.headings, sheet.rows)
        say(console, remark)
    warn(console, trace.warnings)
    if trace.study_block:
        say(console, "\n# Paste this into a study, in place of the file:")
        console.out(trace.study_block, end="", highlight=False)  # never wrapped or padded, so that it can be pasted
