"""A stage's records, summarized and judged. docs/measuring.md defines each figure."""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np
from msgspec.structs import asdict
from numpy.typing import NDArray

from tokenplan.loadgen.results.client import merged_share
from tokenplan.loadgen.results.cross_check import telemetry_warnings, with_our_account
from tokenplan.loadgen.results.recorded import FAILED, OK, Floats, Recorded, Rows, defined, percentile
from tokenplan.loadgen.results.verdict import judge, overall, sample_of
from tokenplan.scenarios.records.stages import (
    GRID,
    Client,
    EvidenceKind,
    Latencies,
    Latency,
    RequestCounts,
    StageSummary,
    TokenTotals,
)
from tokenplan.scenarios.sla import Rule

LENGTH_TOLERANCE = 0.05
_RATE_TOLERANCE = 0.1
_NOTABLE_LAG_S = 0.02
_NOTABLE_MERGED = 0.05
_HIT_TOLERANCE = 0.1
_CACHE_BLOCK_TOKENS = 32  # caches hold whole blocks, so a hit may fall this far short
_RANKS = (50, 95, 99)


def _latency(values_s: Floats) -> Latency:
    values_ms = defined(values_s).astype(np.float64) * 1000
    return (
        Latency(float(values_ms.mean()), *(percentile(values_ms, n) for n in _RANKS)) if len(values_ms) else Latency()
    )


def _latencies(recorded: Recorded, kind: int | None) -> Latencies:
    rows, gaps = recorded.judged_of(kind), recorded.gaps_of(kind)
    ok = rows["outcome"] == OK
    itl = (
        Latency(gaps.sum_us / len(gaps) / 1000, *(gaps.percentile_s(n) * 1000 for n in _RANKS)) if gaps.sum_us else None
    )
    return Latencies(
        requests=RequestCounts(len(rows), *np.bincount(rows["outcome"], minlength=3).tolist()),
        itl_ms=itl or Latency(),
        **{f"{name}_ms": _latency(rows[f"{name}_s"][ok]) for name in ("ttft", "first_answer", "tpot", "e2e")},
    )


def _rates(recorded: Recorded, counted: NDArray[np.bool_]) -> tuple[float | None, float | None, float | None]:
    """Requests, input tokens and output tokens a second, of the counted rows."""
    rows = recorded.rows
    if not recorded.window_s or not len(recorded.judged):
        return None, None, None
    # A request counts by the part of its life inside the window, so a short window is not lumpy.
    done = np.where(rows["outcome"] == OK, 1, np.minimum(rows["output"] / rows["asked_output"], 1))
    requests = done * recorded.times_inside_s() / np.maximum(rows["ended_s"], 1e-6)
    inputs, outputs = rows["input"] * rows["first_inside"], rows["output"] * rows["inside_share"].astype(np.float64)
    per_s = [float(amounts[counted].sum()) / recorded.window_s for amounts in (requests, inputs, outputs)]
    return per_s[0], per_s[1], per_s[2]


def _goodput(recorded: Recorded, rules: Sequence[Rule]) -> tuple[float | None, float | None]:
    """Of requests that met every rule of their class. A level that sheds load earns none from its survivors."""
    rows, judged = recorded.rows, recorded.judged
    if not rules or (judged["outcome"] == FAILED).sum() > min(rule.tolerance for rule in rules) * len(judged):
        return None, None
    good = rows["outcome"] == OK
    for rule in rules:
        sample, kind = sample_of(recorded, rows, rule), recorded.kind_of(rule.scope)
        good &= (sample.misses <= rule.tolerance * sample.samples) | (kind is not None and rows["kind"] != kind)
    requests_per_s, _, tokens_per_s = _rates(recorded, good)
    return requests_per_s, tokens_per_s


def _length_shares(ok: Rows) -> dict[str, float]:
    made_up = ok[ok["own_prompt"] == 0]
    pairs = {"Answers": (ok["output"], ok["asked_output"]), "Prompts": (made_up["input"], made_up["asked_input"])}
    return {what: int(real.sum()) / int(asked.sum()) for what, (real, asked) in pairs.items() if len(asked)}


def _prefix_hits(recorded: Recorded, ok: Rows) -> tuple[float | None, float | None]:
    """The measured and the intended share. Of the user's own prompts, we do not know what is shared."""
    if not (total := int(ok["input"].sum())):
        return None, None
    # vLLM leaves the count out of a reply that had no hit.
    told = int(np.maximum(ok["cached"], 0).sum()) / total if (ok["cached"] >= 0).any() else None
    intended = min((int(ok["shared"].sum()) + recorded.stage.template_tokens * len(ok)) / total, 1)
    return recorded.stage.server_cache_share if told is None else told, None if ok["own_prompt"].any() else intended


def _warnings(recorded: Recorded, summary: StageSummary, ok: Rows) -> list[str]:
    stage, judged = recorded.stage, recorded.judged
    warnings = [f"Invalid: {stage.invalid}."] if stage.invalid else []
    for what, share in _length_shares(ok).items():
        if abs(share - 1) > LENGTH_TOLERANCE:
            warnings.append(f"{what} were {share:.0%} of the asked length. Figures use the real counts.")
    for cause, count in Counter(judged["cause"][judged["outcome"] == FAILED].tolist()).most_common(3):
        warnings.append(f"{count:,} of {len(judged):,} requests failed: {recorded.causes[cause]}")
    if stage.cut_short and stage.purpose == "timed" and summary.requests.unfinished:
        warnings.append(f"The stage was too short for {summary.requests.unfinished:,} answers to end.")
    if stage.rate and summary.achieved_rate:
        chance = 3 * max(stage.gap_cv, 0.3) / math.sqrt(len(judged))
        if abs(summary.achieved_rate / stage.rate - 1) > max(_RATE_TOLERANCE, chance):
            warnings.append(
                f"{summary.achieved_rate:.3g} requests/s were sent, not {stage.rate:.3g}. "
                "A conversation's later turns come only after its answers, and not after a failure."
            )
    if ok["counted_events"].any():
        warnings.append(
            "The server gave no token counts, so output tokens are counted events; a tokenizer would do better."
        )
    if ok["counted_locally"].any():
        warnings.append("The server gave no token counts, so they are the tokenizer's.")
    if (lag_ms := summary.client.dispatch_lag_ms.p99 or 0) > _NOTABLE_LAG_S * 1000:
        warnings.append(f"The client sent requests up to {lag_ms:,.0f} ms late (P99); latencies include that.")
    if (merged := summary.client.merged_reads_share or 0) > _NOTABLE_MERGED:
        warnings.append(f"{merged:.0%} of events came in one read with the next, and carry its time.")
    hits, intended = summary.prefix_hit_share, summary.intended_prefix_hit_share
    if hits is not None and intended is not None and summary.mean_input_tokens:
        short = _HIT_TOLERANCE + _CACHE_BLOCK_TOKENS / summary.mean_input_tokens
        if not intended - short <= hits <= intended + _HIT_TOLERANCE:
            warnings.append(
                f"The server found {hits:.0%} of prompt tokens in its cache, where {intended:.0%} was meant."
            )
    return warnings + telemetry_warnings(recorded)


def _client(recorded: Recorded) -> Client:
    stage, connects_s = recorded.stage, recorded.judged["connect_s"]
    return Client(
        workers=stage.workers,
        dispatch_lag_ms=_latency(recorded.judged["lag_s"]),
        connect_ms=_latency(connects_s[connects_s > 0]),
        merged_reads_share=merged_share(recorded),
        cpu_share=stage.client_cpu_share,
        run_queue_wait_share=stage.client_wait_share,
        stalled_s=stage.client_stalled_s,
        kernel_timestamps=stage.kernel_timestamps,
    )


def summarize(recorded: Recorded, rules: Sequence[Rule], evidence: EvidenceKind) -> StageSummary:
    stage, rows, ok = recorded.stage, recorded.rows, recorded.successful
    rules = () if stage.purpose in GRID else rules
    results = [judge(recorded, rule) for rule in rules]
    answered = ~np.isnan(rows["ttft_s"])
    requests_per_s, input_tokens_per_s, output_tokens_per_s = _rates(recorded, answered & (rows["outcome"] != FAILED))
    good_requests_per_s, good_tokens_per_s = _goodput(recorded, rules)
    hits, intended_hits = _prefix_hits(recorded, ok)
    summary = StageSummary(
        **asdict(_latencies(recorded, None)),
        purpose=stage.purpose,
        evidence=evidence,
        concurrency=stage.concurrency,
        rate=stage.rate,
        achieved_rate=recorded.offered_rate,
        achieved_concurrency=recorded.mean_in_flight,
        engine_batch=stage.engine_batch,
        window_s=recorded.window_s,
        requests_per_s=requests_per_s,
        input_tokens_per_s=input_tokens_per_s,
        output_tokens_per_s=output_tokens_per_s,
        goodput_requests_per_s=good_requests_per_s,
        goodput_output_tokens_per_s=good_tokens_per_s,
        mean_input_tokens=float(ok["input"].mean()) if len(ok) else None,
        mean_output_tokens=float(ok["output"].mean()) if len(ok) else None,
        delivered_share=min(_length_shares(ok).values(), default=None),
        prefix_hit_share=hits,
        intended_prefix_hit_share=intended_hits,
        client_totals=TokenTotals(int(rows["input"][answered].sum()), int(rows["output"][answered].sum())),
        server_totals=stage.server_totals,
        classes={name: _latencies(recorded, kind) for kind, name in enumerate(stage.kinds)},
        client=_client(recorded),
        verdict="unproven" if rules and stage.invalid else overall(results),
        rules=results,
        valid=stage.invalid is None,
        warnings=[],
        telemetry=with_our_account(recorded),
    )
    summary.warnings.extend(_warnings(recorded, summary, ok))
    return summary
