"""Running a search, and telling the user how it stands and why it ends."""

import math
from collections.abc import Callable

from tokenplan.loadgen.load import Load, Rig
from tokenplan.loadgen.results.rate_limit import STEPS
from tokenplan.loadgen.search.aims import Lead
from tokenplan.loadgen.search.history import run_load, settled
from tokenplan.loadgen.search.searcher import Searcher
from tokenplan.scenarios.records.stages import GRID, SearchEnd
from tokenplan.scenarios.units import rough_duration

_BUDGET_FOR_A_CLIMB = 1.5  # times the proof, since the search starts one only with time to spare


def _step_of(searcher: Searcher, load: Load) -> str:
    if load.purpose in GRID:
        return "timing prefill and decode"
    if load.rate:
        rate = searcher.rate_limit
        return "proving a higher arrival rate" if rate and rate.verdict == "pass" else "proving an arrival rate"
    if load.purpose != "confirm":
        return "finding the limit"
    return "proving a larger batch" if searcher.limit.max_concurrency else "proving a batch"


def _proven_so_far(searcher: Searcher) -> tuple[str, float] | None:
    """Returns what is proven, in words, and the rate that a plan would give a replica."""
    limit = searcher.limit
    rate = searcher.rate_limit
    if limit.max_concurrency is None or not searcher.closed_rate:
        return None
    if rate and rate.verdict == "pass" and rate.rate:
        return f"concurrency {limit.max_concurrency:,} and {rate.rate:.3g} requests/s", rate.rate
    return f"concurrency {limit.max_concurrency:,}", searcher.closed_rate


def search(rig: Rig, searcher: Searcher, wants: Callable[[Load], bool] = lambda _: True) -> None:
    """Runs stages until the search is over, or comes to a load that the caller does not want."""
    told = None
    while not rig.allowance.is_spent:
        rig.progress.tick("choosing the next load")
        proven = _proven_so_far(searcher)
        if proven and proven != told:
            words, rate = told = proven
            fleet = searcher.guide.describe_fleet(searcher, rate)
            rig.progress.standing(f"proven so far: {words}" + (f", which would take {fleet}" if fleet else ""))
        load = searcher.next_load()
        if load is None or not wants(load):
            return
        rig.progress.head(_step_of(searcher, load), load.expected_s, searcher.left_s)
        run_load(rig, searcher, settled(rig, searcher, load))


def _advice(lead: Lead, size_at: Callable[[int], float | None], words: Callable[[int], str]) -> str | None:
    """Returns the best proof that is predicted to be in reach, and did not fit in the time."""
    aim = lead.climb(math.inf, size_at)
    if aim is None:
        return None
    present = size_at(lead.levels.proven)
    smaller = size_at(aim.level)
    gain = (
        f"shrink the serving fleet by about {1 - smaller / present:.0%}"
        if present and smaller
        else "be nearer the limit"
    )
    return (
        f"A proof of {words(aim.level)} would {gain}, and is predicted to take {rough_duration(aim.expected.proof_s)}. "
        f"To seek it, add {rough_duration(_BUDGET_FOR_A_CLIMB * aim.expected.proof_s)} to the time budget."
    )


def _reason(searcher: Searcher, lead: Lead | None, size_at: Callable[[int], float | None]) -> str:
    if searcher.is_out_of_time:
        return "its time ran out"
    if lead is None or not lead.levels.proven:
        return "no higher load was left to try"
    if lead.is_precise:
        return f"what is proven is within {100 * lead.precision:g}% of the predicted limit"
    size = size_at(lead.levels.proven)
    if size is not None and size == size_at(lead.limit):
        return "more load could change neither its fleet nor the rank"
    return "no proof of a usefully higher load was in reach"


def end_of(searcher: Searcher) -> SearchEnd:
    """Says why a search that is over ended. That is told of the rate, where the rate sizes the fleet."""
    batch = searcher.batch_lead
    rate = searcher.rate_lead
    step_rate = (searcher.closed_rate or 0) / STEPS
    advice = None
    if rate:
        reason = _reason(searcher, rate, searcher.size_at_step)
        if rate.levels.proven:
            advice = _advice(rate, searcher.size_at_step, lambda step: f"{step * step_rate:.3g} requests/s")
    elif batch and batch.levels.proven and searcher.rate_limit is None:
        reason = _reason(searcher, batch, searcher.size_at_batch(batch))
        advice = _advice(batch, searcher.size_at_batch(batch), lambda level: f"concurrency {level:,}")
    else:
        reason = _reason(searcher, None, searcher.size_at_step)
    return SearchEnd(
        reason=reason,
        predicted_concurrency=batch.limit if batch and batch.levels.bound else None,
        predicted_rate=rate.limit * step_rate if rate and rate.limit < rate.top else None,
        advice=advice,
        sla=searcher.sla,
        stages=len(searcher.stages),
    )
