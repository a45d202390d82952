"""What a stage's streams hide: tokens that were never sent, tokens that were held back, and counts that disagree."""

from collections.abc import Iterator

from tokenplan.loadgen.results.recorded import OK, Rows
from tokenplan.scenarios.sla import Rule

_DOUBTFUL_SHARE = 0.1  # of the answers; a busy client, or a short answer, makes a few of any server's look held
_DOUBTFUL_ABOVE = 1.05  # of a rule's limit
_BURSTS_ABOVE = 0.1  # of the gaps
_BUNDLE_TOKENS = 6  # speculative decoding gives fewer in a first event


def _doubt_of_gaps(ok: Rows, rule: Rule, misses: int) -> str | None:
    """Events that were let out together show no gap, so they must not outnumber the gaps that miss."""
    gaps = int(ok["gaps"].sum())
    in_bursts = int(ok["in_bursts"].sum())
    apart = gaps - in_bursts
    if in_bursts > _BURSTS_ABOVE * gaps and misses > rule.tolerance * apart:
        return f"{in_bursts / gaps:.0%} of events came in bursts, and {misses:,} of the other {apart:,} gaps missed"
    return None


def doubt_about(rows: Rows, rule: Rule, misses: int) -> str | None:
    """Returns why these streams cannot show that a rule holds, though their figures are within it."""
    if rule.metric not in ("tpot", "itl"):
        return None
    ok = rows[rows["outcome"] == OK]
    doubtful = ok[(ok["slowest_tpot_s"] > _DOUBTFUL_ABOVE * rule.limit_s) & ~(ok["tpot_s"] > rule.limit_s)]
    if len(doubtful) > max(_DOUBTFUL_SHARE, rule.tolerance) * len(ok):
        slowest_ms = 1000 * float(doubtful["slowest_tpot_s"].mean())
        return (
            f"{len(doubtful):,} of {len(ok):,} answers were held back on their way, or had too little text for their "
            f"count, and may have taken {slowest_ms:,.1f} ms a token"
        )
    return _doubt_of_gaps(ok, rule, misses) if rule.metric == "itl" else None


def _hidden_warning(ok: Rows) -> str | None:
    share = int(ok["hidden"].sum()) / max(int(ok["output"].sum()), 1)
    if share < 0.01:
        return None
    source = "by the server's details" if (ok["reasoning"] > 0).any() else "judging by the length of the text"
    return (
        f"{share:.0%} of the output tokens were not streamed, {source}, as with hidden reasoning. "
        "TPOT is of the streamed tokens, TTFT includes the wait for the others, and throughput and prices count all."
    )


def _bundle_warning(ok: Rows) -> str | None:
    """Only what most answers show is a trait of the server or the way to it. A busy client bundles a few."""
    streamed = ok["output"] - ok["hidden"]
    whole = (ok["timed"] == 0) & (streamed >= _BUNDLE_TOKENS)
    advice = "Look for a proxy that buffers or compresses, a content filter, or the engine's stream interval."
    if whole.sum() > len(ok) / 2:
        return f"{whole.mean():.0%} of the answers came all at once, so they have no TPOT. {advice}"
    first_tokens = streamed - ok["timed"]
    bundled = (first_tokens >= _BUNDLE_TOKENS) & (ok["shows_reasoning"] == 0)
    if bundled.sum() > len(ok) / 2:
        return (
            f"Answers began with about {first_tokens[bundled].mean():,.0f} tokens at once. "
            f"TTFT includes the time to make them, and TPOT is of the tokens after them. {advice}"
        )
    return None


def _count_warning(ok: Rows) -> str | None:
    disputed = ok[ok["stated_output"] >= 0]
    if not len(disputed):
        return None
    opening = f"The server's token counts disagree in {len(disputed):,} of {len(ok):,} answers"
    stated = float(disputed["stated_output"].mean())
    billed = float(disputed["output"].mean())
    if billed == stated:
        return f"{opening}: its total is less than its input and output. Figures and prices use those two."
    return (
        f"{opening}: it states {stated:,.1f} output tokens on average, where its total, its details or its stream "
        f"show {billed:,.1f}. Figures and prices use the larger count; check it against a bill."
    )


def stream_warnings(ok: Rows) -> Iterator[str]:
    for warning in (_hidden_warning(ok), _bundle_warning(ok), _count_warning(ok)):
        if warning:
            yield warning
