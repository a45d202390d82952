"""The tokens that some vendors count beside a request's input and output tokens, and not within them.

Anthropic and Bedrock count a prompt's cached tokens apart. Gemini counts thinking and the results of its own tools
apart. A gateway may have added them in already, which a column of total tokens shows.
"""

import re
from collections.abc import Mapping, Sequence

import numpy as np

from tokenplan.scenarios.tables.builder import listed, plain_name
from tokenplan.scenarios.tables.cells import MAX_TOKENS, Floats
from tokenplan.scenarios.tables.decimals import read_numbers
from tokenplan.scenarios.tables.reader import Table
from tokenplan.scenarios.tables.table_file import TableFile, setting

# Each kind of count, and the plain names of its columns.
_NAMES = {
    "cached": r"cache(?:read|creation|write)inputtoken(?:s|count)",
    "tools": r"tool(?:useprompt)?tokencount",
    "thoughts": r"thoughtstoken(?:s|count)",
    "reasoning": r"(?:(?:completion|output)tokensdetails)?reasoningtokens",
    "total": r"totaltoken(?:s|count)",
}


def part_columns(header: Sequence[str], places: Mapping[str, int]) -> dict[str, int]:
    """Returns the places of such counts beside the input tokens, under names like "cached 7"."""
    if "input_tokens" not in places:
        return {}
    block, dot, input_name = header[places["input_tokens"]].rpartition(".")
    columns = {}
    for at, name in enumerate(header):
        if at in places.values() or not name.startswith(block + dot):
            continue
        for kind, pattern in _NAMES.items():
            if re.fullmatch(pattern, plain_name(name.removeprefix(block + dot))):
                columns[f"{kind} {at}"] = at
    if not plain_name(input_name).startswith("inputtoken"):  # prompt_tokens is OpenAI's name, and holds the cached ones
        columns = {column: at for column, at in columns.items() if not column.startswith("cached")}
    has_parts = any(not column.startswith("total") for column in columns)
    return columns if has_parts else {}


def _columns(table: Table, kind: str) -> list[str]:
    return [column for column in table.cells if column.startswith(f"{kind} ")]


def _headers(table: Table, *kinds: str) -> str:
    return listed([table.headers[column] for kind in kinds for column in _columns(table, kind)])


def _counts(table: Table, source: TableFile, kind: str) -> Floats:
    """Returns each row's tokens of one kind. A blank is none, since vendors leave out a count of zero."""
    counts = np.zeros(len(table.lines))
    for column in _columns(table, kind):
        counts += np.nan_to_num(read_numbers(table, column, most=MAX_TOKENS, whole=True, decimal=source.decimal))
    return counts


def _cached_are_apart(table: Table, source: TableFile, cached: Floats, inputs: Floats, uncounted: Floats) -> bool:
    """Decides for the whole file, and says what it decided."""
    if source.cached_tokens:
        return source.cached_tokens == "apart"
    names = _headers(table, "cached")
    added = f"The input tokens of {table.path.name} leave out {names}, so those are added to each prompt."
    if (cached > inputs).any() or (uncounted >= cached)[cached > 0].all():
        table.doubts.append(added)
        return True
    follows_opentelemetry = "gen_ai" in table.headers["input_tokens"]
    if follows_opentelemetry or (uncounted == 0)[cached > 0].all():
        apart = setting("cached_tokens", "apart")
        table.doubts.append(f"The input tokens of {table.path.name} are taken to hold {names}; if not, set {apart}.")
        return False
    table.doubts.append(f"{added} If a gateway has added them already, set {setting('cached_tokens', 'included')}.")
    return True


def with_parts(table: Table, source: TableFile, inputs: Floats, outputs: Floats) -> tuple[Floats, Floats]:
    """Returns each row's whole prompt and whole answer, as the vendor bills them."""
    if not any(_columns(table, kind) for kind in _NAMES):
        return inputs, outputs
    thoughts = _counts(table, source, "thoughts")
    outputs = np.where(np.isnan(outputs) & (thoughts > 0), 0, outputs)  # it was cut off while it thought
    totals = _counts(table, source, "total")
    uncounted = np.where(totals > 0, totals - inputs - outputs, np.nan)

    cached = _counts(table, source, "cached")
    if cached.any() and _cached_are_apart(table, source, cached, inputs, uncounted):
        inputs = inputs + cached
        uncounted -= cached
    tools = np.where(uncounted == 0, 0, _counts(table, source, "tools"))
    if tools.any():
        table.doubts.append(f"{_headers(table, 'tools')} of {table.path.name} is added to each prompt.")
    uncounted -= tools

    # Thoughts are apart unless the total says otherwise, and reasoning is within the answer unless it does.
    reasoning = _counts(table, source, "reasoning")
    thinking = np.where(uncounted == 0, 0, thoughts) + np.where(
        (uncounted == reasoning) & (thoughts == 0), reasoning, 0
    )
    if thinking.any():
        table.doubts.append(
            f"The output tokens of {table.path.name} leave out {_headers(table, 'thoughts', 'reasoning')}, "
            "which is generated and billed too, so that is added to each answer."
        )
    return np.minimum(inputs + tools, MAX_TOKENS), np.minimum(outputs + thinking, MAX_TOKENS)
