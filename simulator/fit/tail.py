"""How far a stage's real tail lay above the kernel's, which lacks a real server's stalls."""

from collections.abc import Sequence

from tokenplan.loadgen.results.recorded import Recorded, percentile
from tokenplan.loadgen.results.verdict import observed_s
from tokenplan.scenarios.profile import Profile
from tokenplan.scenarios.sla import Rule
from tokenplan.simulator.fit.replays import Replay
from tokenplan.simulator.replica.tally import tail_name


def simulated_percentile_s(replay: Replay, profile: Profile, rule: Rule, kind: int | None) -> float | None:
    if rule.metric != "itl":
        latencies_s = replay.run(profile)[replay.judged].of_kind(kind).latencies_s(rule.metric)
        return percentile(latencies_s, rule.percentile) if len(latencies_s) else None
    low_s, high_s = 0.0, 4 * rule.limit_s
    for _ in range(16):
        middle_s = (low_s + high_s) / 2
        stalls, gaps = replay.run(profile, middle_s)[replay.judged].of_kind(kind).misses(rule)
        low_s, high_s = (low_s, middle_s) if stalls <= rule.tolerance * gaps else (middle_s, high_s)
    return high_s


def with_tail_gap(profile: Profile, operating: Recorded, rules: Sequence[Rule]) -> Profile:
    replay, gaps_s = Replay.of_stage(operating), {}
    for rule in rules:
        simulated_s = replay and simulated_percentile_s(replay, profile, rule, operating.kind_of(rule.scope))
        if simulated_s and (measured_s := observed_s(operating, rule)):
            gaps_s[tail_name(rule)] = float(f"{max(measured_s - simulated_s, 0):.6g}")
    assert profile.fit
    return profile.model_copy(update={"fit": profile.fit.model_copy(update={"tail_gap": gaps_s})})
