"""The records under GenAI-Perf (profile_export.json): each reply's raw events, and when they came."""

import itertools
import json
from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from tokenplan.loadgen.importers.fields import Fields, Unreadable
from tokenplan.loadgen.importers.result import Origin, Result, Row, from_rows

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


class _ParsedRequest(NamedTuple):
    row: Row
    gaps_s: list[float]
    counted_events: bool  # the server gave no count of its tokens


def _usage(events: list[Fields]) -> Fields:
    for event in reversed(events):
        if event.raw("usage"):
            return event.part("usage")
    return Fields({})


def _request(request: Fields) -> _ParsedRequest:
    start_ns = request.number("timestamp")
    moments_ns = request.numbers("response_timestamps")
    replies = request.objects("response_outputs")
    if start_ns is None or len(moments_ns) != len(replies):
        raise Unreadable("a request lacks its timestamps")
    events = []
    outputs_s = []
    for moment_ns, reply in zip(moments_ns, replies, strict=True):
        for event in _events(reply):
            events.append(event)
            if any(map(event.raw, _OUTPUTS)):
                outputs_s.append((moment_ns - start_ns) / 1e9)
    if not outputs_s or any(event.raw("error") for event in events):
        return _ParsedRequest(Row(start_ns / 1e9, None, None, None, None, "failed"), [], counted_events=False)

    usage = _usage(events)
    tokens = usage.amount("completion_tokens")
    row = Row(start_ns / 1e9, usage.amount("prompt_tokens"), tokens or len(outputs_s), outputs_s[0], outputs_s[-1])
    gaps_s = [later - earlier for earlier, later in itertools.pairwise(outputs_s)]
    return _ParsedRequest(row, gaps_s, counted_events=tokens is None)


def _result(run: Fields) -> Result:
    requests = [_request(request) for request in run.objects("requests")]
    gaps_s = itertools.chain.from_iterable(request.gaps_s for request in requests)
    result = from_rows(Origin(tool=TOOL), [request.row for request in requests], gaps_s)
    if any(request.counted_events for request in requests):
        result = replace(result, notes=("The server gave no token counts, so output tokens are counted events.",))
    if run.text("experiment.mode") == "concurrency":
        return replace(result, concurrency=run.count("experiment.value") or None)
    return replace(result, rate=run.amount("experiment.value"), gap_cv=0)


def read(entries: list[Fields]) -> list[Result]:
    return [_result(run) for export in entries for run in export.objects("experiments")]
