"""A load test keeps each conversation on its replica. A fleet with no session affinity does not.

So a limit that was measured with the history in the prefix cache is cut, by as much as the fitted profile's own limit
falls without those hits. Where the cache is simulated, the fleet finds its own limit, and takes from the test only how
far the profile overrates a real replica.
"""

from dataclasses import replace

from tokenplan.inputs.case import Requirements
from tokenplan.plan.capacity.value import Capacity, Replica
from tokenplan.plan.findings import Caveat
from tokenplan.simulator.replica.levels import Level, simulate_level, simulate_limit
from tokenplan.simulator.replica.tally import Model


def _limit_up_to(model: Model, top: int) -> Level:
    """Where even one request at a time misses, it is for the fleet's sizing to say so."""
    best, _ = simulate_limit(model, top)
    return best or simulate_level(model, 1)


def _beside_the_profile(replica: Replica, model: Model) -> Replica:
    top = replica.profile.fit.max_concurrency if replica.profile.fit else replica.concurrency
    simulated_rate = _limit_up_to(model, max(top, replica.concurrency)).requests_per_s
    return replace(replica, confirmed_share=min((replica.closed_rate or replica.limit_rate) / simulated_rate, 1))


def as_routed(measured: Capacity, requirements: Requirements) -> Capacity:
    """Returns the capacity behind the fleet's router. The figures of the load test itself stay as they are."""
    replica = measured.replica
    if replica and requirements.simulates_cache(replica.profile, replica.counted_lengths):
        model = requirements.model_of(replica.profile, replica.counted_lengths)
        return replace(measured, replica=_beside_the_profile(replica, model))
    if replica is None or not requirements.loses_cache_hits(replica.profile, replica.counted_lengths):
        return measured
    as_tested = requirements.on_one_replica.model_of(replica.profile, replica.counted_lengths)
    in_a_fleet = requirements.model_of(replica.profile, replica.counted_lengths)
    with_hits = _limit_up_to(as_tested, replica.concurrency)
    without_hits = _limit_up_to(in_a_fleet, with_hits.concurrency)
    share = without_hits.requests_per_s / with_hits.requests_per_s
    if share >= 1:
        return measured

    flat_out_share = simulate_level(in_a_fleet, with_hits.concurrency).requests_per_s / with_hits.requests_per_s
    routed = replace(
        replica,
        limit_rate=share * replica.limit_rate,
        concurrency=max(replica.concurrency * without_hits.concurrency // with_hits.concurrency, 1),
        flat_out_rate=max(flat_out_share * replica.flat_out_rate, share * replica.limit_rate),
        closed_rate=share * replica.closed_rate if replica.closed_rate else None,
        rate_with_affinity=replica.limit_rate,
    )
    warning = (
        f"One replica served {replica.limit_rate:.3g} requests/s with each conversation's history in its cache. "
        f"The fleet has no session affinity, so a replica is planned at {routed.limit_rate:.3g} requests/s and "
        f"{routed.concurrency:,} concurrent requests. Those figures are simulated."
    )
    return replace(measured, replica=routed, findings=[*measured.findings, Caveat(warning)])
