"""The records under GenAI-Perf (profile_export.json): each reply's raw events, and when they came."""

import itertools
import json
from collections.abc import Iterator

from msgspec.structs import replace

from tokenplan.loadgen.importers.fields import Fields, Unreadable
from tokenplan.loadgen.importers.result import Origin, Result, Row, of_rows

TOOL = "GenAI-Perf"
_OUTPUTS = (
    *(f"choices.0.delta.{key}" for key in ("content", "reasoning", "reasoning_content", "tool_calls")),
    "choices.0.text",
    "choices.0.message.content",
    "text_output",
)


def matches(first: Fields) -> bool:
    return first.raw("experiments.0.experiment") is not None


def _events(reply: Fields) -> Iterator[Fields]:
    if reply.has("text_output"):
        yield reply
    for line in str(reply.raw("response") or "").split("\n"):
        try:
            event = json.loads(line.removeprefix("data:"))
        except (ValueError, RecursionError):
            continue  # a comment, or the end mark
        if isinstance(event, dict):
            yield Fields(event)


def _request(request: Fields) -> tuple[Row, list[float], bool]:
    """With its gaps, and whether its tokens are only counted events."""
    start_ns, moments_ns = request.number("timestamp"), request.numbers("response_timestamps")
    if start_ns is None or len(moments_ns) != len(replies := request.each("response_outputs")):
        raise Unreadable("a request lacks its timestamps")
    events = [(moment, event) for moment, reply in zip(moments_ns, replies, strict=True) for event in _events(reply)]
    outputs_s = [(moment - start_ns) / 1e9 for moment, event in events if any(map(event.raw, _OUTPUTS))]
    if not outputs_s or any(event.raw("error") for _, event in events):
        return Row(start_ns / 1e9, None, None, None, None, "failed"), [], False
    usage = next((event.part("usage") for _, event in reversed(events) if event.raw("usage")), Fields({}))
    tokens = usage.amount("completion_tokens")
    row = Row(start_ns / 1e9, usage.amount("prompt_tokens"), tokens or len(outputs_s), outputs_s[0], outputs_s[-1])
    return row, [later - earlier for earlier, later in itertools.pairwise(outputs_s)], tokens is None


def _one(run: Fields) -> Result:
    each = list(map(_request, run.each("requests")))
    result = of_rows(Origin(tool=TOOL), [row for row, _, _ in each], (gap for _, gaps, _ in each for gap in gaps))
    if any(counted for _, _, counted in each):
        result = replace(result, notes=("The server gave no token counts, so output tokens are counted events.",))
    if run.text("experiment.mode") == "concurrency":
        return replace(result, concurrency=run.count("experiment.value") or None)
    return replace(result, rate=run.amount("experiment.value"), gap_cv=0)


def read(entries: list[Fields]) -> list[Result]:
    return [_one(run) for export in entries for run in export.each("experiments")]
