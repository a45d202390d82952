"""What `tokenplan trace` says of the text that prompts share."""

import math

import numpy as np

from tokenplan.scenarios.prefixes.reuse import Reuse
from tokenplan.scenarios.prefixes.shared_log import SharedLog
from tokenplan.scenarios.traces.sessions import Sessions
from tokenplan.schema.trace import CachePoint, LifetimePoint, SessionFigures, TraceReuse

_LIFETIMES_S = (60, 300, 3600, 86400)
_MOST_SIZES = 12


def _round_sizes(least: float, most: int) -> list[int]:
    """Returns the largest sizes like 1,000, 2,000 and 5,000, from `least` to the first that is `most` or more."""
    sizes = [first * 10**power for power in range(len(str(most)) + 1) for first in (1, 2, 5)]
    last = next(at for at, size in enumerate(sizes) if size >= most)
    return [size for size in sizes[: last + 1] if size >= min(least, most)][-_MOST_SIZES:]


def _session_figures(sessions: Sessions) -> SessionFigures | None:
    if not sessions.goes_on.any():
        return None
    turns = sessions.turns_left[sessions.first_rows]
    median_turns, p99_turns = np.percentile(turns, [50, 99], method="inverted_cdf").tolist()
    median_s, p99_s = np.percentile(sessions.waits_s(0)[sessions.goes_on], [50, 99], method="inverted_cdf").tolist()
    return SessionFigures(len(turns), median_turns, p99_turns, median_s, p99_s)


def describe_reuse(log: SharedLog) -> TraceReuse:
    reuse = Reuse.of_log(log)
    prompt_tokens = max(reuse.prompt_tokens, 1)
    mean_prompt = prompt_tokens / len(log)
    sizes = _round_sizes(mean_prompt, reuse.cache_tokens_for(1))
    return TraceReuse(
        basis="hash_ids" if log.blocks else "session",
        block_tokens=log.blocks.block_tokens if log.blocks else None,
        hit_share=float(reuse.tokens_within(math.inf).sum()) / prompt_tokens,
        distinct_tokens=reuse.distinct_tokens,
        tokens_for_90_percent=reuse.cache_tokens_for(0.9),
        by_cache_size=[CachePoint(size, reuse.share_in_cache_of(size)) for size in sizes],
        by_lifetime=[
            LifetimePoint(lifetime_s, float(reuse.tokens_within(lifetime_s).sum()) / prompt_tokens)
            for lifetime_s in _LIFETIMES_S
        ],
        sessions=_session_figures(log.sessions()),
    )
