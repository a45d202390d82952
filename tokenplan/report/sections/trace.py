"""A traffic file's description in sentences and tables."""

from tokenplan.report.sections.wording import figure
from tokenplan.scenarios.units import DAY_S, HOUR_S, write_duration
from tokenplan.schema.trace import TokenLengths, TraceSummary

Grid = tuple[list[str], list[list[str]]]


def time_unit(span_s: float) -> tuple[float, str]:
    units = ((DAY_S, "days"), (HOUR_S, "hours"), (60, "minutes"))
    return next((unit for unit in units if span_s >= 2 * unit[0]), (1, "seconds"))


def span(span_s: float) -> str:
    unit_s, name = time_unit(span_s)
    return f"{figure(span_s / unit_s)} {name}"


def headline(trace: TraceSummary) -> str:
    requests = f"{trace.requests:,} request{'s' * (trace.requests != 1)}"
    what = f"rates in steps of {write_duration(trace.step_s)}" if trace.step_s else requests
    rate = "" if trace.mean_rate is None else f", a mean of {figure(trace.mean_rate)} requests/s"
    return f"{what[0].upper()}{what[1:]} over {span(trace.duration_s)}{rate}."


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


def lengths_of(trace: TraceSummary) -> dict[str, TokenLengths]:
    return {name: one for name, one in (("Input", trace.input_tokens), ("Output", trace.output_tokens)) if one}


def tokens(trace: TraceSummary) -> Grid:
    rows = [
        [name, figure(one.mean), *(f"{value:,}" for value in (one.p50, one.p90, one.p99, one.max, one.sum))]
        for name, one in lengths_of(trace).items()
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


def hours(trace: TraceSummary) -> str:
    return (
        f"Hour of the day ({trace.time_zone or 'UTC, unless times state no zone'})"
        if trace.start
        else "Hour, from the file's start"
    )
