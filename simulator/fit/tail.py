"""How far a stage's real tail lay above the kernel's, which lacks a real server's stalls."""

from collections.abc import Sequence
from dataclasses import replace

from tokenplan.loadgen.results.recorded import Recorded, percentile
from tokenplan.loadgen.results.verdict import observed_s
from tokenplan.scenarios.profile import Profile, percentiles_bearing_on, tail_name
from tokenplan.scenarios.sla import Rule
from tokenplan.simulator.fit.replays import Replay

_HALVINGS = 16
# The same for every SLA, so that a stricter rule gets all the gaps that a looser one does.
_PERCENTILES = (50, 75, 90, 95, 98, 99, 99.5, 99.9, 99.95, 99.99)


def _simulated_itl_s(replay: Replay, profile: Profile, rule: Rule, kind: int | None) -> float:
    """The kernel only counts the gaps above a limit, so this bisects for the limit that few enough are above."""
    low_s = 0.0
    high_s = 4 * rule.limit_s
    for _ in range(_HALVINGS):
        middle_s = (low_s + high_s) / 2
        stalls, gaps = replay.run(profile, middle_s)[replay.judged].of_kind(kind).misses(rule)
        if stalls <= rule.tolerance * gaps:
            high_s = middle_s
        else:
            low_s = middle_s
    return high_s


def simulated_percentile_s(replay: Replay, profile: Profile, rule: Rule, kind: int | None) -> float | None:
    if rule.metric == "itl":
        return _simulated_itl_s(replay, profile, rule, kind)
    latencies_s = replay.run(profile)[replay.judged].of_kind(kind).latencies_s(rule.metric)
    return percentile(latencies_s, rule.percentile) if len(latencies_s) else None


def _tail_gaps_s(profile: Profile, operating: Recorded, rules: Sequence[Rule]) -> dict[str, float]:
    replay = Replay.of_stage(operating)
    if replay is None:
        return {}
    to_measure = [
        replace(rule, percentile=percentile)
        for rule in rules
        for percentile in percentiles_bearing_on(rule, _PERCENTILES)
    ]
    gaps_s = {}
    for rule in to_measure:
        simulated_s = simulated_percentile_s(replay, profile, rule, operating.kind_of(rule.scope))
        if not simulated_s:
            continue
        if measured_s := observed_s(operating, rule):
            gaps_s[tail_name(rule)] = float(f"{max(measured_s - simulated_s, 0):.6g}")
    return gaps_s


def with_tail_gap(profile: Profile, operating: Recorded, rules: Sequence[Rule]) -> Profile:
    assert profile.fit
    fit = profile.fit.model_copy(update={"tail_gap": _tail_gaps_s(profile, operating, rules)})
    return profile.model_copy(update={"fit": fit})
