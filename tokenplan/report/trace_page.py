"""A traffic file's description as a page that needs no network."""

from tokenplan.report.charts.trace import trace_charts
from tokenplan.report.sections.trace import about_gaps, about_lengths, headline, peaks, source, tokens
from tokenplan.schema.trace import TraceSummary


def render_trace(trace: TraceSummary) -> str:
    from jinja2 import Environment, PackageLoader, StrictUndefined
    from plotly.offline import get_plotlyjs

    templates = Environment(loader=PackageLoader("tokenplan.report"), autoescape=True, undefined=StrictUndefined)
    tables = {"Peaks": (peaks(trace), about_gaps(trace)), "Tokens": (tokens(trace), about_lengths(trace))}
    words = {"headline": headline(trace), "source": source(trace), "tables": tables, "charts": trace_charts(trace)}
    return templates.get_template("trace.html").render(words, trace=trace, plotly_js=get_plotlyjs())
