"""The load generator's check on itself: were these the server's latencies, or its own?"""

from tokenplan.loadgen.results.recorded import OK, Recorded, defined, percentile
from tokenplan.scenarios.records.stages import STEADY

_MAX_CPU_SHARE = 0.9
_STARVED_ABOVE = 0.8  # of the time, running or waiting for a core
_MERGED_ABOVE = 0.02
_STALL_S = 0.5
_STALL_SHARE = 0.02
_LAG_S = 0.025
_LAG_SHARE = 0.1  # of the median TTFT
_LEAST_ACHIEVED = 0.8


def merged_share(recorded: Recorded) -> float | None:
    """Returns the share of gaps that were not seen, because two events came in one read."""
    gaps = int(recorded.judged["gaps"].sum())
    return int(recorded.judged["merged"].sum()) / gaps if gaps else None


def _overworked(recorded: Recorded) -> str | None:
    """Merged reads alone are no fault, since a server may send several events at once."""
    stage = recorded.stage
    cpu = stage.client_cpu_share or 0
    if cpu > _MAX_CPU_SHARE:
        return f"a worker used {cpu:.0%} of a core"
    busy = cpu + (stage.client_wait_share or 0)
    merged = merged_share(recorded) or 0
    if busy > _STARVED_ABOVE and merged > _MERGED_ABOVE:
        return f"a worker ran or waited for a core {busy:.0%} of the time, and read {merged:.0%} of events late"
    stalled_s = stage.client_stalled_s or 0
    if stalled_s > max(_STALL_S, _STALL_SHARE * stage.duration_s):
        return f"a worker stood still for {stalled_s:.1f} s"
    return None


def _fell_short(recorded: Recorded) -> str | None:
    """Returns how the load that was sent fell short of the one that was asked for, if it did."""
    stage = recorded.stage
    ttfts_s = defined(recorded.judged["ttft_s"])
    if not len(ttfts_s):
        return None
    lag_s = percentile(recorded.judged["lag_s"], 95)
    if lag_s > max(_LAG_S, _LAG_SHARE * percentile(ttfts_s, 50)):
        return f"one request in twenty was sent at least {lag_s * 1000:,.0f} ms late"
    never_pauses = stage.purpose in STEADY and not stage.thinks and not stage.cut_short
    if stage.concurrency and never_pauses and (recorded.rows["outcome"] == OK).all():
        achieved = recorded.mean_in_flight or 0
        if achieved < _LEAST_ACHIEVED * stage.concurrency:
            return f"only {achieved:,.1f} of {stage.concurrency:,} requests were in flight"
    return None


def client_fault(recorded: Recorded) -> str | None:
    """Returns why the client was the limit, if it was."""
    return _overworked(recorded) or _fell_short(recorded)
