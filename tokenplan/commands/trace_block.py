"""The `workload` and `traffic` blocks that stand in for a file."""

import textwrap

import numpy as np

from tokenplan.scenarios.traces.series import TokenTotal
from tokenplan.scenarios.traces.trace import LENGTHS, Lengths, Log
from tokenplan.scenarios.units import write_duration
from tokenplan.scenarios.workload.lengths import Integers, Length, paired, rank_correlation
from tokenplan.scenarios.workload.traffic import RateLevels, Traffic
from tokenplan.simulator.traffic.curve import Curve
from tokenplan.simulator.traffic.likeness import SCALES_S, like_log, like_series

_LIKE_WITHIN = 0.15  # of the file's work in its busiest stretches
_LINE_WIDTH = 100


def _wrapped(key: str, items: list[str], brackets: str) -> str:
    """Returns a YAML list or mapping in flow style, broken into lines between its items. `key` has its indent."""
    indent = " " * (len(key) - len(key.lstrip()) + 2)
    # While the text is wrapped, a NUL stands for each space inside an item.
    unbreakable = ", ".join(item.replace(" ", "\0") for item in items)
    line = f"{key}: {brackets[0]}{unbreakable}{brackets[1]}"
    return textwrap.fill(line, _LINE_WIDTH, subsequent_indent=indent, break_on_hyphens=False).replace("\0", " ")


def _length_line(key: str, length: Length) -> str:
    if length.p1 == length.max:
        return f"  {key}: {length.median}"
    items = [f"{name}: {value:.10g}" for name, value in length.model_dump().items()]
    return _wrapped(f"  {key}", items, "{}")


def _workload_block(lengths: Lengths) -> tuple[list[str], Lengths]:
    """Returns the block's lines, and the lengths that a study with them would use."""
    correlation = round(rank_correlation(lengths.input_tokens, lengths.output_tokens) or 0, 2)
    inputs = Length.describing(lengths.input_tokens)
    outputs = Length.describing(lengths.output_tokens)
    lines = ["workload:", _length_line("input_tokens", inputs), _length_line("output_tokens", outputs)]
    if correlation:
        lines.append(f"  correlation: {correlation:g}")
    stated = Lengths(inputs.quantiles(), paired(inputs.quantiles(), outputs.quantiles(), correlation))
    return lines, stated


def _length_notes(side: str, in_file: Integers, in_block: Integers) -> list[str]:
    notes = []
    if zeros := np.count_nonzero(in_file == 0):
        notes.append(
            f"{zeros:,} requests have no {side} tokens. The printed settings and a replay count one token for each."
        )
    file_mean = in_file.mean()
    block_mean = in_block.mean()
    if abs(block_mean - file_mean) > 0.02 * file_mean + 1:
        notes.append(
            f"The printed settings give a mean {side} of {block_mean:,.0f} tokens, which differs from the file's. "
            "For exact lengths, use workload.trace."
        )
    return notes


def _traffic_block(traffic: Traffic, *, knows_gaps: bool) -> list[str]:
    lines = ["traffic:", f"  mean_rate: {traffic.mean_rate:.10g}/s"]
    shape = traffic.shape
    if isinstance(shape, RateLevels):
        lines += ["  shape:", f"    step: {write_duration(shape.step_s)}"]
        for key, levels in shape.model_dump(exclude={"step_s"}, exclude_defaults=True).items():
            lines.append(_wrapped(f"    {key}", [f"{level:g}" for level in levels], "[]"))
    if bursts := traffic.bursts:
        length = write_duration(bursts.length_s)
        every = write_duration(bursts.every_s)
        lines.append(f"  bursts: {{height: {bursts.height:g}, length: {length}, every: {every}}}")
    elif knows_gaps:
        lines.append("  bursts: {height: 1, length: 60s, every: 1h}   # none beyond the shape and gap_cv")
    if knows_gaps:
        lines.append(f"  gap_cv: {traffic.gap_cv:g}")
    return lines


def block_of_log(log: Log, minutes: Curve, notes: list[str]) -> str:
    """Returns the blocks for a request log. Where they fall short of the file is added to `notes`."""
    if log.lengths:
        lengths = log.lengths
        workload_lines, stated = _workload_block(lengths)
        notes += _length_notes("input", lengths.input_tokens, stated.input_tokens)
        notes += _length_notes("output", lengths.output_tokens, stated.output_tokens)
    else:
        # With no lengths, every request counts as the same work.
        ones = np.broadcast_to(np.int64(1), len(log.starts_s))
        lengths = Lengths(ones, ones)
        stated = Lengths(ones[:1], ones[:1])
        workload_lines = []
    traffic, ratios = like_log(log.starts_s, lengths, stated, minutes)
    worst = int(np.abs(np.log(ratios)).argmax())
    if abs(ratios[worst] - 1) > _LIKE_WITHIN:
        notes.append(
            f"With the printed settings, the busiest stretches of {SCALES_S[worst]} s carry {ratios[worst]:.2f} times "
            "as many tokens as the file's. "
            "Check the planned fleet with `tokenplan simulate --trace`."
        )
    return "\n".join(workload_lines + _traffic_block(traffic, knows_gaps=True)) + "\n"


def block_of_series(curve: Curve, step_s: float, tokens: tuple[TokenTotal, TokenTotal] | None = None) -> str:
    lines = []
    if tokens:
        lines.append("workload:   # means; real lengths vary")
        lines += [f"  {key}: {max(round(total.mean), 1)}" for key, total in zip(LENGTHS, tokens, strict=True)]
    return "\n".join(lines + _traffic_block(like_series(curve, step_s), knows_gaps=False)) + "\n"
