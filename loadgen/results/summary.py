"""A stage's records, summarized and judged. docs/measuring.md defines each figure."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import asdict
from numpy.typing import NDArray

from tokenplan.loadgen.results.client import merged_share
from tokenplan.loadgen.results.cross_check import telemetry_warnings, with_our_account
from tokenplan.loadgen.results.recorded import FAILED, OK, Floats, Gaps, Recorded, Rows, defined, percentile
from tokenplan.loadgen.results.streams import stream_warnings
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


class _PerSecond(NamedTuple):
    requests: float | None = None
    input_tokens: float | None = None
    output_tokens: float | None = None


class _PrefixHits(NamedTuple):
    """Shares of the prompt tokens."""

    measured: float | None = None
    intended: float | None = None


def _latency(values_s: Floats) -> Latency:
    values_ms = defined(values_s).astype(np.float64) * 1000
    if not len(values_ms):
        return Latency()
    return Latency(float(values_ms.mean()), *(percentile(values_ms, rank) for rank in _RANKS))


def _itl(gaps: Gaps) -> Latency:
    if not gaps.sum_us:
        return Latency()
    return Latency(gaps.sum_us / len(gaps) / 1000, *(gaps.percentile_s(rank) * 1000 for rank in _RANKS))


def _latencies(recorded: Recorded, kind: int | None) -> Latencies:
    rows = recorded.judged_of(kind)
    ok = rows["outcome"] == OK
    return Latencies(
        requests=RequestCounts(len(rows), *np.bincount(rows["outcome"], minlength=3).tolist()),
        ttft_ms=_latency(rows["ttft_s"][ok]),
        first_answer_ms=_latency(rows["first_answer_s"][ok]),
        tpot_ms=_latency(rows["tpot_s"][ok]),
        itl_ms=_itl(recorded.gaps_of(kind)),
        e2e_ms=_latency(rows["e2e_s"][ok]),
    )


def _rates(recorded: Recorded, counted: NDArray[np.bool_]) -> _PerSecond:
    """Returns the throughput of the counted rows."""
    rows = recorded.rows
    if not recorded.window_s or not len(recorded.judged):
        return _PerSecond()

    def per_s(amounts: Floats) -> float:
        return float(amounts[counted].sum()) / recorded.window_s

    # A request counts by the part of its life inside the window, so a short window is not lumpy.
    done = np.where(rows["outcome"] == OK, 1, np.minimum(rows["output"] / rows["asked_output"], 1))
    return _PerSecond(
        requests=per_s(done * recorded.times_inside_s() / np.maximum(rows["ended_s"], 1e-6)),
        input_tokens=per_s(rows["input"] * rows["first_inside"]),
        output_tokens=per_s(rows["output"] * rows["inside_share"].astype(np.float64)),
    )


def _goodput(recorded: Recorded, rules: Sequence[Rule]) -> _PerSecond:
    """Returns the throughput of the requests that met every rule of their class."""
    if not rules:
        return _PerSecond()
    failed = (recorded.judged["outcome"] == FAILED).sum()
    if failed > min(rule.tolerance for rule in rules) * len(recorded.judged):
        return _PerSecond()  # a level that sheds load earns none from its survivors
    rows = recorded.rows
    good = rows["outcome"] == OK
    for rule in rules:
        sample = sample_of(recorded, rows, rule)
        met = sample.misses <= rule.tolerance * sample.samples
        if rule.scope is not None:
            met |= rows["kind"] != recorded.kind_of(rule.scope)
        good &= met
    return _rates(recorded, good)


def _length_shares(ok: Rows) -> dict[str, float]:
    """Returns the real lengths of answers and of made-up prompts, as shares of the asked ones."""
    shares = {}
    if len(ok):
        shares["Answers"] = int(ok["output"].sum()) / int(ok["asked_output"].sum())
    made_up = ok[ok["own_prompt"] == 0]
    if len(made_up):
        shares["Prompts"] = int(made_up["input"].sum()) / int(made_up["asked_input"].sum())
    return shares


def _prefix_hits(recorded: Recorded, ok: Rows) -> _PrefixHits:
    total = int(ok["input"].sum())
    if not total:
        return _PrefixHits()
    measured = recorded.stage.server_cache_share
    if (ok["cached"] >= 0).any():
        # vLLM leaves the count out of a reply that had no hit.
        measured = int(np.maximum(ok["cached"], 0).sum()) / total
    if ok["own_prompt"].any():
        return _PrefixHits(measured, None)  # of the user's own prompts, we do not know what is shared
    shared = int(ok["shared"].sum()) + recorded.stage.template_tokens * len(ok)
    return _PrefixHits(measured, min(shared / total, 1))


def _load_warnings(recorded: Recorded, summary: StageSummary, ok: Rows) -> Iterator[str]:
    """Yields the ways in which the load that was served differs from the one that was asked for."""
    stage = recorded.stage
    judged = recorded.judged
    for what, share in _length_shares(ok).items():
        if abs(share - 1) > LENGTH_TOLERANCE:
            yield f"{what} were {share:.0%} of the asked length. Figures use the real counts."
    causes = Counter(judged["cause"][judged["outcome"] == FAILED].tolist())
    for cause, count in causes.most_common(3):
        yield f"{count:,} of {len(judged):,} requests failed: {recorded.causes[cause]}"
    if stage.cut_short and stage.purpose == "timed" and summary.requests.unfinished:
        yield f"The stage was too short for {summary.requests.unfinished:,} answers to end."
    if stage.rate and summary.achieved_rate:
        chance = 3 * max(stage.gap_cv, 0.3) / math.sqrt(len(judged))
        if abs(summary.achieved_rate / stage.rate - 1) > max(_RATE_TOLERANCE, chance):
            yield (
                f"{summary.achieved_rate:.3g} requests/s were sent, not {stage.rate:.3g}. "
                "A conversation's later turns come only after its answers, and not after a failure."
            )


def _precision_warnings(client: Client, ok: Rows) -> Iterator[str]:
    """Yields what makes the counts and the times less exact."""
    if ok["counted_events"].any():
        yield "The server gave no token counts, so output tokens are counted events; a tokenizer would do better."
    if ok["counted_locally"].any():
        yield "The server gave no token counts, so they are the tokenizer's."
    lag_ms = client.dispatch_lag_ms.p99 or 0
    if lag_ms > _NOTABLE_LAG_S * 1000:
        yield f"The client sent requests up to {lag_ms:,.0f} ms late (P99); latencies include that."
    merged = client.merged_reads_share or 0
    if merged > _NOTABLE_MERGED:
        yield f"{merged:.0%} of events came in one read with the next, and carry its time."


def _warnings(recorded: Recorded, summary: StageSummary, ok: Rows) -> Iterator[str]:
    if recorded.stage.invalid:
        yield f"Invalid: {recorded.stage.invalid}."
    yield from _load_warnings(recorded, summary, ok)
    yield from stream_warnings(ok)
    yield from _precision_warnings(summary.client, ok)
    hits = summary.prefix_hit_share
    intended = summary.intended_prefix_hit_share
    if hits is not None and intended is not None and summary.mean_input_tokens:
        most_below = _HIT_TOLERANCE + _CACHE_BLOCK_TOKENS / summary.mean_input_tokens
        if not intended - most_below <= hits <= intended + _HIT_TOLERANCE:
            yield f"The server found {hits:.0%} of prompt tokens in its cache, where {intended:.0%} was meant."
    yield from telemetry_warnings(recorded)


def _client(recorded: Recorded) -> Client:
    stage = recorded.stage
    connects_s = recorded.judged["connect_s"]
    return Client(
        workers=stage.workers,
        dispatch_lag_ms=_latency(recorded.judged["lag_s"]),
        connect_ms=_latency(connects_s[connects_s > 0]),
        merged_reads_share=merged_share(recorded),
        cpu_share=stage.client_cpu_share,
        run_queue_wait_share=stage.client_wait_share,
        stalled_s=stage.client_stalled_s,
        paused_share=stage.client_paused_share,
        kernel_timestamps=stage.kernel_timestamps,
    )


def summarize(recorded: Recorded, rules: Sequence[Rule], evidence: EvidenceKind) -> StageSummary:
    stage = recorded.stage
    rows = recorded.rows
    ok = recorded.successful
    if stage.purpose in GRID:
        rules = ()
    results = [judge(recorded, rule) for rule in rules]
    answered = ~np.isnan(rows["ttft_s"])
    throughput = _rates(recorded, answered & (rows["outcome"] != FAILED))
    goodput = _goodput(recorded, rules)
    hits = _prefix_hits(recorded, ok)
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
        requests_per_s=throughput.requests,
        input_tokens_per_s=throughput.input_tokens,
        output_tokens_per_s=throughput.output_tokens,
        goodput_requests_per_s=goodput.requests,
        goodput_output_tokens_per_s=goodput.output_tokens,
        mean_input_tokens=float(ok["input"].mean()) if len(ok) else None,
        mean_output_tokens=float(ok["output"].mean()) if len(ok) else None,
        delivered_share=min(_length_shares(ok).values(), default=None),
        prefix_hit_share=hits.measured,
        intended_prefix_hit_share=hits.intended,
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
