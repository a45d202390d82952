"""Telling a blip from a limit.

A few seconds of errors or a stall can spoil any one stage. So a level that a search gave up is tried again, apart in
time. If it is given up twice, that stands. If it holds, the first stage was a blip and is set aside.

A level at the very edge of the SLA also misses now and holds then, and a second chance would pass it falsely twice as
often. So a stage is a blip only if its misses were errors, or lay far beyond what that level and lower ones show when
they hold. How far follows their own spread, with two exceptions that a level at the edge seldom meets: a stage that
disproved the rule outright, and one that had much room to spare but for one short spell.

Every function takes the trials of one search in the order in which they ran.
"""

from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

from tokenplan.loadgen.results.trial import Trial, first_look
from tokenplan.scenarios.records.stages import WATCHED, Latency, RuleResult
from tokenplan.scenarios.sla import parse_rule

_APART_S = 10.0
_APART_IF_WELL_S = 2.0  # where a stage in between showed the server well
# Beyond a stage's own percentile by this many times the way from its median to its P99, within these two factors.
_SPREADS = 2
_LEAST_FACTOR = 1.05
_MOST_FACTOR = 2.0
_SPELL_FACTOR = 1.5  # beyond the same stage's percentile outside the spell


class SecondLook(NamedTuple):
    """A level that was given up on the word of one moment."""

    first: Trial
    rest_s: float  # to wait before it is tried again
    may_be_a_blip: bool


def _is_given_up(trial: Trial) -> bool:
    return trial.summary.valid and trial.summary.purpose in WATCHED and (trial.is_bound or trial.is_edge)


def _held(trial: Trial) -> bool:
    requests = trial.summary.requests
    is_telling = requests.ok + requests.failed >= first_look(trial.level)
    return trial.level > 0 and trial.summary.valid and trial.holds and is_telling


def _rest_s(since: Sequence[Trial]) -> float:
    """Returns how long a stage must wait after these, to be apart from the one that came before them."""
    passed_s = sum(trial.stage.rested_s + trial.stage.duration_s for trial in since)
    needed_s = _APART_IF_WELL_S if any(map(_held, since)) else _APART_S
    return max(needed_s - passed_s, 0)


def _places_given_up(trials: Sequence[Trial], level: int) -> list[int]:
    return [place for place, trial in enumerate(trials) if trial.level == level and _is_given_up(trial)]


def _stands(trials: Sequence[Trial], level: int) -> bool:
    """Returns whether the level was given up twice, apart in time."""
    for first, second in combinations(_places_given_up(trials, level), 2):
        stage = trials[second].stage
        if stage.rested_s + stage.opens_s >= _rest_s(trials[first + 1 : second]):
            return True
    return False


def _reach_ms(trial: Trial, result: RuleResult, most_factor: float) -> float:
    """Returns the latency up to which misses would be in character for a stage that held this rule."""
    rule = parse_rule(result.rule)
    latencies = trial.summary.classes[rule.scope] if rule.scope else trial.summary
    latency: Latency = getattr(latencies, f"{rule.metric}_ms")
    spread = latency.p99 / latency.p50 - 1 if latency.p99 and latency.p50 else 0
    factor = min(max(1 + _SPREADS * spread, _LEAST_FACTOR), most_factor)
    return factor * (result.observed_ms or 0)


def _is_out_of_character(trial: Trial, trials: Sequence[Trial]) -> bool:
    """Returns whether, under each rule that spoiled the stage, its misses were unlike the levels up to its own."""
    results = list(enumerate(trial.summary.rules))
    broken = [number for number, result in results if not result.holds]
    not_proven = [number for number, result in results if result.misses and result.verdict != "pass"]
    usual = [other for other in trials if other.level <= trial.level and _held(other)]
    for number in broken or not_proven:
        misses = trial.misses[number]
        if misses.typical_s > _SPELL_FACTOR * misses.outside_spell_s:
            continue
        most_factor = _LEAST_FACTOR if trial.summary.rules[number].verdict == "fail" else _MOST_FACTOR
        reach_ms = max((_reach_ms(other, other.summary.rules[number], most_factor) for other in usual), default=0)
        if misses.typical_s * 1000 <= reach_ms:
            return False
    return bool(broken or not_proven)


def blips_among(trials: Sequence[Trial]) -> list[Trial]:
    blips = []
    for place, trial in enumerate(trials):
        if not (trial.level and _is_given_up(trial)) or _stands(trials, trial.level):
            continue
        later = [other for other in trials[place + 1 :] if other.summary.purpose in WATCHED]
        held_later = any(other.level >= trial.level and _held(other) for other in later)
        if held_later and _is_out_of_character(trial, trials):
            blips.append(trial)
    return blips


def second_look(trials: Sequence[Trial], level: int | None) -> SecondLook | None:
    """Returns what it takes before this level is given up for good, or None if it takes nothing more."""
    if level is None or _stands(trials, level):
        return None
    blips = blips_among(trials)
    places = [place for place in _places_given_up(trials, level) if trials[place] not in blips]
    if not places or any(trial.ended_invalid and 0 < trial.level <= level for trial in trials):
        return None
    if any(trial.level == level and _held(trial) for trial in trials[places[-1] + 1 :]):
        return None  # it was looked at, and is at the edge
    first = trials[places[0]]
    if first.missed_as_expected:
        return None
    may_be_a_blip = _is_out_of_character(first, trials)
    if not (first.is_bound or may_be_a_blip):
        return None  # it kept the SLA, if too narrowly for a proof
    return SecondLook(first, _rest_s(trials[places[0] + 1 :]), may_be_a_blip)
