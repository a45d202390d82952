"""The `workload` and `traffic` blocks that stand in for a file."""

import textwrap

import numpy as np

from tokenplan.scenarios.traces.trace import Lengths, Log
from tokenplan.scenarios.units import write_duration
from tokenplan.scenarios.workload.lengths import Length, paired, rank_correlation
from tokenplan.scenarios.workload.traffic import RateLevels, Traffic
from tokenplan.simulator.traffic.curve import Curve
from tokenplan.simulator.traffic.likeness import SCALES_S, like_log, like_series

_LIKE_WITHIN = 0.15


def _wrapped(key: str, items: list[str], brackets: str) -> str:
    indent = " " * (len(key) - len(key.lstrip()) + 2)
    text = ", ".join(item.replace(" ", "\0") for item in items).join(brackets)
    return textwrap.fill(f"{key}: {text}", 100, subsequent_indent=indent, break_on_hyphens=False).replace("\0", " ")


def _workload_block(inputs: Length, outputs: Length, correlation: float) -> list[str]:
    lines = ["workload:"]
    for key, length in (("input_tokens", inputs), ("output_tokens", outputs)):
        items = [f"{name}: {value:.10g}" for name, value in length.model_dump().items()]
        lines.append(f"  {key}: {length.median}" if length.p1 == length.max else _wrapped(f"  {key}", items, "{}"))
    return lines + [f"  correlation: {correlation:g}"] * bool(correlation)


def _traffic_block(traffic: Traffic, *, knows_gaps: bool) -> list[str]:
    lines = ["traffic:", f"  mean_rate: {traffic.mean_rate:.10g}/s"]
    if isinstance(shape := traffic.shape, RateLevels):
        lines += ["  shape:", f"    step: {write_duration(shape.step_s)}"]
        for key, levels in shape.model_dump(exclude={"step_s"}, exclude_defaults=True).items():
            lines.append(_wrapped(f"    {key}", [f"{level:g}" for level in levels], "[]"))
    if bursts := traffic.bursts:
        length, every = write_duration(bursts.length_s), write_duration(bursts.every_s)
        lines.append(f"  bursts: {{height: {bursts.height:g}, length: {length}, every: {every}}}")
    elif knows_gaps:
        lines.append("  bursts: {height: 1, length: 60s, every: 1h}   # none beyond the shape and gap_cv")
    return lines + [f"  gap_cv: {traffic.gap_cv:g}"] * knows_gaps


def block_of_log(log: Log, minutes: Curve, notes: list[str]) -> str:
    """Where it falls short of the file is added to `notes`."""
    ones = np.broadcast_to(np.int64(1), len(log.starts_s))
    lines, lengths, stated = [], log.lengths or Lengths(ones, ones), Lengths(ones[:1], ones[:1])
    if log.lengths:
        correlation = round(rank_correlation(lengths.input_tokens, lengths.output_tokens) or 0, 2)
        inputs, outputs = Length.of(lengths.input_tokens), Length.of(lengths.output_tokens)
        stated = Lengths(inputs.quantiles(), paired(inputs.quantiles(), outputs.quantiles(), correlation))
        lines = _workload_block(inputs, outputs, correlation)
        for name, values in (("input", lengths.input_tokens), ("output", lengths.output_tokens)):
            if zeros := np.count_nonzero(values == 0):
                notes.append(f"{zeros:,} requests have no {name} tokens. The block and a replay give each of them one.")
            if abs((mean := getattr(stated, f"{name}_tokens").mean()) - values.mean()) > 0.02 * values.mean() + 1:
                notes.append(f"The block's mean {name} is {mean:,.0f} tokens, not the file's; use workload.trace.")
    traffic, ratios = like_log(log.starts_s, lengths, stated, minutes)
    worst = int(np.abs(np.log(ratios)).argmax())
    if abs(ratios[worst] - 1) > _LIKE_WITHIN:
        notes.append(
            f"The block's busiest stretches of {SCALES_S[worst]} s carry {ratios[worst]:.2f} times the file's work. "
            "Check the planned fleet with `tokenplan simulate --trace`."
        )
    return "\n".join(lines + _traffic_block(traffic, knows_gaps=True)) + "\n"


def block_of_series(curve: Curve, step_s: float) -> str:
    return "\n".join(_traffic_block(like_series(curve, step_s), knows_gaps=False)) + "\n"
