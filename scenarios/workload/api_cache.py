"""What a per-token API's prompt cache makes of a workload.

The cache has no size, and keeps text for a lifetime that starts again with each use. A conversation's history is found
if the pause before the turn was no longer than that. A group's prefix is found if any of the group's requests came
within it, and sessions start at random. The time that an answer takes is not known here, and is left out of a pause.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tokenplan.scenarios.prefixes.reuse import Reuse
from tokenplan.scenarios.prefixes.shared_log import SharedLog
from tokenplan.scenarios.tables.cells import Floats
from tokenplan.scenarios.traces.runs import Integers
from tokenplan.scenarios.traces.trace import Lengths


@dataclass(frozen=True)
class CacheRules:
    lifetime_s: float
    least_tokens: int = 0  # a shorter prefix is not cached
    bills_writes: bool = False  # such a cache holds an answer only once it has been written, as part of a prompt
    sees_every_turn: bool = True  # an API that takes a fleet's overflow does not, and so has no history


@dataclass(frozen=True)
class ApiCacheUse:
    """The tokens of a mean prompt."""

    read_tokens: float = 0
    stored_tokens: float = 0  # that are to be in the cache afterwards: those read, and those written
    traced_tokens: float = 0  # of those read, the ones of traces
    bills_writes: bool = False


def _if_long_enough(tokens: Floats | Integers, rules: CacheRules) -> Floats:
    return np.where(tokens >= rules.least_tokens, tokens, 0.0)


def of_log(log: SharedLog, rules: CacheRules) -> ApiCacheUse:
    """A client cannot know which prompts will be repeated, so it has them all stored."""
    stored = float(_if_long_enough(log.lengths.input_tokens, rules).mean())
    if not rules.sees_every_turn:
        return ApiCacheUse(0, stored)
    found = Reuse.of_log(log).tokens_within(rules.lifetime_s, with_answers=not rules.bills_writes)
    read = float(_if_long_enough(found, rules).mean())
    return ApiCacheUse(read, stored, read)


def _found_of_prefixes(prefixes: Integers, kept_s: Floats, rate: float, rules: CacheRules) -> Floats:
    """Returns how much of each request's prefix other sessions are expected to have kept in the cache.

    Each request keeps its prefix there for `kept_s`, and a group gets `rate` requests a second.
    """
    cuts, places = np.unique(prefixes, return_inverse=True)
    keepers = np.cumsum(np.bincount(places, kept_s)[::-1])[::-1] * rate / len(prefixes)  # of the text up to each cut
    added = np.diff(_if_long_enough(cuts, rules), prepend=0)
    return np.asarray(np.cumsum(added * -np.expm1(-keepers))[places])


def of_conversations(
    lengths: Lengths, prefixes: Integers, goes_on: NDArray[np.bool_], think_s: Floats, rules: CacheRules, rate: float
) -> ApiCacheUse:
    """Takes a row for each request, conversation by conversation. `rate` is of one prefix group's requests.

    Conversations have their whole prompts stored, and single turns only their prefixes.
    """
    kept_s = np.where(goes_on, np.minimum(think_s, rules.lifetime_s), rules.lifetime_s)
    history = lengths.input_tokens if rules.bills_writes else lengths.input_tokens + lengths.output_tokens
    finds_history = np.roll(goes_on & (think_s <= rules.lifetime_s) & (history >= rules.least_tokens), 1)
    finds_history &= rules.sees_every_turn
    found = np.where(finds_history, np.roll(history, 1), _found_of_prefixes(prefixes, kept_s, rate, rules))
    stored = _if_long_enough(lengths.input_tokens if goes_on.any() else prefixes, rules)
    return ApiCacheUse(float(found.mean()), float(stored.mean()))
