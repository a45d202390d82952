"""The load generator's check on itself: were these the server's latencies, or its own?"""

from collections.abc import Sequence

from tokenplan.loadgen.results.recorded import OK, Recorded, defined, percentile
from tokenplan.loadgen.results.verdict import judge
from tokenplan.scenarios.records.stages import GRID, STEADY
from tokenplan.scenarios.sla import Rule

_MAX_CPU_SHARE = 0.9
_STARVED_ABOVE = 0.8  # of the time, running or waiting for a core
_MERGED_ABOVE = 0.02
_STALL_S = 0.5
_STALL_SHARE = 0.02
_LEAST_PAUSES = 3
_MAX_PAUSED_SHARE = 0.2
_NOTABLE_PAUSED_SHARE = 0.02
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


def _pauses_explain(recorded: Recorded, rule: Rule, paused_share: float, pause_s: float) -> bool:
    """Returns whether the rule is broken by no more misses than pauses would have touched, and by no more time."""
    result = judge(recorded, rule)
    if result.holds or result.observed_ms is None or (recorded.judged["outcome"] != OK).any():
        return False
    # A pause is spread over an answer's tokens, and can touch either end of it.
    added_s = pause_s / max(float(recorded.judged["output"].mean()) - 1, 1) if rule.metric == "tpot" else pause_s
    return result.misses <= 2 * paused_share * result.samples and result.observed_ms / 1000 - added_s <= rule.limit_s


def _throttled(recorded: Recorded, rules: Sequence[Rule]) -> str | None:
    """Tokens that come while a worker is stopped are read together, and all carry the time of the last."""
    stage = recorded.stage
    share = stage.client_paused_share or 0
    pauses = stage.client_pauses or 0
    if pauses < _LEAST_PAUSES or share <= _NOTABLE_PAUSED_SHARE:
        return None
    pause_s = share * stage.duration_s / pauses
    judged_rules = () if stage.purpose in GRID else rules
    if share > _MAX_PAUSED_SHARE or any(_pauses_explain(recorded, rule, share, pause_s) for rule in judged_rules):
        how_much = f"{share:.0%} of the time, about {pause_s * 1000:.0f} ms at a go"
        return f"a worker was stopped {how_much}, as under a CPU limit"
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


def client_fault(recorded: Recorded, rules: Sequence[Rule] = ()) -> str | None:
    """Returns why the client was the limit, if it was."""
    return _overworked(recorded) or _throttled(recorded, rules) or _fell_short(recorded)
