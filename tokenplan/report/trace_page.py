"""A traffic file's description as a page."""

from tokenplan.report.charts.trace import trace_charts
from tokenplan.report.sections.trace import headline, sheets, source
from tokenplan.schema.trace import TraceSummary


def render_trace(trace: TraceSummary) -> str:
    # `trace` seldom writes a page, so Jinja is loaded only when it does.
    from tokenplan.report.templating import render_template

    return render_template(
        "trace.html",
        trace=trace,
        headline=headline(trace),
        source=source(trace),
        sheets=sheets(trace),
        charts=trace_charts(trace),
    )
