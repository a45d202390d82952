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
    """One stage of the grid."""

    purpose: Purpose
    batch: int
    lengths: tuple[int, int]  # of the prompt and the answer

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
    """Returns the grid with the cheapest cells first, since time may run out."""
    longest_prompt, its_answer = lengths.pair(int(lengths.input_tokens.argmax()))
    longest_request = int((lengths.input_tokens + lengths.output_tokens).max())
    typical = int(np.median(lengths.input_tokens))
    wanted_prompts = (typical // 4, typical // 2, typical, longest_prompt)
    prompts = sorted({min(max(tokens, _LEAST_TOKENS), longest_prompt) for tokens in wanted_prompts})

    grid = [Cell("prefill", 1, (prompt, min(its_answer, 2))) for prompt in prompts]
    for size in sorted({1, max(batch // 4, 1), batch}):
        for context in sorted({prompts[0], typical}):
            prefill_steps = size * context // _PROMPT_TOKENS_A_STEP
            answer = min(_DECODE_TOKENS + size + prefill_steps, longest_request - context)
            if answer > 2:
                grid.append(Cell("decode", size, (context, answer)))
    return grid


class PrefillPoint(msgspec.Struct, frozen=True):
    """Prefill, measured one request at a time. The rate is over the whole TTFT, network included."""

    input_tokens: float | None
    ttft_ms: float | None
    input_tokens_per_s: float | None


class DecodePoint(msgspec.Struct, frozen=True):
    """Decode, measured while the whole batch was decoding.

    The step and the rate are unknown if it never was, as under a smaller batch limit.
    """

    asked_context_tokens: int
    context_tokens: float | None
    batch: int
    step_ms: float | None
    output_tokens_per_s: float | None


def prefill_point(summary: StageSummary) -> PrefillPoint:
    tokens = summary.mean_input_tokens
    ttft_ms = summary.ttft_ms.p50
    return PrefillPoint(tokens, ttft_ms, tokens / ttft_ms * 1000 if tokens and ttft_ms else None)


def decode_point(recorded: Recorded, summary: StageSummary) -> DecodePoint:
    ok = recorded.successful
    tokens_per_event = float((ok["output"] - ok["hidden"]).sum() / (ok["gaps"] + 1).sum())
    batch = summary.concurrency or 1
    step_ms = summary.itl_ms.mean
    rate = batch * tokens_per_event / step_ms * 1000 if step_ms else None
    return DecodePoint(int(ok["asked_input"][0]), summary.mean_input_tokens, batch, step_ms, rate)
