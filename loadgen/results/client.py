"""The load generator's check on itself: were these the server's latencies, or its own?"""

from tokenplan.loadgen.results.recorded import OK, Recorded, defined, percentile
from tokenplan.scenarios.records.stages import STEADY

_MAX_CPU_SHARE = 0.9
_STARVED_ABOVE = 0.8  # of the time, running or waiting for a core
_MERGED_ABOVE = 0.02
_STALL_S, _STALL_SHARE = 0.5, 0.02
_LAG_S, _LAG_SHARE = 0.025, 0.1  # of the median TTFT
_LEAST_ACHIEVED = 0.8


def merged_share(recorded: Recorded) -> float | None:
    gaps = int(recorded.judged["gaps"].sum())
    return int(recorded.judged["merged"].sum()) / gaps if gaps else None


def client_fault(recorded: Recorded) -> str | None:
    """Why the client was the limit, if it was.

    Merged reads alone are no fault, since a server may send several events at once.
    """
    stage, judged = recorded.stage, recorded.judged
    cpu, wait = stage.client_cpu_share or 0, stage.client_wait_share or 0
    if cpu > _MAX_CPU_SHARE:
        return f"a worker used {cpu:.0%} of a core"
    if cpu + wait > _STARVED_ABOVE and (merged := merged_share(recorded) or 0) > _MERGED_ABOVE:
        return f"a worker ran or waited for a core {cpu + wait:.0%} of the time, and read {merged:.0%} of events late"
    if (stalled_s := stage.client_stalled_s or 0) > max(_STALL_S, _STALL_SHARE * stage.duration_s):
        return f"a worker stood still for {stalled_s:.1f} s"
    if not len(ttfts_s := defined(judged["ttft_s"])):
        return None
    if (lag_s := percentile(judged["lag_s"], 95)) > max(_LAG_S, _LAG_SHARE * percentile(ttfts_s, 50)):
        return f"one request in twenty was sent at least {lag_s * 1000:,.0f} ms late"
    held = stage.purpose in STEADY and not (stage.thinks or stage.cut_short) and (recorded.rows["outcome"] == OK).all()
    if held and stage.concurrency and (achieved := recorded.mean_in_flight or 0) < _LEAST_ACHIEVED * stage.concurrency:
        return f"only {achieved:,.1f} of {stage.concurrency:,} requests were in flight"
    return None
