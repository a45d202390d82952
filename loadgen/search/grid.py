"""Prefill and decode, measured apart. No request here is longer than the workload's longest, which is known to fit."""

from dataclasses import dataclass

import msgspec
import numpy as np

from tokenplan.loadgen.load import Load
from tokenplan.loadgen.results.recorded import Recorded
from tokenplan.scenarios.records.stages import Purpose, Stage, StageSummary
from tokenplan.scenarios.traces.trace import Lengths

_LEAST_TOKENS = 8
_PREFILL_REQUESTS = 5
_DECODE_TOKENS = 32
_PROMPT_TOKENS_A_STEP = 2048  # a usual token budget: the first answer must outlast the prefill of the whole batch


@dataclass(frozen=True)
class Cell:
    purpose: Purpose
    batch: int
    lengths: tuple[int, int]

    def matches(self, stage: Stage) -> bool:
        return (stage.purpose, stage.concurrency, stage.lengths) == (self.purpose, self.batch, self.lengths)

    def load(self, time_limit_s: float) -> Load:
        return Load(
            purpose=self.purpose,
            concurrency=self.batch,
            lengths=Lengths(*np.array([self.lengths]).T),
            requests=_PREFILL_REQUESTS if self.purpose == "prefill" else self.batch,
            time_limit_s=time_limit_s,
        )


def cells(lengths: Lengths, batch: int) -> list[Cell]:
    """The cheapest first, since time may run out."""
    longest, answer = lengths.pair(int(lengths.input_tokens.argmax()))
    total, typical = int((lengths.input_tokens + lengths.output_tokens).max()), int(np.median(lengths.input_tokens))
    prompts = sorted(
        {min(max(size, _LEAST_TOKENS), longest) for size in (typical // 4, typical // 2, typical, longest)}
    )
    grid = [Cell("prefill", 1, (size, min(answer, 2))) for size in prompts]
    for size in sorted({1, max(batch // 4, 1), batch}):
        for context in sorted({prompts[0], typical}):
            tokens = min(_DECODE_TOKENS + size + size * context // _PROMPT_TOKENS_A_STEP, total - context)
            grid += [Cell("decode", size, (context, tokens))] * (tokens > 2)
    return grid


class PrefillPoint(msgspec.Struct, frozen=True):
    """One request at a time. The rate is over the whole TTFT, network included."""

    input_tokens: float | None
    ttft_ms: float | None
    input_tokens_per_s: float | None


class DecodePoint(msgspec.Struct, frozen=True):
    """While the whole batch was decoding. Unknown if it never was, as under a smaller batch limit."""

    asked_context_tokens: int
    context_tokens: float | None
    batch: int
    step_ms: float | None
    output_tokens_per_s: float | None


def prefill_point(summary: StageSummary) -> PrefillPoint:
    tokens, ttft_ms = summary.mean_input_tokens, summary.ttft_ms.p50
    return PrefillPoint(tokens, ttft_ms, tokens / ttft_ms * 1000 if tokens and ttft_ms else None)


def decode_point(recorded: Recorded, summary: StageSummary) -> DecodePoint:
    ok = recorded.successful
    tokens_per_event = float(ok["output"].sum() / (ok["gaps"] + 1).sum())
    batch, step_ms = summary.concurrency or 1, summary.itl_ms.mean
    rate = batch * tokens_per_event / step_ms * 1000 if step_ms else None
    return DecodePoint(int(ok["asked_input"][0]), summary.mean_input_tokens, batch, step_ms, rate)
